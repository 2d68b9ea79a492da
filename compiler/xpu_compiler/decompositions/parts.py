"""An f32 as a sum of bf16 numbers, which a matrix unit can multiply."""

import functools
import math

from xpu_compiler.dtypes import BF16, F32
from xpu_compiler.graph.builder import Builder, Symbols
from xpu_compiler.graph.node import Node, Region

_LARGEST_BF16 = float.fromhex("0x1.fep127")


def bf16_parts(b: Builder, x: Node, count: int) -> list[Node]:
    """Three add up to `x` exactly, down to 2^-110.

    An infinity goes in the last part. That meets only the other operand's first, which is 0 only where the operand is.
    """
    size = b.apply("abs", x)
    is_finite = b.apply("lt", size, math.inf)
    in_its_place = b.apply("select", is_finite, b.constant(_LARGEST_BF16, F32), 1)
    signed = b.apply("select", b.apply("lt", x, 0), b.apply("negate", in_its_place), in_its_place)
    parts, rest = [b.convert(b.apply("select", b.apply("gt", size, _LARGEST_BF16), signed, x), BF16)], x
    for number in range(1, count):
        rest = b.apply("subtract", rest, b.convert(parts[-1], F32))
        parts.append(b.convert(rest if number == count - 1 else b.apply("select", is_finite, rest, 0), BF16))
    return parts


@functools.cache
def bf16_parts_function(count: int) -> Region:
    return Builder(Symbols()).region([(F32, ())], lambda b, x: bf16_parts(b, x, count))
