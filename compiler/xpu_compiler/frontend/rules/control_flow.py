"""Loops and branches."""

from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.dtypes import DType
from xpu_compiler.frontend.host_values import wrapped
from xpu_compiler.frontend.op import Op, rule
from xpu_compiler.graph.node import Node, Region
from xpu_compiler.graph.rewrite import inline
from xpu_compiler.sizes import Size


@rule("stablehlo.case", "stablehlo.if")
def _case(op: Op) -> Sequence[Node]:
    regions = op.operation.regions
    index = op.value(op.operands[0])
    index = 1 - index if op.name == "stablehlo.if" else index
    if isinstance(index, int):
        return op.scope.inline(regions[index if 0 <= index < len(regions) else len(regions) - 1], ())
    branches, captured = zip(*(op.region(i, ()) for i in range(len(regions))))
    for branch in branches[1:]:
        for first, other in zip(branches[0].outputs, branch.outputs):
            op.require_equal(first.shape, other.shape)
    types = [(x.dtype, x.shape) for x in branches[0].outputs]
    return op.b.add_tuple("case", [x for nodes in captured for x in nodes], types, index=index, branches=branches)


@rule("stablehlo.while")
def _while(op: Op) -> Sequence[Node]:
    block = op.operation.regions[1].blocks[0]
    returned = block.operations[len(block.operations) - 1].operands
    carried = [i for i, argument in enumerate(block.arguments) if returned[i] != argument]
    inits = [op.operands[i] for i in carried]
    types = [(x.dtype, x.shape) if i in carried else x for i, x in enumerate(op.operands)]
    condition, condition_captures = op.scope.import_region(op.operation.regions[0], types)
    body, body_captures = op.scope.import_region(op.operation.regions[1], types)
    body = Region(body.parameters, tuple(body.outputs[i] for i in carried), body.effects)
    for init, output in zip(inits, body.outputs):
        op.require_equal(init.shape, output.shape)

    trips = _trip_count(op, inits, condition, condition_captures, body)
    finals: Sequence[Node]
    if trips is not None:
        finals = _counted_loop(op, inits, body, body_captures, *trips)
    else:
        operands = (*inits, *condition_captures, *body_captures)
        finals = op.b.add_tuple("while", operands, [(x.dtype, x.shape) for x in inits], condition=condition, body=body)
    changed = dict(zip(carried, finals))
    return [changed.get(i, x) for i, x in enumerate(op.operands)]


def _step_of(body: Region, position: int) -> int | None:
    """What each trip adds to a carried integer, if that is a constant."""
    parameter, output = body.parameters[position], body.outputs[position]
    if output.op != "add" or output.rank or not output.dtype.is_integer or parameter not in output.operands:
        return None
    other = output.operands[1] if output.operands[0] is parameter else output.operands[0]
    return int(other.attrs["value"]) if other.op == "constant" else None


def _trip_count(
    op: Op, inits: Sequence[Node], condition: Region, captures: Sequence[Node], body: Region
) -> tuple[Size, dict[int, Size]] | None:
    """For `i < n` with a step of 1: the number of trips, and the counter's position and first value."""
    (test,) = condition.outputs
    if test.op != "lt" or condition.effects or test.operands[0] not in condition.parameters[: len(inits)]:
        return None
    position = condition.parameters.index(test.operands[0])
    limit = dict(zip(condition.parameters[len(inits) :], captures)).get(test.operands[1])
    if limit is None and op.scope.module.host_values.of(test.operands[1], wrapping=True) is not None:
        limit = test.operands[1]
    if limit is None or _step_of(body, position) != 1:
        return None
    first, last = op.value(inits[position]), op.value(limit)
    return sizes.maximum(last - first, 0), {position: first}


def _counted_loop(
    op: Op, inits: Sequence[Node], body: Region, captures: Sequence[Node], trips: Size, firsts: dict[int, Size]
) -> list[Node]:
    """A loop that never waits for the device: its counters live on the host, and reach kernels as arguments."""
    steps = {i: step for i in range(len(inits)) if (step := _step_of(body, i)) is not None}
    for position, step in steps.items():
        known = op.scope.module.host_values.of(inits[position], wrapping=True)
        if known is not None and abs(step) < 1 << 31:  # a longer step, times the trips, could overflow the executor
            firsts[position] = known[0]
    kept = [i for i in range(len(inits)) if i not in firsts]
    counter, trip = op.b.symbols.fresh()

    inner = op.b.nested()
    arguments = [
        inner.size(firsts[i] + trip * steps[i], x.dtype) if i in firsts else inner.parameter(x.dtype, x.shape)
        for i, x in enumerate(inits)
    ]
    outputs = inline(inner, body, arguments + [inner.capture(x) for x in captures])
    results = op.b.add_tuple(
        "repeat",
        [*(inits[i] for i in kept), *inner.captures],
        [(inits[i].dtype, inits[i].shape) for i in kept],
        body=inner.finish([outputs[i] for i in kept]),
        counter=counter,
        trips=trips,
    )
    finals = dict(zip(kept, results))
    return [finals.get(i) or _counter(op, firsts[i] + trips * steps[i], x.dtype) for i, x in enumerate(inits)]


def _counter(op: Op, value: Size, dtype: DType) -> Node:
    return op.b.size(wrapped(value, dtype) if isinstance(value, int) else value, dtype)  # a kernel wraps the others
