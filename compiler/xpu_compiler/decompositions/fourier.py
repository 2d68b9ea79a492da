"""Discrete Fourier transforms of any length, in n log n, along the last axis.

The `fft` anchor transforms the powers of two that fit a work-group. Another short length is a product with the
transform's matrix, and a longer one is two rounds of its factors. With a large prime factor it is a convolution with a
chirp (Bluestein's method).
"""

import math

import numpy as np

from xpu_compiler.decompositions.arrays import pad_axis
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.node import AxisMap, Node, follows
from xpu_compiler.graph.scalar_functions import join_complex, part_type, split_complex

_MAX_ROW_BYTES = 32 << 10
_MAX_MATRIX_LENGTH = 128
_MIN_ANCHOR_LENGTH = 16


def _roots(powers: np.ndarray, length: int, sign: int) -> np.ndarray:
    """`exp(sign * 2πi * powers / length)`, exact at the quarter turns."""
    quarters, rest = np.divmod(4 * (powers % length), length)
    return np.array([1, sign * 1j, -1, -sign * 1j])[quarters] * np.exp(sign * 0.5j * np.pi * rest / length)


def _scale(length: int, sign: int) -> float:
    return 1 / length if sign == 1 else 1


def _times(b: Builder, x: Node, table: np.ndarray) -> Node:
    factors = b.broadcast(b.literal(table, x.dtype), x.shape, range(x.rank - table.ndim, x.rank))
    return b.apply("multiply", x, factors)


def _anchor(b: Builder, x: Node, length: int, sign: int) -> Node:
    radix, part = 4 if length <= 64 else 8 if length <= 128 else 16, part_type(x.dtype)
    # The pass that joins transforms of length `done` turns point `k` of the `r`th by entry `r * done + k`.
    radices, roots, done = [], np.ones(length, complex), 1
    while done < length:
        radices.append(min(radix, length // done))
        powers = np.outer(np.arange(1, radices[-1]), np.arange(done)).ravel()
        roots[done : done * radices[-1]] = _roots(powers, done * radices[-1], sign)
        done *= radices[-1]
    operands = [*split_complex(b, [x]), b.literal(np.stack([roots.real, roots.imag], 1), part)]
    (pairs,) = b.add_tuple("fft", operands, [(part, (*x.shape, 2))], sign=sign, radices=tuple(radices))
    parts = [b.view(pairs, x.shape, [*map(follows, range(x.rank)), AxisMap(i)]) for i in range(2)]
    return join_complex(b, parts, [x.dtype])[0]


def _two_rounds(b: Builder, x: Node, length: int, rows: int, sign: int) -> Node:
    columns, down = length // rows, [x.rank - 1]
    first = transform(b, b.move_last(b.reshape(x, (*x.shape[:-1], rows, columns)), down), sign)
    turned = _times(b, first, _roots(np.outer(np.arange(columns), np.arange(rows)), length, sign))
    return b.reshape(b.move_last(transform(b, b.move_last(turned, down), sign), down), x.shape)


def _with_chirp(b: Builder, x: Node, length: int, sign: int) -> Node:
    padded, axis = 1 << (2 * length - 2).bit_length(), x.rank - 1
    chirp = _roots(np.arange(length) ** 2, 2 * length, sign)
    response = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    spectrum = transform(b, pad_axis(b, _times(b, x, chirp), axis, 0, padded - length), -1)
    convolved = transform(b, _times(b, spectrum, np.fft.fft(response) * _scale(length, sign)), 1)
    return _times(b, b.slice_axis(convolved, axis, 0, length), chirp)


def _has_large_factor(length: int) -> bool:
    for factor in range(2, _MAX_MATRIX_LENGTH + 1):
        while length % factor == 0:
            length //= factor
    return length > 1


def transform(b: Builder, x: Node, sign: int) -> Node:
    """`sum(x[j] * exp(sign * 2πi * j * k / n))` for each `k`; for a sign of 1, over `n`. `n` must be static."""
    length = x.shape[-1]
    assert isinstance(length, int)
    if length == 1:
        return x
    power_of_two = length & -length
    if _MIN_ANCHOR_LENGTH <= length == power_of_two <= _MAX_ROW_BYTES // x.dtype.itemsize:
        return _anchor(b, x, length, sign)
    if length <= _MAX_MATRIX_LENGTH:
        matrix = _roots(np.outer(np.arange(length), np.arange(length)), length, sign)
        return b.dot(x, b.literal(matrix * _scale(length, sign), x.dtype), 0, 1, x.dtype)
    if _has_large_factor(length):
        return _with_chirp(b, x, length, sign)
    balanced = next(factor for factor in range(math.isqrt(length), 1, -1) if length % factor == 0)
    return _two_rounds(b, x, length, power_of_two if balanced < power_of_two < length else balanced, sign)
