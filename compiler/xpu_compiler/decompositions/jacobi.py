"""Eigenvalues and singular values of tiny real matrices, by Jacobi's rotations, in a form that fits one lane.

Each element is an array over the batch. A round rotates disjoint pairs of rows and columns, and then moves them all on
by one place, so that every round is the same code. The matrices must be scaled to leave room for squares.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from xpu_compiler import sizes
from xpu_compiler.decompositions import linalg
from xpu_compiler.decompositions.arrays import repeat
from xpu_compiler.dtypes import BOOL, I32, DType
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.expression import Expression
from xpu_compiler.graph.node import AxisMap, Node, follows
from xpu_compiler.sizes import Size

_MOST_SWEEPS = 30  # about 8 are usual
_MOST_STATE_BYTES = 640  # what a lane's registers hold beside the work

Rows = list[list[Expression]]
# Clears one pair in the matrix, turns the vectors, which are rows, and says where there was anything to clear.
_Clear = Callable[[Rows, Sequence[Rows], int, int], Expression]


def suits(dtype: DType, size: Size, *, singular: bool) -> bool:
    if not dtype.is_float or not isinstance(size, int) or size < 2:
        return False
    held = 3 * size * size if singular else size * size + size * (size + 1) // 2
    return held * dtype.itemsize <= _MOST_STATE_BYTES


def _elements(b: Builder, x: Node) -> Rows:
    batch, places = [*map(follows, range(x.rank - 2))], [AxisMap(i) for i in range(sizes.typical(x.shape[-1]))]
    return [[Expression(b, b.view(x, x.shape[:-2], [*batch, i, j])) for j in places] for i in places]


def _stacked(b: Builder, parts: Sequence[Node], axis: int) -> Node:
    return b.concatenate([b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def _vector(b: Builder, row: Sequence[Expression]) -> Node:
    return _stacked(b, [x.node for x in row], row[0].node.rank)


def _matrix(b: Builder, rows: Rows) -> Node:
    return _stacked(b, [_vector(b, row) for row in rows], rows[0][0].node.rank)


class _Rotation(NamedTuple):
    """By the tangent of half its angle, since a cosine near 1 would round the same way each time."""

    sine: Expression
    half: Expression

    def __call__(self, x: Expression, y: Expression) -> tuple[Expression, Expression]:
        sine, half = self
        return (-sine).apply("fma", half.apply("fma", x, y), x), sine.apply("fma", (-half).apply("fma", y, x), y)

    def turn_rows(self, rows: Rows, p: int, q: int) -> None:
        turned = [self(x, y) for x, y in zip(rows[p], rows[q])]
        rows[p], rows[q] = [x for x, _ in turned], [y for _, y in turned]


def _least(x: Expression) -> float:
    """Whose square is still normal."""
    return 2.0 ** (np.finfo(x.dtype.numpy).minexp // 2 + 3)


def _matters(off: Expression, first: Expression, second: Expression) -> Expression:
    share = float(np.finfo(off.dtype.numpy).eps) / 2
    return (off > abs(first) * share) | (off > abs(second) * share)


def _tangent(first: Expression, off: Expression, second: Expression, is_wanted: Expression) -> Expression:
    """Of the smaller angle that makes a symmetric 2 x 2 matrix diagonal."""
    gap = (second - first) * 0.5
    root = gap.apply("fma", gap, off * off).apply("sqrt")
    return (off / (gap + root.with_sign_of(gap))).replace(~is_wanted, 0)


def _clear_symmetric(a: Rows, vectors: Sequence[Rows], p: int, q: int) -> Expression:
    first, off, second = a[p][p], a[p][q], a[q][q]
    is_wanted = _matters(abs(off), first, second) & (abs(off) > _least(off))
    tangent = _tangent(first, off, second, is_wanted)
    secant = tangent.apply("fma", tangent, 1).apply("sqrt")
    rotation = _Rotation(tangent / secant, tangent / (1 + secant))
    for rows in (a, *vectors):
        rotation.turn_rows(rows, p, q)
    a[p][p], a[p][q], a[q][p], a[q][q] = first - tangent * off, off.like(0), off.like(0), second + tangent * off
    for i, row in enumerate(a):
        row[p], row[q] = a[p][i], a[q][i]
    return is_wanted


def _clear_general(a: Rows, vectors: Sequence[Rows], p: int, q: int) -> Expression:
    """One rotation of the rows makes the pair symmetric, and one on both sides clears it."""
    first, above, below, second = a[p][p], a[p][q], a[q][p], a[q][q]
    largest, least = abs(above).apply("maximum", abs(below)), _least(first)
    is_wanted = _matters(largest, first, second) & (largest > least)
    trace, skew = first + second, below - above
    is_even = ~(is_wanted & (abs(skew) > least))
    length = trace.apply("fma", trace, skew * skew).apply("sqrt").with_sign_of(trace)
    cosine, sine = (trace / length).replace(is_even, 1), (skew / length).replace(is_even, 0)
    first, off, second = cosine * first + sine * below, cosine * above + sine * second, cosine * second - sine * above

    tangent = _tangent(first, off, second, is_wanted & (abs(off) > least))
    secant = tangent.apply("fma", tangent, 1).apply("sqrt")
    left_sine, left_cosine = (tangent * cosine - sine) / secant, (cosine + tangent * sine) / secant
    left, right = (
        _Rotation(left_sine, left_sine / (1 + left_cosine)),
        _Rotation(tangent / secant, tangent / (1 + secant)),
    )
    for rotation, rows in ((left, a), *zip((right, left), vectors)):
        rotation.turn_rows(rows, p, q)
    for row in a:
        row[p], row[q] = right(row[p], row[q])
    a[p][p], a[p][q], a[q][p], a[q][q] = first - tangent * off, off.like(0), off.like(0), second + tangent * off
    return is_wanted


def _diagonalised(b: Builder, a: Node, clear: _Clear, sides: int) -> tuple[list[Expression], list[Rows]]:
    """The diagonal, and each side's vectors as rows."""
    size, batch = sizes.typical(a.shape[-1]), a.shape[:-2]
    moving = size - 1 + size % 2  # of an even number, the last stays in its place
    pairs = [(i, moving - i) for i in range(1, (moving + 1) // 2)] + [(0, moving)] * (moving < size)
    order = [*((i + 1) % moving for i in range(moving)), *range(moving, size)]

    def one_round(b: Builder, _: Size, has_turned: Node, *matrices: Node) -> list[Node]:
        rows, *vectors = (_elements(b, x) for x in matrices)
        if clear is _clear_symmetric:  # so that only one triangle is held
            rows = [[rows[min(i, j)][max(i, j)] for j in range(size)] for i in range(size)]
        turns = functools.reduce(operator.or_, (clear(rows, vectors, *x) for x in pairs), Expression(b, has_turned))
        rows = [[row[j] for j in order] for row in rows]
        return [turns.node, *(_matrix(b, [x[i] for i in order]) for x in (rows, *vectors))]

    def sweep(b: Builder, left: Node, *matrices: Node) -> list[Node]:
        has_turned, *turned = repeat(b, moving, [b.constant(False, BOOL, batch), *matrices], one_round)
        return [b.apply("select", has_turned, b.apply("subtract", left, 1), 0), *turned]

    inits = [b.constant(_MOST_SWEEPS, I32, batch), a, *[linalg.identity(b, a.dtype, a.shape)] * sides]
    types = [(x.dtype, x.shape) for x in inits]
    condition = b.region(types, lambda b, left, *_: [b.reduce("or", b.apply("gt", left, 0), range(len(batch)))])
    _, *results = b.add_tuple(
        "while", inits, types, condition=condition, body=b.region(types, sweep), settles_within=_MOST_SWEEPS
    )
    rows, *vectors = (_elements(b, x) for x in results)
    return [row[i] for i, row in enumerate(rows)], vectors


def _sorted(b: Builder, values: Sequence[Expression], vectors: Sequence[Rows], order: str) -> list[Node]:
    """The values, and the vectors as columns."""
    size = len(values)
    lines = [[value, *itertools.chain(*rows)] for value, *rows in zip(values, *vectors)]
    for i in (i for step in range(size) for i in range(step % 2, size - 1, 2)):
        swaps = lines[i + 1][0].apply(order, lines[i][0])
        pairs = list(zip(lines[i], lines[i + 1]))
        lines[i], lines[i + 1] = [x.replace(swaps, y) for x, y in pairs], [y.replace(swaps, x) for x, y in pairs]
    values, *rows = map(list, zip(*lines))
    return [_vector(b, values), *(_matrix(b, rows[i : i + size]) for i in range(0, len(rows), size))]


def _as_one_step(b: Builder, a: Node, sides: int, solve: Callable[[Builder, Node], list[Node]]) -> list[Node]:
    """A loop of one trip, so that the sweeps and the sort become one kernel."""
    blanks = [b.constant(0, a.dtype, shape) for shape in (a.shape[:-1], *[a.shape] * sides)]
    return list(repeat(b, 1, blanks, lambda b, *operands: solve(b, operands[-1]), a))


def eigh(b: Builder, a: Node) -> list[Node]:
    """The rising values and the vectors of a symmetric matrix."""
    return _as_one_step(b, a, 1, lambda b, a: _sorted(b, *_diagonalised(b, a, _clear_symmetric, 1), "lt"))


def svd(b: Builder, a: Node, with_left: bool) -> list[Node]:
    """The falling values of a square matrix, its right vectors, and its left ones."""

    def solve(b: Builder, a: Node) -> list[Node]:
        values, (right, *lefts) = _diagonalised(b, a, _clear_general, 1 + with_left)
        right = [[x.replace(value < 0, -x) for x in row] for value, row in zip(values, right)]
        return _sorted(b, list(map(abs, values)), [right, *lefts], "gt")

    return _as_one_step(b, a, 1 + with_left, solve)
