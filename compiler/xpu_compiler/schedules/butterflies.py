"""Short Fourier transforms of tiles that a lane holds, written out for any length."""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.source import Source, Tile
from xpu_compiler.decompositions.fourier_plans import prime_factors


class Complex(NamedTuple):
    real: Tile
    imaginary: Tile


def _compute(s: Source, like: Complex, real: str, imaginary: str) -> Complex:
    return Complex(*(s.emit(code, like.real.dtype, like.real.shape) for code in (real, imaginary)))


def multiply(s: Source, x: Complex, y: Complex) -> Complex:
    return _compute(s, x, f"{x[0]} * {y[0]} - {x[1]} * {y[1]}", f"{x[0]} * {y[1]} + {x[1]} * {y[0]}")


def _both_ways(s: Source, x: Complex, y: Complex, quarter_turn: int = 0) -> list[Complex]:
    """`x + y` and `x - y`. With a `quarter_turn` of 1 or -1, `y` is first multiplied by that many `i`."""
    signs = ["-+", "+-"][::quarter_turn] if quarter_turn else ["++", "--"]
    first, second = y[::-1] if quarter_turn else y
    return [_compute(s, x, f"{x[0]} {sign[0]} {first}", f"{x[1]} {sign[1]} {second}") for sign in signs]


def untangled(s: Source, x: Complex, mirrored: Complex, turn: Complex) -> tuple[Complex, Complex]:
    """Two points of a real row's spectrum, from those of its even elements plus `i` times its odd ones."""
    even = _compute(s, x, f"0.5 * ({x[0]} + {mirrored[0]})", f"0.5 * ({x[1]} - {mirrored[1]})")
    odd = multiply(s, _compute(s, x, f"{x[0]} - {mirrored[0]}", f"{x[1]} + {mirrored[1]}"), turn)
    near = _compute(s, x, f"{even[0]} + {odd[0]}", f"{even[1]} + {odd[1]}")
    return near, _compute(s, x, f"{even[0]} - {odd[0]}", f"{odd[1]} - {even[1]}")


def _turned(s: Source, x: Complex, turns: float) -> Complex:
    if not turns:
        return x
    root = cmath.exp(2j * math.pi * turns)
    return multiply(s, x, Complex(*(elementwise.literal(s, part, x.real.dtype) for part in (root.real, root.imag))))


def _of_odd_prime(s: Source, points: Sequence[Complex], sign: int) -> list[Complex]:
    """Points `j` and `-j` share their cosines and sines, and so do results `k` and `-k`."""
    count, first = len(points), points[0]
    sums, differences = zip(*(_both_ways(s, points[j], points[-j]) for j in range(1, count // 2 + 1)))

    def combination(weights: Sequence[float], terms: Sequence[Complex]) -> Complex:
        factors = ["" if x == 1 else f"{elementwise.literal(s, x, first.real.dtype)} * " for x in weights]
        return _compute(s, first, *(" + ".join(f"{x}{y[part]}" for x, y in zip(factors, terms)) for part in range(2)))

    results = [combination([1] * (len(sums) + 1), [first, *sums])] * count
    for k in range(1, len(sums) + 1):
        angles = [2 * math.pi * (j * k % count) / count for j in range(1, len(sums) + 1)]
        even = combination([1, *map(math.cos, angles)], [first, *sums])
        results[k], results[-k] = _both_ways(s, even, combination(list(map(math.sin, angles)), differences), sign)
    return results


def _of_coprimes(s: Source, points: Sequence[Complex], sign: int, rows: int) -> list[Complex]:
    """Good's method, which needs no turns between its two rounds."""
    count, columns = len(points), len(points) // rows
    lines = ([points[(row * columns + column * rows) % count] for column in range(columns)] for row in range(rows))
    table = [transform(s, line, sign) for line in zip(*(transform(s, line, sign) for line in lines))]
    return [table[k % columns][k % rows] for k in range(count)]


def transform(s: Source, points: Sequence[Complex], sign: int) -> list[Complex]:
    count = len(points)
    if count == 1:
        return list(points)
    factors = prime_factors(count)
    prime, part = factors[0], count // factors[0]
    if prime != factors[-1]:
        return _of_coprimes(s, points, sign, prime ** factors.count(prime))
    results = []
    for k, line in enumerate(zip(*(transform(s, points[first::prime], sign) for first in range(prime)))):
        if prime == 2 and 4 * k == count:
            results.append(_both_ways(s, line[0], line[1], sign))
        else:
            turned = [_turned(s, x, sign * k * r / count) for r, x in enumerate(line)]
            results.append(_both_ways(s, turned[0], turned[1]) if prime == 2 else _of_odd_prime(s, turned, sign))
    return [results[k % part][k // part] for k in range(count)]
