"""Pads the odd sides of large products, such as a vocabulary of 50257: only aligned rows load fast."""

import itertools
from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.loops import dot_extents
from xpu_compiler.graph.node import Node, Region, follows, storage_of, typical_count
from xpu_compiler.graph.rewrite import Rule
from xpu_compiler.sizes import Size
from xpu_compiler.target import Target

_ALIGNMENT = 16
_LEAST_SIDE = 512  # the copies must be small beside the product


def _excess(size: Size) -> int:
    return -size % _ALIGNMENT if isinstance(size, int) and size % 8 and size > _ALIGNMENT else 0


def _beneath_transpose(x: Node) -> tuple[Node, list[int]]:
    """The array that `x` permutes, and for each axis of that, the axis of `x`."""
    if x.op == "view" and x.operands[0].rank == x.rank:
        axes = [steps[0][0] if steps else -1 for _, steps in x.attrs["maps"]]
        plain = list(x.attrs["maps"]) == list(map(follows, axes)) and sorted(axes) == list(range(x.rank))
        if plain and x.count == x.operands[0].count:
            return x.operands[0], axes
    return x, list(range(x.rank))


def _may_pad(node: Node) -> bool:
    """Split operands are stored in any case. A copy of a convolution's windows would be many times its image."""
    if node.op != "dot" or any(_repeats_elements(x) for x in node.operands):
        return False
    return bool(node.operands[2:]) or min(map(sizes.typical, dot_extents(node)[1:])) >= _LEAST_SIDE


def _repeats_elements(x: Node) -> bool:
    return x.op == "view" and typical_count(x) > typical_count(x.operands[0])


class _Aligner:
    def __init__(self, region: Region, target: Target) -> None:
        self._target = target
        outputs = map(storage_of, region.outputs)
        self._results = {x.operands[0] if x.op == "convert" else x for x in outputs}
        self._padded: dict[tuple[Node, tuple[int, ...]], Node] = {}

    def _pad(self, b: Builder, x: Node, excess: dict[int, int]) -> Node:
        """Stored in its own layout, so that the products of a gradient share one copy."""
        source, axes = _beneath_transpose(x)
        high = tuple(excess.get(axis, 0) for axis in axes)
        if any(high) and (source, high) not in self._padded:
            padded = b.pad(source, b.constant(0, x.dtype), (0,) * x.rank, high)
            self._padded[source, high] = b.add_tuple("barrier", [padded], [(x.dtype, padded.shape)])[0]
        return b.transpose(self._padded[source, high], list(map(axes.index, range(x.rank)))) if any(high) else x

    def __call__(self, b: Builder, node: Node, operands: Sequence[Node]) -> Sequence[Node] | None:
        if node.op == "convert" and node.operands[0].op == "dot" and operands[0].op == "view":
            whole = b.convert(operands[0].operands[0], node.dtype)  # narrowed before it is stored
            return (b.view(whole, node.shape, operands[0].attrs["maps"]),)
        if not _may_pad(node):
            return None
        (lhs, rhs), batch_rank, summed_rank = operands[:2], node.attrs["batch_rank"], node.attrs["contracted_rank"]
        if not self._target.has_matrix_unit_for(lhs.dtype, node.attrs["allow_tf32"]):
            return None
        contiguous = [_beneath_transpose(x)[1][-1] for x in (lhs, rhs)]
        left, right = ({axis: _excess(x.shape[axis])} for x, axis in zip(operands, contiguous))
        for own, other, shift in ((left, right, 1), (right, left, -1)):  # a summed axis is padded on both sides
            for axis, excess in list(own.items()):
                twin = axis + shift * (batch_rank + summed_rank - lhs.rank)
                if 0 <= (twin if own is left else axis) - batch_rank < summed_rank:
                    other[twin] = excess
        if node not in self._results:  # for a result, slicing would cost more than unaligned stores do
            right[rhs.rank - 1] = _excess(rhs.shape[-1])
        left, right = ({axis: x for axis, x in side.items() if axis >= batch_rank} for side in (left, right))
        if not any([*left.values(), *right.values()]):
            return None
        padded = [self._pad(b, x, excess) for x, excess in zip(operands, itertools.cycle((left, right)))]
        shape = padded[0].shape[:-summed_rank] + padded[1].shape[batch_rank + summed_rank :]
        product = b.add("dot", padded, node.dtype, shape, **node.attrs)
        return (b.slice(product, [0] * node.rank, node.shape),)


def align_dots(region: Region, target: Target) -> Rule | None:
    odd = any(_excess(size) for node in region.nodes() if _may_pad(node) for x in node.operands for size in x.shape)
    return _Aligner(region, target) if odd else None
