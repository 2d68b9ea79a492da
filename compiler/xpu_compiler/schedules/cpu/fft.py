"""Fourier transforms through scratch memory that stays in a core's cache.

The first pass writes its points there in digit-reversed order, the next ones work in place, and the last writes the
result. Lanes take neighbouring points of one row where those are neighbours in memory, and else a row each.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.index_writer import Masks
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.source import Tile
from xpu_compiler.dtypes import BOOL
from xpu_compiler.program import Allocate, Command, Release
from xpu_compiler.schedules.butterflies import Complex
from xpu_compiler.schedules.cpu.loops import LANES, share, share_count, sweep
from xpu_compiler.schedules.fft_writer import FftWriter
from xpu_compiler.schedules.table import schedule

_PROGRAMS_A_CORE = 4
_GAP = LANES  # between the two parts, so that they do not compete for the same sets of the cache


class _Passes:
    def __init__(self, w: FftWriter, is_along: bool) -> None:
        self._w, self._is_along, self._lanes = w, is_along, w.lanes(LANES)
        self._width = 1 if is_along else LANES  # of a point's part
        self._part = sizes.typical(sizes.round_up(w.length * self._width, LANES)) + _GAP
        self.scratch_count = 2 * self._part if len(w.radices) > 1 or w.untangles else 0
        self._scratch = w.scalar(
            f"{w.pointer(w.job.scratch[0], w.dtype, 'scratch')} + {w.program_id()} * {2 * self._part}"
        )

    @contextmanager
    def _places(self, count: int) -> Iterator[tuple[list[Tile], Masks]]:
        """Each below `count`, as a sum, and which lanes have one."""
        w = self._w
        with w.loop(
            "start", None, elementwise.literal(w, count, w.index_type), LANES if self._is_along else 1
        ) as start:
            if not self._is_along:
                yield [start], ()
            elif count % LANES == 0:
                yield [start, self._lanes], ()
            else:
                yield [start, self._lanes], (w.emit(f"{start} + {self._lanes} < {count}", BOOL, (LANES,)),)

    def _addresses(self, place: Sequence[Tile], offset: int) -> list[str]:
        terms = " + ".join(map(str, place))
        first = (
            f"{self._scratch} + {terms}" if self._is_along else f"{self._scratch} + ({terms}) * {LANES} + {self._lanes}"
        )
        pointer = self._w.emit(first, self._w.index_type, (LANES,), "at")
        return [f"{pointer} + {offset * self._width + part * self._part}" for part in range(2)]

    def _load(self, place: Sequence[Tile], offset: int) -> Complex:
        """Lanes past the end read the gap at most, and store nothing."""
        return Complex(
            *(self._w.emit(f"tl.load({x})", self._w.dtype, (LANES,)) for x in self._addresses(place, offset))
        )

    def _store(self, points: Sequence[Complex], place: Sequence[Tile], step: int, masks: Masks) -> None:
        mask = elementwise.all_of(self._w, masks)
        for r, point in enumerate(points):
            for address, part in zip(self._addresses(place, r * step), point):
                self._w.statement(f"tl.store({address}, {part}{f', mask={mask}' if mask else ''})")

    def _first(self) -> None:
        w, (radix, *later) = self._w, self._w.radices
        with self._places(w.length // radix) as (place, masks):
            number = " + ".join(map(str, place))
            digits = (
                f"({number}) // {math.prod(later[i + 1 :])} % {size} * {radix * math.prod(later[:i])}"
                for i, size in enumerate(later)
            )
            block = w.emit(" + ".join(digits) or "0", w.index_type, place[-1].shape, "block")
            self._store(w.butterfly(w.inputs(place, (LANES,), masks), 1, ()), [block], 1, masks)

    def _later(self, radix: int, done: int) -> None:
        w = self._w
        length = elementwise.literal(w, w.length, w.index_type)
        with w.loop("block", None, length, done * radix) as block, self._places(done) as (place, masks):
            points = w.butterfly([self._load([block, *place], r * done) for r in range(radix)], done, place, masks)
            if done * radix == w.length and not w.untangles:
                w.store_results(points, place, masks)
            else:
                self._store(points, [block, *place], done, masks)

    def _untangle(self) -> None:
        w = self._w
        with self._places(w.length // 2 + 1) as (place, masks):
            own = w.emit(" + ".join(map(str, place)), w.index_type, place[-1].shape, "place")
            other = w.emit(f"tl.where({own} > 0, {w.length} - {own}, 0)", w.index_type, own.shape, "mirrored")
            w.store_untangled(self._load([own], 0), self._load([other], 0), own, masks)

    def write(self) -> None:
        """Transforms the rows that are bound."""
        w = self._w
        if not self.scratch_count:
            w.store_results(w.butterfly(w.inputs((), (LANES,)), 1, ()), ())
            return
        self._first()
        for number in range(1, len(w.radices)):
            self._wait()
            self._later(w.radices[number], math.prod(w.radices[:number]))
        if w.untangles:
            self._wait()
            self._untangle()
        self._wait()

    def _wait(self) -> None:
        if self._is_along:
            self._w.statement("tl.debug_barrier()")


@schedule("fft", family="cpu")
def _schedule(job: Job) -> Sequence[Command]:
    # With 32-bit counters, LLVM takes seconds to find out whether each of a butterfly's offsets can wrap.
    w = FftWriter(replace(job, is_always_wide=True))
    fills_lanes = min(w.radices[0], w.length // w.radices[0]) >= LANES // 2
    is_along = w.reads_along and w.writes_along and fills_lanes
    rows = sizes.ceildiv(w.row.extent, _PROGRAMS_A_CORE * job.target.compute_units)
    blocking = (w.row, sizes.maximum(rows, 1) if is_along else sizes.round_up(sizes.maximum(rows, 1), LANES))
    passes, (span,) = _Passes(w, is_along), share(w, w.program_id(), blocking)
    with sweep(w, w.row, span, vector=not is_along):
        passes.write()
    programs = share_count(blocking)
    allocate = Allocate(job.scratch[0], sizes.formula(programs * passes.scratch_count * w.dtype.itemsize))
    return [allocate, w.launch(programs, 1, LANES, work=w.work), Release(job.scratch[0])]
