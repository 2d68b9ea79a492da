"""Makes a `Target` of a driver's answers."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from xpu_compiler.target import RIG, TARGETS, Dpas, Target

if TYPE_CHECKING:
    from jax_xpu._native import DeviceInfo

INTEL_VENDOR_ID = 0x8086

# By the architecture and release in the graphics IP version.
_CHIPS_BY_IP = {
    (12, 55): "dg2",
    (12, 56): "dg2",
    (12, 57): "dg2",
    (12, 60): "pvc",
    (12, 61): "pvc",  # Max 1550VG, which has no matrix unit
    (12, 70): "mtl",
    (12, 71): "mtl",
    (12, 74): "dg2",  # Arrow Lake H
    (20, 1): "bmg",
    (20, 2): "bmg",
    (20, 4): "lnl",
    (30, 0): "ptl",
    (30, 1): "ptl",
    (30, 3): "ptl",  # Wildcat Lake
    (30, 4): "ptl",  # Nova Lake, as are the next two
    (30, 5): "ptl",
    (35, 10): "ptl",
    (35, 11): "ptl",  # Crescent Island
}
# Drivers from before 2023 give no IP version, and know no later chips than these.
_CHIPS_BY_DEVICE_ID = ((range(0x0BD5, 0x0BDC), "pvc"), (range(0x5690, 0x56C3), "dg2"))


def chip_of(info: DeviceInfo) -> str:
    """The GPU's name in the table of targets; "generic" for one that we do not know."""
    if info.vendor_id != INTEL_VENDOR_ID:
        return "generic"
    if chip := _CHIPS_BY_IP.get((info.ip_version >> 22, info.ip_version >> 14 & 0xFF)):
        return chip
    return next((chip for ids, chip in _CHIPS_BY_DEVICE_ID if info.device_id in ids), "generic")


def target_of(info: DeviceInfo) -> Target:
    return replace(
        _kind_of(info),
        sub_group_sizes=tuple(sorted(info.sub_group_sizes)),
        max_work_group_size=info.max_work_group_size,
        max_sub_groups=info.max_sub_groups,
        local_memory_bytes=info.local_memory_bytes,
        compute_units=info.compute_units,
        has_fp64=info.has_fp64,
        max_allocation_bytes=info.max_allocation_bytes,
        max_argument_bytes=info.max_argument_bytes,
        can_update_graphs=info.can_update_graphs,
    )


def _kind_of(info: DeviceInfo) -> Target:
    if info.driver == "cuda":
        return replace(RIG, cuda_capability=info.ip_version)
    if not info.is_gpu:
        return replace(TARGETS["cpu"], vector_bytes=info.vector_bytes)

    # A feature needs both the chip and the driver. An old driver "builds" block loads that it cannot link, and
    # an unknown chip may want other shapes than those that we emit.
    chip = TARGETS[chip_of(info)]
    return replace(
        chip,
        dpas=Dpas(execution_size=min(info.sub_group_sizes)) if chip.dpas and info.has_dpas else None,
        has_block_io=chip.has_block_io and info.has_block_io and info.has_dpas,
        has_bf16_conversions=chip.has_bf16_conversions and info.has_bf16_conversions,
    )
