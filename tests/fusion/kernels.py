"""What a function compiles to, with no device."""

import jax

from xpu_compiler.pipeline import compile_module
from xpu_compiler.program import Launch, walk
from xpu_compiler.target import named_target


def compiled(function, *arguments, target="bmg"):
    types = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
    module = jax.export.export(jax.jit(function), platforms=["xpu"])(*types).mlir_module_serialized
    return compile_module(module, named_target(target))


def launches(function, *arguments, target="bmg"):
    program = compiled(function, *arguments, target=target)
    return [command for command in walk(program.commands) if isinstance(command, Launch)]


def workloads(function, *arguments, target="bmg"):
    return [launch.kernel.workload for launch in launches(function, *arguments, target=target)]


def with_gradients(function):
    """Takes a cotangent first, and gives the result and the gradients."""

    def both(cotangent, *arguments):
        result, pull_back = jax.vjp(function, *arguments)
        return result, pull_back(cotangent)

    return both
