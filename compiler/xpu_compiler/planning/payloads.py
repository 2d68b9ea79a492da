"""The program for a payload of our custom call."""

import functools
import itertools
from collections.abc import Callable, Sequence

from xpu_compiler import sizes, trust
from xpu_compiler.dtypes import BY_NAME
from xpu_compiler.graph.node import type_text
from xpu_compiler.kernel import Options
from xpu_compiler.payload_format import CACHED_PAYLOADS, Difference, FunctionCall, TritonCall, decode, malformed
from xpu_compiler.planning.user_kernel import launch_program
from xpu_compiler.program import ArrayType, Program
from xpu_compiler.target import Target

CompileModule = Callable[[bytes, Target, Options], Program]


def payload_program(
    payload: str | bytes, target: Target, arguments: Sequence[ArrayType], compile_module: CompileModule
) -> Program:
    """Gives the same `Program` object for all sizes of a polymorphic kernel, so that it is loaded only once."""
    payload = payload.encode() if isinstance(payload, str) else payload
    call = decode(payload)
    if isinstance(call, TritonCall):
        trust.require(payload, call.kernel.name)
        return _compile_launch(call, target, _types_and_ranks(arguments))
    program = _compile_function(payload, target, compile_module)
    if _types_and_ranks(program.parameters) != _types_and_ranks(arguments):
        raise malformed(f"{call.name} takes ({_describe(program.parameters)}), but is given ({_describe(arguments)})")
    return program


def _types_and_ranks(arrays: Sequence[ArrayType]) -> tuple[tuple[str, int], ...]:
    return tuple((array.dtype, len(array.shape)) for array in arrays)


def _describe(arrays: Sequence[ArrayType]) -> str:
    return ", ".join(type_text(BY_NAME[x.dtype], tuple(map(sizes.from_formula, x.shape))) for x in arrays)


@functools.lru_cache(CACHED_PAYLOADS)
def _compile_function(payload: bytes, target: Target, compile_module: CompileModule) -> Program:
    call = decode(payload)
    assert isinstance(call, FunctionCall)
    return compile_module(call.module, target, call.options)


@functools.lru_cache(CACHED_PAYLOADS)
def _compile_launch(call: TritonCall, target: Target, types_and_ranks: tuple[tuple[str, int], ...]) -> Program:
    symbols = itertools.count()
    parameters = [
        ArrayType(dtype, tuple(("symbol", next(symbols)) for _ in range(rank))) for dtype, rank in types_and_ranks
    ]
    carried = types_and_ranks[0][1] if types_and_ranks else 0

    def size_of(value: int | Difference) -> sizes.Size:
        if isinstance(value, int):
            if not -(1 << 63) <= value < 1 << 64:
                raise malformed("an integer has more than 64 bits")
            return value
        if not (0 < value.plus < carried and 0 <= value.minus < carried):
            raise malformed("it refers to a size that its first operand does not carry")
        return sizes.symbol(value.plus) - (sizes.symbol(value.minus) if value.minus else 0)

    return launch_program(call.kernel, list(map(size_of, call.values)), parameters, int(call.carries_sizes), target)
