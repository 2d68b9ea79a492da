"""Turns the shifts and masks that take an integer out of a word, and its conversion to a float, into two instructions.

The field is left where it is, and given the exponent at which its lowest bit counts 1. A subtraction ends it.
"""

import functools
import operator
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.source import Tile
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.dtypes import BF16, F16, F32, U8, U32, UNSIGNED, DType
from xpu_compiler.graph.index import Position
from xpu_compiler.graph.kinds import role_of
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.trace import layout_sources

_MANTISSA_BITS = 23
_MOST_BITS = 8
_MOST_ADDED = 256
_ON_NUMBERS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "and": operator.and_}


class Field(NamedTuple):
    """The bits `(word >> first) % 2**width`, extended by their sign if `is_signed`, then shifted left by `raised`."""

    first: int
    width: int
    is_signed: bool = False
    raised: int = 0

    def within(self, dtype: DType) -> "Field | None":
        """The number that its lowest bits are, as that type."""
        room = dtype.bits - self.raised
        if dtype.bits < 8:  # it is only carried in a byte, with no sign
            return self.within(U8)
        if self.width >= room:
            return self._replace(width=room, is_signed=dtype.kind == "signed") if room > 0 else None
        return None if self.is_signed and dtype.kind != "signed" else self


def _shifted_right(x: Field, amount: int) -> Field | None:
    if amount <= x.raised:
        return x._replace(raised=x.raised - amount)
    lost = amount - x.raised
    return Field(x.first + lost, x.width - lost, x.is_signed) if lost < x.width else None


def _applied(node: Node, x: Field, number: int) -> Field | None:
    if node.op == "and" and not x.raised and number > 0 and number & number + 1 == 0:
        count = number.bit_length()
        return Field(x.first, min(count, x.width)) if count <= x.width or not x.is_signed else None
    if not 0 <= number < node.dtype.bits:
        return None
    if node.op == "shift_left":
        return x._replace(raised=x.raised + number).within(node.dtype)
    kind = {"shift_right_logical": "unsigned", "shift_right_arithmetic": "signed"}.get(node.op)
    return _shifted_right(x, number) if kind == node.dtype.kind else None


class Fields:
    """Follows the integers that are made from one element of `array`, which is a field of `word`."""

    def __init__(self, w: KernelWriter, array: Node, word: Tile, first_bit: int) -> None:
        self._w, self._array, self._word = w, array, word
        # A value may have many readers.
        self._follow = functools.cache(self._find)
        self._seen: set[tuple[Node, Position]] = set()
        self._whole = Field(first_bit, 8 * array.dtype.itemsize)

    def _inner(self, node: Node, position: Position) -> list[tuple[Node, Position]]:
        if node in self._w.stored:
            return []
        if role_of(node) == "layout":
            return [(source.node, source.position) for source in layout_sources(node, position)]
        return [(x, position) for x in node.operands]

    def _find(self, node: Node, position: Position) -> Field | int | None:
        if not node.dtype.is_integer:
            return None
        if node is self._array:
            return self._whole.within(node.dtype)
        if node.op == "constant":
            return int(node.attrs["value"])
        if node.op == "iota" and node not in self._w.stored and not (at := position[node.attrs["axis"]]).terms:
            return at.offset if isinstance(at.offset, int) and at.offset <= node.dtype.limits[1] else None
        inner = [self._follow(*place) for place in self._inner(node, position)]
        match node.op, inner:
            case _, [x] if role_of(node) == "layout":
                return x
            case "convert" | "bitcast", [Field() as x]:
                return x.within(node.dtype)
            case "convert", [int(x)]:
                return x if node.dtype.limits[0] <= x <= node.dtype.limits[1] else None
            case op, [int(x), int(y)] if op in _ON_NUMBERS:
                number: int = _ON_NUMBERS[op](x, y)
                return number if node.dtype.limits[0] <= number <= node.dtype.limits[1] else None
            case _, [Field() as x, int(y)]:
                return _applied(node, x, y)
        return None

    def _as_float(self, field: Field, addend: float) -> Tile:
        w, first = self._w, field.first
        word = elementwise.convert(w, elementwise.bitcast(w, self._word, UNSIGNED[self._word.dtype.bits]), U32)
        if first + field.width > _MANTISSA_BITS:
            word, first = w.emit(f"{word} >> 12", U32, word.shape), first - 12
        bias = 1 << field.width - 1 if field.is_signed else 0
        mask, marks = (1 << field.width) - 1 << first, 127 + _MANTISSA_BITS - first << _MANTISSA_BITS | bias << first
        # An instruction holds one number, so the other must be in a register.
        held = w.in_register(("marks", first, field.width, bias), "marks", marks)
        marked = elementwise.bitcast(w, w.emit(f"{word} & {mask:#x} ^ {held}", U32, word.shape), F32)
        value = w.emit(f"{marked} - {float((1 << _MANTISSA_BITS - first) + bias - int(addend))}", F32, word.shape)
        return w.emit(f"{value} + {addend - int(addend)}", F32, word.shape) if addend % 1 else value

    def _moved_field(self, node: Node, position: Position) -> tuple[Field, float] | None:
        """If `node` is a field plus a constant, such as a zero point, and no step on the way rounds or wraps."""
        if node.dtype.is_integer and isinstance(field := self._follow(node, position), Field):
            return None if field.raised or field.width > _MOST_BITS else (field, 0)
        inner = self._inner(node, position)
        if node.op in ("add", "subtract") and inner and node.operands[1].op == "constant":
            addend = float(node.operands[1].attrs["value"]) * (1 if node.op == "add" else -1)
        elif len(inner) == 1 and (node.op == "convert" or role_of(node) == "layout"):
            addend = 0
        else:
            return None
        if not abs(addend) <= _MOST_ADDED or (found := self._moved_field(*inner[0])) is None:
            return None
        field, addend = found[0], found[1] + addend
        values = np.arange(1 << field.width) - (field.is_signed << field.width - 1) + addend
        with np.errstate(all="ignore"):
            return (field, addend) if (values.astype(node.dtype.numpy).astype(float) == values).all() else None

    def conversions(self, node: Node, position: Position) -> Iterator[tuple[Node, Position, Tile]]:
        """The floats beneath `node` that are such fields."""
        if node.dtype in (F32, F16, BF16) and (found := self._moved_field(node, position)):
            value = self._as_float(*found)
            yield (
                node,
                position,
                value if node.dtype is F32 else elementwise.narrowed_exactly(self._w, value, node.dtype),
            )
        elif (node, position) not in self._seen:
            self._seen.add((node, position))
            for place in self._inner(node, position):
                yield from self.conversions(*place)
