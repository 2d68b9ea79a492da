"""Triton functions that give XLA's results at the edges. Never imported: a kernel's source gets copies of them."""

# mypy: ignore-errors

import triton
import triton.language as tl


@triton.jit
def float_maximum(x, y, bits: tl.constexpr):
    # Triton's own loses NaN or the sign of zero.
    both = (x.to(bits, bitcast=True) & y.to(bits, bitcast=True)).to(x.dtype, bitcast=True)
    return tl.where((x > y) | (x != x), x, tl.where(x == y, both, y))


@triton.jit
def float_minimum(x, y, bits: tl.constexpr):
    either = (x.to(bits, bitcast=True) | y.to(bits, bitcast=True)).to(x.dtype, bitcast=True)
    return tl.where((x < y) | (x != x), x, tl.where(x == y, either, y))


@triton.jit
def signed_quotient(x, y, unsigned: tl.constexpr):
    # By magnitudes: Triton divides a range of consecutive numbers wrongly where it is negative.
    divisor = tl.where(y == 0, 1, tl.abs(y)).to(unsigned)
    quotient = (tl.abs(x).to(unsigned) // divisor).to(x.dtype)
    return tl.where(y == 0, -1, tl.where((x < 0) != (y < 0), -quotient, quotient)).to(x.dtype)


@triton.jit
def signed_remainder(x, y, unsigned: tl.constexpr):
    divisor = tl.where(y == 0, 1, tl.abs(y)).to(unsigned)
    rest = (tl.abs(x).to(unsigned) % divisor).to(x.dtype)
    return tl.where(y == 0, x, tl.where(x < 0, -rest, rest))


@triton.jit
def integer_power(x, y, unsigned: tl.constexpr):
    base, exponent = x + y * 0, (y + x * 0).to(unsigned)
    result = base * 0 + 1
    for _ in range(x.dtype.primitive_bitwidth):
        result = tl.where((exponent & 1) != 0, result * base, result)
        base *= base
        exponent >>= 1
    return tl.where((y < 0) & (x != 1) & (x + 1 != 0), 0, result).to(x.dtype)


@triton.jit
def short_tanh(x):
    # Right to 4e-5 of the result, which is enough for a 16-bit one. On Xe only a reciprocal is one instruction.
    return tl.where(tl.abs(x) < 0.01, x, 1.0 - 2.0 * (1.0 / (tl.exp2(x * 2.8853900817779268) + 1.0)))


@triton.jit
def rounded_to_tf32(x):
    # A matrix unit drops the last 13 bits, which would make every operand a little smaller.
    return tl.where(tl.abs(x) < 3.4e38, (x.to(tl.int32, bitcast=True) + 0x1000).to(tl.float32, bitcast=True), x)


@triton.jit
def quotient_by(x, factor, shift):
    product = x.to(tl.uint32).to(tl.uint64) * factor.to(tl.uint32).to(tl.uint64)
    return (product >> shift.to(tl.uint64)).to(tl.int32)


@triton.jit
def rounded_quotient(x, y):
    x, y = tl.broadcast(x, y)
    return tl.div_rn(x, y)


@triton.jit
def fused_product(x, y, z):
    x, y = tl.broadcast(x, y)
    x, z = tl.broadcast(x, z)
    return tl.fma(x, tl.broadcast(y, z)[0], z)


@triton.jit
def inverse_power(x, bits: tl.constexpr, fraction: tl.constexpr, most: tl.constexpr):
    exponent = tl.minimum(tl.maximum((x.to(bits, bitcast=True) >> fraction) & most, 1), most - 2)
    return ((most - 1 - exponent) << fraction).to(x.dtype, bitcast=True)


@triton.jit
def first_largest(size, place, other_size, other_place):
    stays = (size > other_size) | ((size == other_size) & (place < other_place))
    return tl.where(stays, size, other_size), tl.where(stays, place, other_place)
