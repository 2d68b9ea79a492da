"""Real, complex and integer tiles with Python's operators, so that one routine serves every type."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from xpu_compiler.codegen.source import Source, tl_type
from xpu_compiler.dtypes import F32, SIGNED, DType
from xpu_compiler.target import Target

Operand: TypeAlias = "Number | float"  # a Python number must be exact in f32


class Formulas(Source):
    """The text of a kernel whose floats are all of one type."""

    def __init__(self, target: Target, real: DType) -> None:
        super().__init__(target)
        self.real = real

    def number(self, *codes: str) -> "Number":
        return Number(self, tuple(self.emit(code, self.real).code for code in codes))

    def each(self, template: str, *operands: Operand) -> "Number":
        """Fills in the template for each part. A real operand is the same in both."""
        parts = [x.parts if isinstance(x, Number) else (repr(x),) for x in operands]
        count = max(map(len, parts))
        return self.number(*(template.format(*(x[i % len(x)] for x in parts)) for i in range(count)))

    def where(self, condition: "Number", on_true: Operand, on_false: Operand) -> "Number":
        return self.each("tl.where({}, {}, {})", condition, *_alike(on_true, on_false))

    def maximum(self, x: Operand, y: Operand) -> "Number":
        """It passes over a NaN, as `minimum` does."""
        return self.each("tl.maximum({}, {})", x, y)

    def minimum(self, x: Operand, y: Operand) -> "Number":
        return self.each("tl.minimum({}, {})", x, y)


def _alike(*operands: Operand) -> list[Operand]:
    """With an imaginary part for each, if any has one."""
    like = next((x for x in operands if isinstance(x, Number) and x.is_complex), None)
    if like is None:
        return list(operands)
    return [Number(like.s, (*(x.parts if isinstance(x, Number) else (repr(x),)), "0.0")[:2]) for x in operands]


def _operator(template: str) -> Callable[["Number", Operand], "Number"]:
    return lambda x, y: x.s.each(template, *_alike(x, y))


@dataclass(frozen=True, eq=False)
class Number:
    s: Formulas
    parts: tuple[str, ...]

    def __str__(self) -> str:
        (code,) = self.parts
        return code

    @property
    def is_complex(self) -> bool:
        return len(self.parts) == 2

    @property
    def real(self) -> "Number":
        return Number(self.s, self.parts[:1])

    @property
    def imaginary(self) -> "Number":
        return Number(self.s, self.parts[1:])

    def transposed(self) -> "Number":
        return self.s.each("tl.trans({})", self)

    def conjugate(self) -> "Number":
        return Number(self.s, self.real.parts + (-self.imaginary).parts) if self.is_complex else self

    def plus_product(self, x: "Number", y: "Number") -> "Number":
        """`self + x * y`, in fused steps."""
        if not (x.is_complex and y.is_complex):
            return self.s.each("fused_product({}, {}, {})", x, y, self)
        turned = Number(self.s, (-y.imaginary).parts + y.real.parts)
        return self.plus_product(x.real, y).plus_product(x.imaginary, turned)

    def square(self) -> "Number":
        """Of the magnitude."""
        first = self.real * self.real
        return first.plus_product(self.imaginary, self.imaginary) if self.is_complex else first

    def size(self) -> "Number":
        """The sum of the parts' magnitudes, by which LAPACK picks a pivot."""
        return self.s.number(" + ".join(f"tl.abs({part})" for part in self.parts))

    def largest_part(self) -> "Number":
        return self.s.maximum(self.real.size(), self.imaginary.size()) if self.is_complex else self.size()

    def root(self) -> "Number":
        return self.s.each("libdevice.sqrt_rn({})", self)

    def to_unit(self) -> "Number":
        """The power of two that takes this magnitude to between 1 and 2, as far as a normal number can."""
        info, bits = np.finfo(self.s.real.numpy), tl_type(SIGNED[self.s.real.bits])
        return self.s.each(f"inverse_power({{}}, {bits}, {info.nmant}, {2 * info.maxexp - 1})", self)

    def __mul__(self, other: Operand) -> "Number":
        if not (self.is_complex and isinstance(other, Number) and other.is_complex):
            return self.s.each("{} * {}", self, other)
        turned = Number(self.s, (-other.imaginary).parts + other.real.parts)
        return (self.real * other).plus_product(self.imaginary, turned)

    def __truediv__(self, other: "Number") -> "Number":
        if other.is_complex:
            scale = other.largest_part().to_unit()
            return (self * scale) * (other * scale).conjugate() / (other * scale).square()
        is_rough = self.s.real is F32 and self.s.target.family == "gpu"
        return self.s.each("rounded_quotient({}, {})" if is_rough else "{} / {}", self, other)

    def roughly_over(self, other: "Number") -> "Number":
        """A real quotient that may be two roundings off."""
        return self.s.each("{} / {}", self, other)

    def __neg__(self) -> "Number":
        return self.s.each("-{}", self)

    def __invert__(self) -> "Number":
        return self.s.each("~{}", self)

    __add__, __sub__, __rsub__ = _operator("{} + {}"), _operator("{} - {}"), _operator("{1} - {0}")
    __floordiv__, __mod__ = _operator("{} // {}"), _operator("{} % {}")
    __and__, __or__, __rshift__ = _operator("{} & {}"), _operator("{} | {}"), _operator("{} >> {}")
    __lshift__ = _operator("{} << {}")
    __lt__, __le__, __gt__, __ge__ = (_operator(f"{{}} {sign} {{}}") for sign in ("<", "<=", ">", ">="))
    equals, differs = _operator("{} == {}"), _operator("{} != {}")
