"""Reductions: a tile of rows held whole, or passed over in a loop, or split among programs and summed by a second."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from xpu_compiler import sizes
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.size_class import ALIGNMENT
from xpu_compiler.codegen.source import Tile, TileShape
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.fusion.group import Group
from xpu_compiler.fusion.merging import is_single_pass, runs_along_columns
from xpu_compiler.fusion.two_way import column_members
from xpu_compiler.graph import index
from xpu_compiler.graph.index import Var
from xpu_compiler.graph.node import Node
from xpu_compiler.program import Allocate, Command, Launch, Release
from xpu_compiler.schedules.accumulators import Accumulator, RunningState, accumulator_for, passes_of
from xpu_compiler.schedules.sums import is_long
from xpu_compiler.schedules.table import candidates, lanes_of, power_of_two, schedule
from xpu_compiler.sizes import Size

_COARSE_LENGTHS = (32, 256, 2048)  # for sizes that are tiny or symbolic, where kernels are worth sharing
_PROGRAMS_PER_UNIT = 8
_LEAST_SPLIT_TRIPS = 4
# Elements in a tile, programs for each compute unit, and pipeline stages.
_BOTH_WAYS = ((512, 8, 1),)
_BOTH_WAYS_NVIDIA = ((1024, 2, 3), (1024, 4, 3), (1024, 6, 3), (1024, 2, 4))

_Read = Callable[[Accumulator], Sequence[Tile]]
_States = Sequence[Sequence[Tile]]


class _Tiles(NamedTuple):
    rows: int
    columns: int
    warps: int
    holds_row: bool = False


def _sized(job: Job, rows: int, columns: int, holds_row: bool = False) -> _Tiles:
    if job.target.backend == "cuda":
        per_lane = 16 if rows * columns > 2048 else 8
    else:  # or many arrays would not fit Xe's registers
        per_lane = 4 if len(job.group.loads) + len(job.group.anchors) > 8 else 8
    return _Tiles(rows, columns, min(max(rows * columns // (per_lane * lanes_of(job.target)), 1), 16), holds_row)


def _choose_tiles(job: Job) -> _Tiles:
    row, column = job.group.axes
    block = 1024 if job.target.backend == "cuda" else 512
    length = column.extent
    short = isinstance(length, int) and length <= 16
    if not (runs_along_columns(job.group) or job.is_tiny or short):
        rows = min(power_of_two(sizes.typical(row.extent)), 64)
        return _sized(job, rows, 2 * block // rows)
    if job.is_tiny:
        columns = job.size_class.bucket(length, _COARSE_LENGTHS)
        return _sized(job, max(128 // columns, 1), columns, holds_row=True)

    longest = 16 * block if job.group.cost < 100 else 4 * block
    if isinstance(length, int):
        columns = power_of_two(length)
    else:
        columns = job.size_class.bucket(length, (128, 1024, 2 * longest))
    few_rows = sizes.typical(row.extent) < job.target.compute_units
    if columns > longest or (columns > 4 * block and few_rows and is_single_pass(job.group)):
        # With fewer rows under way at once, a later pass finds its row in the cache.
        return _sized(job, 1, (4 if is_single_pass(job.group) or job.target.backend != "cuda" else 8) * block)
    rows_to_fill = sizes.typical(row.extent) // (2 * job.target.compute_units) if job.is_static else block
    return _sized(job, max(block // columns if rows_to_fill * columns >= block else 128 // columns, 1), columns, True)


def _chunk_length(job: Job, tiles: _Tiles) -> "Size | None":
    """How many columns one program takes, if whole rows would leave most of the device idle."""
    row, column = job.group.axes
    if tiles.holds_row or not is_single_pass(job.group):
        return None
    row_tiles = sizes.maximum(sizes.ceildiv(row.extent, tiles.rows), 1)
    trips = sizes.ceildiv(column.extent, tiles.columns)
    wanted = sizes.floordiv(_PROGRAMS_PER_UNIT * job.target.compute_units, row_tiles)
    splits = sizes.minimum(wanted, trips // _LEAST_SPLIT_TRIPS)
    if job.size_class.at_most(splits, 1):
        return None
    return sizes.ceildiv(trips, sizes.maximum(splits, 1)) * tiles.columns


def _elements(
    w: KernelWriter, var: Var, accumulators: Sequence[Accumulator], read: _Read, outputs: Sequence[Node]
) -> list[list[Tile]]:
    states = [total.masked(w, read(total), w.masks_of(var)) for total in accumulators]
    w.store_outputs(outputs)
    return states


def _start(w: KernelWriter, accumulators: Sequence[Accumulator], shape: TileShape, trips: Size) -> RunningState:
    rounds = any(total.rounds for total in accumulators)
    return RunningState(w, accumulators, shape, is_long=rounds and is_long(w.job, trips))


def _across(w: KernelWriter, accumulators: Sequence[Accumulator], states: _States, shape: TileShape) -> _States:
    return [total.across(w, [w.broadcast(x, shape) for x in state], 1) for total, state in zip(accumulators, states)]


def _sweep(
    w: KernelWriter,
    tiles: _Tiles,
    var: Var,
    accumulators: Sequence[Accumulator],
    read: _Read,
    outputs: Sequence[Node] = (),
    chunk: tuple[Tile | None, Size] | None = None,
) -> _States:
    """One pass along `var`, or along the `chunk` of that number and length. Returns the states for the rows."""
    shape = (tiles.rows, tiles.columns)
    lanes = w.lanes(tiles.columns, 1, 2)
    if tiles.holds_row:
        w.bind(var, lanes)
        return _across(w, accumulators, _elements(w, var, accumulators, read, outputs), shape)
    running = _start(w, accumulators, shape, sizes.ceildiv(chunk[1] if chunk else var.extent, tiles.columns))
    first, last = _chunk_bounds(w, var, *chunk) if chunk else (None, w.extent(var))
    with w.loop(f"{var.name}_start", first, last, tiles.columns) as start:
        w.bind_tile(var, start, lanes)
        running.add(_elements(w, var, accumulators, read, outputs))
    return _across(w, accumulators, running.states(), shape)


def _has_odd_rows(job: Job, tiles: _Tiles) -> bool:
    """Whether long, dense rows start at addresses that allow no wide loads."""
    row, column = job.group.axes
    if tiles.holds_row or tiles.rows > 1 or not job.is_static or row.extent == 1 or job.alignment(column.extent) > 1:
        return False
    return any(offset == index.of(row) * column.extent + index.of(column) for _, offset in job.group.loads)


def _sweep_odd_row(
    w: KernelWriter, tiles: _Tiles, accumulators: Sequence[Accumulator], read: _Read, outputs: Sequence[Node]
) -> _States:
    """Loops over the aligned middle of the row, and takes its two short ends in one tile."""
    row, column = w.group.axes
    flat, row_start = Var("element", row.extent * column.extent), index.of(row) * column.extent
    begin, shape = w.index(row_start), (1, tiles.columns)
    first = w.scalar(f"({begin} + {ALIGNMENT - 1}) // {ALIGNMENT} * {ALIGNMENT}", "first")
    last = w.scalar(f"({begin} + {w.extent(column)}) // {ALIGNMENT} * {ALIGNMENT}", "last")
    running = _start(w, accumulators, shape, sizes.ceildiv(column.extent, tiles.columns))
    with w.loop("element_start", first, last, tiles.columns) as start:
        w.bind(flat, start, w.lanes(tiles.columns, 1, 2), limit=last)
        w.alias(column, index.of(flat) + row_start * -1)
        running.add(_elements(w, column, accumulators, read, outputs))
    middle = _across(w, accumulators, running.states(), shape)
    lanes = w.lanes(2 * ALIGNMENT, 1, 2)
    w.bind(
        column,
        w.emit(f"tl.where({lanes} < {first} - {begin}, {lanes}, {lanes} + {last} - {first})", lanes.dtype, lanes.shape),
    )
    ends = _across(w, accumulators, _elements(w, column, accumulators, read, outputs), lanes.shape)
    return [total.combine(w, *two) for total, *two in zip(accumulators, middle, ends)]


def _launch(w: KernelWriter, tiles: _Tiles, programs: Size, suffix: str = "") -> Launch:
    note = (("row", tiles.rows), ("column", tiles.columns))
    return w.launch(programs, tiles.warps, lanes_of(w.target), tiles=note, suffix=suffix)


def _bind_rows(w: KernelWriter, row: Var, first: Tile | None, count: int) -> None:
    if count == 1:
        w.bind(row, first, masked=False)
    else:
        w.bind_tile(row, first, w.lanes(count, 0, 2))


def _reduce_rows(w: KernelWriter, tiles: _Tiles, group: Group) -> None:
    """All passes over the rows that are bound."""
    passes, row_outputs = passes_of(group)
    for accumulators, outputs in passes:
        if _has_odd_rows(w.job, tiles):
            states = _sweep_odd_row(w, tiles, accumulators, lambda total: total.read(w), outputs)
        else:
            states = _sweep(w, tiles, group.axes[1], accumulators, lambda total: total.read(w), outputs)
        for total, state in zip(accumulators, states):
            total.finish(w, state)
    w.store_outputs(row_outputs)


def _whole_rows(job: Job, tiles: _Tiles) -> Launch:
    w, row = KernelWriter(job), job.group.axes[0]
    _bind_rows(w, row, w.split_program((row, tiles.rows))[0], tiles.rows)
    _reduce_rows(w, tiles, job.group)
    return _launch(w, tiles, sizes.ceildiv(row.extent, tiles.rows))


class _Partials:
    """What each part of a split reduction has found for each value of `kept`, and the kernel that combines them."""

    def __init__(self, job: Job, accumulators: Sequence[Accumulator], kept: Var, part: Var, kept_is_fast: bool) -> None:
        self._job, self._kept, self._part, self._kept_is_fast = job, kept, part, kept_is_fast
        slots = iter(job.scratch)
        self._slots = {total: [(next(slots), dtype) for dtype in total.dtypes] for total in accumulators}
        slow, fast = (part, kept) if kept_is_fast else (kept, part)
        self._offset = index.of(slow) * fast.extent + index.of(fast)

    def store(self, w: KernelWriter, states: _States) -> None:
        for slots, state in zip(self._slots.values(), states):
            for slot, tile in zip(slots, state):
                w.store_at(w.pointer(*slot, "partial"), self._offset, tile, w.masks_of(self._kept))

    def commands(self, first: Launch, outputs: Sequence[Node]) -> list[Command]:
        w, kept, accumulators = KernelWriter(self._job), self._kept, list(self._slots)
        tiles = _sized(self._job, 8, 256) if self._kept_is_fast else _sized(self._job, 1, 1024)
        if self._kept_is_fast and sizes.typical(self._part.extent) <= 64:
            tiles = _sized(self._job, 16, 64)
        _bind_rows(w, kept, w.split_program((kept, tiles.rows))[0], tiles.rows)

        def read(total: Accumulator) -> list[Tile]:
            return [w.load_at(w.pointer(*slot, "partial"), slot[1], self._offset) for slot in self._slots[total]]

        for total, state in zip(accumulators, _sweep(w, tiles, self._part, accumulators, read)):
            total.finish(w, state)
        w.store_outputs(outputs)
        second = _launch(w, tiles, sizes.ceildiv(kept.extent, tiles.rows), "_total")
        used, count = [slot for slots in self._slots.values() for slot in slots], self._part.extent * kept.extent
        allocations = [Allocate(buffer, sizes.formula(count * dtype.itemsize)) for buffer, dtype in used]
        return [*allocations, first, second, *(Release(buffer) for buffer, _ in used)]


def _chunk_bounds(w: KernelWriter, var: Var, number: Tile | None, chunk: Size) -> tuple[Tile, Tile]:
    length = w.size("chunk", chunk, "chunk")
    start = w.scalar(f"{number} * {length}")
    return start, w.scalar(f"{start} + tl.minimum({length}, {w.extent(var)} - {start})")


def _split_rows(job: Job, tiles: _Tiles, chunk: Size) -> list[Command]:
    row, column = job.group.axes
    ((accumulators, outputs),), row_outputs = passes_of(job.group)
    part = Var("part", sizes.ceildiv(column.extent, chunk))
    partials = _Partials(job, accumulators, row, part, kept_is_fast=tiles.rows > 1)
    w = KernelWriter(job)
    number, first_row = w.split_program((part, 1), (row, tiles.rows))
    w.bind(part, number, masked=False)
    _bind_rows(w, row, first_row, tiles.rows)
    partials.store(w, _sweep(w, tiles, column, accumulators, lambda total: total.read(w), outputs, (number, chunk)))
    programs = sizes.ceildiv(row.extent, tiles.rows) * part.extent
    return partials.commands(_launch(w, tiles, programs, "_parts"), row_outputs)


def _both_ways(job: Job, block: int, programs_per_unit: int, stages: int) -> list[Command]:
    """Each program reduces a run of rows one after another, and adds up their columns on the way."""
    group = job.group
    row, column = group.axes
    columns = power_of_two(sizes.typical(column.extent))
    tiles = _sized(job, max(block // columns, 1), columns, holds_row=True)
    chunk = sizes.ceildiv(row.extent, programs_per_unit * job.target.compute_units * tiles.rows) * tiles.rows
    part, accumulators = Var("part", sizes.ceildiv(row.extent, chunk)), list(map(accumulator_for, group.crossing))
    partials = _Partials(job, accumulators, column, part, kept_is_fast=True)
    late = [node for node in column_members(group) if node in group.outputs]
    anchors = [anchor for anchor in group.anchors if anchor not in group.crossing]
    along_rows = replace(group, anchors=anchors, outputs={x: why for x, why in group.outputs.items() if x not in late})

    w = KernelWriter(job)
    w.bind(part, w.program_id(), masked=False)
    running = _start(w, accumulators, (tiles.rows, columns), chunk // tiles.rows)
    start = Tile(w.fresh_name("row_start"), w.index_type)
    first, last = _chunk_bounds(w, row, w.program_id(), chunk)
    with w.block(f"for {start} in tl.range({first}, {last}, {tiles.rows}, num_stages={stages})"):
        _bind_rows(w, row, start, tiles.rows)
        _reduce_rows(w, tiles, along_rows)
        running.add(_elements(w, row, accumulators, lambda total: total.read(w, (column, row)), ()))
    w.bind(column, w.lanes(columns, 1, 2))
    partials.store(w, [total.across(w, state, 0) for total, state in zip(accumulators, running.states())])
    return partials.commands(_launch(w, tiles, part.extent, "_parts"), late)


@schedule("reduction")
def _schedule(job: Job) -> Sequence[Command]:
    if job.group.crossing:
        choices = _BOTH_WAYS_NVIDIA if job.target.backend == "cuda" else _BOTH_WAYS
        return candidates(job, [_both_ways(job, *choice) for choice in choices])
    tiles = _choose_tiles(job)
    states = sum(len(anchor.values) + 1 for anchor in job.group.anchors)
    chunk = _chunk_length(job, tiles) if states <= len(job.scratch) else None
    return [_whole_rows(job, tiles)] if chunk is None else _split_rows(job, tiles, chunk)
