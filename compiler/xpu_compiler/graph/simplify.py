"""Local rewrites, applied to each node as it is made. None changes a result's bits."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from xpu_compiler import sizes
from xpu_compiler.dtypes import BOOL, F32, F64, I64, DType
from xpu_compiler.graph.node import AxisMap, Node, follows
from xpu_compiler.sizes import Shape, Size

if TYPE_CHECKING:
    from xpu_compiler.graph.builder import Builder

# Each piece costs a masked load for every element of the result, so more are written one by one.
_MAX_FUSED_PIECES = 12


def identity_of(kind: str, dtype: DType) -> int | float:
    """The neutral element of a `reduce`."""
    low, high = (-math.inf, math.inf) if dtype.is_float else dtype.limits
    all_ones = -1 if dtype.kind == "signed" else high
    return {"add": 0, "or": 0, "xor": 0, "multiply": 1, "and": all_ones, "maximum": low, "minimum": high}[kind]


def is_constant(node: Node, value: float) -> bool:
    return node.op == "constant" and bool(node.attrs["value"].item() == value)


def tidy_maps(source: Shape, shape: Shape, maps: Sequence[AxisMap]) -> tuple[AxisMap, ...]:
    """Drops what axes of size 1 contribute, so that equal views compare equal."""
    return tuple(
        AxisMap()
        if size == 1
        else AxisMap(offset, tuple((axis, step) for axis, step in sorted(steps) if shape[axis] != 1 and step != 0))
        for size, (offset, steps) in zip(source, maps, strict=True)
    )


def _compose(inner: Sequence[AxisMap], outer: Sequence[AxisMap]) -> list[AxisMap]:
    composed = []
    for offset, steps in inner:
        total: dict[int, Size] = {}
        for middle, step in steps:
            offset = offset + outer[middle].offset * step
            for axis, outer_step in outer[middle].steps:
                total[axis] = total.get(axis, 0) + outer_step * step
        composed.append(AxisMap(offset, tuple(total.items())))
    return composed


def _view(b: "Builder", node: Node) -> Node | None:
    (x,) = node.operands
    if x.op == "constant":
        return b.add("constant", (), x.dtype, node.shape, **x.attrs)
    if x.op == "view":
        return b.view(x.operands[0], node.shape, _compose(x.attrs["maps"], node.attrs["maps"]))
    unchanged = x.shape == node.shape and node.attrs["maps"] == tidy_maps(
        x.shape, x.shape, [follows(axis) for axis in range(x.rank)]
    )
    return x if unchanged else None


def _reshape(b: "Builder", node: Node) -> Node | None:
    (x,) = node.operands
    if x.op == "reshape":
        return b.reshape(x.operands[0], node.shape)
    if x.op == "constant":
        return b.add("constant", (), x.dtype, node.shape, **x.attrs)
    if [size for size in x.shape if size != 1] != [size for size in node.shape if size != 1]:
        return None
    axes = (axis for axis, size in enumerate(node.shape) if size != 1)
    return b.view(x, node.shape, [AxisMap() if size == 1 else follows(next(axes)) for size in x.shape])


def _gather(b: "Builder", node: Node) -> Node | None:
    x, *starts = node.operands
    if x.count == 0:
        return b.constant(0, x.dtype, node.shape)
    maps = list(node.attrs["maps"])
    moving = []
    for start, (dimension, limit) in zip(starts, node.attrs["limits"]):
        if start.op == "constant":
            shift = sizes.minimum(max(int(start.attrs["value"]), 0), limit)
            maps[dimension] = AxisMap(maps[dimension].offset + shift, maps[dimension].steps)
        elif limit != 0:
            moving.append((dimension, start, limit))
    if not moving:
        return b.view(x, node.shape, maps)
    return b.gather(x, node.shape, maps, moving) if len(moving) < len(starts) else None


def _pad(b: "Builder", node: Node) -> Node | None:
    x, value = node.operands
    if x.count == 0:
        return b.fill(value, node.shape)
    return x if x.shape == node.shape and not any(node.attrs["low"] + node.attrs["interior"]) else None


def _concatenate(b: "Builder", node: Node) -> Node | None:
    axis = node.attrs["axis"]
    pieces = [piece for piece in node.operands if piece.shape[axis] != 0]
    if len(pieces) == 1:
        return pieces[0]
    if len(pieces) <= _MAX_FUSED_PIECES:
        return b.concatenate(pieces, axis) if len(pieces) < len(node.operands) else None
    result = b.empty(node.dtype, node.shape)
    starts: list[Size] = [0] * node.rank
    for first in range(0, len(pieces), _MAX_FUSED_PIECES):
        part = b.concatenate(pieces[first : first + _MAX_FUSED_PIECES], axis)
        result = b.update(result, part, [b.size(start, I64) for start in starts])
        starts[axis] = starts[axis] + part.shape[axis]
    return result


def _update(b: "Builder", node: Node) -> Node | None:
    x, values = node.operands[:2]
    return x if values.count == 0 else values if values.shape == x.shape else None


def _convert(b: "Builder", node: Node) -> Node | None:
    (x,) = node.operands
    if x.dtype is node.dtype:
        return x
    if x.op == "constant" and x.dtype.kind != "complex" and node.dtype.is_float and node.dtype.bits >= 16:
        return b.constant(x.attrs["value"].item(), node.dtype, node.shape)
    widened = x.op == "convert" and x.dtype in (F32, F64) and node.dtype.is_float and node.dtype.bits < x.dtype.bits
    return x.operands[0] if widened and x.operands[0].dtype is node.dtype else None


def _neutral_operand(b: "Builder", node: Node) -> Node | None:
    # x + 0 is not x for x = -0.0.
    if node.dtype.kind == "complex" or (node.op == "add" and node.dtype.is_float):
        return None
    identity = identity_of(node.op, node.dtype)
    x, y = node.operands
    return x if is_constant(y, identity) else y if is_constant(x, identity) else None


def _negate(b: "Builder", node: Node) -> Node | None:
    (x,) = node.operands
    return b.constant(-x.attrs["value"], x.dtype, x.shape) if x.op == "constant" and x.dtype in (F32, F64) else None


def _divide(b: "Builder", node: Node) -> Node | None:
    x, y = node.operands
    if y.op != "constant" or node.dtype not in (F32, F64):
        return None
    fraction, exponent = math.frexp(y.attrs["value"])
    is_power_of_two = abs(fraction) == 0.5 and abs(exponent) < 100
    return b.apply("multiply", x, 1 / float(y.attrs["value"])) if is_power_of_two else None


def _select(b: "Builder", node: Node) -> Node | None:
    condition, on_true, on_false = node.operands
    if condition.op == "constant":
        return on_true if condition.attrs["value"] else on_false
    if node.dtype is BOOL and is_constant(on_true, True) and is_constant(on_false, False):
        return condition
    return on_true if on_true is on_false else None


def _reduce(b: "Builder", node: Node) -> Node | None:
    (x,) = node.operands
    kind = node.attrs["kind"]
    if node.dtype is BOOL and kind not in ("and", "or", "xor"):
        return b.reduce("or" if kind in ("add", "maximum") else "and", x, range(node.rank, x.rank))
    length = sizes.product(x.shape[node.rank :])
    if length == 0:
        return b.constant(identity_of(kind, node.dtype), node.dtype, node.shape)
    return b.reshape(x, node.shape) if length == 1 else None


def _iota(b: "Builder", node: Node) -> Node | None:
    return b.constant(0, node.dtype, node.shape) if node.shape[node.attrs["axis"]] == 1 else None


_RULES: dict[str, Callable[["Builder", Node], Node | None]] = {
    "view": _view,
    "reshape": _reshape,
    "gather": _gather,
    "pad": _pad,
    "concatenate": _concatenate,
    "update": _update,
    "convert": _convert,
    "negate": _negate,
    "divide": _divide,
    "select": _select,
    "reduce": _reduce,
    "iota": _iota,
    **dict.fromkeys(("add", "multiply", "maximum", "minimum", "and", "or"), _neutral_operand),
}


def simplified(b: "Builder", node: Node) -> Node | None:
    if 0 in node.shape and node.op != "constant":
        return b.constant(0, node.dtype, node.shape)
    rule = _RULES.get(node.op)
    return rule(b, node) if rule else None
