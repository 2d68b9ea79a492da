"""Finds the columns that a causal mask or a window hides from a whole tile of rows, so that attention can skip them."""

import math
from collections.abc import Container

from xpu_compiler import sizes
from xpu_compiler.graph.access import beneath_views
from xpu_compiler.graph.index import Index, Position, Var
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.simplify import is_constant

# Indices. Wherever one of them is negative, a value is false, or zero, or too low to count.
Bounds = frozenset[Index]

_NONE: Bounds = frozenset()
_LOW_SCORE = -6e4  # near the least f16
_DIRECTIONS = {"ge": (1, 0), "gt": (1, -1), "le": (-1, 0), "lt": (-1, -1)}


class MaskAnalysis:
    def __init__(self, inlined: Container[Node], row: Var, column: Var) -> None:
        self._inlined, self._row, self._column = inlined, row, column

    def hiding(self, node: Node, position: Position) -> Bounds:
        """Where a score has no weight in a softmax."""
        node, position = beneath_views(node, position)
        if node not in self._inlined or node.op != "select":
            return _NONE
        condition, kept, other = node.operands
        low = other.attrs["value"].item() if other.op == "constant" else 0
        if low != -math.inf and self._may_be_masked(kept):
            return _NONE
        # A row of finite masked scores alone has even weights, so each row must keep one that is not masked.
        return self._falsifying(condition, position, whole=low != -math.inf) if low <= _LOW_SCORE else _NONE

    def _may_be_masked(self, scores: Node) -> bool:
        """Whether a bias or another mask may make a score as low as a masked one. Scaling does not."""
        seen, pending = {scores}, [scores]
        while pending:
            node = pending.pop()
            if node.op != "scores" and node in self._inlined:
                if node.op in ("add", "subtract", "select", "minimum"):
                    return True
                pending += [x for x in node.operands if x not in seen]
                seen.update(node.operands)
        return False

    def zeroing(self, node: Node, position: Position) -> Bounds:
        node, position = beneath_views(node, position)
        if node not in self._inlined:
            return _NONE
        match node.op, node.operands:
            case "shifted_exp", (x, _):
                return self.hiding(x, position)
            case "select", (condition, x, other) if is_constant(other, 0):
                return self._falsifying(condition, position, whole=False) or self.zeroing(x, position)
            case "multiply", (x, y):
                return self.zeroing(x, position) or self.zeroing(y, position)
            case "add" | "subtract", (x, y):
                first = self.zeroing(x, position)
                return first and first & self.zeroing(y, position)
            case "negate" | "divide", (x, *_):
                return self.zeroing(x, position)
        return _NONE

    def _falsifying(self, node: Node, position: Position, whole: bool) -> Bounds:
        node, position = beneath_views(node, position)
        if node.op == "and" and not whole:
            return _NONE.union(*(self._falsifying(x, position, whole) for x in node.operands))
        if node.op not in _DIRECTIONS:
            return _NONE
        left, right = (self._affine(x, position) for x in node.operands)
        if left is None or right is None:
            return _NONE
        sign, shift = _DIRECTIONS[node.op]
        bound = (left + right * -1) * sign + shift
        for rising, falling in ((self._row, self._column), (self._column, self._row)):
            if bound.terms == {rising: 1, falling: -1}:
                slack = sizes.minimum(bound.offset, bound.offset + rising.extent - falling.extent)
                return frozenset([bound]) if not whole or sizes.is_nonnegative(slack) else _NONE
        return _NONE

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
