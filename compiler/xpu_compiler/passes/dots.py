"""Leaves only the products that a gemm schedule serves, on operands of one type."""

import math
from collections.abc import Sequence

from xpu_compiler import cost, sizes
from xpu_compiler.dtypes import BF16, F16, F32, I8, I32, DType, accumulator_type, arithmetic_type
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.loops import dot_extents
from xpu_compiler.graph.node import Node, Region
from xpu_compiler.graph.rewrite import Rule
from xpu_compiler.target import Target

_LEAST_TILE = 16
_LEAST_THIN_WORK = 1 << 14  # less takes no longer than its launch in any form
_REDUCTION_INSTRUCTIONS = 8  # for each multiply-add, with its two loads


def _operand_type(lhs: DType, rhs: DType, result: DType) -> DType:
    if not result.is_float:
        return I8 if lhs is rhs is I8 and accumulator_type(result) is I32 else accumulator_type(result)
    if lhs is rhs and lhs in (F16, BF16) and arithmetic_type(result) is F32:
        return lhs
    if lhs.is_float and rhs.is_float and max(lhs.bits, rhs.bits) <= 8 and result.bits <= 32:
        return BF16  # holds each of the small floats exactly
    narrow, wide = sorted((lhs, rhs), key=lambda dtype: dtype.bits)
    if narrow.bits <= 8 and (wide is BF16 or (wide is F16 and narrow.is_integer)) and result.bits <= 32:
        return wide  # which holds the other exactly
    return max((arithmetic_type(x) for x in (result, lhs, rhs) if x.is_float), key=lambda dtype: dtype.bits)


def _as_reduction(b: Builder, node: Node, operands: Sequence[Node], total_type: DType) -> Node:
    lhs, rhs = (b.convert(x, total_type) for x in operands)
    batch_rank, kept_rank = node.attrs["batch_rank"], lhs.rank - node.attrs["contracted_rank"]
    shape = node.shape + lhs.shape[kept_rank:]
    summed = range(node.rank, len(shape))
    lhs = b.broadcast(lhs, shape, [*range(kept_rank), *summed])
    rhs = b.broadcast(rhs, shape, [*range(batch_rank), *summed, *range(kept_rank, node.rank)])
    return b.reduce("add", b.apply("multiply", lhs, rhs), summed)


def _lower(b: Builder, node: Node, operands: Sequence[Node]) -> Sequence[Node] | None:
    if node.op != "dot":
        return None
    common = _operand_type(operands[0].dtype, operands[1].dtype, node.dtype)
    total_type = accumulator_type(common)
    if dot_extents(node)[3] in (0, 1):
        return (b.convert(_as_reduction(b, node, operands, total_type), node.dtype),)
    lhs, rhs = (b.convert(x, common) for x in operands)
    return (b.convert(b.add("dot", (lhs, rhs), total_type, node.shape, **node.attrs), node.dtype),)


def lower_dots(region: Region) -> Rule | None:
    return _lower if any(node.op == "dot" for node in region.nodes()) else None


def _is_thin(node: Node, target: Target) -> bool:
    """Whether a gemm's least tile would be mostly padding. With a vector on one side, no element is used twice."""
    if node.op != "dot":
        return False
    batch, *sides = dot_extents(node)
    if 1 in sides[:2]:
        return True
    known = [size for size in sides if isinstance(size, int)]
    padding = math.prod(math.ceil(size / _LEAST_TILE) * _LEAST_TILE / size for size in known)
    if target.has_matrix_unit_for(node.operands[0].dtype):  # there padding is nearly free, but for its loads
        padding /= _LEAST_TILE
    is_large = sizes.typical(batch * sizes.product(sides)) >= _LEAST_THIN_WORK or len(known) < len(sides)
    return is_large and padding * cost.FMA_INSTRUCTIONS >= _REDUCTION_INSTRUCTIONS


def lower_thin_dots(region: Region, target: Target) -> Rule | None:
    def lower(b: Builder, node: Node, operands: Sequence[Node]) -> Sequence[Node] | None:
        return (_as_reduction(b, node, operands, node.dtype),) if _is_thin(node, target) else None

    return lower if any(_is_thin(node, target) for node in region.nodes()) else None
