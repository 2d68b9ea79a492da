"""Commands for our custom call, where it was not inlined: a call of the payload's own program."""

from collections.abc import Iterator

from xpu_compiler import sizes
from xpu_compiler.dtypes import BY_NAME
from xpu_compiler.errors import CompileError
from xpu_compiler.graph.node import Node, type_text
from xpu_compiler.payload_format import malformed
from xpu_compiler.planning import payloads
from xpu_compiler.planning.opaque import opaque
from xpu_compiler.planning.planner import RegionPlan
from xpu_compiler.program import ArrayType, Call, Check, Program


@opaque("call")
def _call(plan: RegionPlan, node: Node) -> None:
    types = [ArrayType(x.dtype.name, tuple(map(sizes.formula, x.shape))) for x in node.operands]
    try:
        program = payloads.payload_program(
            node.attrs["payload"], plan.planner.target, types, plan.planner.compile_module
        )
        checks = list(_result_checks(program, node))
    except CompileError as error:
        raise type(error)(f"{error}\nThe kernel is called at {node.origin.line or 'an unknown line'}.") from None
    arguments = tuple(zip(plan.buffers_of(node.operands), types, strict=True))
    plan.commands += [Call(program, arguments, plan.buffers_of(node.results), tuple(plan.take_dying())), *checks]


def _result_checks(program: Program, node: Node) -> Iterator[Check]:
    """Later kernels trust the declared shapes, and would read past the end of a smaller result."""
    bound = {
        declared[1]: size
        for parameter, x in zip(program.parameters, node.operands, strict=True)
        for declared, size in zip(parameter.shape, x.shape, strict=True)
        if not isinstance(declared, int)
    }
    inner = [tuple(map(sizes.from_formula, array.shape)) for _, array in program.results]
    if not sizes.symbols_in(size for shape in inner for size in shape) <= bound.keys():
        raise malformed(f"the shape of a result of {program.name} depends on data")
    shapes = [tuple(sizes.substitute(size, bound.get) for size in shape) for shape in inner]
    actual = [(BY_NAME[array.dtype], shape) for (_, array), shape in zip(program.results, shapes, strict=True)]
    if actual == [(x.dtype, x.shape) for x in node.results]:
        return
    returned, declared = (
        ", ".join(type_text(*type_) for type_ in actual),
        ", ".join(x.type_text for x in node.results),
    )
    problem = f"A kernel returns ({returned}), but its custom call declares ({declared})."
    if [(dtype, len(shape)) for dtype, shape in actual] != [(x.dtype, x.rank) for x in node.results]:
        raise CompileError(problem)
    pairs = (pair for shape, x in zip(shapes, node.results, strict=True) for pair in zip(shape, x.shape, strict=True))
    yield Check(sizes.formula(sizes.all_of(sizes.equal(*pair) for pair in pairs)), problem)
