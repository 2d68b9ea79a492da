"""The `Target` that comes from a driver's answers."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from jax_xpu._runtime.targets import target_of
from tests.drivers.conformance import Subject
from tools.intel_driver import CHIPS
from xpu_compiler.target import TARGETS, Dpas


def answers(architecture, release, **changes):
    """Those of a GPU whose driver offers everything."""
    fields = {
        "driver": "level_zero",
        "is_gpu": True,
        "vendor_id": 0x8086,
        "device_id": 0xFFFF,
        "ip_version": architecture << 22 | release << 14 | 7,
        "sub_group_sizes": [32, 16],
        "max_work_group_size": 512,
        "max_sub_groups": 32,
        "local_memory_bytes": 96 << 10,
        "compute_units": 18,
        "max_allocation_bytes": 1 << 33,
        "max_argument_bytes": 2048,
    }
    features = dict.fromkeys(
        ["has_fp64", "has_dpas", "has_block_io", "has_bf16_conversions", "can_update_graphs"], True
    )
    return SimpleNamespace(**fields | features | changes)


def test_limits_are_the_drivers_own():
    target = target_of(answers(20, 1, has_fp64=False))
    assert (target.name, target.sub_group_sizes, target.has_fp64) == ("bmg", (16, 32), False)
    assert (target.max_work_group_size, target.max_sub_groups, target.local_memory_bytes) == (512, 32, 96 << 10)
    assert (target.compute_units, target.max_allocation_bytes) == (18, 1 << 33)


@pytest.mark.parametrize("unknown", [answers(35, 0), answers(12, 62), answers(20, 1, vendor_id=0x1002)])
def test_an_unknown_chip_gets_fma_code_whatever_its_driver_offers(unknown):
    target = target_of(unknown)
    assert (target.name, target.family, target.dpas) == ("generic", "gpu", None)
    assert not (target.has_block_io or target.has_bf16_conversions or target.has_large_register_file)


def test_a_feature_that_the_driver_lacks_is_not_used():
    target = target_of(answers(12, 60, has_block_io=False))
    assert (target.name, target.dpas, target.has_block_io) == ("pvc", Dpas(execution_size=16), False)


def test_a_feature_of_a_neighbouring_gpu_is_not_used():
    """Level Zero lists extensions for a driver, which may serve an Arc card and an integrated GPU."""
    assert not target_of(answers(12, 70)).has_bf16_conversions


def test_arc_a_has_eight_lane_dpas():
    assert target_of(answers(12, 55, sub_group_sizes=[8, 16, 32])).dpas == Dpas(execution_size=8)


def test_the_cuda_rig():
    target = target_of(Subject.simulated("cuda").devices()[0])
    assert (target.backend, target.family, target.cuda_capability, target.dpas) == ("cuda", "gpu", 90, None)
    assert (target.sub_group_sizes, target.max_sub_groups, target.compute_units) == ((32,), 32, 132)


@pytest.mark.parametrize("chip", ["pvc", "dg2"])
@pytest.mark.parametrize("driver", ["level_zero", "opencl"])
def test_the_stable_driver_gets_no_block_loads(chip, driver):
    """Its compiler accepts them, and then the kernel cannot be created."""
    target = target_of(Subject.without_hardware("stable", chip, driver).devices()[0])
    assert (target.name, target.has_block_io, target.has_fp64) == (chip, False, TARGETS[chip].has_fp64)


@pytest.mark.slow
@pytest.mark.parametrize("chip", [chip for chip in CHIPS if chip in TARGETS])
@pytest.mark.parametrize("driver", ["level_zero", "opencl"])
def test_the_table_agrees_with_the_newest_driver(chip, driver):
    target = target_of(Subject.without_hardware("newest", chip, driver).devices()[0])
    table = TARGETS[chip]
    # These differ between the models of one chip.
    target = replace(target, compute_units=table.compute_units, max_allocation_bytes=table.max_allocation_bytes)
    assert target == replace(table, can_update_graphs=table.can_update_graphs and driver == "level_zero")


PRODUCT_AND_ATTENTION = """
import jax, numpy as np
from jax_xpu._runtime import device_list

x = np.ones((1, 256, 2, 64), jax.numpy.bfloat16)
jax.jit(lambda x: (x.reshape(256, -1) @ x.reshape(-1, 256), jax.nn.dot_product_attention(x, x, x)))(x)
target = device_list.devices()[0].target
print(target.name, target.dpas.execution_size if target.dpas else 0)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "device_id", "layout", "expected"),
    [
        ("arl", "7d51", "2x4x16", "dg2 8"),
        ("pvc", "0bd4", "8x8x8", "pvc 0"),
        ("nvls", "d740", "1x2x8", "ptl 16"),
        ("nvlp", "d750", "2x6x8", "ptl 16"),
        ("cri", "674c", "4x8x8", "ptl 16"),
    ],
)
def test_a_related_chip_builds_the_kernels_of_its_target(family, device_id, layout, expected):
    chip = {"ProductFamilyOverride": family, "HardwareInfoOverride": layout, "ForceDeviceId": device_id}
    subject = Subject.without_hardware("newest", "bmg", "level_zero", **chip)
    process = subject.run_python("-W", "error:::jax_xpu", "-c", PRODUCT_AND_ATTENTION, JAX_XPU_FIRST_CHECK="0")
    assert process.returncode == 0, process.stderr
    assert expected in process.stdout.splitlines()
