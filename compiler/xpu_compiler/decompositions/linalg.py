"""Factorisations and triangular solves on `[batch..., rows, columns]`.

Most go to the kernels of `blocked`. A tiny matrix is a loop over its columns, which fuses with what is around it. So is
the QR of a very tall one, since each step of that loop can use the whole chip.
"""

import math
from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.decompositions import blocked
from xpu_compiler.decompositions.arrays import repeat, take_along
from xpu_compiler.dtypes import I32, SIGNED, DType
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.expression import Expression
from xpu_compiler.graph.node import Node, follows
from xpu_compiler.graph.scalar_functions import conjugate, join_complex, part_type, split_complex
from xpu_compiler.host_functions import TINY_SIDE
from xpu_compiler.sizes import Shape, Size

_TINY_HEIGHT = 64
_SMALL_SIDE, _LARGE_BATCH = 16, 1024  # so many real matrices of up to that side count as tiny too
_MOST_PANEL_HEIGHT = 1 << 14  # for one work-group
_PANEL = 128
_MOST_BLOCKED_COLUMNS = 1024  # beyond this, halves are joined by deep products


def transpose(b: Builder, x: Node) -> Node:
    return b.move_last(x, [x.rank - 2])


def adjoint(b: Builder, x: Node) -> Node:
    return transpose(b, conjugate(b, x))


def _matmul(b: Builder, x: Node, y: Node) -> Node:
    return b.dot(x, y, x.rank - 2, 1, x.dtype)


def _rows(b: Builder, x: Node, start: Size, count: "Size | None" = None) -> Node:
    return b.slice_axis(x, x.rank - 2, start, x.shape[-2] - start if count is None else count)


def _columns(b: Builder, x: Node, start: Size, count: "Size | None" = None) -> Node:
    return b.slice_axis(x, x.rank - 1, start, x.shape[-1] - start if count is None else count)


def _spread(b: Builder, x: Node, shape: Shape) -> Node:
    return b.broadcast(x, shape, range(x.rank))


def _put(b: Builder, x: Node, block: Node, row: Size, column: Size) -> Node:
    return b.update(x, block, [b.size(start) for start in (*(0,) * (x.rank - 2), row, column)])


def _row_is(b: Builder, comparison: str, shape: Shape, row: "Size | None" = None) -> Node:
    """Compares each element's row with `row`, or else with its column."""
    other = b.iota(shape, len(shape) - 1) if row is None else b.size(row, I32)
    return b.apply(comparison, b.iota(shape, len(shape) - 2), other)


def identity(b: Builder, dtype: DType, shape: Shape) -> Node:
    return b.convert(_row_is(b, "eq", shape), dtype)


def upper_triangle(b: Builder, a: Node) -> Node:
    return b.apply("select", _row_is(b, "le", a.shape), a, 0)


def hermitian(b: Builder, a: Node, *, lower: bool) -> Node:
    """The matrix that one triangle of `a` stands for."""
    whole = b.apply("select", _row_is(b, "ge" if lower else "le", a.shape), a, adjoint(b, a))
    if a.dtype.kind != "complex":
        return whole
    return b.apply("select", _row_is(b, "eq", a.shape), b.convert(split_complex(b, [a])[0], a.dtype), whole)


def _is_tiny(size: Size, limit: int = TINY_SIDE) -> bool:
    return isinstance(size, int) and size <= limit


def _is_tiny_square(a: Node) -> bool:
    are_many = a.dtype.is_float and sizes.bounds(sizes.product(a.shape[:-2]))[0] >= _LARGE_BATCH
    return _is_tiny(a.shape[-1], _SMALL_SIDE if are_many else TINY_SIDE)


def _split_point(size: Size) -> int | None:
    return -(-size // (2 * _PANEL)) * _PANEL if isinstance(size, int) and size > _PANEL else None


def solve_lower(b: Builder, a: Node, rhs: Node, *, unit_diagonal: bool = False) -> Node:
    """`x` with `tril(a) @ x == rhs`."""
    if not _is_tiny_square(a):
        return blocked.solve_adjoint(b, adjoint(b, a), rhs, unit_diagonal)

    def substitute(b: Builder, j: Size, x: Node, a: Node, rhs: Node) -> list[Node]:
        line = transpose(b, _rows(b, a, j, 1))
        known = transpose(b, b.apply("select", _row_is(b, "lt", line.shape, j), line, 0))
        row = b.apply("subtract", _rows(b, rhs, j, 1), _matmul(b, known, x))
        if not unit_diagonal:
            row = b.apply("divide", row, _spread(b, _rows(b, line, j, 1), row.shape))
        return [_put(b, x, row, j, 0)]

    return repeat(b, a.shape[-1], [b.constant(0, rhs.dtype, rhs.shape)], substitute, a, rhs)[0]


def solve_upper(b: Builder, a: Node, rhs: Node, *, unit_diagonal: bool = False) -> Node:
    rows = [a.rank - 2]
    flipped = solve_lower(b, b.reverse(a, [*rows, a.rank - 1]), b.reverse(rhs, rows), unit_diagonal=unit_diagonal)
    return b.reverse(flipped, rows)


def _cholesky(b: Builder, a: Node) -> Node:
    if not _is_tiny_square(a):
        factor = transpose(b, blocked.cholesky_upper(b, transpose(b, a)))
        return b.apply("select", _row_is(b, "ge", a.shape), factor, 0)

    def eliminate(b: Builder, j: Size, factor: Node, a: Node) -> list[Node]:
        column = b.apply("subtract", _columns(b, a, j, 1), _matmul(b, factor, adjoint(b, _rows(b, factor, j, 1))))
        root = _spread(b, b.apply("sqrt", split_complex(b, [_rows(b, column, j, 1)])[0]), column.shape)
        below = b.apply("select", _row_is(b, "gt", column.shape, j), _divide_by_real(b, column, root), 0)
        column = b.apply("select", _row_is(b, "eq", column.shape, j), b.convert(root, a.dtype), below)
        return [_put(b, factor, column, 0, j)]

    return repeat(b, a.shape[-1], [b.constant(0, a.dtype, a.shape)], eliminate, a)[0]


def _divide_by_real(b: Builder, x: Node, divisor: Node) -> Node:
    return join_complex(b, [b.apply("divide", part, divisor) for part in split_complex(b, [x])], [x.dtype])[0]


def cholesky(b: Builder, a: Node) -> Node:
    """The lower factor, from the lower triangle; all NaN if the matrix is not positive definite."""
    factor, batch_rank = _cholesky(b, a), a.rank - 2
    maps = [*map(follows, range(batch_rank + 1)), follows(batch_rank)]
    diagonal = split_complex(b, [b.view(factor, a.shape[:-1], maps)])[0]
    definite = _spread(b, b.reduce("and", b.apply("gt", diagonal, 0), [batch_rank]), a.shape)
    return b.apply("select", definite, factor, complex(math.nan, math.nan) if a.dtype.kind == "complex" else math.nan)


def _eliminate_column(b: Builder, j: Size, a: Node, pivots: Node, order: Node) -> list[Node]:
    """One step of LU. It is written for all columns alike, so that it also suits a lane for each."""
    down, last, shape = a.rank - 2, a.shape[-2] - 1, a.shape
    row, column = (Expression(b, b.iota(shape, axis)) for axis in (down, down + 1))
    step = Expression(b, b.fill(b.size(j), shape))

    def along_columns(kind: str, x: Expression) -> Expression:
        return Expression(b, b.broadcast(b.reduce(kind, x.node, [down]), shape, [*range(down), down + 1]))

    def from_column(x: Expression) -> Expression:
        return Expression(b, _spread(b, _columns(b, x.node, j, 1), shape))

    size = abs(Expression(b, a)).replace(row < step, -1)
    is_largest = size.equals(along_columns("maximum", size)) | size.is_nan()
    chosen = from_column(along_columns("minimum", row.replace(~is_largest | (row < step), sizes.typical(last))))

    def exchanged(x: Node) -> Node:
        own, place = Expression(b, b.iota(x.shape, down)), Expression(b, _columns(b, chosen.node, 0, x.shape[-1]))
        this, other = _spread(b, _rows(b, x, j, 1), x.shape), take_along(b, x, _rows(b, place.node, 0, 1), down)
        moved = b.apply("select", (own.equals(place) & Expression(b, _row_is(b, "gt", x.shape, j))).node, this, x)
        return b.apply("select", _row_is(b, "eq", x.shape, j), _spread(b, other, x.shape), moved)

    x = Expression(b, exchanged(a))
    top = Expression(b, _spread(b, _rows(b, x.node, j, 1), shape))
    factor = from_column(x / top.replace(top.equals(0), 1))
    below = x.replace(column.equals(step), factor).replace(column > step, x - factor * top)
    pivot = b.slice(chosen.node, (0,) * a.rank, (*shape[:-2], 1, 1))
    return [x.replace(row > step, below).node, _put(b, pivots, pivot, j, 0), exchanged(order)]


def lu(b: Builder, a: Node) -> Sequence[Node]:
    """Both factors in one matrix, the row that each step exchanges its own with, and the order of the rows."""
    if a.shape[-2] != a.shape[-1] or not a.dtype.is_float or not _is_tiny_square(a):
        return blocked.lu(b, a)
    shape = (*a.shape[:-1], 1)
    packed, *columns = repeat(
        b, a.shape[-1], [a, b.constant(0, I32, shape), b.iota(shape, a.rank - 2)], _eliminate_column
    )
    return [packed, *(b.reshape(x, a.shape[:-1]) for x in columns)]


def _reflect_column(b: Builder, j: Size, a: Node, taus: Node) -> list[Node]:
    """One step of QR, with LAPACK's choice of signs."""
    column, down = _columns(b, a, j, 1), [a.rank - 2]
    below, alpha = _row_is(b, "gt", column.shape, j), _rows(b, column, j, 1)
    alpha_parts = split_complex(b, [alpha])
    tail = b.concatenate(split_complex(b, [b.apply("select", below, column, 0)]), a.rank - 2)
    whole = b.apply("abs", b.concatenate([tail, *alpha_parts], a.rank - 2))
    # Scaled, so that squares neither overflow nor vanish.
    scale = b.reshape(b.reduce("maximum", whole, down), alpha.shape)
    scaled = b.apply("divide", whole, _spread(b, scale, whole.shape))
    squares = b.reshape(b.reduce("add", b.apply("multiply", scaled, scaled), down), alpha.shape)
    norm = b.apply("multiply", b.apply("sqrt", squares), scale)
    needed = b.apply("ne", b.concatenate([tail, *alpha_parts[1:]], a.rank - 2), 0)
    needed = b.reshape(b.reduce("or", needed, down), alpha.shape)

    is_negative = b.apply("lt", b.bitcast(alpha_parts[0], SIGNED[part_type(a.dtype).bits]), 0)
    real_beta = b.apply("select", is_negative, norm, b.apply("negate", norm))
    beta = b.apply("select", needed, b.convert(real_beta, a.dtype), alpha)
    tau = b.apply("select", needed, _divide_by_real(b, b.apply("subtract", beta, alpha), real_beta), 0)
    divisor = b.apply("select", needed, b.apply("subtract", alpha, beta), 1)
    on_diagonal = _row_is(b, "eq", column.shape, j)
    vector = b.apply("divide", column, _spread(b, divisor, column.shape))
    vector = b.apply("select", below, vector, b.convert(on_diagonal, a.dtype))

    weights = _matmul(b, adjoint(b, vector), a)
    weights = b.apply("multiply", weights, _spread(b, conjugate(b, tau), weights.shape))
    reflected = b.apply("subtract", a, b.apply("multiply", _spread(b, vector, a.shape), _spread(b, weights, a.shape)))
    packed = b.apply("select", on_diagonal, _spread(b, beta, column.shape), b.apply("select", below, vector, column))
    numbers = b.iota(a.shape, a.rank - 1)
    finished = b.apply("select", b.apply("eq", numbers, b.size(j)), _spread(b, packed, a.shape), a)
    return [b.apply("select", b.apply("gt", numbers, b.size(j)), reflected, finished), _put(b, taus, tau, j, 0)]


def reflectors_in(b: Builder, packed: Node) -> Node:
    return b.apply("select", _row_is(b, "gt", packed.shape), packed, identity(b, packed.dtype, packed.shape))


def times_reflectors(b: Builder, vectors: Node, taus: Node, x: Node, *, inverse: bool = False) -> Node:
    """`Q @ x`, or `Qᴴ @ x`, for the product `Q` of the reflectors in the columns of `vectors`. `taus` is a column.

    `Q = I - V T Vᴴ`, where `(I + diag(taus) triu(Vᴴ V, 1)) T = diag(taus)`.
    """
    taus = conjugate(b, taus) if inverse else taus
    products = (_matmul(b, adjoint(b, vectors), y) for y in (vectors, x))
    gram, projected = (b.apply("multiply", _spread(b, taus, y.shape), y) for y in products)
    weights = (solve_lower if inverse else solve_upper)(b, gram, projected, unit_diagonal=True)
    return b.apply("subtract", x, _matmul(b, vectors, weights))


def qr(b: Builder, a: Node) -> tuple[Node, Node]:
    """R with the reflectors below it, and their factors as a column."""
    count, width = sizes.minimum(*a.shape[-2:]), a.shape[-1]
    is_tiny = a.count == 0 or (_is_tiny(count) and _is_tiny(a.shape[-2], _TINY_HEIGHT))
    is_large = sizes.typical(a.shape[-2]) > _MOST_PANEL_HEIGHT or (
        isinstance(count, int) and count > _MOST_BLOCKED_COLUMNS
    )
    if not is_tiny and not is_large:
        return blocked.qr(b, a)
    split = _split_point(count) or (count if isinstance(count, int) and _split_point(width - count) else None)
    if not split:
        packed, taus = repeat(b, count, [a, b.constant(0, a.dtype, (*a.shape[:-2], count, 1))], _reflect_column)
        return packed, taus
    left, left_taus = qr(b, _columns(b, a, 0, split))
    right = times_reflectors(b, reflectors_in(b, left), left_taus, _columns(b, a, split), inverse=True)
    corner, corner_taus = qr(b, _rows(b, right, split))
    right = b.concatenate([_rows(b, right, 0, split), corner], a.rank - 2)
    return b.concatenate([left, right], a.rank - 1), b.concatenate([left_taus, corner_taus], a.rank - 2)


def householder_product(b: Builder, packed: Node, taus: Node) -> Node:
    """The leading columns of the product of the reflectors. `taus` is a column."""
    unit, count = identity(b, packed.dtype, packed.shape), taus.shape[-2]
    return unit if count == 0 else times_reflectors(b, reflectors_in(b, _columns(b, packed, 0, count)), taus, unit)
