"""Names and notes that tell people what a kernel computes."""

from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.fusion.group import Group
from xpu_compiler.graph.kinds import KINDS, cost_of, product_flops, role_of
from xpu_compiler.graph.node import Node
from xpu_compiler.program import LaunchNote

_NAMED_OPS = 3
_SHORT_NAMES = {
    "exponential": "exp",
    "multiply": "mul",
    "subtract": "sub",
    "divide": "div",
    "maximum": "max",
    "minimum": "min",
}
_REDUCTION_NAMES = {"add": "sum", "multiply": "product"}


def describe(node: Node) -> str:
    operands = ", ".join(operand.type_text for operand in node.operands)
    results = ", ".join(value.type_text for value in node.values)
    return (
        f"{node.origin.op or node.op}({operands}) -> {results}{f' at {node.origin.line}' if node.origin.line else ''}"
    )


def workload_of(group: Group) -> str:
    return "elementwise" if group.kind == "update" else group.kind


def _op_name(node: Node) -> str:
    kind = node.attrs.get("kind", node.op)
    return _REDUCTION_NAMES.get(kind, kind) if node.op in ("reduce", "attention") else kind


def kernel_name(group: Group) -> str:
    """The group's kind and its weightiest ops, in program order."""
    if group.kind == "attention":
        return "_".join([group.kind, *map(_op_name, group.anchors)])
    nodes = sorted((node for node in group.inlined if node.op not in (group.kind, "dot")), key=lambda node: node.id)
    weights = {_op_name(node): 100 if node in group.anchors else cost_of(node) for node in nodes}
    chosen = sorted((name for name in weights if weights[name]), key=lambda name: -weights[name])[:_NAMED_OPS]
    words = [_SHORT_NAMES.get(name, name) for name in weights if name in chosen]
    return "_".join([group.kind, *(words or (["copy"] if group.kind == "elementwise" else []))])


def launch_note(group: Group, tiles: Sequence[tuple[str, int]]) -> LaunchNote:
    nodes = sorted(group.inlined, key=lambda node: node.id)
    domain = sizes.product(var.extent for var in group.axes + group.inner)
    arrays = dict.fromkeys([*(read.node for read in group.loads), *group.outputs])
    nbytes = sum(sizes.minimum(node.count, domain) * node.dtype.itemsize for node in arrays)
    return LaunchNote(
        tuple(dict.fromkeys(_op_name(node) for node in nodes if node.op != "constant")),
        tuple(dict.fromkeys(node.origin.line for node in nodes if node.origin.line)),
        tuple(tiles),
        sizes.formula(nbytes),
        sizes.formula(sum(map(_flops, nodes))),
        tuple(group.outputs.values()),
    )


def _flops(node: Node) -> sizes.Size:
    if anchor := KINDS[node.op].anchor:
        return anchor.flops(node)
    if role_of(node) == "product":
        return product_flops(node)
    return node.count if node.dtype.is_float and cost_of(node) else 0
