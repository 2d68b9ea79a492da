"""Rewrites LLVM text so that the CPU runtime meets no `fneg`.

The runtime takes that instruction's result, and all that is computed from it alone, to be equal in every work-item. It
keeps one copy across a barrier, so every warp gets the last warp's value.
"""

import re

from xpu_compiler.toolchain.llvm.text import FLOAT_WIDTHS, NAME, VECTOR, check_gone, type_of

_NEGATION = re.compile(rf"{NAME} = fneg (?:\w+ )*?{VECTOR}({'|'.join(FLOAT_WIDTHS)})>? (%[-\w.]+)")
# No launch has an offset. The runtime cannot know that, or it would make an `fneg` of the flipped bit again.
_ZERO = "spir_func i64 @_Z17get_global_offsetj"


def flip_sign_bits(llir: str) -> str:
    llir, count = _NEGATION.subn(_flip, llir)
    check_gone(llir, r"= fneg ", "a negation")
    return f"{llir}\ndeclare {_ZERO}(i32) nounwind willreturn memory(none)\n" if count else llir


def _flip(match: re.Match[str]) -> str:
    name, length, element, operand = match.groups()
    bits, _ = FLOAT_WIDTHS[element]
    floats, integers, sign = type_of(length, element), type_of(length, f"i{bits}"), f"%sign.{name}"
    lines = [
        f"%zero.{name} = call {_ZERO}(i32 0)",
        f"%wide.sign.{name} = xor i64 %zero.{name}, {1 << bits - 1}",
        f"{sign} = {'trunc' if bits < 64 else 'bitcast'} i64 %wide.sign.{name} to i{bits}",
    ]
    if length:
        sign = f"%signs.{name}"
        lines += [
            f"%first.{name} = insertelement {integers} poison, i{bits} %sign.{name}, i64 0",
            f"{sign} = shufflevector {integers} %first.{name}, {integers} poison, <{length} x i32> zeroinitializer",
        ]
    lines += [
        f"%bits.{name} = bitcast {floats} {operand} to {integers}",
        f"%flipped.{name} = xor {integers} %bits.{name}, {sign}",
        f"%{name} = bitcast {integers} %flipped.{name} to {floats}",
    ]
    return "\n  ".join(lines)
