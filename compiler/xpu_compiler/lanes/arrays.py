"""Arrays as one lane sees them: an element at a time, from variables or from memory."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

from xpu_compiler import sizes
from xpu_compiler.dtypes import DType
from xpu_compiler.graph.index import Index, Position
from xpu_compiler.graph.node import Node
from xpu_compiler.lanes.axes import Axes, Axis, extent_of
from xpu_compiler.lanes.code import Code, deepest
from xpu_compiler.lanes.program import Block, Store, Unsuitable, Value
from xpu_compiler.sizes import Shape, Size

MOST_ELEMENTS = 256  # of an array in one lane's variables
_MOST_EARLY_LOADS = 48  # made once, ahead of all loops; each holds a register

Layout = tuple[int | None, ...]  # for each axis, its number among those of the batch


def key_of(position: Position) -> Hashable:
    return tuple([at if at.terms else at.offset for at in position])


def is_fixed(at: Index) -> bool:
    return not at.terms and isinstance(at.offset, int)


def positions_in(shape: Shape, given: Sequence[Index | None]) -> list[Position]:
    """Every position that agrees with the given indices."""
    free = [size for size, at in zip(shape, given, strict=True) if at is None]
    extents = [size for size in free if isinstance(size, int)]
    if len(extents) < len(free) or math.prod(extents) > MOST_ELEMENTS:
        raise Unsuitable("an array is too large for a lane")
    rest = iter(extents)
    return list(
        itertools.product(*([Index(None, i) for i in range(next(rest))] if at is None else [at] for at in given))
    )


class Lane:
    """What the arrays of one program share.

    A `team` of several lanes may work on each element of the batch. Then one short axis of each array is spread over
    the team, and lanes hand each other the values that they lack.
    """

    def __init__(self, code: Code, axes: Axes, batch: Sequence[Axis], width: int, team: int) -> None:
        self.code, self.axes, self.batch, self.team = code, axes, batch, team
        self.width = width  # lanes in a program
        self.inputs: dict[Node, int] = {}  # the arrays that are only read, and their numbers
        self.written_count = 0
        self.versions: dict[int, Memory] = {}  # what each array that is updated in place now holds
        self.early_loads: set[Value] = set()
        self.depth = 0  # of the reads that are under way
        self.number = code.emit("lane", (), code.index_type)
        self.coordinates: list[Index] = []
        self.seats: dict[Size, Index] = {}  # this lane's index along a spread axis, by the length of that
        rest = code.apply("quotient", self.number, code.literal(team)) if team > 1 else self.number
        for place, axis in reversed(list(enumerate(batch))):
            value, extent = rest, code.argument(("batch", place), extent_of(axis))
            if place:
                value, rest = code.apply("modulo", rest, extent), code.apply("quotient", rest, extent)
            self.coordinates.insert(0, code.bind(value, extent_of(axis), "lane"))

    def layout(self, node: Node) -> Layout:
        return self.axes.layout(node, self.batch)

    def own_indices(self, layout: Layout) -> list[Index | None]:
        return [None if number is None else self.coordinates[number] for number in layout]

    def spread_axis(self, shape: Shape, layout: Layout) -> int | None:
        """The last of the longest that the team can take."""
        pairs = enumerate(zip(shape, layout))
        short = [(size, axis) for axis, (size, number) in pairs if number is None and isinstance(size, int)]
        return max((x for x in short if 1 < x[0] <= self.team), default=(0, None))[1]

    def seat(self, length: Size) -> Index:
        """Lanes past the end repeat the last one's work."""
        code = self.code
        if length not in self.seats:
            with code.within(code.root):
                seat = code.apply("modulo", self.number, code.literal(self.team))
                last = code.literal(sizes.typical(length) - 1)
                self.seats[length] = code.bind(code.apply("minimum", seat, last), length, "seat")
        return self.seats[length]

    def own_positions(self, shape: Shape, layout: Layout, spread: int | None) -> list[Position]:
        own = self.own_indices(layout)
        return positions_in(shape, [self.seat(shape[axis]) if axis == spread else at for axis, at in enumerate(own)])

    def positions(self, node: Node) -> list[Position]:
        """Those of `node` that belong to this lane."""
        layout = self.layout(node)
        return self.own_positions(node.shape, layout, self.spread_axis(node.shape, layout))

    def from_its_lane(self, shape: Shape, position: Position, axis: int, read: Callable[[Position], Value]) -> Value:
        """Each lane reads its own element along `axis`, and hands it on. The team must agree on the other indices."""
        own = read((*position[:axis], self.seat(shape[axis]), *position[axis + 1 :]))
        return self.code.emit("exchange", [own, self.code.index(position[axis])], own.dtype) if own.varies else own

    def require_own(self, layout: Layout, position: Position) -> None:
        if any(own is not None and at != own for own, at in zip(self.own_indices(layout), position)):
            raise Unsuitable("a lane needs another's element")

    def choose(self, shape: Shape, position: Position, axes: Sequence[int], read: Callable[[Position], Value]) -> Value:
        """Reads at each value that the indices of `axes` may have, and selects."""
        if not axes:
            return read(position)
        code, (axis, *others), size = self.code, axes, shape[axes[0]]
        assert isinstance(size, int)
        low, high = position[axis].range() or (0, size)
        first, last = int(max(sizes.bounds(low)[0], 0)), int(min(sizes.bounds(high)[1], size - 1))
        at, chosen = code.index(position[axis]), None
        for i in range(min(first, last), last + 1):
            value = self.choose(shape, (*position[:axis], Index(None, i), *position[axis + 1 :]), others, read)
            chosen = code.apply("select", code.apply("eq", at, code.literal(i)), value, chosen or value)
        assert chosen
        return chosen

    def address(self, array: int, shape: Shape, position: Position) -> tuple[Value, ...]:
        """Terms of an offset. Only the strides of axes that are unrolled are in the kernel's text."""
        code, fixed, moving = self.code, 0, self.code.literal(0)
        is_unrolled = True
        for axis, at in reversed(list(enumerate(position))):
            stride = sizes.product(shape[axis + 1 :])
            if is_unrolled and isinstance(stride, int) and not at.terms and isinstance(at.offset, int):
                fixed += at.offset * stride
                continue
            is_literal = is_unrolled and isinstance(stride, int)
            factor = code.literal(sizes.typical(stride)) if is_literal else code.argument((array, axis), stride)
            moving = code.apply("add", moving, code.apply("multiply", code.index(at), factor))
            is_unrolled = is_unrolled and at in self.seats.values()
        return moving, code.literal(fixed)

    def store(self, array: int, layout: Layout, address: Sequence[Value], value: Value, *masks: Value) -> None:
        """Of the lanes that hold the same element, the first stores it."""
        code = self.code
        lacking = (at for number, at in enumerate(self.coordinates) if number not in layout)
        mask = code.all_of([*masks, *(code.apply("eq", code.index(at), code.literal(0)) for at in lacking)])
        code.spend(1)
        code.floor.steps.append(Store(array, tuple(address), value, mask))


class Array(ABC):
    @abstractmethod
    def at(self, position: Position) -> Value:
        """The element at a position that is inside the array."""


class Variables(Array):
    """An array that is held as one value for each of the lane's positions."""

    def __init__(self, lane: Lane, node: Node, values: Iterable[Value]) -> None:
        self._lane, self._shape, self._layout = lane, node.shape, lane.layout(node)
        self._spread = lane.spread_axis(node.shape, self._layout)
        self._values = dict(zip(map(key_of, lane.positions(node)), values, strict=True))

    def at(self, position: Position) -> Value:
        if value := self._values.get(key_of(position)):
            return value
        self._lane.require_own(self._layout, position)
        moving = [axis for axis, at in enumerate(position) if self._layout[axis] is None and not is_fixed(at)]
        if moving := [axis for axis in moving if axis != self._spread]:
            return self._lane.choose(self._shape, position, moving, self.at)
        if self._spread is None or position[self._spread] == self._lane.seat(self._shape[self._spread]):
            raise Unsuitable("it reads outside an array")
        return self._lane.from_its_lane(self._shape, position, self._spread, self.at)


@dataclass(eq=False)
class Input(Array):
    lane: Lane
    node: Node

    def at(self, position: Position) -> Value:
        lane, code, node = self.lane, self.lane.code, self.node
        if node.op == "literal" and all(map(is_fixed, position)):
            return code.constant(node.attrs["data"][tuple(at.offset for at in position)], node.dtype)
        number = lane.inputs.setdefault(node, lane.written_count + len(lane.inputs))
        own = [*lane.coordinates, *lane.seats.values()]
        is_steady = all(at in own or (is_fixed(at) and isinstance(size, int)) for at, size in zip(position, node.shape))
        is_early = is_steady and code.floor is not code.root and len(lane.early_loads) < _MOST_EARLY_LOADS
        with code.within(code.root if is_early else code.floor):
            value = code.emit("load", lane.address(number, node.shape, position), node.dtype, number)
        lane.early_loads.update([value] if is_early else ())
        return value


@dataclass(eq=False)
class Memory(Array):
    """What an array that is updated in place holds for a time, which starts in `block`."""

    lane: Lane
    number: int
    dtype: DType
    shape: Shape
    layout: Layout
    block: Block

    def require_current(self) -> None:
        if self.lane.versions[self.number] is not self:
            raise Unsuitable("an array is needed after it was overwritten")

    def successor(self, block: Block) -> "Memory":
        new = self.lane.versions[self.number] = Memory(
            self.lane, self.number, self.dtype, self.shape, self.layout, block
        )
        return new

    def at(self, position: Position) -> Value:
        self.lane.require_own(self.layout, position)
        return self.load(self.lane.address(self.number, self.shape, position))

    def load(self, address: Sequence[Value]) -> Value:
        """From an address that belongs to this lane."""
        code = self.lane.code
        self.require_current()
        if self.lane.team > 1 or not set(range(len(self.lane.batch))) <= set(self.layout):
            raise Unsuitable("lanes would read what another one writes")
        with code.within(deepest([code.floor, self.block])):
            return code.emit("load", address, self.dtype, self.number, key=self)
