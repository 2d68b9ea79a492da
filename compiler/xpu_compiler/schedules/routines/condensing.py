"""One step on the way to a tridiagonal or a bidiagonal matrix: a reflector for a row, and a pass over the other rows.

A step's update waits for the next pass, so that each pass reads and writes the matrix once. Row `i` then loses
`weights[i] * vectorᴴ + other_vector[i] * other_weightsᴴ`. "Other" is the adjoint's side; a Hermitian matrix has
only one.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from xpu_compiler import sizes
from xpu_compiler.schedules.routines.numbers import Number
from xpu_compiler.schedules.routines.reflectors import Reflector
from xpu_compiler.schedules.routines.writer import SUM, Array, Grid, Writer, routine
from xpu_compiler.sizes import Size

_ROWS = 4  # of one program, which share the loads of the vectors


class _Sweep:
    """Lanes along a row."""

    def __init__(self, w: Writer, a: Array, most_threads: int) -> None:
        self._w, self._a, self.threads = w, a, w.threads_for(a.shape[1], most_threads)
        is_long = sizes.typical(a.shape[1]) > self.threads and not w.is_cpu and a.itemsize <= 8
        self.length = self.threads * (2 if is_long else 1)
        self.steps: Size = sizes.ceildiv(a.block.columns, self.length)

    @contextmanager
    def columns(self) -> Iterator[tuple[Number, Number]]:
        with self._w.loop("start", 0, self._a.columns, self.length) as start:
            column = start + self._w.lanes(self.length)
            yield column, column < self._a.columns


@routine
def next_reflector(
    w: Writer,
    vector: Array,
    other_weights: Array,
    tau: Array,
    head: Array,
    diagonal: Array,
    line: Array,
    products: Array,
    other_tau: Array,
    last_vector: Array,
    weight: Array,
    *,
    hermitian: bool,
) -> Grid:
    """Turns the last pass's `products` into weights, and finds the reflector that clears `line` once it is updated.

    The line of a Hermitian matrix starts on the diagonal, which the reflector leaves out.
    """
    sweep, first, factor = _Sweep(w, line, 512), int(hermitian), other_tau.load(0, 0)
    if hermitian:
        total = w.changing(w.full(0, [sweep.length]), "total")
        with sweep.columns() as (column, inside):
            term = last_vector.load(0, column, inside).conjugate() * products.load(0, column, inside)
            w.set((total, total + term.real))
        overlap = w.reduce((SUM, total))[0] * factor.square() * -0.5
    own = factor * products.load(0, 0) + overlap if hermitian else weight.load(0, 0)

    squares, alpha = w.changing(w.full(0, [sweep.length]), "squares"), w.changing(line.zeros(sweep.length), "alpha")
    with sweep.columns() as (column, inside):
        last, product, old = (x.load(0, column, inside) for x in (last_vector, products, line))
        weights = (factor * product).plus_product(overlap, last) if hermitian else factor * product
        x = (old.conjugate() - weights).plus_product(-own.conjugate(), last)
        other_weights.store(0, column, weights, inside)
        vector.store(0, column, x, inside & (column > first))
        if hermitian:
            diagonal.store(0, column, x.real, column.equals(0))
        w.set((squares, squares + w.where(inside & (column > first), x.square(), 0.0)))
        w.set((alpha, w.where(inside & column.equals(first), x, alpha)))
    squares, alpha = w.reduce((SUM, squares), (SUM, alpha))

    # The matrix was scaled, so no square overflows, and a line whose squares vanish is far below the rounding.
    info = np.finfo(w.real.numpy)
    counts = alpha.square() + squares > w.full(float(info.tiny / info.eps))
    squares = w.where(counts, squares, 0.0)
    reflector = Reflector(w, w.where(counts, alpha, alpha.real), squares, squares, w.full(1))
    tau.store(0, 0, reflector.tau)
    head.store(0, 0, reflector.head.real)
    w.barrier()
    with sweep.columns() as (column, inside):
        tail = vector.load(0, column, inside & (column > first)) * reflector.to_vector
        vector.store(0, column, w.where(column.equals(first), 1.0, tail), inside)
    return Grid(sweep.threads, 1, 10 * line.block.columns, (2 + hermitian) * sweep.steps)


@routine
def reflect_rows(
    w: Writer,
    a: Array,
    products: Array,
    vector: Array,
    weights: Array,
    last_vector: Array,
    other_vector: Array,
    other_weights: Array,
) -> Grid:
    """Makes the update that waits, and multiplies the new rows with `vector`."""
    sweep, count = _Sweep(w, a, 256), _ROWS // a.parts
    numbers = [w.program * count + i for i in range(count)]
    rows = [(w.minimum(row, a.rows - 1), row < a.rows) for row in numbers]
    factors = [(-weights.load(0, row), -other_vector.load(0, row)) for row, _ in rows]
    totals = [w.changing(a.zeros(sweep.length), "total") for _ in rows]
    with sweep.columns() as (column, inside):
        new, last, other = (x.load(0, column, inside) for x in (vector, last_vector, other_weights))
        olds = [a.load(row, column, inside) for row, _ in rows]
        for (row, exists), (first, second), old, total in zip(rows, factors, olds, totals):
            x = old.plus_product(first, last.conjugate()).plus_product(second, other.conjugate())
            a.store(row, column, x, inside & exists)
            w.set((total, total.plus_product(x, new)))
    for (row, exists), total in zip(rows, w.reduce(*((SUM, x) for x in totals))):
        products.store(0, row, total, exists)
    return Grid(sweep.threads, sizes.ceildiv(a.block.rows, count), 6 * a.block.rows * a.block.columns, 1 + sweep.steps)
