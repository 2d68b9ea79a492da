"""Ops whose shapes are operands, and the checks that they share with their static twins."""

import re
from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.errors import CompileError
from xpu_compiler.frontend import mlir
from xpu_compiler.frontend.op import Op, placeholder, rule
from xpu_compiler.graph.node import AxisMap, Node, follows
from xpu_compiler.sizes import Shape, Size

_MAX_LISTED_ARGUMENTS = 8
_BROADCAST_DIMENSIONS = re.compile(r"broadcast_dimensions\W*?=\s*(?:dense<\[?|array<i\d+:?|\[|\{)([^\]>}]*)")


def reshape(op: Op, x: Node, shape: Shape) -> Node:
    count = sizes.product(shape)
    problem = "element counts differ: {0} in {1}, {2} in {3}"
    op.require(sizes.equal(x.count, count), problem, x.count, x, count, (x.dtype, shape))
    return op.b.reshape(x, shape)


def broadcast(op: Op, x: Node, shape: Shape, axes: Sequence[int]) -> Node:
    maps = []
    for dimension, (size, axis) in enumerate(zip(x.shape, axes)):
        if size in (1, shape[axis]):
            maps.append(follows(axis))
            continue
        fits = sizes.maximum(sizes.equal(size, 1), sizes.equal(size, shape[axis]))
        problem = "dimension {0} of {1} is {2}, which is neither 1 nor the {3} of {4}"
        op.require(fits, problem, dimension, x, size, shape[axis], (x.dtype, shape))
        maps.append(AxisMap(0, ((axis, sizes.less(1, size)),)))
    return op.b.view(x, shape, maps)


def strided_slice(op: Op, x: Node, starts: Sequence[Size], limits: Sequence[Size], steps: Sequence[Size]) -> Node:
    for size, start, limit, step in zip(x.shape, starts, limits, steps):
        broken = (sizes.less(start, 0), sizes.less(limit, start), sizes.less(size, limit), sizes.less(step, 1))
        problem = "the slice {0}:{1}:{2} does not fit a dimension of {3}"
        op.require(sizes.all_of(1 - fault for fault in broken), problem, start, limit, step, size)
    shape = tuple(sizes.ceildiv(limit - start, step) for start, limit, step in zip(starts, limits, steps))
    return op.b.slice(x, starts, shape, steps)


def pad(op: Op, low: Sequence[Size], high: Sequence[Size], interior: Sequence[Size]) -> Node:
    for gap in interior:
        op.require(1 - sizes.less(gap, 0), "interior padding is negative: {0}", gap)
    padded = op.b.pad(op.operands[0], op.operands[1], tuple(low), tuple(high), tuple(interior))
    for size in padded.shape:
        op.require(1 - sizes.less(size, 0), "a padded dimension is negative: {0}", size)
    return padded


def _result_shape(op: Op, operand: Node) -> Shape:
    """The shape that `operand` gives, with the sizes that the result's type fixes."""
    shape = op.shape(operand)
    result = op.operation.results[0].type
    dtype, declared = mlir.read_type(result)
    if len(shape) != len(declared):
        raise CompileError(
            f"its shape operand {operand.type_text} holds {len(shape)} size{'' if len(shape) == 1 else 's'}, "
            f"but its result {mlir.type_text(result)} has rank {len(declared)}"
        )
    fixed = tuple(size if known is None else known for size, known in zip(shape, declared, strict=True))
    op.require_equal(shape, fixed, f"its result is {{0}}, but is declared as {mlir.type_text(result)}", (dtype, shape))
    return fixed


def _operand_and_shape(op: Op) -> tuple[Node, Shape]:
    x, shape = op.operands
    if x.dtype is not op.result_dtype():
        raise CompileError(f"element types differ: {x.type_text} and {mlir.type_text(op.operation.results[0].type)}")
    return x, _result_shape(op, shape)


def _spellings(name: str) -> list[str]:
    return [f"{form}{dialect}.{name}" for form in ("", "custom_call:") for dialect in ("stablehlo", "mhlo")]


def _broadcast_dimensions(op: Op) -> list[int]:
    """A custom call holds them as an attribute, in a dictionary of attributes, or in the text of its config."""
    holders = (op.attribute(name) for name in ("backend_config", "mhlo.backend_config", "mhlo.attributes"))
    text = f"broadcast_dimensions = {op.attribute('broadcast_dimensions')} {' '.join(map(str, holders))}"
    found = _BROADCAST_DIMENSIONS.search(text)
    if not found and op.operands[0].rank:
        raise CompileError("it has no broadcast_dimensions")
    return [int(number) for number in re.findall(r"-?\d+", found[1])] if found else []


@rule("stablehlo.get_dimension_size")
def _get_dimension_size(op: Op) -> Node:
    return op.b.size(op.operands[0].shape[op.integer("dimension")], op.result_dtype())


@rule(*_spellings("dynamic_reshape"))
def _dynamic_reshape(op: Op) -> Node:
    return reshape(op, *_operand_and_shape(op))


@rule(*_spellings("dynamic_broadcast_in_dim"))
def _dynamic_broadcast_in_dim(op: Op) -> Node:
    x, shape = _operand_and_shape(op)
    axes = _broadcast_dimensions(op)
    if len(axes) != x.rank or len(set(axes) & set(range(len(shape)))) != x.rank:
        raise CompileError(
            f"broadcast_dimensions is {axes}, but must give each dimension of {x.type_text} "
            f"a different one of the result's {len(shape)}"
        )
    return broadcast(op, x, shape, axes)


@rule("stablehlo.dynamic_iota")
def _dynamic_iota(op: Op) -> Node:
    return op.b.iota(_result_shape(op, op.operands[0]), op.integer("iota_dimension"), op.result_dtype())


@rule("stablehlo.dynamic_pad")
def _dynamic_pad(op: Op) -> Node:
    return pad(op, *map(op.sizes, op.operands[2:]))


@rule("stablehlo.real_dynamic_slice")
def _real_dynamic_slice(op: Op) -> Node:
    x, starts, limits, steps = op.operands
    host = op.scope.module.host_values
    # JAX writes a dynamic_slice of symbolic size so. Its starts can stay on the device.
    if host.of(starts) is None and limits.op == "add" and limits.operands[0] is starts:
        window = host.of(limits.operands[1])
        if window is not None and host.of(steps) == [1] * x.rank:
            for length, size in zip(window, x.shape, strict=True):
                fits = sizes.all_of([1 - sizes.less(length, 0), 1 - sizes.less(size, length)])
                op.require(fits, "a window of {0} does not fit a dimension of {1}", length, size)
            scalars = [
                op.b.view(starts, (), [AxisMap(axis)]) if known is None else op.b.size(known, starts.dtype)
                for axis, known in enumerate(host.elements(starts, wrapping=True))
            ]
            return op.b.dynamic_slice(x, scalars, tuple(window))
    return strided_slice(op, x, op.sizes(starts), op.sizes(limits), op.sizes(steps))


@rule("custom_call:shape_assertion")
def _shape_assertion(op: Op) -> Sequence[Node]:
    condition, *values = (op.sizes(operand)[0] for operand in op.operands)
    message = op.attribute("error_message").value
    if condition == 0:
        for position, value in enumerate(values):
            message = message.replace(f"{{{position}}}", str(value) if isinstance(value, int) else "?")
        raise CompileError(message)
    if not isinstance(condition, int):
        dynamic = [type_ for type_ in op.scope.module.arguments if sizes.symbols_in(type_[1])]
        listed = ", ".join(placeholder(type_, values) for type_ in dynamic[:_MAX_LISTED_ARGUMENTS])
        more = ", ..." if len(dynamic) > _MAX_LISTED_ARGUMENTS else ""
        op.scope.check(condition, f"{message} The arguments with dynamic shapes are {listed}{more}.", values)
    return ()
