"""The steps around XLA's partitioner."""

from dataclasses import dataclass
from typing import Any

from jaxlib.mlir import ir
from jaxlib.mlir.dialects import stablehlo
from jaxlib.mlir.passmanager import PassManager

from xpu_compiler.frontend.importer import DONATION_MARKS, Module, donated_arguments
from xpu_compiler.frontend.parsing import parse_module
from xpu_compiler.partitioning import ops, process
from xpu_compiler.partitioning.interior_padding import avoid_interior_padding
from xpu_compiler.partitioning.messages import Request
from xpu_compiler.partitioning.originals import Originals
from xpu_compiler.partitioning.reduce_scatter import scatter_reductions

_MODERNISE = "builtin.module(symbol-dce, func.func(stablehlo-legalize-deprecated-ops{fail-on-unused=false}))"

stablehlo.register_stablehlo_passes()


@dataclass(frozen=True)
class Partitioned:
    module: bytes  # what each device runs
    parameter_shardings: tuple[bytes, ...]  # serialized OpShardings
    result_shardings: tuple[bytes, ...]


def partition(source: bytes, options: bytes, device_count: int, rules: process.CustomRules) -> Partitioned:
    """`options` is XLA's serialized CompileOptionsProto."""
    module = parse_module(source)
    with module.context, ir.Location.unknown():
        donated = donated_arguments(Module(module).functions["main"])
        originals = Originals(module)
        avoid_interior_padding(module)
        reply = process.run(Request(ops.bytecode_of(module), options), rules)
        local = parse_module(reply.module, module.context)
        PassManager.parse(_MODERNISE).run(local.operation)
        _drop_copies_and_tuples(local)
        scatter_reductions(local, device_count)
        originals.restore(local)
        _mark_donated(ops.functions_of(local)["main"], donated)
        return Partitioned(ops.bytecode_of(local), reply.parameter_shardings, reply.result_shardings)


def _drop_copies_and_tuples(module: Any) -> None:
    for op in ops.ops_within(module.operation):
        if op.name == "mhlo.copy":
            ops.replace(op, op.operands)
        elif op.name == "stablehlo.custom_call" and any(isinstance(x.type, ir.TupleType) for x in op.results):
            _flatten_results(op)
    for element in ops.ops_named(module, "stablehlo.get_tuple_element"):
        if getattr(maker := element.operands[0].owner, "name", None) == "stablehlo.tuple":
            ops.replace(element, [maker.operands[element.attributes["index"].value]])
    for op in reversed(ops.ops_named(module, "stablehlo.tuple")):
        if not any(op.result.uses):
            op.erase()


def _flatten_results(call: Any) -> None:
    whole = call.result.type
    kept = {name: value for name, value in ops.attributes_of(call).items() if not name.endswith(("layouts", "aliases"))}
    flat = ops.create_before(call, call.name, list(map(whole.get_type, range(whole.num_types))), call.operands, kept)
    ops.replace(call, ops.create_before(call, "stablehlo.tuple", [whole], flat.results, {}).results)


def _mark_donated(main: Any, donated: frozenset[int]) -> None:
    """The marks replace the shardings, which the arguments of one device no longer have."""
    mark = {DONATION_MARKS[-1]: ir.BoolAttr.get(True)}
    count = len(main.regions[0].blocks[0].arguments)
    main.attributes["arg_attrs"] = ir.ArrayAttr.get(
        [ir.DictAttr.get(mark if i in donated else {}) for i in range(count)]
    )
