"""Turns what `lax.associative_scan` unrolls, a tree of strided slices and interleavings, back into one `scan`.

The combiner and its arrays are guessed from the tree's first levels. The guess counts only if unrolling it again gives
the very same node.
"""

from collections.abc import Sequence
from typing import NamedTuple

from xpu_compiler.decompositions.arrays import with_size
from xpu_compiler.decompositions.scans import scan
from xpu_compiler.dtypes import BOOL
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.kinds import role_of
from xpu_compiler.graph.node import AxisMap, Node, Region
from xpu_compiler.graph.rewrite import Rule, remake
from xpu_compiler.graph.scalar_functions import map_over, scalar_region

_LEAST_LENGTH = 32  # the guess needs a few levels
_MOST_ARRAYS = 8
_MOST_OPS = 64

Levels = tuple[Node, ...]  # one array of the scan, after one, two, ... rounds of combining neighbours


class _Interleaving(NamedTuple):
    axis: int
    first: Node  # the first element, which is that of the scanned array
    odd: Node  # the scan of the next level


def _interleaving(node: Node) -> _Interleaving | None:
    if node.op not in ("add", "or") or any(x.op != "pad" or 1 not in x.attrs["interior"] for x in node.operands):
        return None
    even, odd = (x.operands[0] for x in node.operands)
    axis = node.operands[0].attrs["interior"].index(1)
    return _Interleaving(axis, even.operands[0], odd) if even.op == "concatenate" else None


def _is_op(node: Node) -> bool:
    return role_of(node) == "elementwise"


def _same_places(trees: Sequence[Node], limit: int = _MOST_OPS) -> list[tuple[Node, ...]] | None:
    """The nodes that correspond in expressions of one form, down to the leaves of the last."""
    places = [tuple(trees)]
    for place in places:  # it grows
        if _is_op(place[-1]):
            if len(places) > limit or len({(x.op, len(x.operands)) for x in place}) > 1:
                return None
            places += [each for each in zip(*(x.operands for x in place)) if each not in places]
    return places


def _unsliced(b: Builder, half: Node, axis: int, length: int, start: int) -> Node | None:
    """The array of which `half` is every second element from `start`."""
    shape = with_size(half.shape, axis, length)
    if half.op == "constant":
        return b.add("constant", (), half.dtype, shape, **half.attrs)
    if half.op != "view":
        return None
    maps = []
    for offset, steps in half.attrs["maps"]:
        step = dict(steps).get(axis, 0) // 2
        maps.append(AxisMap(offset - start * step, tuple((dict(steps) | {axis: step}).items())))
    return b.view(half.operands[0], shape, maps)


def _guess(b: Builder, top: Levels, axis: int, length: int) -> tuple[Region, list[Node]] | None:
    """The combiner and the arrays, of which the first is that of `top`."""
    arrays: dict[Node, Node | None] = {top[0]: None}  # by their first levels
    sides: dict[Node, tuple[int, Node]] = {}  # for each slice in the second level: its start, and what it slices
    found = [top]
    for levels in found:  # it grows
        if len(levels) < 2 or len(found) > _MOST_ARRAYS or not (places := _same_places(levels)):
            return None
        for half, *slices in (place for place in places if not _is_op(place[-1]) and place[-1].op != "constant"):
            if any(x.op != "view" or x.operands[0].rank != x.rank for x in slices):
                return None
            start, sources = slices[0].attrs["maps"][axis].offset, tuple(x.operands[0] for x in slices)
            if start not in (0, 1):
                return None
            sides[slices[0]] = start, sources[0]
            found += [] if sources[0] in arrays else [sources]
            arrays[sources[0]] = _unsliced(b, half, axis, length, start)
    xs = [x for x in arrays.values() if x is not None]
    if len(xs) < len(arrays):
        return None

    def combine(b: Builder, *parameters: Node) -> list[Node]:
        made = {x: parameters[start * len(xs) + [*arrays].index(source)] for x, (start, source) in sides.items()}

        def scalar(x: Node) -> Node:
            if x not in made:
                made[x] = b.add(x.op, [*map(scalar, x.operands)], x.dtype, (), **x.attrs)
            return made[x]

        return [scalar(levels[1]) for levels in found]

    is_typed = all(x.dtype is levels[1].dtype and x.shape == xs[0].shape for x, levels in zip(xs, found))
    return (scalar_region(b, [x.dtype for x in xs] * 2, combine), xs) if is_typed else None


def _unrolled(b: Builder, combiner: Region, xs: Sequence[Node], axis: int, length: int) -> Sequence[Node]:
    def every_second(start: int, count: int) -> list[Node]:
        return [b.slice_axis(x, axis, start, count, 2) for x in xs]

    def spaced(x: Node, low: int, count: int) -> Node:
        low_high_gap = (with_size((0,) * x.rank, axis, n) for n in (low, length - low - 2 * count + 1, 1))
        return b.pad(x, b.constant(0, x.dtype), *low_high_gap)

    if length < 2:
        return xs
    half, rest = length // 2, (length - 1) // 2
    odd = _unrolled(b, combiner, map_over(b, combiner, every_second(0, half) + every_second(1, half)), axis, half)
    later = map_over(b, combiner, [b.slice_axis(x, axis, 0, rest) for x in odd] + every_second(2, rest))
    even = [b.concatenate([b.slice_axis(x, axis, 0, 1), y], axis) for x, y in zip(xs, later)]
    join = ["or" if x.dtype is BOOL else "add" for x in xs]
    return [b.apply(op, spaced(x, 0, rest + 1), spaced(y, 1, half)) for op, x, y in zip(join, even, odd)]


def _as_scan(b: Builder, node: Node, known: dict[Node, Node]) -> Node | None:
    if node in known or not (level := _interleaving(node)):
        return known.get(node)
    axis, length, levels = level.axis, node.shape[level.axis], []
    while (inner := _interleaving(level.odd)) and inner.first.op == "view":
        level = inner
        levels.append(inner.first.operands[0])
    if not isinstance(length, int) or not levels or not (guess := _guess(b, tuple(levels), axis, length)):
        return None
    combiner, xs = guess
    if any(x.dtype.is_float and x.dtype.bits < 32 for x in xs):  # these need a tree's few roundings
        return None
    trees = _unrolled(b, combiner, xs, axis, length)
    if trees[0] is node:
        # The sum with the padding turns -0.0 into 0.0.
        results = scan(b, combiner, xs, axis)
        known.update((tree, x if x.dtype is BOOL else b.apply("add", x, 0)) for tree, x in zip(trees, results))
    return known.get(node)


def _whole_trees(region: Region) -> set[Node]:
    """Their roots, unless the inner levels are needed anyway, as by a gradient."""
    levels = {node: level for node in region.nodes() if (level := _interleaving(node))}
    long = {x for x, level in levels.items() if isinstance(n := x.shape[level.axis], int) and n >= _LEAST_LENGTH}
    roots = long - {level.odd for level in levels.values()}
    needed = {*region.outputs, *region.effects}
    for node in reversed(region.nodes() if roots else []):
        if node in needed:
            needed.update([levels[node].first] if node in roots else node.operands)
    return {root for root in roots if levels[root].odd not in needed}


def roll_scan_trees(region: Region) -> Rule | None:
    roots = _whole_trees(region)
    known: dict[Node, Node] = {}

    def roll(b: Builder, node: Node, operands: Sequence[Node]) -> Sequence[Node] | None:
        rolled = _as_scan(b, remake(b, node, operands)[0], known) if node in roots else None
        return None if rolled is None else (rolled,)

    return roll if roots else None
