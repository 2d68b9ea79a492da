"""Fourier transforms of whole rows, which stay in a work-group's registers.

A point's place has a digit for each radix. In each pass a lane holds all values of one digit and transforms them, and
the lanes cover the other digits and some rows. Between passes the work-group deals the points out again, which is a
transposition once each digit is padded to a power of two. A lane in the padding repeats its neighbour's work.
"""

import itertools
import math
from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.source import Tile
from xpu_compiler.decompositions.fourier_plans import ROW_BYTES, padded
from xpu_compiler.dtypes import BOOL
from xpu_compiler.program import Command
from xpu_compiler.schedules.butterflies import Complex
from xpu_compiler.schedules.fft_writer import FftWriter
from xpu_compiler.schedules.gpu.registers import joined, parted
from xpu_compiler.schedules.table import fewest_lanes, schedule

_ROW = -1  # beside the digits' numbers
_LEAST_THREADS, _MOST_THREADS = 64, 256
_RUN_BYTES = 64  # of neighbouring rows, where a row's own points lie apart


class _Lanes:
    """What the lanes of one pass cover."""

    def __init__(self, w: FftWriter, rows: int, held: int) -> None:
        self._w, self.held = w, held
        self.extents = {_ROW: rows, **dict(enumerate(map(padded, w.radices)))}
        digits = [*range(held + 1, len(w.radices)), *reversed(range(held))]
        is_along = w.writes_along if held else w.reads_along
        self.order = [_ROW, *digits] if is_along else [*digits, _ROW]  # the last moves fastest
        self.count = math.prod(self.extents[axis] for axis in self.order)

    def _tile(self, code: str, stem: str) -> Tile:
        return self._w.emit(code, self._w.index_type, (self.count,), stem)

    def along(self, axis: int) -> Tile:
        faster = math.prod(self.extents[other] for other in self.order[self.order.index(axis) + 1 :])
        return self._tile(f"{self._w.lanes(self.count)} // {faster} % {self.extents[axis]}", "digit")

    def _is_padded(self, digit: int) -> bool:
        return self._w.radices[digit] < self.extents[digit]

    def place(self, digits: Sequence[int]) -> list[Tile]:
        """The number that these digits make, the first the least."""
        terms, weight = [], 1
        for digit in digits:
            value, radix = self.along(digit), self._w.radices[digit]
            terms.append(
                f"tl.minimum({value}, {radix - 1}) * {weight}" if self._is_padded(digit) else f"{value} * {weight}"
            )
            weight *= radix
        return [self._tile(" + ".join(terms), "place")] if terms else []

    def lane_at(self, place: Tile) -> Tile:
        """In the last pass, the lane that has that place of the same row."""
        radices, extents = self._w.radices[:-1], [self.extents[digit] for digit in range(self.held)]
        digits = (
            f"{place} // {math.prod(radices[:i])} % {x} * {math.prod(extents[:i])}" for i, x in enumerate(radices)
        )
        return self._tile(" + ".join([f"{self.along(_ROW)} * {math.prod(extents)}", *digits]), "lane")

    def outside_padding(self) -> tuple[Tile, ...]:
        digits = (digit for digit in self.order if digit != _ROW and self._is_padded(digit))
        return tuple(self._w.emit(f"{self.along(x)} < {self._w.radices[x]}", BOOL, (self.count,)) for x in digits)


def _dealt_again(w: FftWriter, tiles: Sequence[Tile], old: _Lanes, new: _Lanes) -> list[Tile]:
    dtype, extents = tiles[0].dtype, old.extents
    before, after = ([axis for axis in (*x.order, x.held) if extents[axis] > 1] for x in (old, new))
    whole = joined([*tiles, *[tiles[-1]] * (extents[old.held] - len(tiles))])
    moved = f"{whole}.reshape{tuple(extents[axis] for axis in before)}.permute{tuple(map(before.index, after))}"
    bits = (2,) * (extents[new.held].bit_length() - 1)
    dealt = w.emit(f"{moved}.reshape{(new.count, *bits)}", dtype)
    return parted(w, dealt, extents[new.held], (new.count,))[: w.radices[new.held]]


def _store_untangled(w: FftWriter, held: Sequence[Complex], lanes: _Lanes) -> None:
    """A lane pairs the first half of its points with the second half of the opposite lane's.

    The lane at place 0 is its own opposite, but one point further on.
    """
    radix, step, shape, guards = len(held), w.length // len(held), (lanes.count,), lanes.outside_padding()
    (place,) = lanes.place(range(lanes.held)) or [w.emit(f"{w.lanes(lanes.count)} * 0", w.index_type, shape)]
    is_first = w.emit(f"{place} == 0", BOOL, shape)
    opposite = lanes.lane_at(w.emit(f"{step} - {place}", w.index_type, shape))
    for r in range(radix // 2 + 1):
        mirrored = held[-r]
        if step > 1 and 2 * r < radix:
            parts = (
                f"tl.where({is_first}, {x}, tl.gather({y}, {opposite}, 0))" for x, y in zip(mirrored, held[-1 - r])
            )
            mirrored = Complex(*(w.emit(code, w.dtype, shape) for code in parts))
        own = w.emit(f"{place} + {r * step}", w.index_type, shape, "place")
        in_half = [w.emit(f"{own} <= {w.length // 2}", BOOL, shape)] if r == radix // 2 else []
        w.store_untangled(held[r], mirrored, own, (*guards, *in_half))


@schedule("fft")
def _schedule(job: Job) -> Sequence[Command]:
    w = FftWriter(job)
    radices, itemsize = w.radices, 2 * w.dtype.itemsize
    points, most_held = math.prod(map(padded, radices)), padded(max(radices))
    run = 1 if w.reads_along and w.writes_along else min(_RUN_BYTES, ROW_BYTES // points) // itemsize
    rows = max(_LEAST_THREADS * most_held // points, run, 1)
    passes, (start,) = [_Lanes(w, rows, held) for held in range(len(radices))], w.split_program((w.row, rows))

    first, last = passes[0], passes[-1]
    # Rows past the end repeat the last. On Intel's GPUs, loads with a mask would wait for one another.
    row = f"tl.minimum({start or 0} + {first.along(_ROW)}, {w.extent(w.row)} - 1)"
    w.bind(w.row, w.emit(row, w.index_type, (first.count,), "row"), masked=False)
    held = w.butterfly(w.inputs(first.place(range(len(radices) - 1, 0, -1)), (first.count,)), 1, ())
    for old, new in itertools.pairwise(passes):
        held = list(map(Complex, *(_dealt_again(w, tiles, old, new) for tiles in zip(*held))))
        held = w.butterfly(held, math.prod(radices[: new.held]), new.place(range(new.held)))
    w.bind(w.row, start, last.along(_ROW))
    if w.untangles:
        _store_untangled(w, held, last)
    else:
        w.store_results(held, last.place(range(last.held)), last.outside_padding())
    lanes, threads = fewest_lanes(job.target), min(rows * points // most_held, _MOST_THREADS)
    return [w.launch(sizes.ceildiv(w.row.extent, rows), threads // lanes, lanes, tiles=[("row", rows)], work=w.work)]
