"""XLA's shapes and shardings, which do not pickle, as plain values and back."""

from typing import Any, NamedTuple

from jaxlib import xla_client


class _Array(NamedTuple):
    dtype: Any
    sizes: tuple[int, ...]


class _Tuple(NamedTuple):
    shapes: list[Any]


class _Sharding(NamedTuple):
    serialized: bytes


def serialized(sharding: Any) -> bytes:
    """An `HloSharding` as an `OpSharding` with tiles. Newer versions also have a form that names meshes."""
    if hasattr(sharding, "v3_to_v2_sharding"):
        sharding = xla_client.HloSharding.v3_to_v2_sharding(sharding)
    return bytes(sharding.to_proto().SerializeToString())


def plain(value: Any) -> Any:
    if isinstance(value, xla_client.HloSharding):
        return _Sharding(serialized(value))
    if isinstance(value, xla_client.Shape):
        return (
            _Tuple(plain(value.tuple_shapes())) if value.is_tuple() else _Array(value.numpy_dtype(), value.dimensions())
        )
    return type(value)(map(plain, value)) if type(value) in (list, tuple) else value


def revived(value: Any) -> Any:
    if isinstance(value, _Sharding):
        proto = xla_client.OpSharding()
        proto.ParseFromString(value.serialized)
        return xla_client.HloSharding.from_proto(proto)
    if isinstance(value, _Array):
        return xla_client.Shape.array_shape(value.dtype, value.sizes)
    if isinstance(value, _Tuple):
        return xla_client.Shape.tuple_shape(revived(value.shapes))
    return type(value)(map(revived, value)) if type(value) in (list, tuple) else value
