"""Work that runs on the host: Python callbacks, and the factorisations of its LAPACK."""

from collections.abc import Sequence

from xpu_compiler.errors import CompileError
from xpu_compiler.frontend.op import Op, rule
from xpu_compiler.graph.node import Node
from xpu_compiler.host_functions import CALLBACK, FACTORISATIONS, SPECTRA, TARGET_PREFIX


def host_call(op: Op, function: str, required: Sequence[str] = ()) -> Sequence[Node]:
    config = {attribute.name: attribute.attr.value for attribute in op.config or ()}
    if missing := [name for name in required if name not in config]:
        raise CompileError(f"its backend_config lacks {', '.join(missing)}")
    types = [(op.result_dtype(index), op.result_shape(index)) for index in range(len(op.operation.results))]
    return op.b.add_tuple(
        "host_call", op.operands, types, function=function, config=config, effect=op.flag("has_side_effect")
    )


@rule(*(f"custom_call:{TARGET_PREFIX}{name}" for name in (CALLBACK, *FACTORISATIONS) if name not in SPECTRA))
def _on_the_host(op: Op) -> Sequence[Node]:
    return host_call(op, op.name.removeprefix(f"custom_call:{TARGET_PREFIX}"))
