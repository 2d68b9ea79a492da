"""Fourier transforms: the first pass writes a row in digit-reversed order, and the others work on it in place."""

import math
from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.source import Tile
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.program import Command
from xpu_compiler.schedules.butterflies import Complex, butterfly, load_input, load_result, store_result
from xpu_compiler.schedules.cpu.loops import LANES, launch
from xpu_compiler.schedules.gpu.fft import in_registers
from xpu_compiler.schedules.table import schedule


def _bind_column(w: KernelWriter, offset: int, *parts: Tile) -> None:
    w.bind(w.group.inner[1], *parts, elementwise.literal(w, offset, w.index_type), masked=False)


def _first_pass(w: KernelWriter, radix: int, later: Sequence[int]) -> None:
    count, lanes = math.prod(later), w.lanes(LANES)
    with w.loop("start", None, str(count), LANES) as start:
        points = []
        for r in range(radix):
            _bind_column(w, r * count, start, lanes)
            points.append(Complex(*(w.broadcast(x, lanes.shape) for x in load_input(w))))
        digits = (
            f"({start} + {lanes}) // {math.prod(later[i + 1 :])} % {size} * {radix * math.prod(later[:i])}"
            for i, size in enumerate(later)
        )
        block = w.emit(" + ".join(digits), w.index_type, lanes.shape, "block")
        for r, point in enumerate(butterfly(w, points, 1, ())):
            _bind_column(w, r, block)
            store_result(w, point)


def _later_pass(w: KernelWriter, radix: int, done: int, length: int) -> None:
    lanes = w.lanes(LANES)
    with w.loop("block", None, str(length), done * radix) as block, w.loop("start", None, str(done), LANES) as start:
        points = []
        for r in range(radix):
            _bind_column(w, r * done, block, start, lanes)
            points.append(load_result(w))
        for r, point in enumerate(butterfly(w, points, done, (start, lanes))):
            _bind_column(w, r * done, block, start, lanes)
            store_result(w, point)


@schedule("fft", family="cpu")
def _schedule(job: Job) -> Sequence[Command]:
    row, column = job.group.inner
    radices, length = job.group.anchors[0].attrs["radices"], sizes.typical(column.extent)
    if radices[0] < LANES:
        return in_registers(job)
    w = KernelWriter(job)
    w.bind(row, w.program_id(), masked=False)
    _first_pass(w, radices[0], radices[1:])
    for number in range(1, len(radices)):
        w.statement("tl.debug_barrier()")
        _later_pass(w, radices[number], math.prod(radices[:number]), length)
    return [launch(w, row.extent)]
