"""Rewrites LLVM text so that the CPU runtime sees when neighbouring lanes touch neighbouring elements.

It turns lanes into vector elements, and loads a vector at once only from an address that is a plain 64-bit sum of
the lane's number. Through Triton's `and`, `or` and 32-bit arithmetic it gathers, which is five times slower.
"""

import re

from xpu_compiler.toolchain.llvm.text import check_gone

# Hides what is known of an i32 from Triton's optimisers, which would turn sums with it into bit operations.
OPAQUE_IDENTITY = "xpu_opaque_identity"

_NAME = r"%[-\w.]+"  # LLVM makes names such as %.pre-phi
_OPERAND = rf"{_NAME}|-?\d+"
_FLAGS = r"(?:nuw |nsw |nneg )*"
_LOCAL_ID = re.compile(rf"({_NAME}) = .*call .*@_Z12get_local_idj\(i32 0\)")
_SUM = re.compile(rf"({_NAME}) = add {_FLAGS}(i32|i64) ({_OPERAND}), ({_OPERAND})")
_CAST = re.compile(rf"({_NAME}) = (trunc|sext|zext) {_FLAGS}i(?:32|64) ({_NAME}) to i(?:32|64)")
_ADDRESS = re.compile(rf"^(  ({_NAME}) = getelementptr .*), i64 ({_NAME})$", re.MULTILINE)


def expose_unit_strides(llir: str, work_group_size: int) -> str:
    llir = re.sub(rf"^declare .*@{OPAQUE_IDENTITY}\(.*$", "", llir, flags=re.MULTILINE)
    llir = re.sub(rf"= .*call .*@{OPAQUE_IDENTITY}\(i32 [^%]*?({_OPERAND})\).*", r"= add i32 \1, 0", llir)
    llir = llir.replace("= or disjoint ", "= add nuw nsw ")
    check_gone(llir, rf"@{OPAQUE_IDENTITY}\(", "the marker of an opaque range")
    check_gone(llir, r"= or (?:\w+ )*disjoint ", "a sum that is spelt as a bit operation")
    functions = re.split(r"^(?=define )", llir, flags=re.MULTILINE)
    return "".join(_widen_addresses(_drop_lane_masks(function, work_group_size)) for function in functions)


def _drop_lane_masks(function: str, work_group_size: int) -> str:
    lanes = set(_LOCAL_ID.findall(function))
    lanes |= {name for name, cast, source in _CAST.findall(function) if cast == "trunc" and source in lanes}
    mask = re.compile(rf"= and (i\d+) ({_NAME}), {work_group_size - 1}$", re.MULTILINE)
    return mask.sub(lambda match: f"= add {match[1]} {match[2]}, 0" if match[2] in lanes else match[0], function)


def _widen_addresses(function: str) -> str:
    """Adds up each offset that holds the lane's number in 64 bits. One that wrapped in 32 bits was out of bounds."""
    lanes = set(_LOCAL_ID.findall(function))
    sums = {name: operands for name, _, *operands in _SUM.findall(function)}
    casts = {name: (cast, source) for name, cast, source in _CAST.findall(function)}

    def split(value: str, type_: str) -> tuple[str, list[tuple[str, str]]] | None:
        """The lane's number in `value`, and the other terms with their types."""
        if value in lanes:
            return value, []
        if value in casts:
            cast, source = casts[value]
            if cast == "trunc":
                return (source, []) if source in lanes else None
            inner = split(source, "i32")
            # An unsigned offset may have terms of 2^31 and more, which a signed sum would get wrong.
            return inner if inner and (cast == "sext" or all(term == "0" for _, term in inner[1])) else None
        if value in sums:
            for one, other in (sums[value], sums[value][::-1]):
                if inner := split(one, type_):
                    return inner[0], [*inner[1], (type_, other)]
        return None

    def rewrite(match: re.Match[str]) -> str:
        head, name, offset = match.groups()
        if not (parts := split(offset, "i64")):
            return match[0]
        total, terms = parts
        lines = []
        for number, (type_, term) in enumerate(terms):
            wide = f"%wide{name[1:]}.{number}"
            if type_ == "i32":
                lines.append(f"  {wide}.term = sext i32 {term} to i64")
                term = f"{wide}.term"
            lines.append(f"  {wide} = add i64 {total}, {term}")
            total = wide
        return "\n".join([*lines, f"{head}, i64 {total}"])

    return _ADDRESS.sub(rewrite, function)
