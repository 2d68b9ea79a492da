"""Inline f32 functions for the CPU device, as LLVM text. Its own are calls into a library, and half as fast."""

import math
import struct

_FMA_DECLARATION = "declare float @llvm.fma.f32(float, float, float)"

# A minimax fit of (expm1(r) - r) / r^2 on |r| <= ln(2) / 2, highest power first.
_EXPM1_COEFFICIENTS = (0.00138825097, 0.00836658012, 0.0416672006, 0.166665435, 0.49999997)
_LN2_HIGH = 0.693359375  # short, so that its multiples are exact
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_ROUNDER_BITS = 0x4B400000


def _constant(value: float) -> str:
    (rounded,) = struct.unpack("f", struct.pack("f", value))
    return "0x" + struct.pack(">d", rounded).hex()


def _fma(result: str, *operands: str | float) -> str:
    arguments = ", ".join(f"float {x if isinstance(x, str) else _constant(x)}" for x in operands)
    return f"{result} = call float @llvm.fma.f32({arguments})"


def _reduce(argument: str) -> str:
    """Sets the integer `%n` and `%p`, so that exp(argument) is 2^n * (1 + p)."""
    first, *others = _EXPM1_COEFFICIENTS
    horner = [_fma(f"%q{i}", f"%q{i - 1}" if i else first, "%r", c) for i, c in enumerate(others)]
    lines = [
        _fma("%rounded", argument, 1 / math.log(2), _ROUNDER),
        f"%whole = fsub float %rounded, {_constant(_ROUNDER)}",
        "%bits = bitcast float %rounded to i32",
        f"%n = sub i32 %bits, {_ROUNDER_BITS}",
        _fma("%rough", "%whole", -_LN2_HIGH, argument),
        _fma("%r", "%whole", _LN2_HIGH - math.log(2), "%rough"),
        *horner,
        "%square = fmul float %r, %r",
        _fma("%p", f"%q{len(others) - 1}", "%square", "%r"),
    ]
    return "\n".join(lines)


def _power_of_two(result: str, exponent: str) -> str:
    return f"""{result}.biased = add i32 {exponent}, 127
        {result}.bits = shl i32 {result}.biased, 23
        {result} = bitcast i32 {result}.bits to float"""


# It scales in two steps, so that results near overflow and subnormal ones are right.
_EXP = f"""float @NAME(float %x) {{
    %vanishes = fcmp olt float %x, -104.0
    %overflows = fcmp ogt float %x, 89.0
    %capped = select i1 %overflows, float 89.0, float %x
    %y = select i1 %vanishes, float 0.0, float %capped
    {_reduce("%y")}
    %half = ashr i32 %n, 1
    %rest = sub i32 %n, %half
    {_power_of_two("%first", "%half")}
    {_power_of_two("%second", "%rest")}
    {_fma("%part", "%p", "%first", "%first")}
    %scaled = fmul float %part, %second
    %result = select i1 %vanishes, float 0.0, float %scaled
    ret float %result
}}"""

# tanh(|x|) is e / (e + 2) with e = expm1(2|x|), and is 1 in f32 beyond 10.
_TANH = f"""float @NAME(float %x) {{
    %x.bits = bitcast float %x to i32
    %sign = and i32 %x.bits, -2147483648
    %magnitude.bits = xor i32 %x.bits, %sign
    %magnitude = bitcast i32 %magnitude.bits to float
    %saturates = fcmp ogt float %magnitude, 10.0
    %capped = select i1 %saturates, float 10.0, float %magnitude
    %y = fadd float %capped, %capped
    {_reduce("%y")}
    {_power_of_two("%scale", "%n")}
    %offset = fsub float %scale, 1.0
    {_fma("%e", "%p", "%scale", "%offset")}
    %divisor = fadd float %e, 2.0
    %t = fdiv float %e, %divisor
    %t.bits = bitcast float %t to i32
    %result.bits = or i32 %t.bits, %sign
    %result = bitcast i32 %result.bits to float
    ret float %result
}}"""

# The runtime's own rsqrt is not vectorised.
_RSQRT = """float @NAME(float %x) {
    %root = call float @llvm.sqrt.f32(float %x)
    %result = fdiv float 1.0, %root
    ret float %result
}"""

DEFINITIONS = {
    "__imf_expf": (_EXP, _FMA_DECLARATION),
    "__imf_tanhf": (_TANH, _FMA_DECLARATION),
    "__imf_rsqrtf": (_RSQRT, "declare float @llvm.sqrt.f32(float)"),
}
