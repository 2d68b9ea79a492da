"""Reductions and products in a lane: unrolled if they are short, and otherwise a loop."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence

from xpu_compiler import sizes
from xpu_compiler.dtypes import BOOL, F32, F64, accumulator_type
from xpu_compiler.graph.index import Position, unflatten
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.simplify import identity_of
from xpu_compiler.lanes.arrays import MOST_ELEMENTS, Array, Lane, is_fixed, key_of, positions_in
from xpu_compiler.lanes.code import deepest
from xpu_compiler.lanes.elements import LONGEST_UNROLLED, Computed, call, read
from xpu_compiler.lanes.program import Unsuitable, Value

_LONGEST_CHAIN = 256  # of additions in a row; the error of a longer one would need compensation

_Read = Callable[[Array, Position], Value]


class Reduction:
    """A `reduce`, a `fold` or a `dot`."""

    def __init__(self, lane: Lane, node: Node, operands: Sequence[Array]) -> None:
        self._lane, self._code, self._node, self._operands = lane, lane.code, node, operands
        x = node.operands[0]
        summed = x.shape[x.rank - node.attrs["contracted_rank" if node.op == "dot" else "rank"] :]
        self._summed = tuple(size for size in summed if isinstance(size, int))
        if self._summed != summed:
            raise Unsuitable("a reduction's length is not known")
        self._kind = None if node.op == "fold" else node.attrs.get("kind", "add")
        # A product with a vector was made a reduction, so no rounding of its terms was asked for.
        self._is_product = node.op == "dot" or (self._kind == "add" and x.op == "multiply" and x.origin == node.origin)
        self._totals: dict[Hashable, list[Value]] = {}

    def arrays(self) -> list[Array]:
        rules = (functools.partial(self._element, i) for i in range(len(self._node.values)))
        return [Computed(self._lane, x, (), rule) for x, rule in zip(self._node.values, rules)]

    def _element(self, number: int, x: Computed, position: Position) -> Value:
        if key_of(position) not in self._totals:
            if max(self._summed, default=0) <= LONGEST_UNROLLED and math.prod(self._summed) <= MOST_ELEMENTS:
                totals = self._starts(lambda array, at: array.at(at))
                for inner in positions_in(self._summed, [None] * len(self._summed)):
                    totals = self._added(totals, position, inner, lambda array, at: array.at(at))
                self._totals[key_of(position)] = totals
            else:
                self._loop(position)
        return self._code.convert(self._totals[key_of(position)][number], x.node.dtype)

    def _starts(self, read: _Read) -> list[Value]:
        node = self._node
        if self._kind is None:
            return [read(init, ()) for init in self._operands[len(node.values) :]]
        dtype = accumulator_type(node.dtype) if self._kind in ("add", "multiply") else node.dtype
        return [self._code.constant(identity_of(self._kind, dtype), dtype)]

    def _added(self, totals: Sequence[Value], position: Position, inner: Position, read: _Read) -> list[Value]:
        code, node, (x, *others) = self._code, self._node, self._operands
        if self._kind is None:
            terms = [read(array, position + inner) for array in self._operands[: len(totals)]]
            return call(code, node.attrs["combiner"], [*totals, *terms])
        (total,) = totals
        if node.op == "dot":
            batch, kept = node.attrs["batch_rank"], node.operands[0].rank - len(inner)
            factors = [read(x, position[:kept] + inner), read(others[0], position[:batch] + inner + position[kept:])]
        elif self._is_product and isinstance(x, Computed) and x.node.op == "multiply" and node.dtype in (F32, F64):
            factors = [read(array, position + inner) for array in x.operands]
        else:
            term = code.convert(read(x, position + inner), total.dtype)
            is_first = total.is_known and total.detail == identity_of(self._kind, total.dtype) and self._kind != "add"
            return [term if is_first else code.apply(self._kind, total, term)]
        factors = [code.convert(factor, total.dtype) for factor in factors]
        if all(factor.is_known and factor.detail == 0 for factor in factors):
            return [total]
        if total.dtype.is_float:
            return [code.apply("fma", *factors, total)]
        return [code.apply("add", total, code.apply("multiply", *factors))]

    def _siblings(self, position: Position) -> list[Position]:
        """The results that one loop computes along with this one, since their terms have much in common."""
        shape = self._node.values[0].shape
        free = [size for size, at in zip(shape, position) if is_fixed(at)]
        if sizes.bounds(sizes.product(free))[1] > LONGEST_UNROLLED:
            return [position]
        return positions_in(shape, [None if is_fixed(at) else at for at in position])

    def _loop(self, position: Position) -> None:
        lane, code, length = self._lane, self._code, math.prod(self._summed)
        reader, given = functools.partial(read, lane), code.values_in(position)
        varies = lane.team > 1 or any(x.varies for x in given)
        # With no batch the lanes are idle, so they share the terms.
        is_shared = not lane.batch and not varies and self._kind is not None
        width = lane.width if is_shared else 1
        trips = -(-length // width)
        if trips > _LONGEST_CHAIN:
            raise Unsuitable("a reduction is too long")
        starts, positions = self._starts(reader), self._siblings(position)
        body = code.new_block(deepest([code.floor, *(x.block for x in given)]))
        counter, limit = code.variable(body, code.index_type, False), code.argument("terms", length)
        number, is_inside = counter, code.constant(True, BOOL)
        if is_shared:
            number = code.apply("add", counter, lane.number)
            is_inside = code.apply("lt", number, limit)
            number = code.apply("minimum", number, code.apply("add", limit, code.literal(-1)))
        inner = unflatten(code.bind(number, length, "term"), self._summed)
        after = code.apply("add", counter, code.literal(width))
        carried = [(counter, code.literal(0), after)]
        for each in positions:
            totals = [code.variable(body, x.dtype, varies or is_shared) for x in starts]
            added = self._added(totals, each, inner, reader)
            carried += zip(totals, starts, (code.apply("select", is_inside, *pair) for pair in zip(added, totals)))
        results = code.close(body, carried, code.constant(True, BOOL), code.apply("lt", after, limit), trips)[1:]
        results = [code.emit("across", [x], x.dtype, self._kind) for x in results] if is_shared else results
        for i, each in enumerate(positions):
            self._totals[key_of(each)] = results[i * len(starts) : (i + 1) * len(starts)]
