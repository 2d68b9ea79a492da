"""The exchanges of a bitonic network that stay inside a block. The loops are rolled, to build quickly."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.notes import bytes_of
from xpu_compiler.codegen.source import Tile
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.cost import Work
from xpu_compiler.dtypes import BOOL, I8, I32
from xpu_compiler.graph.loops import line_position
from xpu_compiler.graph.node import Region
from xpu_compiler.program import Command
from xpu_compiler.schedules.gpu.registers import parted, stacked
from xpu_compiler.schedules.table import fewest_lanes, schedule

_EXCHANGE_INSTRUCTIONS = 3
_MOVE_INSTRUCTIONS = 4  # for each 32 bits
_MOST_THREADS = 512


class _Row(NamedTuple):
    """How the block's elements, by their numbers, lie in rows."""

    last: Tile  # the greatest place in a row's part of the block, padding included
    room: Tile | None  # how many of those places the row has; None if its padding sorts last

    def has(self, number: Tile, mask: Tile | int, more: int = 0) -> str:
        """Whether the partner exists, of the element that lies `more` after `number`."""
        if self.room:
            return f"(({number} & {self.last}) ^ {mask}) < {self.room} - {more}"
        return f"{mask} <= {self.last}" if isinstance(mask, int) else "True"


class _Block:
    """Each array is a flat tile, in which a thread's values lie `threads` apart.

    An exchange takes place within threads, within warps, or through local memory. The element in a thread's register
    has the number `thread * thread_step + register * register_step`.
    """

    def __init__(
        self, w: KernelWriter, comparator: Region, row: _Row, threads: int, count: int, *, holds_neighbours: bool
    ) -> None:
        self._w, self._comparator, self._row, self._threads, self._count = w, comparator, row, threads, count
        self._lanes = fewest_lanes(w.target)
        self._thread_step, self._register_step = (count, 1) if holds_neighbours else (1, threads)
        self._halvings = [count >> bit for bit in range(1, count.bit_length())]
        self._held: Sequence[Tile] = ()

    def _turned(self, x: Tile, rows: int) -> Tile:
        length = self._threads * self._count
        return self._w.emit(f"{x}.reshape({rows}, {length // rows}).trans().reshape({length})", x.dtype, (length,))

    def _numbers(self, length: int) -> Tile:
        return elementwise.convert(self._w, self._w.lanes(length), I32)

    def _first_numbers(self) -> Tile:
        shape = (self._threads // self._lanes, self._lanes)
        code = f"{self._numbers(self._threads)}.reshape{shape} * {self._thread_step}"
        return self._w.emit(code, I32, shape, "number")

    def _swaps(self, others: Sequence[Tile], own: Sequence[Tile], is_first: str, exists: str) -> Tile:
        w, pairs = self._w, zip((*others, *own), self._comparator.parameters)
        (precedes,) = elementwise.evaluate(w, self._comparator, [elementwise.convert(w, x, p.dtype) for x, p in pairs])
        return w.emit(f"({precedes} == ({is_first})) & ({exists})", BOOL, own[0].shape, "swaps")

    def _taken(self, swaps: Tile, others: Sequence[Tile], own: Sequence[Tile]) -> list[Tile]:
        return [self._w.emit(f"tl.where({swaps}, {y}, {x})", x.dtype, x.shape) for x, y in zip(own, others)]

    def _through_memory(self, distance: Tile, mask: Tile) -> None:
        """Orders each element and the one whose number differs in the bits of `mask`. `distance` is the highest."""
        w, threads, flat = self._w, self._threads, self._numbers(self._threads * self._count)
        first = w.emit(f"{flat} % {threads} * {self._thread_step}", I32, flat.shape, "number")
        own = w.emit(f"{first} + {flat} // {threads} * {self._register_step}", I32, flat.shape, "number")
        moved = f"({mask} % {self._thread_step} * {threads} + {mask} // {self._thread_step})"
        partner = w.emit(f"{flat} ^ {moved}", I32, flat.shape, "partner")
        others = [w.emit(f"tl.gather({x}, {partner}, 0)", x.dtype, x.shape) for x in self._held]
        swaps = self._swaps(others, self._held, f"({first} & {distance}) == 0", self._row.has(own, mask))
        for x, new in zip(self._held, self._taken(swaps, others, self._held)):
            w.assign(x, new)

    @contextmanager
    def _by_registers(self) -> Iterator[list[list[Tile]]]:
        """For each element of a thread, the arrays' tiles, with a row for each warp."""
        w, shape = self._w, (self._threads // self._lanes, self._lanes)
        turn = f"reshape({self._count}, {self._threads}).trans().reshape{(*shape, *[2] * len(self._halvings))}"
        wholes = [w.emit(f"{x}.{turn}", x.dtype) for x in self._held]
        elements = list(map(list, zip(*(parted(w, x, self._count, shape) for x in wholes))))
        yield elements
        for x, tiles in zip(self._held, zip(*elements)):
            w.assign(x, f"{stacked(w, tiles)}.reshape{x.shape}")

    def _in_warps(self, elements: list[list[Tile]], bits: Tile | int) -> None:
        """The exchanges between the lanes that differ in one of so many low bits, the highest first."""
        w, first = self._w, self._first_numbers()
        elements[:] = [[w.variable("key", x) for x in own] for own in elements]
        with w.loop("step", None, str(bits), 1) as step:
            distance = w.emit(f"{self._thread_step} << ({bits} - 1 - {step})", I32, stem="distance")
            partner = w.emit(f"({first} ^ {distance}) // {self._thread_step} % {self._lanes}", I32, first.shape)
            for register, own in enumerate(elements):
                others = [w.emit(f"tl.gather({x}, {partner}, 1)", x.dtype, x.shape) for x in own]
                exists = self._row.has(first, distance, register * self._register_step)
                swaps = self._swaps(others, own, f"({first} & {distance}) == 0", exists)
                for x, new in zip(own, self._taken(swaps, others, own)):
                    w.assign(x, new)

    def _in_threads(self, elements: list[list[Tile]], masks: Iterable[int]) -> None:
        for mask, low in itertools.product(masks, range(self._count)):
            if low < (high := low ^ mask):
                number = self._w.emit(f"{self._first_numbers()} + {low * self._register_step}", I32)
                pair = elements[low], elements[high]
                swaps = self._swaps(*pair[::-1], "True", self._row.has(number, mask * self._register_step))
                elements[low], elements[high] = self._taken(swaps, *pair[::-1]), self._taken(swaps, *pair)

    def sorted(self, tiles: Sequence[Tile], levels: Tile) -> Sequence[Tile]:
        """Threads hold neighbours, since the shortest exchanges are the most. A level's first one mirrors its runs."""
        w, register_bits, lane_bits = self._w, len(self._halvings), self._lanes.bit_length() - 1
        self._held = [w.variable("key", self._turned(x, self._threads)) for x in tiles]
        with self._by_registers() as elements:
            for run in reversed(self._halvings):
                self._in_threads(elements, [2 * run - 1, *(x for x in self._halvings if x < run)])
        with w.loop("level", elementwise.literal(w, register_bits, I32), levels, 1) as level:
            near = w.emit(f"tl.minimum({level} - {register_bits}, {lane_bits})", I32, stem="near_steps")
            with w.loop("step", None, f"{level} - {register_bits - 1} - {near}", 1) as step:
                distance = w.emit(f"1 << ({level} - {step})", I32, stem="distance")
                self._through_memory(distance, w.emit(f"tl.where({step} == 0, 2 * {distance} - 1, {distance})", I32))
            with self._by_registers() as elements:
                self._in_warps(elements, near)
                self._in_threads(elements, self._halvings)
        return [self._turned(x, self._count) for x in self._held]

    def merged(self, tiles: Sequence[Tile]) -> Sequence[Tile]:
        """Of a whole block that falls and then rises. Each distance comes once, so they stay as they were loaded."""
        w = self._w
        self._held = [w.variable("key", x) for x in tiles]
        with self._by_registers() as elements:
            self._in_threads(elements, self._halvings)
        with w.loop("step", None, str((self._threads // self._lanes).bit_length() - 1), 1) as step:
            distance = w.emit(f"{self._threads // 2} >> {step}", I32, stem="distance")
            self._through_memory(distance, distance)
        with self._by_registers() as elements:
            self._in_warps(elements, self._lanes.bit_length() - 1)
        return self._held


def _last_key(comparator: Region) -> int | None:
    """If the keys are integers that are compared as they are: one that no other follows."""
    (test,), keys = comparator.outputs, comparator.parameters
    if test.op not in ("lt", "gt") or set(test.operands) != set(keys) or not keys[0].dtype.is_integer:
        return None
    return keys[0].dtype.limits[(test.op == "lt") == (test.operands[0] is keys[0])]


@schedule("sort")
def _schedule(job: Job) -> Sequence[Command]:
    w = KernelWriter(job)
    (node,), (row, column), lanes = job.group.anchors, job.group.inner, fewest_lanes(job.target)
    block, merging = node.attrs["block"], node.attrs["merging"]
    tile = job.size_class.bucket(
        column.extent, [length for length in (128, 512, 1024, 2048) if length < block] + [block]
    )
    # Short rows share a tile, and long ones take several.
    doublings = [sizes.less(1 << level, column.extent) for level in range(tile.bit_length() - 1)]
    run = sum((doubles * (1 << level) for level, doubles in enumerate(doublings)), start=1)
    padded = sizes.ceildiv(column.extent, run) * run

    if merging:  # only rows that are longer than a block get there
        levels = elementwise.literal(w, len(doublings), I32)
    else:
        levels = elementwise.convert(w, w.size("levels", sum(doublings, start=0), "levels", hinted=False), I32)
    program, lane = w.program_id(), w.lanes(tile)
    spanned = w.size("spanned", sizes.maximum(padded // tile, 1), "tiles_in_row", hinted=False)
    line, place = (
        w.emit(code, w.index_type, (tile,))
        for code in (
            f"{program} // {spanned} * ({tile} >> {levels}) + ({lane} >> {levels})",
            f"{program} % {spanned} * {tile} + ({lane} & ((1 << {levels}) - 1))",
        )
    )
    w.bind(row, line)
    w.bind(column, place)
    elements = (w.value(operand, line_position(node.values[0], row, column)) for operand in node.operands)
    tiles = [w.broadcast(elementwise.convert(w, x, I8) if x.dtype is BOOL else x, (tile,)) for x in elements]
    if (last_key := _last_key(node.attrs["comparator"])) is not None:
        tiles = [elementwise.masked(w, x, w.masks_of(column), elementwise.literal(w, last_key, x.dtype)) for x in tiles]
    threads = max(min(tile // (8 if tile > 1024 else 4), _MOST_THREADS), lanes)
    rest = f"tl.minimum({w.extent(column)} - {program} % {spanned} * {tile}, {tile}).to(tl.int32)"
    room = w.emit(rest, I32, stem="room") if last_key is None else None
    within = _Row(w.emit(f"(1 << {levels}) - 1", I32, stem="last"), room)
    held = _Block(w, node.attrs["comparator"], within, threads, tile // threads, holds_neighbours=not merging)
    for value, x in zip(node.values, held.merged(tiles) if merging else held.sorted(tiles, levels)):
        if value in job.group.outputs:
            w.store_at(w.array(value), job.group.members[value], x, w.masks_of(row, column))
    programs, count = sizes.ceildiv(row.extent * padded, tile), sum(doublings, start=0)
    exchanges = count if merging else count * (count + 1) // 2
    each = _EXCHANGE_INSTRUCTIONS + _MOVE_INSTRUCTIONS * sum(max(x.dtype.itemsize // 4, 1) for x in tiles)
    work = Work(bytes_of(job.group), programs * tile * exchanges * each)
    return [w.launch(programs, threads // lanes, lanes, tiles=[("element", tile)], work=work)]
