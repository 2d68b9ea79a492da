"""Steps down a small triangle, with a lane for each column.

A lane's rows move up one register at each step, so the loop stays rolled and the row at hand is always the first.
"""

from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.schedules.routines.numbers import Number
from xpu_compiler.schedules.routines.writer import Array, Grid, Writer, routine


def held_rows(w: Writer, x: Array, top: Number, count: int, column: Number, inside: Number) -> list[Number]:
    return [w.changing(x.load(top + i, column, inside & (top + i < x.rows)), "row") for i in range(count)]


def eliminate(w: Writer, rows: Sequence[Number], factors: Sequence[Number], first: Number) -> None:
    w.set(*((row, below.plus_product(factor, -first)) for row, below, factor in zip(rows, rows[1:], factors)))


@routine
def cholesky_panel(w: Writer, factor: Array, shared: Array, a: Array, *, width: int) -> Grid:
    """The first rows of the upper factor. The first `width` lanes of every program factorise the corner."""
    threads = 2 * width if w.is_cpu or sizes.typical(a.shape[1]) <= 2 * width else 4 * width
    lane, own = w.lanes(threads), threads - width
    in_corner = lane < width
    column = w.where(in_corner, lane, w.program * own + lane)
    inside = column < a.columns
    rows = held_rows(w, a, w.index(0), width, column, inside)
    is_stored = inside & (~in_corner | w.program.equals(0))
    shared.store(w.program, lane % (2 * width) * 2, shared.zeros(threads))
    shared.store(w.program, lane % (2 * width) * 2 + 1, shared.zeros(threads))
    w.barrier()
    with w.loop("step", 0, a.rows) as step:
        place = step % 2 * (2 * width)  # two places in turn, so that one barrier a step is enough
        shared.store(w.program, place + lane, rows[0], in_corner)
        w.barrier()
        pivot, *beside = (shared.load(w.program, place + step, ahead=i) for i in range(width))
        root = pivot.real.root()
        factor.store(step, column, w.where(column.equals(step), root, rows[0] / root), is_stored)
        eliminate(w, rows, [x.conjugate() for x in beside], rows[0] / pivot.real)
    count, columns = a.block.rows, a.block.columns
    return Grid(threads, sizes.maximum(sizes.ceildiv(columns - width, own), 1), count * count * columns, count // 2)
