"""Finds the columns that a causal mask or a window hides from a whole tile of rows, so that attention can skip them."""

import math
from collections.abc import Container
from typing import NamedTuple

from xpu_compiler.graph.access import beneath_views
from xpu_compiler.graph.index import Index, Position, Var
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.simplify import is_constant

# Indices. Wherever one of them is negative, a value is false, or zero, or too low to count.
Bounds = frozenset[Index]

_NONE: Bounds = frozenset()
_LOW_SCORE = -1e3  # a higher one would too often count
_UNDERFLOW = 105  # exp(-104) is 0 in f32
_ROUNDING = 2**-7  # a score may yet be converted to bf16
_DIRECTIONS = {"ge": (1, 0), "gt": (1, -1), "le": (-1, 0), "lt": (-1, -1)}


class Proviso(NamedTuple):
    """A finite mask hides a score only from a row whose maximum is above `floor`."""

    floor: float
    maximum: tuple[Node, Position] | None  # None for the maximum that the kernel itself is finding


class MaskAnalysis:
    def __init__(self, inlined: Container[Node], row: Var, column: Var) -> None:
        self._inlined, self._row, self._column = inlined, row, column
        self.provisos: dict[Proviso, None] = {}  # of the bounds given so far

    def hiding(self, node: Node, position: Position, maximum: tuple[Node, Position] | None = None) -> Bounds:
        """Where a score has no weight in a softmax."""
        node, position = self._beneath(node, position)
        if node not in self._inlined or node.op != "select":
            return _NONE
        condition, _, other = node.operands
        low = other.attrs["value"].item() if other.op == "constant" else 0
        bounds = self._falsifying(condition, position) if low <= _LOW_SCORE else _NONE
        if bounds and low != -math.inf:
            self.provisos[Proviso(low * (1 - _ROUNDING) + _UNDERFLOW, maximum)] = None
        return bounds

    def _beneath(self, node: Node, position: Position) -> tuple[Node, Position]:
        """Conversions between floats keep a zero zero, and a low score low."""
        node, position = beneath_views(node, position)
        converts = node.op == "convert" and node in self._inlined and node.operands[0].dtype.is_float
        return self._beneath(node.operands[0], position) if converts and node.dtype.is_float else (node, position)

    def zeroing(self, node: Node, position: Position) -> Bounds:
        node, position = self._beneath(node, position)
        if node not in self._inlined:
            return _NONE
        match node.op, node.operands:
            case "shifted_exp", (x, maximum):
                return self.hiding(x, position, (maximum, position))
            case "select", (condition, x, other) if is_constant(other, 0):
                return self._falsifying(condition, position) or self.zeroing(x, position)
            case "multiply", (x, y):
                return self.zeroing(x, position) or self.zeroing(y, position)
            case "add" | "subtract", (x, y):
                first = self.zeroing(x, position)
                return first and first & self.zeroing(y, position)
            case "negate" | "divide", (x, *_):
                return self.zeroing(x, position)
        return _NONE

    def _falsifying(self, node: Node, position: Position) -> Bounds:
        node, position = beneath_views(node, position)
        if node.op == "and":
            return _NONE.union(*(self._falsifying(x, position) for x in node.operands))
        if node.op not in _DIRECTIONS:
            return _NONE
        left, right = (self._affine(x, position) for x in node.operands)
        if left is None or right is None:
            return _NONE
        sign, shift = _DIRECTIONS[node.op]
        bound = (left + right * -1) * sign + shift
        is_diagonal = bound.terms in ({self._row: 1, self._column: -1}, {self._row: -1, self._column: 1})
        return frozenset([bound]) if is_diagonal else _NONE

    def _affine(self, node: Node, position: Position) -> Index | None:
        node, position = beneath_views(node, position)
        if node.dtype.kind != "signed" or node.dtype.bits < 32:
            return None
        if node.op == "iota":
            return position[node.attrs["axis"]]
        if node.op == "constant":
            return Index(None, int(node.attrs["value"])) if abs(int(node.attrs["value"])) < 1 << 24 else None
        if node.op in ("add", "subtract"):
            left, right = (self._affine(x, position) for x in node.operands)
            return None if left is None or right is None else left + right * (1 if node.op == "add" else -1)
        return None
