"""Kernels inside `shard_map`. A kernel is one device's work, so it is traced and transformed with no mesh.

From outside it is one op: its arguments vary over the same axes, and so do its results.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import jax
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from jax_xpu import _jax_internals


def are_in_force() -> bool:
    return bool(jax.sharding.get_abstract_mesh().manual_axes)


@contextlib.contextmanager
def set_aside() -> Iterator[None]:
    with jax.sharding.use_abstract_mesh(AbstractMesh((), ())) if are_in_force() else contextlib.nullcontext():
        yield


def plain(aval: Any) -> Any:
    return jax.core.ShapedArray(aval.shape, aval.dtype, aval.weak_type) if are_in_force() else aval


def varying_alike(arguments: Sequence[Any]) -> Sequence[Any]:
    return _jax_internals.vary_alike(*arguments) if are_in_force() else arguments


def typed_like(arguments: Sequence[Any], aval: Any) -> Any:
    """A result's type, from the types of the arguments."""
    manual = [x for x in arguments if isinstance(x, jax.core.ShapedArray) and x.sharding.mesh.manual_axes]
    if not manual:
        return aval
    sharding = NamedSharding(manual[0].sharding.mesh, PartitionSpec())
    return aval.update(sharding=sharding, manual_axis_type=manual[0].manual_axis_type)
