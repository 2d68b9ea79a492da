"""Scatters: a program owns a stripe of the windows' columns, and applies the updates in order."""

from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.program import Command
from xpu_compiler.schedules.cpu import loops
from xpu_compiler.schedules.gpu.scatter import apply_updates, window_offset
from xpu_compiler.schedules.table import schedule


@schedule("scatter", family="cpu")
def _schedule(job: Job) -> Sequence[Command]:
    w = KernelWriter(job)
    row, step, column = job.group.inner
    cores, steps = job.target.compute_units, sizes.maximum(step.extent, 1)
    stripes = loops.clamp(steps * column.extent // loops.PROGRAM_ELEMENTS, 1, cores)
    width = sizes.round_up(sizes.maximum(sizes.ceildiv(column.extent, stripes), 1), loops.LANES)
    blockings = (
        (row, sizes.round_up(sizes.ceildiv(loops.PROGRAM_ELEMENTS, steps * width), loops.LANES)),
        (column, width),
    )
    rows, columns = loops.share(w, w.program_id(), *blockings)
    indices = [window_offset(job.group), *(read.offset for read in job.group.loads), *job.group.indices]
    has_windows = column.extent != 1
    with (
        loops.sweep(w, row, rows, vector=not has_windows, indices=indices),
        loops.sweep(w, step, loops.whole(w, step), vector=False, indices=indices),
        loops.sweep(w, column, columns, vector=has_windows, indices=indices),
    ):
        apply_updates(w)
    return [loops.launch(w, loops.share_count(*blockings))]
