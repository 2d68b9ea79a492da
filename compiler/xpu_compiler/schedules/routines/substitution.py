"""Solves with a small lower triangle. Lanes take its rows where the right-hand sides are few, and else a side each."""

import itertools

from xpu_compiler import cost, sizes
from xpu_compiler.schedules.routines.numbers import Number, Operand
from xpu_compiler.schedules.routines.triangles import eliminate, held_rows
from xpu_compiler.schedules.routines.writer import Array, Grid, Writer, routine

_STEP_INSTRUCTIONS = 24  # to divide, and to hand the quotient on
_ROW_INSTRUCTIONS = 4  # to fetch a factor and use it
_MOST_FETCHED_BYTES = 64  # of each row


def _entry(triangle: Array, row: Operand, column: Operand) -> Number:
    return triangle.load(column, row).conjugate() if triangle.block.is_adjoint else triangle.load(row, column)


class _ByColumns:
    """A lane holds some rows of its column. They first lose what the rows above contribute."""

    def __init__(self, w: Writer, x: Array, width: int) -> None:
        self._w, self._x, self._width = w, x, width
        self._held = min(width, 32 if x.itemsize <= 8 else 16)
        self.threads, self.columns = (w.threads_for(x.shape[1], most=32),) * 2
        trips = width * (width // self._held + 1) // 2
        self.instructions = trips * (_STEP_INSTRUCTIONS + _ROW_INSTRUCTIONS * self._held)
        self.steps = trips // 4

    def write(self, triangle: Array, unit_diagonal: bool) -> None:
        if self._held == self._width:
            self._solve(triangle, unit_diagonal, self._w.index(0))
            return
        with self._w.loop("top", 0, self._x.rows, self._held) as top:
            self._solve(triangle, unit_diagonal, top)

    def _solve(self, triangle: Array, unit_diagonal: bool, top: Number) -> None:
        w, x = self._w, self._x
        column = w.program * self.threads + w.lanes(self.threads)
        inside = column < x.columns
        rows = held_rows(w, x, top, self._held, column, inside)

        def factors(first: Number, step: Number, count: int) -> list[Number]:
            """Rows past the end read the last one's, and are never stored."""
            return [_entry(triangle, w.minimum(first + i, x.rows - 1), step) for i in range(count)]

        if self._held < self._width:
            with w.loop("step", 0, top) as step:
                known = -x.load(step, column, inside)
                w.set(*((row, row.plus_product(y, known)) for row, y in zip(rows, factors(top, step, self._held))))
        with w.loop("step", top, w.minimum(top + self._held, x.rows)) as step:
            below = factors(step + 1, step, self._held - 1)
            solved = w.each("{}", rows[0]) if unit_diagonal else rows[0] / _entry(triangle, step, step)
            x.store(step, column, solved, inside)
            eliminate(w, rows, below, solved)


class _ByRows:
    """A sub-group holds one column, as vectors that move up when the first is solved.

    It fetches the factors of several steps at once, to wait for memory less often.
    """

    columns = 1

    def __init__(self, w: Writer, x: Array, width: int) -> None:
        self._w, self._x, self.threads, self._vectors = w, x, w.warp, max(width // w.warp, 1)
        room = max(2 * w.target.register_bytes // (self._vectors * x.itemsize), 1)
        self._fetched = min(room, w.warp, _MOST_FETCHED_BYTES // x.itemsize)
        self.instructions = width * (_STEP_INSTRUCTIONS + _ROW_INSTRUCTIONS * self._vectors)
        self.steps = width // self._fetched

    def write(self, triangle: Array, unit_diagonal: bool) -> None:
        w, x, lane = self._w, self._x, self._w.lanes(self.threads)
        offsets = range(0, self._vectors * self.threads, self.threads)
        rests = [w.changing(x.load(lane + i, w.program, lane + i < x.rows), "rest") for i in offsets]
        with w.loop("top", 0, x.rows, self.threads) as top:
            row, count = top + lane, w.minimum(x.rows - top, self.threads)
            exists = [row + i < x.rows for i in offsets]
            pivots = None if unit_diagonal else _entry(triangle, *[w.minimum(row, x.rows - 1)] * 2)
            with w.loop("first", 0, count, self._fetched) as first:
                steps = [(first + i, exists[0] & (lane > first + i)) for i in range(self._fetched)]
                lines = [
                    [triangle.load(top + step, row, mask, i) for i, mask in zip(offsets, [is_below, *exists[1:]])]
                    for step, is_below in steps
                ]
                for (step, is_below), line in zip(steps, lines):
                    solved = w.from_lane(rests[0], step)
                    solved = solved / w.from_lane(pivots, step) if pivots else solved
                    news = [rest.plus_product(factor.conjugate(), -solved) for rest, factor in zip(rests, line)]
                    w.set((rests[0], w.where(is_below, news[0], rests[0])), *zip(rests[1:], news[1:]))
            x.store(row, w.program, rests[0] / pivots if pivots else rests[0], exists[0])
            w.set(*itertools.pairwise(rests))


@routine
def substitute(w: Writer, x: Array, triangle: Array, *, width: int, unit_diagonal: bool) -> Grid:
    """The triangle has at most `width` rows. Lanes can take its rows only if it lies transposed in memory."""

    def time_of(plan: _ByColumns | _ByRows) -> int:
        programs = sizes.typical(w.batch * sizes.ceildiv(x.shape[1], plan.columns))
        work = cost.Work(0, programs * plan.threads * plan.instructions, 0, programs, plan.threads, plan.steps)
        return sizes.typical(cost.time_of(w.target, work))

    plans: list[_ByColumns | _ByRows] = [_ByColumns(w, x, width)]
    plan = min(plans + [_ByRows(w, x, width)] * triangle.block.is_adjoint, key=time_of)
    plan.write(triangle, unit_diagonal)
    count, columns = x.block.rows, x.block.columns
    steps = plan.steps + cost.steps_of(plan.instructions, w.target)
    return Grid(plan.threads, sizes.ceildiv(columns, plan.columns), count * count * columns, steps)
