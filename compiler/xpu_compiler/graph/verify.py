"""Checks a graph against the table of kinds. A fault that it finds is the compiler's own, never the program's."""

from collections.abc import Collection

from xpu_compiler.errors import InternalError
from xpu_compiler.graph.kinds import KINDS, Kind
from xpu_compiler.graph.node import Node, Region, regions_of
from xpu_compiler.graph.printing import node_text


def verify(region: Region, stage: str) -> None:
    """Raises if `region`, or one nested in it, is malformed. `stage` is the one that made it."""
    parameters, effects = set(region.parameters), set(region.effects)
    for node in region.nodes():
        if problem := _problem_of(node, parameters, effects):
            operands = ", ".join(x.type_text for x in node.operands)
            text = node_text(node).splitlines()[0]
            raise InternalError(f"After {stage}, {problem}: {text} on ({operands}), from {node.origin.op or 'no op'}.")
        for nested in regions_of(node):
            verify(nested, stage)


def _problem_of(node: Node, parameters: Collection[Node], effects: Collection[Node]) -> str | None:
    kind = KINDS.get(node.op)
    if kind is None:
        return "a node is of no known kind"
    if node.op == "parameter" and node not in parameters:
        return "a region uses a node from outside"
    if any(operand.id >= node.id for operand in node.operands):
        return "a node comes before its operand"
    if node.op != "result" and any(operand.values != (operand,) for operand in node.operands):
        return "a node with several results is used as one array"
    if (node.attrs.get("effect") or any(x.effects for x in regions_of(node))) and node not in effects:
        return "an effect is not among its region's"
    if not _takes(kind, len(node.operands)):
        return f"a node should have the operands ({kind.operands})"
    names = kind.attributes.split()
    if not {x for x in names if not x.endswith("?")} <= node.attrs.keys() <= {x.rstrip("?") for x in names}:
        return f"a node should have the attributes ({kind.attributes})"
    return None if kind.type_rule(node) else "a node's types do not fit"


def _takes(kind: Kind, count: int) -> bool:
    names = kind.operands.split()
    least = sum(not name.endswith(("*", "?")) for name in names)
    return least <= count and ("*" in kind.operands or count <= len(names))
