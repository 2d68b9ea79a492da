"""Gives a user's kernel the numbers that are compiled into it though their parameter is no `tl.constexpr`.

Triton makes each a constexpr, which lacks `.to` and `.dtype`, and divides as Python does. A constant tensor is
optimised as well, and behaves as a run-time scalar. But a kernel may rely on either, so both are tried.
"""

from collections.abc import Callable, Mapping
from typing import Any

import triton.language as tl
from triton.compiler.code_generator import CodeGenerator
from triton.compiler.errors import CompilationError

from xpu_compiler.kernel import KNOWN_ONE, Kernel


def first_that_parses(make_ir: Callable[[], Any], kernel: Kernel, function: Any, constexprs: Mapping[str, Any]) -> Any:
    """An argument of 1 is a tensor if it can be, as other integers are. A keyword is one only if it must be."""
    ones = {parameter.name: 1 for parameter in kernel.parameters if parameter.divisibility == KNOWN_ONE}
    plain = [parameter.name for parameter in function.params if not parameter.is_constexpr]
    keywords = {name: constexprs[name] for name in plain if isinstance(constexprs.get(name), int | float)}
    attempts = [(ones, True), *[(ones, False)] * bool(ones), *[(ones | keywords, True)] * bool(keywords)]
    errors = []
    for numbers, as_tensors in attempts:
        try:
            return _parse_with(make_ir, numbers, as_tensors)
        except CompilationError as error:
            errors.append(error)
    raise errors[0]


def _parse_with(make_ir: Callable[[], Any], numbers: Mapping[str, Any], as_tensors: bool) -> Any:
    visit = CodeGenerator.visit_compound_statement

    def bind_and_visit(generator: Any, statements: Any) -> None:
        CodeGenerator.visit_compound_statement = visit  # The first statements are the body of the kernel itself.
        for name, number in numbers.items():
            generator.set_value(name, _tensor(generator, number) if as_tensors else tl.constexpr(number))
        visit(generator, statements)

    CodeGenerator.visit_compound_statement = bind_and_visit
    try:
        return make_ir()
    finally:
        CodeGenerator.visit_compound_statement = visit


def _tensor(generator: Any, number: Any) -> Any:
    if hasattr(generator, "semantic"):  # from Triton 3.4 on
        return generator.semantic.to_tensor(number)
    return tl.semantic.to_tensor(number, generator.builder)
