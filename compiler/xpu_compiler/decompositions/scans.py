"""Builds `scan` nodes."""

from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.decompositions.arrays import pad_axis, with_size
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.node import Node, Region
from xpu_compiler.graph.scalar_functions import join_complex, map_over, on_real_parts, split_complex

# One work-group walks each line, so a few long lines are cut into chunks.
_FEW_LINES = 64
_CHUNK = 1024
_LONG_LINE = 16 * _CHUNK


def _walked(b: Builder, combiner: Region, xs: Sequence[Node], axis: int, reverse: bool) -> Sequence[Node]:
    return b.add_tuple("scan", xs, [(x.dtype, x.shape) for x in xs], combiner=combiner, axis=axis, reverse=reverse)


def _in_chunks(b: Builder, combiner: Region, xs: Sequence[Node], axis: int) -> list[Node]:
    shape = xs[0].shape
    count = sizes.ceildiv(shape[axis], _CHUNK)
    cut = with_size(shape, axis, count, _CHUNK)
    chunks = [b.reshape(pad_axis(b, x, axis, 0, count * _CHUNK - shape[axis]), cut) for x in xs]
    within = _walked(b, combiner, chunks, axis + 1, False)
    totals = [b.slice_axis(x, axis + 1, _CHUNK - 1, 1) for x in within]
    totals = list(
        scan(b, combiner, totals, axis) if isinstance(count, int) else _walked(b, combiner, totals, axis, False)
    )
    before = [b.broadcast(pad_axis(b, x, axis, 1, -1), cut, range(len(cut))) for x in totals]
    is_first = b.apply("eq", b.iota(cut, axis), 0)
    whole = [b.apply("select", is_first, *two) for two in zip(within, map_over(b, combiner, [*before, *within]))]
    return [b.slice_axis(b.reshape(x, with_size(shape, axis, count * _CHUNK)), axis, 0, shape[axis]) for x in whole]


def scan(b: Builder, combiner: Region, xs: Sequence[Node], axis: int, reverse: bool = False) -> list[Node]:
    """The inclusive prefixes along `axis` (or the suffixes), under an associative combiner."""
    shape = xs[0].shape
    if 0 in shape or shape[axis] == 1:
        return list(xs)
    parts, combiner = split_complex(b, xs), on_real_parts(b, combiner)
    # Lines that lie side by side share a work-group.
    lines = sizes.typical(sizes.product(shape[:axis])) * -(-sizes.typical(sizes.product(shape[axis + 1 :])) // 32)
    if lines < _FEW_LINES and sizes.bounds(shape[axis])[1] > _LONG_LINE:
        flipped = [axis] if reverse else []
        forward = _in_chunks(b, combiner, [b.reverse(x, flipped) for x in parts], axis)
        results: Sequence[Node] = [b.reverse(x, flipped) for x in forward]
    else:
        results = _walked(b, combiner, parts, axis, reverse)
    return join_complex(b, results, [x.dtype for x in xs])
