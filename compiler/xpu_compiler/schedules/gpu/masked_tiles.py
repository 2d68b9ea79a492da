"""Finds the conditions without which a score does not count, so that attention can skip the tiles that fail them."""

import math
from collections.abc import Container, Iterator
from typing import NamedTuple

from xpu_compiler.dtypes import BOOL
from xpu_compiler.fusion.group import Group
from xpu_compiler.graph.index import Index, Position, Var, uses
from xpu_compiler.graph.loops import Place
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.simplify import is_constant
from xpu_compiler.graph.trace import Trace, layout_sources

_LOW_SCORE = -1e3  # a higher one would too often count
_UNDERFLOW = 105  # exp(-104) is 0 in f32
_ROUNDING = 2**-7  # a score may yet be converted to bf16
_DIRECTIONS = {"ge": (1, 0), "gt": (1, -1), "le": (-1, 0), "lt": (-1, -1)}
_MOST_VALUES = 4
SAFE_MAGNITUDE = 1 << 27  # so many values below this add up without wrapping


class Bound(NamedTuple):
    """The condition that an index, plus or minus some integers of the program's, is not negative."""

    base: Index
    values: tuple[tuple[Place, int], ...] = ()  # with their signs. None of them changes along the columns.

    def plus(self, other: "Bound", sign: int) -> "Bound":
        return Bound(self.base + other.base * sign, self.values + tuple((x, own * sign) for x, own in other.values))


class Flag(NamedTuple):
    """The condition that a boolean has a given value."""

    node: Node
    position: Position
    wanted: bool


class Proviso(NamedTuple):
    """A finite mask hides a score only from a row whose maximum is above `floor`."""

    floor: float
    maximum: Place | None  # None for the maximum that the kernel itself is finding


Condition = Bound | Flag
Provisos = tuple[Proviso, ...]


class Mask(NamedTuple):
    """Where one of the conditions fails and the provisos hold, no anchor of the group gains anything."""

    bounds: dict[Bound, list[Flag]]  # each with the comparisons that it stands for
    flags: list[Flag]
    provisos: Provisos


def variables_of(stored: Container[Node], *places: Place) -> tuple[list[Index], bool]:
    """The indices that the places' values depend on, and whether they also depend on scores."""
    trace = Trace(stored)
    for place in places:
        trace.read(*place)
    return [*(read.offset for read in trace.reads), *trace.indices], bool(trace.products)


def mask_of(group: Group) -> Mask:
    analysis = _Analysis({read.node for reads in group.reads.values() for read in reads}, group.inner[0])
    first, *others = each = [analysis.needs(anchor) for anchor in group.anchors]
    # What only zeroes weights, as dropout does, is not worth a search.
    shared = [x for x in first if all(x in other for other in others) and (isinstance(x, Bound) or x in analysis.hides)]
    provisos = dict.fromkeys(proviso for needs in each for x in shared for proviso in needs[x])
    bounds = {x: list(analysis.spellings.get(x, ())) for x in shared if isinstance(x, Bound)}
    return Mask(bounds, [x for x in shared if isinstance(x, Flag)], tuple(provisos))


class _Analysis:
    def __init__(self, stored: Container[Node], column: Var) -> None:
        self._stored, self._column = stored, column
        self.hides: set[Condition] = set()
        self.spellings: dict[Bound, dict[Flag, None]] = {}

    def needs(self, anchor: Node) -> dict[Condition, Provisos]:
        scores, kind = (anchor.operands[0], anchor.attrs["positions"][0]), anchor.attrs["kind"]
        return {} if kind == "maximum" else self._hiding(*scores, None) if kind == "softmax" else self._zeroing(*scores)

    def _beneath(self, node: Node, position: Position, *, in_kernel: bool = True) -> Place:
        """With `in_kernel`, it stops at what the kernel loads: nothing beneath that is within its reach."""
        while node.op in ("view", "reshape") and not (in_kernel and node in self._stored):
            node, position, _ = layout_sources(node, position)[0]
        return node, position

    def _beneath_floats(self, node: Node, position: Position) -> Place:
        """Conversions between floats keep a zero zero, and a low score low."""
        node, position = self._beneath(node, position)
        converts = node.op == "convert" and node not in self._stored and node.operands[0].dtype.is_float
        return (
            self._beneath_floats(node.operands[0], position) if converts and node.dtype.is_float else (node, position)
        )

    def _hiding(self, node: Node, position: Position, maximum: Place | None) -> dict[Condition, Provisos]:
        """The conditions without which a score has no weight in a softmax."""
        ceilings = {x: low for x, low in self._ceilings(node, position).items() if low <= _LOW_SCORE}
        self.hides.update(ceilings)
        needs: dict[Condition, Provisos] = {}
        for condition, low in ceilings.items():
            # Data may hide a whole row. With -inf its weights are then NaN, as the kernel's own softmax finds anyway.
            is_sure = low == -math.inf and (not maximum or (isinstance(condition, Bound) and not condition.values))
            needs[condition] = () if is_sure else (Proviso(low * (1 - _ROUNDING) + _UNDERFLOW, maximum),)
        return needs

    def _ceilings(self, node: Node, position: Position) -> dict[Condition, float]:
        """Conditions, each with the most that the value can be where it fails."""
        node, position = self._beneath_floats(node, position)
        if node in self._stored:
            return {}
        match node.op, node.operands:
            case "select", (condition, on_true, on_false):
                for kept, other, wanted in ((on_true, on_false, True), (on_false, on_true, False)):
                    if (low := self._number(other, position)) <= _LOW_SCORE:
                        inner = {x: max(own, low) for x, own in self._ceilings(kept, position).items()}
                        return inner | dict.fromkeys(self._conditions(condition, position, wanted), low)
            case "add", (x, y):  # a finite mask that is added hides nothing from a score that is high enough
                both = [*self._ceilings(x, position).items(), *self._ceilings(y, position).items()]
                return {condition: low for condition, low in both if low == -math.inf}
            case "multiply" | "divide", (x, y) if 0 < self._number(y, position) < math.inf:
                return {condition: low for condition, low in self._ceilings(x, position).items() if low == -math.inf}
        return {}

    def _number(self, node: Node, position: Position) -> float:
        node, _ = self._beneath(node, position, in_kernel=False)
        return float(node.attrs["value"].item()) if node.op == "constant" else math.nan

    def _zeroing(self, node: Node, position: Position) -> dict[Condition, Provisos]:
        node, position = self._beneath_floats(node, position)
        if node in self._stored:
            return {}
        match node.op, node.operands:
            case "shifted_exp", (x, maximum):
                return self._hiding(x, position, (maximum, position))
            case "select", (condition, on_true, on_false):
                for kept, other, wanted in ((on_true, on_false, True), (on_false, on_true, False)):
                    if is_constant(other, 0):
                        own = dict.fromkeys(self._conditions(condition, position, wanted), ())
                        return self._zeroing(kept, position) | own
            case "multiply", (x, y):
                return self._zeroing(y, position) | self._zeroing(x, position)
            case "add" | "subtract", (x, y):
                first = self._zeroing(x, position)
                second = self._zeroing(y, position) if first else {}
                return {condition: first[condition] + second[condition] for condition in first if condition in second}
            case "negate" | "divide", (x, *_):
                return self._zeroing(x, position)
        return {}

    def _conditions(self, node: Node, position: Position, wanted: bool) -> Iterator[Condition]:
        """Those that must all hold for a boolean to be `wanted`."""
        for flag in self._factors(node, position, wanted, in_kernel=True):
            is_loaded = flag.node in self._stored
            parts = list(self._factors(*flag, in_kernel=False)) if is_loaded else [flag]
            bounds = [self._bound(part, in_kernel=not is_loaded) for part in parts]
            yield from filter(None, bounds)
            if not all(bounds):
                indices, has_scores = variables_of(self._stored, flag[:2])
                yield from [flag] if uses(indices, self._column) and not has_scores else []
            elif len(bounds) == 1 and bounds[0]:
                self.spellings.setdefault(bounds[0], {})[flag] = None

    def _factors(self, node: Node, position: Position, wanted: bool, *, in_kernel: bool) -> Iterator[Flag]:
        """Booleans that all have their wanted values just if this one has."""
        node, position = self._beneath(node, position, in_kernel=in_kernel)
        parts = None
        if not (in_kernel and node in self._stored):
            match node.op, node.operands:
                case "not", (x,):
                    parts = [Flag(x, position, not wanted)]
                case "and" | "or", _ if wanted == (node.op == "and"):
                    parts = [Flag(x, position, wanted) for x in node.operands]
                case "ne" | "gt" | "eq", (x, zero) if is_constant(zero, 0) and wanted != (node.op == "eq"):
                    parts = self._ones(x, position, in_kernel=in_kernel)
                case "convert", (x,) if wanted:
                    parts = self._ones(x, position, in_kernel=in_kernel)
                case "constant", _ if bool(node.attrs["value"]) == wanted:
                    parts = []
        if parts is None:
            yield Flag(node, position, wanted)
        for part in parts or ():
            yield from self._factors(*part, in_kernel=in_kernel)

    def _ones(self, node: Node, position: Position, *, in_kernel: bool) -> list[Flag] | None:
        """For a mask that is held as numbers: the booleans whose product it is."""
        node, position = self._beneath(node, position, in_kernel=in_kernel)
        if node.dtype is BOOL:
            return [Flag(node, position, True)]
        if node.op not in ("convert", "multiply") or node.dtype.bits < 8 or (in_kernel and node in self._stored):
            return None
        parts = [self._ones(x, position, in_kernel=in_kernel) for x in node.operands]
        return None if None in parts else [flag for part in parts for flag in part or ()]

    def _bound(self, flag: Flag, *, in_kernel: bool) -> Bound | None:
        if flag.node.op not in _DIRECTIONS:
            return None
        left, right = (self._linear(x, flag.position, in_kernel=in_kernel) for x in flag.node.operands)
        if left is None or right is None:
            return None
        sign, shift = _DIRECTIONS[flag.node.op]
        sign, shift = (sign, shift) if flag.wanted else (-sign, -1 - shift)
        bound = Bound(Index(None, shift)).plus(left, sign).plus(right, -sign)
        step = bound.base.terms.get(self._column, 0)
        is_alone = self._column not in (bound.base + Index({self._column: -step})).variables() if step else False
        return bound if step in (1, -1) and is_alone and len(bound.values) <= _MOST_VALUES else None

    def _linear(self, node: Node, position: Position, *, in_kernel: bool) -> Bound | None:
        node, position = self._beneath(node, position, in_kernel=in_kernel)
        if node.dtype.kind != "signed" or node.dtype.bits < 32:
            return None
        found = None
        if in_kernel and node in self._stored:
            found = self._linear(node, position, in_kernel=False)
        elif node.op == "iota":
            found = Bound(position[node.attrs["axis"]])
        elif node.op == "constant" and abs(int(node.attrs["value"])) < 1 << 24:
            found = Bound(Index(None, int(node.attrs["value"])))
        elif node.op == "convert":
            found = self._linear(node.operands[0], position, in_kernel=in_kernel)
        elif node.op in ("add", "subtract"):
            left, right = (self._linear(x, position, in_kernel=in_kernel) for x in node.operands)
            found = left.plus(right, 1 if node.op == "add" else -1) if left and right else None
        if found or not in_kernel:
            return found
        indices, has_scores = variables_of(self._stored, (node, position))
        return None if has_scores or uses(indices, self._column) else Bound(Index(), (((node, position), 1),))
