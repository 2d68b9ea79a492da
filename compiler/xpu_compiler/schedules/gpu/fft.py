"""Fourier transforms of whole rows, by Stockham's method.

Each lane holds a few points of a row, far apart, and transforms them in its registers. Between such passes the
work-group deals the row out again.
"""

from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.source import Tile
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.dtypes import BOOL
from xpu_compiler.program import Command
from xpu_compiler.schedules.butterflies import Complex, butterfly, load_input, store_result
from xpu_compiler.schedules.table import fewest_lanes, schedule


def _dealt_again(w: KernelWriter, tiles: Sequence[Tile], done: int) -> list[Tile]:
    """Moves point `r` of lane `a * done + b` to place `(a * len(tiles) + r) * done + b` of the row."""
    count, dtype, (rows, lanes) = len(tiles), tiles[0].dtype, tiles[0].shape

    def joined(tiles: Sequence[Tile]) -> str:
        return f"tl.join({joined(tiles[::2])}, {joined(tiles[1::2])})" if len(tiles) > 1 else tiles[0].code

    def halves(whole: Tile, count: int) -> list[Tile]:
        if count == 1:
            return [whole]
        both = w.emit(f"tl.split({whole})", BOOL)
        even, odd = (halves(w.emit(f"{both}[{i}]", dtype, (rows, lanes)), count // 2) for i in range(2))
        return [tile for pair in zip(even, odd) for tile in pair]

    row = w.emit(f"{joined(tiles)}.reshape({rows * lanes // done}, {done}, {count}).permute(0, 2, 1)", dtype)
    bits = (2,) * (count.bit_length() - 1)
    return halves(
        w.emit(f"{row}.reshape({rows}, {count}, {lanes}).permute(0, 2, 1).reshape{(rows, lanes, *bits)}", dtype), count
    )


@schedule("fft")
def in_registers(job: Job) -> Sequence[Command]:
    w = KernelWriter(job)
    (row, column), radices, threads = job.group.inner, job.group.anchors[0].attrs["radices"], fewest_lanes(job.target)
    length, count = sizes.typical(column.extent), radices[0]
    lanes = length // count
    rows = max(64 // lanes, 1)
    w.bind(row, *w.split_program((row, rows)), w.lanes(rows, 0, 2))
    lane = w.lanes(lanes, 1, 2)
    columns = [w.emit(f"{lane} + {r * lanes}", w.index_type, lane.shape, "column") for r in range(count)]

    points = []
    for at in columns:
        w.bind(column, at, masked=False)
        points.append(Complex(*(w.broadcast(x, (rows, lanes)) for x in load_input(w))))
    done = 1  # the length of the transforms so far
    for radix in radices:
        for first in range(count // radix):
            place = w.emit(f"{columns[first]} % {done}", w.index_type, lane.shape, "place")
            points[first :: count // radix] = butterfly(w, points[first :: count // radix], done, [place])
        if done * radix < length:
            points = list(map(Complex, *(_dealt_again(w, tiles, done) for tiles in zip(*points))))
        done *= radix
    for at, point in zip(columns, points):
        w.bind(column, at, masked=False)
        store_result(w, point)
    return [w.launch(sizes.ceildiv(row.extent, rows), rows * lanes // threads, threads, tiles=[("row", rows)])]
