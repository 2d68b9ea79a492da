"""Algorithms that overwrite blocks of matrices step by step, as chains of `routine` nodes.

A routine is one kernel of `schedules.routines`. It takes the places and sides of its blocks as arguments, so a loop
over panels compiles each kernel once, whatever the size.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from xpu_compiler import sizes
from xpu_compiler.dtypes import DType
from xpu_compiler.graph.blocks import Block
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.scalar_functions import join_complex, part_type, split_complex
from xpu_compiler.sizes import Shape, Size


@dataclass(eq=False)
class _Array:
    parts: Sequence[Node]  # its contents so far, each `[batch, rows, columns]`
    dtype: DType


@dataclass(frozen=True)
class Matrix:
    """A block of a workspace's array. Slices give smaller blocks; they are not clamped, and may be empty.

    Its place and sides are those in memory, but an adjoint is sliced as it is read.
    """

    array: _Array
    row: Size
    column: Size
    rows: Size
    columns: Size
    is_adjoint: bool = False

    def __getitem__(self, where: tuple[slice, slice]) -> "Matrix":
        if self.is_adjoint:
            return self.adjoint[where[::-1]].adjoint
        (top, bottom), (left, right) = (
            (0 if span.start is None else span.start, size if span.stop is None else span.stop)
            for span, size in zip(where, (self.rows, self.columns))
        )
        return Matrix(self.array, self.row + top, self.column + left, bottom - top, right - left)

    @property
    def adjoint(self) -> "Matrix":
        return replace(self, is_adjoint=not self.is_adjoint)

    @property
    def dtype(self) -> DType:
        return self.array.dtype


class Workspace:
    """Arrays with one batch shape, and the routines that change them."""

    def __init__(self, b: Builder, batch: Shape) -> None:
        self.b = b
        self._batch = batch
        self._arrays: list[_Array] = []

    def holding(self, x: Node) -> Matrix:
        """A matrix for each element of the batch, or a vector as a matrix of one row."""
        rows, columns = (1, *x.shape[len(self._batch) :])[-2:]
        flat = self.b.reshape(x, (sizes.product(self._batch), rows, columns))
        return self._add(split_complex(self.b, [flat]), x.dtype)

    def empty(self, dtype: DType, rows: Size, columns: Size) -> Matrix:
        shape = (sizes.product(self._batch), rows, columns)
        return self._add([self.b.empty(part_type(dtype), shape) for _ in range(1 + (dtype.kind == "complex"))], dtype)

    def zeros(self, dtype: DType, rows: Size, columns: Size) -> Matrix:
        return self.holding(self.b.constant(0, dtype, (*self._batch, rows, columns)))

    def _add(self, parts: Sequence[Node], dtype: DType) -> Matrix:
        self._arrays.append(_Array(parts, dtype))
        _, rows, columns = parts[0].shape
        return Matrix(self._arrays[-1], 0, 0, rows, columns)

    def value(self, x: Matrix) -> Node:
        shape = (sizes.product(self._batch), x.rows, x.columns)
        parts = [self.b.slice(part, (0, x.row, x.column), shape) for part in x.array.parts]
        return join_complex(self.b, [self.b.reshape(y, (*self._batch, *shape[1:])) for y in parts], [x.dtype])[0]

    def vector(self, x: Matrix) -> Node:
        return self.b.reshape(self.value(x), (*self._batch, x.columns))

    def replace(self, x: Matrix, value: Node) -> None:
        """Gives all of the array of `x` other contents."""
        x.array.parts = split_complex(self.b, [self.b.reshape(value, x.array.parts[0].shape)])

    def exchange(self, x: Matrix, y: Matrix) -> None:
        x.array.parts, y.array.parts = y.array.parts, x.array.parts

    def run(self, name: str, written: Sequence[Matrix], read: Sequence[Matrix] = (), **options: Any) -> None:
        """The routine gets the blocks in this order. It is left out if the first is known to be empty."""
        if 0 in (written[0].rows, written[0].columns):
            return
        changed = list(dict.fromkeys(x.array for x in written))
        operands: list[Node] = []
        numbers: dict[_Array, tuple[int, ...]] = {}
        for array in dict.fromkeys(x.array for x in (*written, *read)):
            numbers[array] = tuple(range(len(operands), len(operands) + len(array.parts)))
            operands += array.parts
        blocks = tuple(
            Block(numbers[x.array], x.row, x.column, x.rows, x.columns, x.is_adjoint) for x in (*written, *read)
        )
        types = [(part.dtype, part.shape) for array in changed for part in array.parts]
        results = self.b.add_tuple("routine", operands, types, name=name, blocks=blocks, options=tuple(options.items()))
        self._distribute(changed, results)

    @staticmethod
    def _distribute(arrays: Sequence[_Array], parts: Sequence[Node]) -> None:
        rest = iter(parts)
        for array in arrays:
            array.parts = [next(rest) for _ in array.parts]

    @contextmanager
    def loop(self, trips: Size) -> Iterator[Size]:
        """Repeats what is done inside, which gets the trip's number. Arrays are made before it."""
        if trips == 1:
            yield 0
            return
        outer, arrays, (counter, trip) = self.b, list(self._arrays), self.b.symbols.fresh()
        inits = [part for array in arrays for part in array.parts]
        self.b = outer.nested()
        self._distribute(arrays, [self.b.parameter(x.dtype, x.shape) for x in inits])
        yield trip
        body, self.b = self.b.finish([part for array in arrays for part in array.parts]), outer
        types = [(x.dtype, x.shape) for x in inits]
        self._distribute(arrays, outer.add_tuple("repeat", inits, types, body=body, counter=counter, trips=trips))

    @contextmanager
    def panels(self, start: Size, stop: Size, width: int) -> Iterator[tuple[Size, Size]]:
        """A loop over a range in steps of `width`. It gives the ends of each step."""
        with self.loop(sizes.ceildiv(stop - start, width)) as trip:
            first = start + trip * width
            yield first, first + sizes.minimum(stop - first, width)
