"""A row's maximum and its sum of exponentials in one pass, for a softmax or a cross-entropy over a long row."""

import math
from collections.abc import Sequence

from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.index_writer import Masks
from xpu_compiler.codegen.source import Source, Tile, joint_shape
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.dtypes import BOOL, F32
from xpu_compiler.fusion.group import Group
from xpu_compiler.graph import index
from xpu_compiler.graph.access import beneath_views
from xpu_compiler.graph.index import Position, Var
from xpu_compiler.graph.loops import Place, reduced_position
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.simplify import is_constant
from xpu_compiler.schedules.accumulators import Accumulator, Passes, accumulator_for, passes_of


class _MaximumAndSum(Accumulator):
    """The sum is of `exp(x - maximum so far)`, and is scaled down whenever that maximum rises."""

    def __init__(self, maximum: Node, total: Node, *, zero_if_not_finite: bool) -> None:
        super().__init__(maximum)
        self.dtypes, self._total, self._zero_if_not_finite = [F32, F32], total, zero_if_not_finite

    def identity(self, s: Source) -> list[Tile]:
        return [elementwise.literal(s, value, F32) for value in (-math.inf, 0)]

    def read(self, w: KernelWriter, axes: Sequence[Var] = ()) -> list[Tile]:
        return [*super().read(w, axes), elementwise.literal(w, 1, F32)]

    def masked(self, s: Source, state: Sequence[Tile], masks: Masks) -> list[Tile]:
        # A term at the lowest maximum counts only if the whole row is that low, and then the count does not matter.
        return [elementwise.masked(s, state[0], masks, self.identity(s)[0]), state[1]]

    def combine(self, s: Source, left: Sequence[Tile], right: Sequence[Tile]) -> Sequence[Tile]:
        (a, of_a), (b, of_b), shape = left, right, joint_shape([*left, *right])
        gap = s.emit(f"tl.where({a} == {b}, 0.0, {a} - {b})", F32, joint_shape([a, b]))  # they may be infinite
        decay = elementwise.apply(s, "exponential", s.emit(f"-tl.abs({gap})", F32, gap.shape))
        total = s.emit(f"tl.where({gap} < 0, {of_a} * {decay} + {of_b}, {of_b} * {decay} + {of_a})", F32, shape)
        return [elementwise.apply(s, "maximum", a, b), total]

    def across(self, s: Source, state: Sequence[Tile], axis: int) -> list[Tile]:
        (peak,) = Accumulator(self.anchor).across(s, state[:1], axis)
        lowest = [peak, self.identity(s)[1]]
        return [peak, *Accumulator(self._total).across(s, self.combine(s, lowest, state)[1:], axis)]

    def finish(self, w: KernelWriter, state: Sequence[Tile]) -> None:
        peak, total = state
        is_finite = w.emit(f'tl.abs({peak}) < float("inf")', BOOL, peak.shape)
        unshifted = f"tl.where({peak} < 0, 0.0, {peak})" if self._zero_if_not_finite else f"{peak} - {peak}"
        w.define(self.anchor, elementwise.convert(w, peak, self.anchor.dtype))
        w.define(self._total, w.emit(f"tl.where({is_finite}, {total}, {unshifted})", F32, joint_shape(state)))


def _same_number(node: Node, position: Position) -> Place:
    """Beneath views, widenings and maxima with nothing."""
    node, position = beneath_views(node, position)
    if node.op == "convert" and node.dtype is F32 and node.operands[0].dtype.is_float:
        is_exact = node.operands[0].dtype.bits == 16
        return _same_number(node.operands[0], position) if is_exact else (node, position)
    others = [x for x in node.operands if not is_constant(x, -math.inf)]
    return _same_number(others[0], position) if node.op == "maximum" and len(others) == 1 else (node, position)


def _in_one_pass(group: Group, total: Node) -> Accumulator | None:
    """If `total` is the sum of `exp(x - max(x))`. `logsumexp` takes 0 in place of a maximum that is not finite."""
    if total.op != "reduce" or total.attrs["kind"] != "add" or total.dtype is not F32:
        return None
    terms, at = beneath_views(total.operands[0], reduced_position(total, *group.axes))
    if terms.op != "exponential" or terms.operands[0].op != "subtract":
        return None
    x, (shift, at) = (_same_number(operand, at) for operand in terms.operands[0].operands)
    if is_guarded := shift.op == "select":
        test, kept, zero = shift.operands
        if test.op != "is_finite" or test.operands[0] is not kept or not is_constant(zero, 0):
            return None
        shift, at = _same_number(kept, at)
    if shift not in group.anchors or shift.attrs.get("kind") != "maximum" or not shift.dtype.is_float:
        return None
    is_of_x = _same_number(shift.operands[0], reduced_position(shift, *group.axes)) == x
    is_own_row = index.flatten(at, shift.shape) == group.members[shift]
    return _MaximumAndSum(shift, total, zero_if_not_finite=is_guarded) if is_of_x and is_own_row else None


def fewest_passes(group: Group) -> Passes:
    """As `passes_of`. The sum is not compensated, so a lane's chain must be short."""
    plain = passes_of(group)
    found = {total: both for total in group.anchors if (both := _in_one_pass(group, total))}
    by_maximum = {both.anchor: both for both in found.values()}
    riders = {total: both.anchor for total, both in found.items() if by_maximum[both.anchor] is both}
    merged = passes_of(group, lambda anchor: by_maximum.get(anchor) or accumulator_for(anchor), riders)
    return merged if len(merged[0]) < len(plain[0]) else plain
