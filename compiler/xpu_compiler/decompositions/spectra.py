"""Eigenvalues of Hermitian matrices and singular values, with their vectors, on `[batch..., rows, columns]`.

Reflectors condense the matrix to two real diagonals, divide and conquer solves those, and the reflectors then turn its
vectors. No step waits for the host, and none depends on the data for how long it takes.
"""

import math
from dataclasses import dataclass

import numpy as np

from xpu_compiler import sizes
from xpu_compiler.decompositions import jacobi, linalg
from xpu_compiler.decompositions.arrays import pad_axis
from xpu_compiler.decompositions.in_place import Matrix, Workspace
from xpu_compiler.dtypes import I32, SIGNED
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.expression import Expression
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.scalar_functions import join_complex, part_type, split_complex
from xpu_compiler.graph.secular_rows import FLOAT_ROWS, PLACE_ROWS
from xpu_compiler.sizes import Size


class _Scaled:
    """Matrices times powers of two, which leave room for squares both ways. One that is not finite becomes 0."""

    def __init__(self, b: Builder, a: Node) -> None:
        self._b, real, parts = b, part_type(a.dtype), split_complex(b, [a])
        info, magnitudes = np.finfo(real.numpy), [abs(Expression(b, part)) for part in parts]
        largest = magnitudes[0].apply("maximum", magnitudes[-1]).node
        peak = Expression(b, b.reduce("maximum", largest, [a.rank - 2, a.rank - 1]))
        self._is_finite, most, self._height = (
            peak.apply("is_finite").node,
            2 * info.maxexp - 2,
            2.0 ** (info.maxexp // 4),
        )
        exponent = (peak.bitcast(SIGNED[real.bits]) >> info.nmant).apply("maximum", 1).apply("minimum", most - 1)
        self._size, unit = ((x << info.nmant).bitcast(real).node for x in (exponent, most - exponent))
        scaled = (Expression(b, part) * self._each(unit, a) * self._height for part in parts)
        parts = [x.replace(~self._each(self._is_finite, a), 0).node for x in scaled]
        self.matrix = join_complex(b, parts, [a.dtype])[0]

    def _each(self, x: Node, like: Node) -> Expression:
        return Expression(self._b, self._b.broadcast(x, like.shape, range(x.rank)))

    def vectors(self, x: Node) -> Node:
        nan = complex(math.nan, math.nan) if x.dtype.kind == "complex" else math.nan
        return self._b.apply("select", self._each(self._is_finite, x).node, x, nan)

    def values(self, x: Node) -> Node:
        return self.vectors((Expression(self._b, x) * (1 / self._height) * self._each(self._size, x)).node)


@dataclass(frozen=True)
class _Side:
    """A matrix and the reflectors that clear its rows. The first is 0, for the step before the first."""

    matrix: Matrix
    vectors: Matrix
    taus: Matrix
    weights: Matrix
    heads: Matrix

    @staticmethod
    def of(space: Workspace, a: Node) -> "_Side":
        size = a.shape[-1]
        vectors, taus, weights = (space.zeros(a.dtype, *x) for x in ((size + 1, size), (1, size + 1), (1, size)))
        return _Side(space.holding(a), vectors, taus, weights, space.zeros(part_type(a.dtype), 1, size))

    def turned(self, space: Workspace, x: Node) -> Node:
        """The product of the reflectors, times the real `x`."""
        b, taus = space.b, linalg.transpose(space.b, space.value(self.taus[:, 1:]))
        vectors = linalg.transpose(b, space.value(self.vectors[1:, :]))
        return linalg.times_reflectors(b, vectors, taus, b.convert(x, vectors.dtype))


def _clear_row(
    space: Workspace, own: _Side, other: _Side, products: Matrix, diagonal: Matrix, row: Size, first: Size
) -> None:
    """Clears a row after column `first`. The last step, which was `other`'s, left `products`."""
    hermitian, below = own is other, row + 1
    start = row if hermitian else first  # which is also the number of that step's reflector
    new, last = own.vectors[below : below + 1, :], own.vectors[row:below, :]
    written = [new[:, start:], other.weights[:, start:], own.taus[:, below:], own.heads[:, row:], diagonal[:, row:]]
    read = [own.matrix[row:below, start:], products[:, start:], other.taus[:, start:], last[:, start:]]
    space.run("next_reflector", written, [*read, own.weights[:, row:]], hermitian=hermitian)
    read = [new[:, first:], own.weights[:, below:], last[:, first:], other.vectors[start : start + 1, below:]]
    space.run("reflect_rows", [own.matrix[below:, first:], products[:, below:]], [*read, other.weights[:, first:]])


def _divide_and_conquer(b: Builder, values: Node, diagonal: Node, beside: Node, forms: tuple[str, ...]) -> list[Node]:
    """From the values of the pieces of one slot: all the values, rising, and the vectors of each form."""
    *batch, count = values.shape
    space, real, singular = Workspace(b, tuple(batch)), values.dtype, forms != ("eigen",)
    table = space.holding(pad_axis(b, b.reshape(values, (*batch, 1, count)), len(batch), 0, len(FLOAT_ROWS) - 1))
    places, given = space.zeros(I32, len(PLACE_ROWS), count), [space.holding(x) for x in (diagonal, beside)]
    identity = linalg.identity(b, real, (*batch, count, count))
    turn, spare, *vectors = (space.holding(identity) for _ in range(2 + len(forms)))
    depths = sum((sizes.less(1 << depth, count) for depth in range(31)), start=0)
    with space.loop(depths) as trip:
        depth = depths - 1 - trip
        space.run("order_poles", [table, places], [vectors[0], *given], depth=depth, singular=singular)
        space.run("secular_roots", [table, places], depth=depth, singular=singular)
        space.run("exact_weights", [table], [places], depth=depth, singular=singular)
        for form, x in zip(forms, vectors):
            if form == "right":
                space.run("rotate_null_vectors", [x], [table], depth=depth)
            space.run("secular_vectors", [turn], [table, places], depth=depth, form=form)
            space.run("piecewise_product", [spare], [x, turn], depth=depth, left_depth=depth + (form != "right"))
            space.exchange(x, spare)
    return [space.vector(table[:1, :]), *map(space.value, vectors)]


def eigh(b: Builder, a: Node, *, lower: bool) -> tuple[Node, Node]:
    """The vectors and the rising values, from one triangle."""
    scaled, size, axis = _Scaled(b, linalg.hermitian(b, a, lower=lower)), a.shape[-1], a.rank - 2
    if jacobi.suits(a.dtype, size, singular=False):
        values, vectors = jacobi.eigh(b, scaled.matrix)
        return scaled.vectors(vectors), scaled.values(values)
    space = Workspace(b, a.shape[:-2])
    side, products = _Side.of(space, scaled.matrix), space.zeros(a.dtype, 1, size)
    found = space.empty(part_type(a.dtype), 1, size)
    with space.loop(size) as row:
        _clear_row(space, side, side, products, found, row, row + 1)

    diagonal, beside = space.vector(found), space.vector(side.heads)
    links = abs(Expression(b, beside))
    torn = (
        Expression(b, diagonal)
        - links
        - Expression(b, pad_axis(b, b.slice_axis(links.node, axis, 0, size - 1), axis, 1, 0))
    )
    values, vectors = _divide_and_conquer(b, torn.node, diagonal, beside, ("eigen",))
    return scaled.vectors(side.turned(space, vectors)), scaled.values(values)


def _square_svd(b: Builder, a: Node, with_left: bool) -> list[Node]:
    """The falling values, the right vectors, and the left ones."""
    *batch, size = a.shape[:-1]
    if jacobi.suits(a.dtype, size, singular=True):
        return jacobi.svd(b, a, with_left)
    space, real, axis = Workspace(b, tuple(batch)), part_type(a.dtype), len(batch)
    left, right = _Side.of(space, linalg.adjoint(b, a)), _Side.of(space, a)
    products = space.zeros(a.dtype, 1, size)
    with space.loop(size) as row:
        _clear_row(space, left, right, products, left.heads, row, row)
        _clear_row(space, right, left, products, right.heads, row, row + 1)

    zeros, forms = b.constant(0, real, (*batch, size + 1)), ("right", "left") if with_left else ("right",)
    values, *vectors = _divide_and_conquer(b, zeros, space.vector(left.heads), space.vector(right.heads), forms)
    vectors = [b.slice_axis(b.slice_axis(x, axis, 0, size), axis + 1, size - 1, size, -1) for x in vectors]
    turned = (side.turned(space, x) for side, x in zip((right, left), vectors))
    return [b.slice_axis(values, axis, size - 1, size, -1), *turned]


def svd(b: Builder, a: Node, *, with_vectors: bool, full_matrices: bool) -> list[Node]:
    """The falling values, `u` and `vᴴ`. It must be known which side of `a` is the longer."""
    *batch, rows, columns = a.shape
    if not sizes.is_nonnegative(rows - columns):
        values, *vectors = svd(b, linalg.adjoint(b, a), with_vectors=with_vectors, full_matrices=full_matrices)
        return [values, *(linalg.adjoint(b, x) for x in reversed(vectors))]
    scaled, axis = _Scaled(b, a), len(batch)
    square = scaled.matrix
    if rows != columns:
        packed, taus = linalg.qr(b, square)
        square = linalg.upper_triangle(b, b.slice_axis(packed, axis, 0, columns))
    values, right, *lefts = _square_svd(b, square, with_vectors)
    if not with_vectors:
        return [scaled.values(values)]
    (left,) = lefts
    if rows != columns:
        left = pad_axis(b, left, axis, 0, rows - columns)
        if full_matrices:
            rest = b.slice_axis(linalg.identity(b, a.dtype, (*batch, rows, rows)), axis + 1, columns, rows - columns)
            left = b.concatenate([left, rest], axis + 1)
        left = linalg.times_reflectors(b, linalg.reflectors_in(b, packed), taus, left)
    return [scaled.values(values), scaled.vectors(left), scaled.vectors(linalg.adjoint(b, right))]
