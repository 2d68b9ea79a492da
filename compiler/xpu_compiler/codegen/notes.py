"""Names and notes that tell people what a kernel computes."""

from collections.abc import Mapping, Sequence

from xpu_compiler import sizes
from xpu_compiler.cost import Work
from xpu_compiler.fusion.group import Group
from xpu_compiler.graph.kinds import KINDS, cost_of, product_flops, role_of
from xpu_compiler.graph.node import Node
from xpu_compiler.program import LaunchNote
from xpu_compiler.sizes import Size

_NAMED_OPS = 3
_ACCESS_INSTRUCTIONS = 2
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
    return {"update": "elementwise", "grouped_gemm": "gemm", "streamed_gemm": "gemm"}.get(group.kind, group.kind)


def _op_name(node: Node) -> str:
    kind = node.attrs.get("kind", node.op)
    return _REDUCTION_NAMES.get(kind, kind) if node.op in ("reduce", "attention") else kind


def kernel_name(group: Group) -> str:
    """The group's kind and its weightiest ops, in program order."""
    if group.kind == "attention":
        return "_".join([group.kind, *map(_op_name, group.anchors)])
    nodes = sorted((x for x in group.inlined if x.op not in (group.kind, "dot", "grouped_dot")), key=lambda x: x.id)
    if group.kind == "streamed_gemm":  # the ops that decode its weights would crowd out the rest
        nodes = [x for x in nodes if x.count == group.anchors[0].count and x not in group.anchors and x.dtype.is_float]
    weights = {_op_name(node): 100 if node in group.anchors else cost_of(node) for node in nodes}
    chosen = sorted((name for name in weights if weights[name]), key=lambda name: -weights[name])[:_NAMED_OPS]
    words = [_SHORT_NAMES.get(name, name) for name in weights if name in chosen]
    return "_".join([group.kind, *(words or (["copy"] if group.kind == "elementwise" else []))])


def _domain_of(group: Group) -> Size:
    return sizes.product(var.extent for var in group.axes + group.inner)


def bytes_of(group: Group) -> Size:
    """That it reads and writes, if each crosses the memory's bus once."""
    arrays = dict.fromkeys([*(read.node for read in group.loads), *group.outputs])
    return sum(_most_read(group, node) * node.dtype.itemsize for node in arrays)


def _most_read(group: Group, array: Node) -> Size:
    """Work on an anchor's results takes one element for each, however large the table that it looks them up in."""
    is_operand = not group.axes or any(x is array for anchor in group.anchors for x, _ in group.reads[anchor])
    return sizes.minimum(array.count, _domain_of(group) if is_operand else sizes.product(x.extent for x in group.axes))


def wasted_bytes_of(group: Group, spreads: Mapping[Node, float]) -> Size:
    extra = {node: round((spread - 1) * node.dtype.itemsize) for node, spread in spreads.items() if spread > 1}
    return sum(_most_read(group, node) * nbytes for node, nbytes in extra.items())


def work_of(group: Group) -> Work:
    """Of one kernel that computes all of `group`, and fills the chip."""
    domain, rows = _domain_of(group), group.axes[0].extent if group.kind == "reduction" else None
    costs = [(node, cost_of(node)) for node in group.inlined if node not in group.anchors]
    costs += [(node, _ACCESS_INSTRUCTIONS) for node in (*(read.node for read in group.loads), *group.outputs)]
    once_a_row = sum(each for node, each in costs if node.count == rows)
    return Work(
        bytes_of(group),
        domain * (sum(each for _, each in costs) - once_a_row + len(group.anchors)) + (rows or 0) * once_a_row,
    )


def launch_note(group: Group, tiles: Sequence[tuple[str, int]], work: Work, *, is_main: bool) -> LaunchNote:
    """The group's FLOPs go to its main kernel."""
    nodes = sorted(group.inlined, key=lambda node: node.id)
    return LaunchNote(
        tuple(dict.fromkeys(_op_name(node) for node in nodes if node.op != "constant")),
        tuple(dict.fromkeys(node.origin.line for node in nodes if node.origin.line)),
        tuple(tiles),
        sizes.formula(work.nbytes),
        sizes.formula(sum(map(_flops, nodes)) if is_main else 0),
        tuple(group.outputs.values()),
        sizes.formula(work.instructions),
        sizes.formula(work.matrix_flops),
        sizes.formula(work.steps),
        sizes.formula(work.wasted_bytes),
        work.takes_turns,
    )


def _flops(node: Node) -> Size:
    if anchor := KINDS[node.op].anchor:
        return anchor.flops(node)
    if role_of(node) == "product":
        return product_flops(node)
    return node.count if node.dtype.is_float and cost_of(node) else 0
