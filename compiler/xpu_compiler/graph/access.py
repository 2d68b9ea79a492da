"""Layout ops as functions from a result position to the operand positions that it reads."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xpu_compiler import sizes
from xpu_compiler.graph.index import Index, Loaded, Position, flatten, unflatten
from xpu_compiler.graph.node import AxisMap, Node
from xpu_compiler.sizes import Size


class Within(NamedTuple):
    """The condition `0 <= index < limit`."""

    value: Index
    limit: Size


class Source(NamedTuple):
    """Where a layout op takes its value from, if the conditions hold and no earlier source's did."""

    node: Node
    position: Position
    conditions: tuple[Within, ...] = ()


def apply_maps(maps: Sequence[AxisMap], position: Position) -> list[Index]:
    return [sum((position[axis] * step for axis, step in steps), Index(None, offset)) for offset, steps in maps]


def view_sources(node: Node, position: Position) -> Iterator[Source]:
    yield Source(node.operands[0], tuple(apply_maps(node.attrs["maps"], position)))


def gather_sources(node: Node, position: Position) -> Iterator[Source]:
    moved = apply_maps(node.attrs["maps"], position)
    for start, (dimension, limit) in zip(node.operands[1:], node.attrs["limits"]):
        moved[dimension] += loaded(start, position, limit)
    yield Source(node.operands[0], tuple(moved))


def beneath_views(node: Node, position: Position) -> tuple[Node, Position]:
    while node.op in ("view", "reshape"):
        node, position, _ = next((view_sources if node.op == "view" else reshape_sources)(node, position))
    return node, position


def loaded(node: Node, position: Position, limit: Size) -> Index:
    """A clamped start. Views are looked through, so that it depends only on the variables that change it."""
    return Index({Loaded(*beneath_views(node, position), limit): 1})


def reshape_sources(node: Node, position: Position) -> Iterator[Source]:
    (x,) = node.operands
    yield Source(x, unflatten(flatten(position, node.shape), x.shape))


def _guarded(node: Node, position: Sequence[Index], conditions: Sequence[Within]) -> Iterator[Source]:
    """The source without the conditions that always hold; nothing if one never does."""
    undecided = []
    for condition in conditions:
        span = condition.value.range()
        if span and (sizes.is_nonnegative(-1 - span[1]) or sizes.is_nonnegative(span[0] - condition.limit)):
            return
        if not condition.value.stays_below(condition.limit):
            undecided.append(condition)
    inside = tuple(Index() if size == 1 else index for index, size in zip(position, node.shape))
    yield Source(node, inside, tuple(undecided))


def pad_sources(node: Node, position: Position) -> Iterator[Source]:
    x, value = node.operands
    inner, conditions = [], []
    for axis, (index, low, gap) in enumerate(zip(position, node.attrs["low"], node.attrs["interior"])):
        shifted = index + -low
        inner.append(shifted // (gap + 1))
        if low != 0 or node.shape[axis] != x.shape[axis] or gap != 0:
            conditions.append(Within(shifted, (x.shape[axis] - 1) * (gap + 1) + 1))
        if gap != 0:
            conditions.append(Within(shifted % (gap + 1), 1))
    yield from _guarded(x, inner, conditions)
    yield Source(value, ())


def concatenate_sources(node: Node, position: Position) -> Iterator[Source]:
    axis = node.attrs["axis"]
    along = position[axis]
    for piece in node.operands:
        length = piece.shape[axis]
        yield from _guarded(piece, (*position[:axis], along, *position[axis + 1 :]), [Within(along, length)])
        along += -length


class Read(NamedTuple):
    node: Node
    offset: Index
