"""What the Fourier schedules share: complex tiles, their loads and stores, and short transforms in registers."""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.source import Tile
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.dtypes import F32, U32, U64
from xpu_compiler.graph import index
from xpu_compiler.graph.index import Index, Var
from xpu_compiler.graph.loops import line_position
from xpu_compiler.graph.node import Node
from xpu_compiler.program import Scalar


class Complex(NamedTuple):
    real: Tile
    imaginary: Tile


def _compute(w: KernelWriter, like: Complex, real: str, imaginary: str) -> Complex:
    return Complex(*(w.emit(code, like.real.dtype, like.real.shape) for code in (real, imaginary)))


def _multiply(w: KernelWriter, x: Complex, y: Complex) -> Complex:
    return _compute(w, x, f"{x[0]} * {y[0]} - {x[1]} * {y[1]}", f"{x[0]} * {y[1]} + {x[1]} * {y[0]}")


def _transform(w: KernelWriter, points: Sequence[Complex], sign: int) -> list[Complex]:
    count = len(points)
    if count == 1:
        return list(points)
    sums, differences = [], []
    for k, (even, odd) in enumerate(zip(_transform(w, points[::2], sign), _transform(w, points[1::2], sign))):
        signs = ["++", "--"]
        if 4 * k == count:  # a quarter turn only swaps the parts
            odd, signs = Complex(odd.imaginary, odd.real), ["-+", "+-"][::sign]
        elif k:
            root = cmath.exp(sign * 2j * math.pi * k / count)
            odd = _multiply(
                w, odd, Complex(*(elementwise.literal(w, x, odd.real.dtype) for x in (root.real, root.imag)))
            )
        plus, minus = (_compute(w, even, f"{even[0]} {s[0]} {odd[0]}", f"{even[1]} {s[1]} {odd[1]}") for s in signs)
        sums.append(plus)
        differences.append(minus)
    return sums + differences


def butterfly(w: KernelWriter, points: Sequence[Complex], done: int, place: Sequence[Tile]) -> list[Complex]:
    """Joins transforms of length `done`. The sum of `place` is where in those the points are."""
    (node,) = w.group.anchors
    turned, entry = [points[0]], Var("entry", done * len(points))
    for r, point in enumerate(points[1:], 1):
        if done > 1:
            w.bind(entry, *place, elementwise.literal(w, r * done, w.index_type), masked=False)
        turned.append(_multiply(w, point, load_pair(w, node.operands[2], index.of(entry))) if done > 1 else point)
    return _transform(w, turned, node.attrs["sign"])


def load_pair(w: KernelWriter, array: Node, number: Index) -> Complex:
    """Two float32 move as one word, so that neighbouring lanes touch neighbouring memory."""
    if array.dtype is not F32:
        return Complex(*(w.load_at(w.array(array), array.dtype, number * 2 + part) for part in range(2)))
    word = w.load_at(w.pointer(w.job.buffers[array], U64, "pairs"), U64, number)
    if w.target.family == "cpu":  # or the runtime splits the load into two gathers
        word = w.emit(f"{word} + {w.argument('zero', 'zero', 'u64', Scalar(0))}", U64, word.shape)
    codes = (f"{half}.to(tl.uint32).to(tl.float32, bitcast=True)" for half in (word, f"({word} >> 32)"))
    return Complex(*(w.emit(code, F32, word.shape) for code in codes))


def _element(w: KernelWriter) -> Index:
    row, column = w.group.inner
    return index.of(row) * column.extent + index.of(column)


def load_input(w: KernelWriter) -> Complex:
    """The bound element, scaled for an inverse transform."""
    (node,), (row, column) = w.group.anchors, w.group.inner
    position = line_position(node.operands[0], row, column)
    real, imaginary = (w.plain_read(x, position) for x in node.operands[:2])
    if (
        real
        and imaginary
        and real.node is imaginary.node
        and (real.offset, imaginary.offset) == (_element(w) * 2, real.offset + 1)
    ):
        point = load_pair(w, real.node, _element(w))
    else:
        point = Complex(*(w.value(x, position) for x in node.operands[:2]))
    scale = elementwise.literal(w, 1 / sizes.typical(column.extent), point.real.dtype)
    return Complex(*(elementwise.apply(w, "multiply", x, scale) for x in point)) if node.attrs["sign"] == 1 else point


def load_result(w: KernelWriter) -> Complex:
    return load_pair(w, w.group.anchors[0].values[0], _element(w))


def store_result(w: KernelWriter, point: Complex) -> None:
    (result,), guards = w.group.anchors[0].values, w.masks_of(w.group.inner[0])
    if result.dtype is not F32:
        for part, tile in enumerate(point):
            w.store_at(w.array(result), _element(w) * 2 + part, tile, guards)
        return
    low, high = (elementwise.convert(w, elementwise.bitcast(w, x, U32), U64) for x in point)
    word = w.emit(f"{low} | ({high} << 32)", U64, low.shape, "pair")
    w.store_at(w.pointer(w.job.buffers[result], U64, "pairs"), _element(w), word, guards)
