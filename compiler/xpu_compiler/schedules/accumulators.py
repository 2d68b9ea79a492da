"""How `reduce` and `fold` accumulate, whatever the loops around them."""

from collections.abc import Callable, Mapping, Sequence

from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.index_writer import Masks
from xpu_compiler.codegen.source import Source, Tile, TileShape
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.dtypes import BOOL, I32, SMALL_FLOATS, DType, accumulator_type
from xpu_compiler.fusion.group import Group, anchor_of
from xpu_compiler.graph.index import Var
from xpu_compiler.graph.loops import reduced_operands, reduced_position
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.simplify import identity_of
from xpu_compiler.schedules.sums import Sum


def state_type(dtype: DType) -> DType:
    """A float of a byte or less travels as its bits."""
    return I32 if dtype is BOOL or dtype in SMALL_FLOATS else accumulator_type(dtype)


class Accumulator:
    """The state of a `reduce`: one tile, at least 32 bits wide."""

    def __init__(self, anchor: Node) -> None:
        self.anchor = anchor
        self.dtypes = [state_type(anchor.values[0].dtype)]

    @property
    def rounds(self) -> bool:
        """Whether its error grows with the length of a chain. A product's is the same in any order."""
        return self.anchor.attrs.get("kind") == "add" and self.dtypes[0].is_float

    def identity(self, s: Source) -> list[Tile]:
        return [elementwise.literal(s, identity_of(self.anchor.attrs["kind"], self.anchor.dtype), self.dtypes[0])]

    def combine(self, s: Source, left: Sequence[Tile], right: Sequence[Tile]) -> Sequence[Tile]:
        return [elementwise.apply(s, self.anchor.attrs["kind"], left[0], right[0])]

    def masked(self, s: Source, state: Sequence[Tile], masks: Masks) -> list[Tile]:
        return [elementwise.masked(s, state[-1], masks, self.identity(s)[-1])]

    def results(self, w: KernelWriter, state: Sequence[Tile]) -> Sequence[Tile]:
        return [elementwise.convert(w, state[0], self.anchor.dtype)]

    def operands(self, w: KernelWriter, axes: Sequence[Var] = ()) -> list[Tile]:
        position = tuple(map(w.resolve, reduced_position(self.anchor, *(axes or w.group.axes))))
        return [w.value(operand, position) for operand in reduced_operands(self.anchor)]

    def read(self, w: KernelWriter, axes: Sequence[Var] = ()) -> list[Tile]:
        """The state of the bound elements, each alone."""
        return [elementwise.convert(w, value, dtype) for value, dtype in zip(self.operands(w, axes), self.dtypes)]

    def across(self, s: Source, state: Sequence[Tile], axis: int) -> list[Tile]:
        """Combines the elements along one axis of full tiles, which keep their rank unless one element is left."""
        rest = state[0].shape[:axis] + state[0].shape[axis + 1 :]
        if rest == (1,):  # as a scalar it needs no change of layout, on which Triton's optimiser can fail
            return self.across(s, self._reduced(s, state, axis, "", rest), 0)
        kept = (*rest[:axis], 1, *rest[axis:]) if rest else ()
        return self._reduced(s, state, axis, ", keep_dims=True" if rest else "", kept)

    def _reduced(self, s: Source, state: Sequence[Tile], axis: int, keep: str, shape: TileShape) -> list[Tile]:
        if self.anchor.attrs.get("kind") == "add":
            return [s.emit(f"tl.sum({state[0]}, {axis}{keep})", self.dtypes[0], shape)]
        function = elementwise.combiner_function(s, self.dtypes, self.combine)
        if len(state) == 1:
            return [s.emit(f"tl.reduce({state[0]}, {axis}, {function}{keep})", self.dtypes[0], shape)]
        results = s.emit(f"tl.reduce(({', '.join(map(str, state))}), {axis}, {function}{keep})", BOOL)
        return [s.emit(f"{results}[{i}]", dtype, shape) for i, dtype in enumerate(self.dtypes)]

    def finish(self, w: KernelWriter, state: Sequence[Tile]) -> None:
        for value, tile in zip(self.anchor.values, self.results(w, state), strict=True):
            w.define(value, tile)


class _Fold(Accumulator):
    """A combiner has no known identity, so the last tile says whether the others hold anything yet."""

    def __init__(self, anchor: Node) -> None:
        super().__init__(anchor)
        self.dtypes = [*(state_type(value.dtype) for value in anchor.values), I32]

    def identity(self, s: Source) -> list[Tile]:
        return [elementwise.literal(s, 0, dtype) for dtype in self.dtypes]

    def combine(self, s: Source, left: Sequence[Tile], right: Sequence[Tile]) -> Sequence[Tile]:
        has_left, has_right = (elementwise.convert(s, side[-1], BOOL) for side in (left, right))
        state = [
            elementwise.select(s, has_right, elementwise.select(s, has_left, both, b), a)
            for both, a, b in zip(_evaluate(s, self.anchor, left[:-1], right[:-1]), left, right)
        ]
        return [*state, elementwise.apply(s, "or", left[-1], right[-1])]

    def masked(self, s: Source, state: Sequence[Tile], masks: Masks) -> list[Tile]:
        return [*state[:-1], *super().masked(s, state, masks)]

    def read(self, w: KernelWriter, axes: Sequence[Var] = ()) -> list[Tile]:
        return [*super().read(w, axes), elementwise.literal(w, 1, I32)]

    def results(self, w: KernelWriter, state: Sequence[Tile]) -> Sequence[Tile]:
        inits = [w.value(init, ()) for init in self.anchor.operands[len(self.anchor.values) :]]
        first = [*(elementwise.convert(w, x, t) for x, t in zip(inits, self.dtypes)), elementwise.literal(w, 1, I32)]
        return [elementwise.convert(w, x, v.dtype) for x, v in zip(self.combine(w, first, state), self.anchor.values)]


class _IdempotentFold(Accumulator):
    """Its initial values do no harm however often they are combined, so they serve as its identity."""

    def __init__(self, anchor: Node) -> None:
        super().__init__(anchor)
        self.dtypes = [state_type(value.dtype) for value in anchor.values]

    def identity(self, s: Source) -> list[Tile]:
        inits = self.anchor.operands[len(self.dtypes) :]
        literals = [elementwise.literal(s, init.attrs["value"], init.dtype) for init in inits]
        return [elementwise.convert(s, x, dtype) for x, dtype in zip(literals, self.dtypes)]

    def combine(self, s: Source, left: Sequence[Tile], right: Sequence[Tile]) -> Sequence[Tile]:
        return _evaluate(s, self.anchor, left, right)

    def masked(self, s: Source, state: Sequence[Tile], masks: Masks) -> list[Tile]:
        return [elementwise.masked(s, x, masks, identity) for x, identity in zip(state, self.identity(s))]

    def results(self, w: KernelWriter, state: Sequence[Tile]) -> Sequence[Tile]:
        totals = self.combine(w, self.identity(w), state)
        return [elementwise.convert(w, x, value.dtype) for x, value in zip(totals, self.anchor.values)]


def _evaluate(s: Source, anchor: Node, left: Sequence[Tile], right: Sequence[Tile]) -> list[Tile]:
    """A fold's combiner, on states that may be wider than its own types."""
    combiner = anchor.attrs["combiner"]
    arguments = [elementwise.convert(s, x, p.dtype) for x, p in zip((*left, *right), combiner.parameters)]
    return [elementwise.convert(s, x, a.dtype) for x, a in zip(elementwise.evaluate(s, combiner, arguments), left)]


def accumulator_for(anchor: Node) -> Accumulator:
    if anchor.op != "fold":
        return Accumulator(anchor)
    inits = anchor.operands[len(anchor.values) :]
    has_identity = anchor.attrs["idempotent"] and all(init.op == "constant" for init in inits)
    return _IdempotentFold(anchor) if has_identity else _Fold(anchor)


class RunningState:
    """The accumulators' states through a loop. `is_long` says that it may pass `LONGEST_CHAIN` trips."""

    def __init__(self, s: Source, accumulators: Sequence[Accumulator], shape: TileShape, *, is_long: bool) -> None:
        self._s = s
        self._states: dict[Accumulator, Sum | list[Tile]] = {
            total: Sum(s, total.dtypes[0], shape, compensated=True)
            if is_long and total.rounds
            else [s.variable("total", s.broadcast(x, shape)) for x in total.identity(s)]
            for total in accumulators
        }

    def add(self, news: Sequence[Sequence[Tile]]) -> None:
        for (total, state), new in zip(self._states.items(), news, strict=True):
            if isinstance(state, Sum):
                state.add(new[0])
                continue
            for variable, value in zip(state, total.combine(self._s, state, new), strict=True):
                self._s.assign(variable, self._s.broadcast(value, variable.shape))

    def states(self) -> list[Sequence[Tile]]:
        return [[state.value()] if isinstance(state, Sum) else state for state in self._states.values()]


Passes = tuple[list[tuple[list[Accumulator], list[Node]]], list[Node]]


def passes_of(
    group: Group,
    accumulator_for: Callable[[Node], Accumulator] = accumulator_for,
    riders: Mapping[Node, Node] | None = None,
) -> Passes:
    """For each pass over a row, what it accumulates and what it stores. Then the outputs with one value a row.

    `riders` are anchors that the accumulator of an earlier one computes too.
    """
    column, riders = group.axes[1], riders or {}
    anchor_pass: dict[Node, int] = {}

    def first_pass(node: Node) -> int:
        return max((anchor_pass.get(anchor_of(x), -1) + 1 for x in group.upstream([node])), default=0)

    for anchor in group.anchors:
        anchor_pass[anchor] = anchor_pass[riders[anchor]] if anchor in riders else first_pass(anchor)
    output_pass = {node: first_pass(node) for node in group.outputs if column in group.members[node].variables()}
    passes = [
        (
            [accumulator_for(x) for x in group.anchors if anchor_pass[x] == number and x not in riders],
            [node for node in output_pass if output_pass[node] == number],
        )
        for number in range(1 + max([*anchor_pass.values(), *output_pass.values()]))
    ]
    return passes, [node for node in group.outputs if node not in output_pass]
