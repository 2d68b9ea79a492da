"""Leaves only moves and bitcasts of the floats of 8 bits or fewer, and of the integers of fewer than 8.

Each takes a byte, with a short value in its low bits. Arithmetic is done in a wider type, and rounded or wrapped back.
"""

from collections.abc import Sequence

from xpu_compiler.decompositions import small_floats
from xpu_compiler.dtypes import BF16, F32, F64, I8, SIGNED, TUPLE, U8, DType
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.expression import Expression
from xpu_compiler.graph.node import Node, Region
from xpu_compiler.graph.rewrite import Rule, remake

_MOVES = frozenset({"constant", "literal", "empty", "view", "reshape", "pad", "concatenate", "select"})
_FIRST_START = {"gather": 1, "update": 2}
_ON_BITS = frozenset({"popcnt", "count_leading_zeros", "shift_right_logical"})


def _is_small(dtype: DType) -> bool:
    return dtype.bits <= 8 if dtype.is_float else dtype.is_integer and dtype.bits < 8


def _wide_type(dtype: DType) -> DType:
    return dtype if not _is_small(dtype) else F32 if dtype.is_float else I8 if dtype.kind == "signed" else U8


def _low_bits(x: Expression, count: int) -> Expression:
    return x.bitcast(U8) & (1 << count) - 1


def _widened(x: Expression) -> Expression:
    if not _is_small(x.dtype):
        return x
    if x.dtype.is_float:
        return small_floats.widen(x)
    spare = 8 - x.dtype.bits
    if x.dtype.kind == "signed":
        return (x.bitcast(I8) << spare).apply("shift_right_arithmetic", spare)
    return _low_bits(x, x.dtype.bits)


def _narrowed(x: Expression, dtype: DType) -> Expression:
    if not _is_small(dtype):
        return x.convert(dtype)
    if dtype.is_float:
        return small_floats.narrow(x if x.dtype is F64 else x.convert(F32), dtype)
    byte = x.convert(_wide_type(dtype))
    if x.dtype.is_float:
        byte = byte.apply("maximum", dtype.limits[0]).apply("minimum", dtype.limits[1])
    return _low_bits(byte, dtype.bits).bitcast(dtype)


def _lower(b: Builder, node: Node, operands: Sequence[Node]) -> Sequence[Node] | None:
    dtype, xs = node.dtype, [Expression(b, x) for x in operands]
    if first := _FIRST_START.get(node.op):
        return remake(b, node, [*operands[:first], *(_widened(x).node for x in xs[first:])])
    if node.op in _MOVES or dtype is TUPLE or not any(_is_small(x.dtype) for x in (node, *operands)):
        return None
    if node.op == "bitcast":
        return (_low_bits(xs[0], dtype.bits).bitcast(dtype).node,)
    if node.op == "convert":
        result = _widened(xs[0])
        if dtype is BF16 and result.dtype is F32:
            return (b.add("convert", [result.node], dtype, node.shape, exact=True),)
    elif node.op in _ON_BITS:
        result = Expression(b, b.apply(node.op, *(_low_bits(x, dtype.bits).node for x in xs)))
        result = result - (8 - dtype.bits) if node.op == "count_leading_zeros" else result
    elif node.op == "shift_right_arithmetic":
        result = _widened(xs[0].bitcast(SIGNED[dtype.bits])).apply(node.op, _widened(xs[1]).bitcast(I8))
    else:
        wide = [_widened(x).node for x in xs]
        result = Expression(b, b.add(node.op, wide, _wide_type(dtype), node.shape, **node.attrs))
    return (_narrowed(result, dtype).node,)


def lower_small_types(region: Region) -> Rule | None:
    return _lower if any(_is_small(node.dtype) for node in region.nodes()) else None
