"""Batches a user's kernel without changing its code: a wrapper moves the pointers along a spare axis of the grid."""

import ast
import math
from collections.abc import Sequence
from dataclasses import replace

from jax import export

from jax_xpu._kernel.symbolic_dims import Dim
from xpu_compiler.payload_format import Argument, UserKernel

_GRID_QUERIES = ("program_id", "num_programs")


def spare_axis(kernel: UserKernel, values: Sequence[Dim]) -> int | None:
    """An axis of the grid that has size 1 and that the kernel never asks about."""
    used = _queried_axes(kernel.source)
    for axis in range(3):
        sizes = [values[config.grid[axis]] for config in kernel.configs]
        if axis not in used and all(not export.is_symbolic_dim(size) and size == 1 for size in sizes):
            return axis
    return None


def _queried_axes(source: str) -> set[int]:
    """Every axis, unless each mention of a grid query is a call with a literal axis."""
    nodes = list(ast.walk(ast.parse(source)))
    literal_axes = {}
    for node in nodes:
        if isinstance(node, ast.Call):
            arguments = [*node.args, *(keyword.value for keyword in node.keywords)]
            if len(arguments) == 1 and isinstance(arguments[0], ast.Constant):
                literal_axes[node.func] = arguments[0].value
    axes = set()
    for node in nodes:
        is_renamed = isinstance(node, ast.alias) and node.name in _GRID_QUERIES and node.asname
        is_query = getattr(node, "attr", getattr(node, "id", None)) in _GRID_QUERIES
        if is_renamed or (is_query and not isinstance(literal_axes.get(node), int)):  # type: ignore[call-overload]
            return {0, 1, 2}
        if is_query:
            axes.add(literal_axes[node])  # type: ignore[index]
    return axes  # type: ignore[return-value]


def _declarations(kernel: UserKernel) -> dict[str, str]:
    """Each parameter of the kernel, with its annotation."""
    functions = {node.name: node for node in ast.parse(kernel.source).body if isinstance(node, ast.FunctionDef)}
    return {parameter.arg: ast.unparse(parameter) for parameter in functions[kernel.entry].args.args}


def batch_along(
    axis: int, size: Dim, kernel: UserKernel, values: Sequence[Dim], input_shapes: Sequence[tuple[Dim, ...] | None]
) -> tuple[UserKernel, tuple[Dim, ...]]:
    """The kernel for a leading batch of `size`. `input_shapes` are those of one example; None for a shared input."""
    size_index = len(values)
    new_values = [*values, size]
    entry = f"{kernel.entry}_vmap"
    while entry in kernel.source:
        entry += "_"

    strides: list[Argument] = []
    passed = []
    for argument in kernel.arguments:
        shape = None
        if argument.kind == "input":
            shape = input_shapes[argument.index]
        elif argument.kind == "output":
            shape = tuple(values[index] for index in kernel.outputs[argument.index].shape)
        if shape is None:
            passed.append(f"{argument.name}={argument.name}")
            continue
        stride, name = math.prod(shape), f"{entry}_stride_{len(strides)}"
        strides.append(Argument(name, "i64", "value", len(new_values), 16 if stride % 16 == 0 else 1))
        new_values.append(stride)
        passed.append(f"{argument.name}={argument.name} + tl.program_id({axis}) * {name}")

    arguments = (*kernel.arguments, *strides)
    constexprs = [name for name, _ in kernel.configs[0].constexprs]
    declared = _declarations(kernel)
    parameters = [argument.name for argument in arguments] + [declared[name] for name in constexprs]
    passed += [f"{name}={name}" for name in constexprs]
    wrapper = f"\n\n@triton.jit\ndef {entry}({', '.join(parameters)}):\n    {kernel.entry}({', '.join(passed)})\n"

    configs = []
    for config in kernel.configs:
        x, y, z = (size_index if index == axis else value for index, value in enumerate(config.grid))
        configs.append(replace(config, grid=(x, y, z)))
    outputs = tuple(replace(output, shape=(size_index, *output.shape)) for output in kernel.outputs)
    batched = UserKernel(kernel.name, kernel.source + wrapper, entry, arguments, outputs, tuple(configs))
    return batched, tuple(new_values)
