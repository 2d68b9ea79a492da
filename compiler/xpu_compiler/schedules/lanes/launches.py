"""The commands that run a lane program: one launch, or one for each slice."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from xpu_compiler import cost, sizes
from xpu_compiler.dtypes import I32
from xpu_compiler.graph.builder import Symbols
from xpu_compiler.graph.footprint import SECTOR_BYTES
from xpu_compiler.kernel import Kernel, Options
from xpu_compiler.lanes import timing
from xpu_compiler.lanes.program import LaneProgram, Value, walk
from xpu_compiler.launch_limits import most_warps
from xpu_compiler.program import Allocate, Assign, Command, Fill, Launch, LaunchNote, ReadSize, Release, While
from xpu_compiler.schedules.lanes.slices import SlicedWriter
from xpu_compiler.schedules.lanes.writer import LaneWriter
from xpu_compiler.schedules.table import fewest_lanes
from xpu_compiler.sizes import Size
from xpu_compiler.target import Target

LOOP_WORKLOAD = "loop"
_MOST_WARPS = 4


@dataclass(frozen=True)
class LaneJob:
    program: LaneProgram
    buffers: Sequence[int]  # of the program's arrays
    nbytes: Size
    target: Target
    options: Options
    symbols: Symbols
    new_buffer: Callable[[], int]

    @property
    def programs(self) -> Size:
        return sizes.ceildiv(self.program.lanes or 1, self.program.width)


def warp_widths(target: Target, options: Options) -> Sequence[int]:
    """That a lane program may have. It takes the first, unless a team needs more."""
    if target.family == "cpu":
        return (fewest_lanes(target),)
    return (options.threads_per_warp,) if options.threads_per_warp else sorted(target.sub_group_sizes)


def _launch(job: LaneJob, w: LaneWriter) -> Launch:
    program, lanes = job.program, job.program.lanes or 1
    text, arguments = w.module(program.name)
    parameters = tuple(parameter for parameter, _ in arguments)
    warps, grf_mode = w.width // program.width, job.options.grf_mode or "default"
    kernel = Kernel(program.name, LOOP_WORKLOAD, text, parameters, warps, program.width, grf_mode=grf_mode)
    work = timing.work_of(program.root.steps)
    note = LaunchNote(
        program.ops,
        program.source_lines,
        (("lane", w.width),),
        sizes.formula(sizes.minimum(job.nbytes, lanes * timing.accesses_of(program.root.steps) * SECTOR_BYTES)),
        sizes.formula(timing.flops_of(program.root.steps) * lanes),
        ("it leaves a loop, or the work on a batch of small matrices",) * program.written_count,
        sizes.formula(timing.shared_work_of(program.root.steps) * sizes.round_up(lanes, w.width)),
        steps=sizes.formula(cost.steps_of(work, job.target)),
    )
    return Launch(kernel, tuple(x for _, x in arguments), (sizes.formula(sizes.ceildiv(lanes, w.width)), 1, 1), note)


def _warps(job: LaneJob) -> int:
    """Several only where the lanes need not agree on anything, and by default only where they fill the chip."""
    program, target = job.program, job.target
    agrees = any(isinstance(x, Value) and x.op == "across" for x in walk(program.root.steps))
    if not program.lanes or program.team > 1 or agrees:
        return 1
    if target.family == "cpu" or program.updated_arrays():
        return 1
    is_large = sizes.typical(program.lanes) >= target.compute_units * target.rates.lanes // 2
    limit = most_warps(target, program.width, job.options.grf_mode == "large")
    return min(job.options.num_warps or (_MOST_WARPS if is_large else 1), limit)


def _in_slices(job: LaneJob) -> list[Command]:
    """The host waits for each slice, so it sees Ctrl-C, and the device's queue never holds much."""
    program, width = job.program, job.program.width
    w = SlicedWriter(program, job.buffers, job.target, width, job.new_buffer)
    (counter, number), (answer, wanted), unfinished = job.symbols.fresh(), job.symbols.fresh(), job.new_buffer()
    w.write_program(number, timing.fuel_for(program, job.target), unfinished)
    shelves = w.shelf_bytes()
    run = _launch(job, w), ReadSize(answer, unfinished, I32.name)
    return [
        *(Allocate(buffer, sizes.formula(job.programs * nbytes)) for buffer, nbytes in shelves.items()),
        Allocate(unfinished, I32.itemsize),
        Fill(unfinished, I32.itemsize, b"\0"),
        Assign(counter, 0),
        While(run, sizes.formula(sizes.less(number, wanted)), (Assign(counter, sizes.formula(number + 1)),)),
        *map(Release, (*shelves, unfinished)),
    ]


def lane_commands(job: LaneJob) -> list[Command]:
    if not job.program.root.steps:  # all its results are empty
        return []
    if timing.needs_slices(job.program, job.target):
        return _in_slices(job)
    w = LaneWriter(job.program, job.buffers, job.target, job.program.width * _warps(job))
    w.write(job.program.root.steps)
    return [_launch(job, w)]
