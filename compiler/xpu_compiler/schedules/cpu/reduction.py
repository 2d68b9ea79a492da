"""Reductions. Lanes lie along a row where that is contiguous, and else across neighbouring rows."""

import functools
from collections.abc import Callable, Sequence

from xpu_compiler import sizes
from xpu_compiler.codegen.index_writer import Masks
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.source import Tile
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.fusion.merging import is_single_pass, runs_along_columns
from xpu_compiler.graph import index
from xpu_compiler.graph.index import Var
from xpu_compiler.graph.node import Node
from xpu_compiler.program import Allocate, Command, Launch, Release
from xpu_compiler.schedules.accumulators import Accumulator, RunningState, passes_of
from xpu_compiler.schedules.cpu.extrema import cpu_accumulator_for
from xpu_compiler.schedules.cpu.loops import (
    LANES,
    PROGRAM_ELEMENTS,
    Span,
    blocks,
    clamp,
    launch,
    share,
    share_count,
    sweep,
    whole,
)
from xpu_compiler.schedules.cpu.prefetching import STREAMING, Ahead
from xpu_compiler.schedules.cpu.strides import ShufflingWriter
from xpu_compiler.schedules.table import schedule
from xpu_compiler.sizes import Size

State = Sequence[Tile]

_SHORT_ROW = 12  # up to this, gathering from many rows is faster than combining the lanes for each
_SHORT_COLUMN = 32  # up to this, one strip of rows at a time is summed in registers
_CHAIN = 128  # additions in a row
_LONGEST_PART = 1 << 16


def _accumulate(
    w: ShufflingWriter,
    var: Var,
    span: Span,
    accumulators: Sequence[Accumulator],
    outputs: Sequence[Node] = (),
    *,
    vector: bool,
    read: Callable[[Accumulator], State] | None = None,
    ahead: Size = 0,
    compensated: bool = False,
) -> list[State]:
    """One pass along `var`. Returns each accumulator's state in each lane."""
    running = RunningState(w, accumulators, (LANES,), is_long=compensated)
    with sweep(w, var, span, vector=vector) as step, w.prefetching(Ahead(step.var, ahead) if ahead else STREAMING):
        news = [total.masked(w, read(total) if read else total.read(w), step.masks) for total in accumulators]
        w.store_outputs(outputs)
        running.add(news)
    return running.states()


def _in_chains(
    w: ShufflingWriter, span: Span, accumulators: Sequence[Accumulator], outputs: Sequence[Node], *, vector: bool
) -> list[State]:
    """One pass along the columns. Errors grow with a chain of additions, so long sums are made of short ones."""
    column, chain = w.group.axes[1], _CHAIN * (LANES if vector else 1)
    if not any(total.rounds for total in accumulators) or sizes.is_nonnegative(chain - column.extent):
        return _accumulate(w, column, span, accumulators, outputs, vector=vector)
    running = RunningState(w, accumulators, (LANES,), is_long=True)
    with blocks(w, column.name, span, chain) as block:
        running.add(_accumulate(w, column, block, accumulators, outputs, vector=vector))
    return running.states()


def _along_row(
    w: ShufflingWriter, span: Span, accumulators: Sequence[Accumulator], outputs: Sequence[Node]
) -> list[State]:
    states = _in_chains(w, span, accumulators, outputs, vector=True)
    return [total.across(w, state, 0) for total, state in zip(accumulators, states)]


def _rows_per_program(columns: Size, multiple: int) -> Size:
    return sizes.round_up(sizes.maximum(PROGRAM_ELEMENTS // sizes.maximum(columns, 1), 1), multiple)


def _whole_rows(job: Job, along: bool) -> Launch:
    w = ShufflingWriter(job)
    row, column = job.group.axes
    blocking = row, _rows_per_program(column.extent, 1 if along else LANES)
    passes, row_outputs = passes_of(job.group, cpu_accumulator_for)
    with sweep(w, row, *share(w, w.program_id(), blocking), vector=not along):
        for accumulators, outputs in passes:
            if along:
                states = _along_row(w, whole(w, column), accumulators, outputs)
            else:
                states = _in_chains(w, whole(w, column), accumulators, outputs, vector=False)
            for total, state in zip(accumulators, states):
                total.finish(w, state)
        w.store_outputs(row_outputs)
    return launch(w, share_count(blocking), [("column" if along else "row", LANES)])


class _Partials:
    """A reduction of one pass whose states are in memory, for each row and each part of it."""

    def __init__(self, job: Job, part_length: Size) -> None:
        self.job = job
        self.row, self.column = job.group.axes
        ((self.accumulators, self.outputs),), self.row_outputs = passes_of(job.group, cpu_accumulator_for)
        self.part = Var("part", sizes.maximum(sizes.ceildiv(self.column.extent, part_length), 1))
        self.part_length = part_length
        buffers = iter(job.scratch)
        self._slots = {total: [(next(buffers), dtype) for dtype in total.dtypes] for total in self.accumulators}
        self._offset = index.of(self.part) * self.row.extent + index.of(self.row)

    def load(self, w: KernelWriter, total: Accumulator) -> State:
        return [w.load_at(w.pointer(*slot, "partial"), slot[1], self._offset) for slot in self._slots[total]]

    def store(self, w: KernelWriter, states: Sequence[State], masks: Masks = ()) -> None:
        for total, state in zip(self.accumulators, states, strict=True):
            for slot, tile in zip(self._slots[total], state, strict=True):
                w.store_at(w.pointer(*slot, "partial"), self._offset, tile, masks)

    def begin(self, w: KernelWriter, rows: Size) -> tuple[Span, Span, Size]:
        """Binds the part. Returns this program's rows and columns, and the number of programs."""
        program, parts = w.program_id(), w.extent(self.part)
        number = w.scalar(f"{program} % {parts}", "part")
        w.bind(self.part, number, masked=False)
        (columns,) = share(w, number, (self.column, self.part_length))
        (span,) = share(w, w.scalar(f"{program} // {parts}"), (self.row, rows))
        return span, columns, share_count((self.row, rows)) * self.part.extent

    def finish(self, w: KernelWriter, states: Sequence[State]) -> None:
        for total, state in zip(self.accumulators, states, strict=True):
            total.finish(w, state)
        w.store_outputs(self.row_outputs)

    def total(self) -> Launch:
        w = ShufflingWriter(self.job)
        blocking = self.row, _rows_per_program(self.part.extent, LANES)
        with sweep(w, self.row, *share(w, w.program_id(), blocking), vector=True):
            parts, read = whole(w, self.part), functools.partial(self.load, w)
            self.finish(
                w, _accumulate(w, self.part, parts, self.accumulators, vector=False, read=read, compensated=True)
            )
        return launch(w, share_count(blocking), [("row", LANES)], "_total")

    def around(self, *launches: Launch) -> list[Command]:
        slots = [slot for slots in self._slots.values() for slot in slots]
        count = self.part.extent * self.row.extent
        allocations = [Allocate(buffer, sizes.formula(count * dtype.itemsize)) for buffer, dtype in slots]
        return [*allocations, *launches, *(Release(buffer) for buffer, _ in slots)]


def _split_rows(job: Job) -> list[Command]:
    partials, w = _Partials(job, _LONGEST_PART), ShufflingWriter(job)
    rows, columns, programs = partials.begin(w, 1)
    with sweep(w, partials.row, rows, vector=False):
        partials.store(w, _along_row(w, columns, partials.accumulators, partials.outputs))
    return partials.around(launch(w, programs, [("column", LANES)], "_parts"), partials.total())


def _across_rows(job: Job) -> list[Command]:
    """Reads each column from end to end, since a walk down one strip of rows would defeat prefetching."""
    row, column = job.group.axes
    cores = job.target.compute_units
    rows = sizes.round_up(clamp(sizes.ceildiv(row.extent, cores), 256, 4096), LANES)
    row_blocks = sizes.maximum(share_count((row, rows)), 1)
    wanted = clamp(
        row.extent * column.extent // (4 * PROGRAM_ELEMENTS * row_blocks), 1, sizes.ceildiv(cores, row_blocks)
    )
    width = clamp(row.extent, LANES, rows)
    together = sizes.maximum(256 // width, 8)  # columns; few rows would wait for their own stores
    length = clamp(sizes.ceildiv(column.extent, wanted), 1, _CHAIN * together)
    is_whole = job.size_class.at_most(column.extent, length)

    partials, w = _Partials(job, length), ShufflingWriter(job)
    accumulators = partials.accumulators
    span, columns, programs = partials.begin(w, rows)
    with sweep(w, row, span, vector=True) as step:
        partials.store(w, [total.identity(w) for total in accumulators], step.masks)
    with (
        blocks(w, column.name, columns, w.size("together", together, "column_step")) as block,
        sweep(w, row, span, vector=True) as step,
    ):
        ahead = sizes.ceildiv(1024, width)
        news = _accumulate(w, column, block, accumulators, partials.outputs, vector=False, ahead=ahead)
        states = [total.combine(w, partials.load(w, total), new) for total, new in zip(accumulators, news)]
        partials.store(w, states, step.masks)
    tiles = [("row", LANES)]
    if not is_whole:
        return partials.around(launch(w, programs, tiles, "_parts"), partials.total())
    with sweep(w, row, span, vector=True):
        partials.finish(w, [partials.load(w, total) for total in accumulators])
    return partials.around(launch(w, programs, tiles))


@schedule("reduction", family="cpu")
def _schedule(job: Job) -> Sequence[Command]:
    group = job.group
    length = group.axes[1].extent
    along = runs_along_columns(group) and (job.is_tiny or not sizes.is_nonnegative(_SHORT_ROW - length))
    fits = sum(len(anchor.values) + 1 for anchor in group.anchors) <= len(job.scratch)
    if fits and not job.is_tiny and is_single_pass(group):
        if along and not job.size_class.at_most(length, _LONGEST_PART):
            return _split_rows(job)
        if not along and not sizes.is_nonnegative(_SHORT_COLUMN - length):
            return _across_rows(job)
    return [_whole_rows(job, along)]
