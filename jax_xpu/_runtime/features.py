"""What a device can do without, if it turns out not to work there."""

from collections.abc import Collection
from dataclasses import replace

from xpu_compiler.target import Target

# With the one that each needs. The tiles for DPAS assume the large register file.
FEATURES = {"large_registers": None, "dpas": "large_registers", "block_io": "dpas", "replay": None}


def with_dependants(features: Collection[str]) -> frozenset[str]:
    found = set(features)
    for feature, needed in FEATURES.items():
        found.update([feature] if needed in found else [])
    return frozenset(found)


def without(target: Target, features: Collection[str]) -> Target:
    off = with_dependants(features)
    return replace(
        target,
        has_large_register_file=target.has_large_register_file and "large_registers" not in off,
        dpas=None if "dpas" in off else target.dpas,
        has_block_io=target.has_block_io and "block_io" not in off,
        can_update_graphs=target.can_update_graphs and "replay" not in off,
    )
