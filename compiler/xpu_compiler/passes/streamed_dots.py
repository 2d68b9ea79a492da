"""Finds the products whose time is that of reading their weights: those with few rows, or with quantised weights."""

import functools
from collections.abc import Sequence

from xpu_compiler import cost, sizes
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.kinds import cost_of, role_of
from xpu_compiler.graph.loops import dot_extents
from xpu_compiler.graph.node import Node, Region, made_from, typical_count
from xpu_compiler.graph.rewrite import Rule
from xpu_compiler.graph.trace import IN_MEMORY
from xpu_compiler.graph.words import Codes, Words, find_words
from xpu_compiler.target import Target

_FEW_ROWS = 64
_LEAST_WEIGHTS = 1 << 17  # fewer take no longer than a launch in any form
_LEAST_SIDE = 16  # in words
_MOST_DEPTH = 1 << 16  # of a sum with no compensation
_MOST_PLACES = 16
_SHARING_ROWS = 32  # that use each weight once it is in a register
_DECODING_INSTRUCTIONS = 6


def _swapped(b: Builder, node: Node, lhs: Node, rhs: Node) -> Node:
    """The transposed product. It joins no graph until it is added."""
    batch, summed = node.attrs["batch_rank"], node.attrs["contracted_rank"]
    left = b.move_last(rhs, range(batch, batch + summed))
    right = b.move_last(lhs, range(batch, lhs.rank - summed))
    return b.unshared(
        "dot", (left, right), node.dtype, left.shape[:-summed] + right.shape[batch + summed :], **node.attrs
    )


def _gains(product: Node, codes: Codes, target: Target) -> bool:
    (batch, m, n, k), weights = dot_extents(product), product.operands[1]
    count, on_unit = sizes.typical(batch * n * k), target.has_matrix_unit_for(weights.dtype)
    arrays = {codes.array, *(node for node, _ in codes.others)}
    is_compact = sum(typical_count(x) * x.dtype.itemsize for x in arrays) < 0.75 * _whole_bytes(weights)
    if not is_compact:
        is_plain = not codes.others and codes.array.dtype is weights.dtype and weights.dtype.bits == 16
        is_thin = isinstance(m, int) and m <= (_FEW_ROWS if on_unit else 1)
        return is_plain and is_thin and batch == 1 and not _is_computed(weights)
    if not isinstance(m, int):
        return on_unit
    multiplying = cost.Work(matrix_flops=2 * count * m) if on_unit else cost.Work(0, count * m * cost.FMA_INSTRUCTIONS)
    written = cost.Work(count * weights.dtype.itemsize, count * _DECODING_INSTRUCTIONS)
    decoding = cost.Work(0, count * -(-m // (_SHARING_ROWS if on_unit else 1)) * _DECODING_INSTRUCTIONS, launches=0)
    stored = cost.time_of(target, written, multiplying._replace(nbytes=written.nbytes))
    return sizes.typical(cost.time_of(target, decoding, multiplying) - stored) < 0


def _made_from(weights: Node) -> list[Node]:
    return made_from(weights, lambda x: x not in IN_MEMORY)


def _whole_bytes(weights: Node) -> int:
    """Of all the weights that these are a part of, such as a stack of layers."""
    return max(map(typical_count, _made_from(weights))) * weights.dtype.itemsize


def _may_be_coded(weights: Node) -> bool:
    """A quick test, which spares most products the search for words."""
    arrays = [x for x in _made_from(weights) if x in IN_MEMORY]
    largest = max(arrays, key=lambda x: typical_count(x) * x.dtype.itemsize, default=weights)
    return largest.dtype.is_integer or largest.dtype.itemsize < weights.dtype.itemsize


def _is_computed(x: Node) -> bool:
    while x.op in ("view", "reshape", "gather"):
        x = x.operands[0]
    return x not in IN_MEMORY and cost_of(x) > 0


def _words_for(product: Node, target: Target) -> Words | None:
    _, m, n, k = dot_extents(product)
    if not (isinstance(n, int) and isinstance(k, int) and n * k >= _LEAST_WEIGHTS and k <= _MOST_DEPTH):
        return None
    is_thin = isinstance(m, int) and m <= _FEW_ROWS
    if not (is_thin or _may_be_coded(product.operands[1])) or (found := find_words(product, IN_MEMORY)) is None:
        return None
    (depth, columns), codes = found
    fits = depth.word.extent % _LEAST_SIDE == 0 and sizes.typical(columns.word.extent) >= _LEAST_SIDE
    is_matrix = {depth.word, columns.word} <= codes.offset.terms.keys() or len(codes.parts) > 1
    return (
        found[0] if fits and is_matrix and len(codes.parts) <= _MOST_PLACES and _gains(product, codes, target) else None
    )


def _by_place(b: Builder, x: Node, summed_rank: int, period: int) -> Node:
    """`x`, stored so that the elements which meet one place of the words lie together."""
    lead, depth = x.shape[:-summed_rank], sizes.product(x.shape[-summed_rank:])
    apart = b.move_last(b.reshape(x, (*lead, depth // period, period)), [len(lead)])
    return b.reshape(b.move_last(b.stored(apart), [len(lead)]), x.shape)


def _is_float_product(node: Node) -> bool:
    return node.op == "dot" and node.dtype.is_float and node.dtype.bits == 32


def stream_dots(region: Region, target: Target) -> Rule | None:
    by_place = functools.cache(_by_place)

    def lower(b: Builder, node: Node, operands: Sequence[Node]) -> Sequence[Node] | None:
        if not _is_float_product(node):
            return None
        _, m, n, _ = dot_extents(node)
        is_swapped = isinstance(m, int) and (not isinstance(n, int) or n < m) and role_of(operands[0]) != "anchor"
        plain = b.unshared("dot", operands, node.dtype, node.shape, **node.attrs)
        for product in (plain, _swapped(b, node, *operands)) if is_swapped else (plain,):
            if words := _words_for(product, target):
                lhs, rhs = product.operands
                if words.depth.period > 1:
                    lhs = by_place(b, lhs, node.attrs["contracted_rank"], words.depth.period)
                result = b.add("streamed_dot", (lhs, rhs), node.dtype, product.shape, **node.attrs, words=words)
                columns = range(node.attrs["batch_rank"], lhs.rank - node.attrs["contracted_rank"])
                return (result if product is plain else b.move_last(result, columns),)
        return None

    return lower if any(map(_is_float_product, region.nodes())) else None
