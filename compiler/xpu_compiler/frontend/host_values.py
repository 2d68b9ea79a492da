"""Evaluates small integer arrays as sizes, so that shape arithmetic runs on the host."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from xpu_compiler import sizes
from xpu_compiler.dtypes import BOOL, DType
from xpu_compiler.graph.index import Index
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.simplify import is_constant
from xpu_compiler.graph.trace import layout_sources
from xpu_compiler.sizes import Size


def _sign(x: Size) -> Size:
    return sizes.less(0, x) - sizes.less(x, 0)


def _abs(x: Size) -> Size:
    return x if sizes.is_nonnegative(x) else sizes.maximum(sizes.maximum(x, -x), 0)


def _divide(x: Size, y: Size) -> Size:
    """Rounds to zero, and gives -1 for a zero divisor."""
    if sizes.is_nonnegative(x) and sizes.is_nonnegative(y):
        return x // y - sizes.equal(y, 0) if y != 0 else -1
    return _sign(x) * _sign(y) * sizes.floordiv(_abs(x), _abs(y)) - sizes.equal(y, 0)


def _remainder(x: Size, y: Size) -> Size:
    if sizes.is_nonnegative(x) and sizes.bounds(y)[0] > 0:
        return x % y
    return x - _divide(x, y) * y


_ARITHMETIC: dict[str, Callable[..., Size]] = {
    "add": lambda x, y: x + y,
    "subtract": lambda x, y: x - y,
    "multiply": lambda x, y: x * y,
    "negate": lambda x: -x,
    "divide": _divide,
    "remainder": _remainder,
    "sign": _sign,
    "abs": _abs,
}
_LOGIC: dict[str, Callable[..., Size]] = {
    "and": sizes.minimum,
    "or": sizes.maximum,
    "not": lambda x: 1 - x,
    "xor": lambda x, y: 1 - sizes.equal(x, y),
    "convert": lambda x: 1 - sizes.equal(x, 0),
}
_ANY_TYPE: dict[str, Callable[..., Size]] = {
    "maximum": sizes.maximum,
    "minimum": sizes.minimum,
    "eq": sizes.equal,
    "ne": lambda x, y: 1 - sizes.equal(x, y),
    "lt": sizes.less,
    "gt": lambda x, y: sizes.less(y, x),
    "le": lambda x, y: 1 - sizes.less(y, x),
    "ge": lambda x, y: 1 - sizes.less(x, y),
    "select": lambda condition, x, y: y + condition * (x - y),
}
# Sizes do not wrap, so narrow and unsigned arithmetic stays on the device.
_WIDE_SIGNED = {**_ARITHMETIC, "convert": lambda x: x}
# Past these, an element is left to the device. Repeated squaring would otherwise make a polynomial without end.
_MAX_DEPTH = 60
_MAX_FORMULA_TEXT = 2000
_MAX_REACH = 1 << 120  # the executor has 128 bits, and a loop adds a few steps

Position = tuple[int, ...]


def _matches(node: Node, pattern: Any) -> bool:
    """A pattern is a node, the value of a constant, or an op followed by the patterns of its operands."""
    if isinstance(pattern, tuple):
        return node.op == pattern[0] and all(map(_matches, node.operands, pattern[1:]))
    return node is pattern if isinstance(pattern, Node) else is_constant(node, pattern)


def _is_rounded_down(select: Node) -> bool:
    """Whether this is how JAX turns the division or the remainder in its last operand into Python's `//` or `%`."""
    plain = select.operands[2]
    if plain.op not in ("divide", "remainder"):
        return False
    x, y = plain.operands
    signs_differ, adjusted = {
        "divide": (("ne", ("sign", x), ("sign", y)), ("subtract", plain, 1)),
        "remainder": (("ne", ("lt", plain, 0), ("lt", y, 0)), ("add", plain, y)),
    }[plain.op]
    return _matches(select, ("select", ("and", signs_differ, ("ne", ("remainder", x, y), 0)), adjusted, plain))


def wrapped(value: Size, dtype: DType) -> Size:
    """What `value` becomes in an integer of that type."""
    low, high = dtype.limits
    least, most = sizes.bounds(value)
    is_dimension = most == math.inf and any(value == sizes.symbol(index) for index in sizes.symbols_in([value]))
    is_wide_enough = dtype.kind == "signed" and (sizes.reach(value) <= high or (is_dimension and dtype.bits >= 32))
    if dtype is BOOL or is_wide_enough or low <= least <= most <= high:
        return value
    return (value - low) % (1 << dtype.bits) + low


def _is_manageable(value: Size, dtype: DType, wrapping: bool) -> bool:
    if isinstance(value, int):
        return dtype.limits[0] <= value <= dtype.limits[1]
    # A size that overflows the executor is an error, but arithmetic that wraps must give the device's answer.
    return len(value.text) <= _MAX_FORMULA_TEXT and not (wrapping and sizes.reach(value) > _MAX_REACH)


def _positions(node: Node) -> list[Position]:
    return list(itertools.product(*(range(size) for size in node.shape if isinstance(size, int))))


class HostValues:
    """A size is exact. With `wrapping`, arithmetic overflows as on the device, which costs longer formulas."""

    def __init__(self) -> None:
        self._known: dict[tuple[Node, Position, bool], Size | None] = {}
        self._read: dict[Node, dict[Position, Size]] = {}
        self.captured: dict[Node, Node] = {}  # a region's parameter, and the outer node that it stands for

    def of(self, node: Node, *, wrapping: bool = False) -> list[Size] | None:
        """The elements in row-major order, or None if one depends on data."""
        if not all(isinstance(size, int) for size in node.shape):
            return None
        values = self.elements(node, wrapping=wrapping)
        return None if None in values else [value for value in values if value is not None]

    def elements(self, node: Node, *, wrapping: bool = False) -> list[Size | None]:
        """For a node of static shape: each element, or None where it depends on data."""
        return [self._element(node, position, wrapping, 0) for position in _positions(node)]

    def learn(self, node: Node, symbols: Sequence[Size]) -> None:
        """Records the symbols that its elements were read into."""
        values = [sizes.data_symbol(index, node.dtype.limits) for each in symbols for index in sizes.symbols_in([each])]
        self._read[node] = dict(zip(_positions(node), values, strict=True))
        self._known = {key: value for key, value in self._known.items() if value is not None}

    def _element(self, node: Node, position: Position, wrapping: bool, depth: int) -> Size | None:
        if depth > _MAX_DEPTH or not (node.dtype.is_integer or node.dtype is BOOL):
            return None
        key = (node, position, wrapping)
        if key not in self._known:
            value = self._compute(node, position, wrapping, depth + 1)
            if value is None or not _is_manageable(value, node.dtype, wrapping):
                value = self._read[node][position] if node in self._read else None
            self._known[key] = wrapped(value, node.dtype) if wrapping and value is not None else value
        return self._known[key]

    def _compute(self, node: Node, position: Position, wrapping: bool, depth: int) -> Size | None:
        match node.op:
            case "parameter":
                outer = self.captured.get(node)
                return None if outer is None else self._element(outer, position, wrapping, depth)
            case "constant":
                return int(node.attrs["value"])
            case "literal":
                return int(node.attrs["data"][position])
            case "size":
                return node.attrs["value"]
            case "iota":
                return position[node.attrs["axis"]]
            case "view" | "reshape" | "concatenate" | "pad":
                source = layout_sources(node, tuple(Index(None, index) for index in position))[0]
                inner = tuple(index.offset for index in source.position if isinstance(index.offset, int))
                decided = not source.conditions and len(inner) == source.node.rank
                return self._element(source.node, inner, wrapping, depth) if decided else None
            case "select" if _is_rounded_down(node):
                plain = node.operands[2]
                x, y = (self._element(operand, position, wrapping, depth) for operand in plain.operands)
                if x is not None and y is not None and sizes.bounds(y)[0] > 0:
                    return x // y if plain.op == "divide" else x % y
        wide_signed = node.dtype.kind == "signed" and node.dtype.bits >= 32
        table = _LOGIC if node.dtype is BOOL else _WIDE_SIGNED if wide_signed else {}
        function = table.get(node.op) or _ANY_TYPE.get(node.op)
        if function is None:
            return None
        operands = [self._element(operand, position, wrapping, depth) for operand in node.operands]
        return None if None in operands else function(*operands)
