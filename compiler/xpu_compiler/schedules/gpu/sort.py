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
from xpu_compiler.schedules.gpu.registers import joined, parted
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
    """A thread holds neighbouring elements. So the shortest exchanges, which are the most, move nothing, and the next
    stay within a warp. Each array is a flat tile, in which a thread's elements lie `threads` apart.
    """

    def __init__(self, w: KernelWriter, comparator: Region, tiles: Sequence[Tile], threads: int, lanes: int) -> None:
        self._w, self._comparator, self._threads, self._lanes = w, comparator, threads, lanes
        (self._length,) = tiles[0].shape
        self._count = self._length // threads
        self.register_bits, self._warp_bits = self._count.bit_length() - 1, (self._count * lanes).bit_length() - 1
        self._held = [w.variable("key", self._turned(x, threads)) for x in tiles]

    def _turned(self, x: Tile, rows: int) -> Tile:
        return self._w.emit(f"{x}.reshape({rows}, {self._length // rows}).trans().reshape({self._length})", *x[1:3])

    def in_order(self) -> list[Tile]:
        return [self._turned(x, self._count) for x in self._held]

    def _numbers(self, length: int) -> Tile:
        return elementwise.convert(self._w, self._w.lanes(length), I32)

    def _swaps(self, others: Sequence[Tile], own: Sequence[Tile], is_first: str, exists: str) -> Tile:
        w, pairs = self._w, zip((*others, *own), self._comparator.parameters)
        (precedes,) = elementwise.evaluate(w, self._comparator, [elementwise.convert(w, x, p.dtype) for x, p in pairs])
        return w.emit(f"({precedes} == ({is_first})) & ({exists})", BOOL, own[0].shape, "swaps")

    def _taken(self, swaps: Tile, others: Sequence[Tile], own: Sequence[Tile]) -> list[Tile]:
        return [self._w.emit(f"tl.where({swaps}, {y}, {x})", x.dtype, x.shape) for x, y in zip(own, others)]

    def _anywhere(self, distance: Tile, mask: Tile, row: _Row) -> None:
        """Orders each element and the one whose place differs in the bits of `mask`. `distance` is the highest."""
        w, flat, threads = self._w, self._numbers(self._length), self._threads
        first = w.emit(f"{flat} % {threads} * {self._count}", I32, flat.shape, "number")
        own = w.emit(f"{first} + {flat} // {threads}", I32, flat.shape, "number")
        moved = f"(({mask} & {self._count - 1}) * {threads} + ({mask} >> {self.register_bits}))"
        partner = w.emit(f"{flat} ^ {moved}", I32, flat.shape, "partner")
        others = [w.emit(f"tl.gather({x}, {partner}, 0)", x.dtype, x.shape) for x in self._held]
        swaps = self._swaps(others, self._held, f"({first} & {distance}) == 0", row.has(own, mask))
        for x, new in zip(self._held, self._taken(swaps, others, self._held)):
            w.assign(x, new)

    @contextmanager
    def _by_registers(self) -> Iterator[list[list[Tile]]]:
        """For each element of a thread, the arrays' tiles, with a row for each warp."""
        w, shape = self._w, (self._threads // self._lanes, self._lanes)
        apart = (*shape, *[2] * self.register_bits)
        wholes = (
            w.emit(f"{x}.reshape({self._count}, {self._threads}).trans().reshape{apart}", x.dtype) for x in self._held
        )
        elements = list(map(list, zip(*(parted(w, x, self._count, shape) for x in wholes))))
        yield elements
        for x, tiles in zip(self._held, zip(*elements)):
            w.assign(x, self._turned(x._replace(code=joined(tiles)), self._threads))

    def _first_numbers(self) -> Tile:
        shape = (self._threads // self._lanes, self._lanes)
        return self._w.emit(f"{self._numbers(self._threads)}.reshape{shape} * {self._count}", I32, shape, "number")

    def _in_warp(self, elements: Sequence[Sequence[Tile]], distance: Tile, row: _Row) -> None:
        w, first = self._w, self._first_numbers()
        partner = w.emit(f"(({first} ^ {distance}) >> {self.register_bits}) % {self._lanes}", I32, first.shape)
        for place, own in enumerate(elements):
            others = [w.emit(f"tl.gather({x}, {partner}, 1)", x.dtype, x.shape) for x in own]
            swaps = self._swaps(others, own, f"({first} & {distance}) == 0", row.has(first, distance, place))
            for x, new in zip(own, self._taken(swaps, others, own)):
                w.assign(x, new)

    def _in_thread(self, elements: list[list[Tile]], masks: Iterable[int], row: _Row) -> None:
        for mask, low in itertools.product(masks, range(self._count)):
            if low < (high := low ^ mask):
                exists = row.has(self._w.emit(f"{self._first_numbers()} + {low}", I32), mask)
                swaps = self._swaps(elements[high], elements[low], "True", exists)
                pair = elements[low], elements[high]
                elements[low], elements[high] = self._taken(swaps, *pair[::-1]), self._taken(swaps, *pair)

    def sort_threads(self, row: _Row) -> None:
        levels = range(self.register_bits)
        masks = [x for level in levels for x in ((2 << level) - 1, *(1 << bit for bit in reversed(range(level))))]
        with self._by_registers() as elements:
            self._in_thread(elements, masks, row)

    def merge(self, level: Tile, row: _Row, *, is_mirrored: bool) -> None:
        """The exchanges from a distance of `1 << level` down. Where both runs rise, the first one mirrors them."""
        w = self._w
        far = w.emit(f"tl.maximum({level} - {self._warp_bits - 1}, {int(is_mirrored)})", I32, stem="far_steps")
        with w.loop("step", None, far, 1) as step:
            mask = distance = w.emit(f"1 << ({level} - {step})", I32, stem="distance")
            if is_mirrored:
                mask = w.emit(f"tl.where({step} == 0, 2 * {distance} - 1, {distance})", I32, stem="mask")
            self._anywhere(distance, mask, row)
        with self._by_registers() as elements:
            elements[:] = [[w.variable("key", x) for x in own] for own in elements]
            with w.loop("step", far, f"{level} - {self.register_bits - 1}", 1) as step:
                self._in_warp(elements, w.emit(f"1 << ({level} - {step})", I32, stem="distance"), row)
            self._in_thread(elements, [1 << bit for bit in reversed(range(self.register_bits))], row)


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
    held = _Block(w, node.attrs["comparator"], tiles, threads, lanes)
    rest = f"tl.minimum({w.extent(column)} - {program} % {spanned} * {tile}, {tile}).to(tl.int32)"
    room = w.emit(rest, I32, stem="room") if last_key is None else None
    within = _Row(w.emit(f"(1 << {levels}) - 1", I32, stem="last"), room)
    if merging:
        held.merge(w.emit(f"{levels} - 1", I32, stem="level"), within, is_mirrored=False)
    else:
        held.sort_threads(within)
        with w.loop("level", elementwise.literal(w, held.register_bits, I32), levels, 1) as level:
            held.merge(level, within, is_mirrored=True)
    for value, x in zip(node.values, held.in_order()):
        if value in job.group.outputs:
            w.store_at(w.array(value), job.group.members[value], x, w.masks_of(row, column))
    programs, count = sizes.ceildiv(row.extent * padded, tile), sum(doublings, start=0)
    exchanges = count if merging else count * (count + 1) // 2
    each = _EXCHANGE_INSTRUCTIONS + _MOVE_INSTRUCTIONS * sum(max(x.dtype.itemsize // 4, 1) for x in tiles)
    work = Work(bytes_of(job.group), programs * tile * exchanges * each)
    return [w.launch(programs, threads // lanes, lanes, tiles=[("element", tile)], work=work)]
