"""How a loop uses the arrays that it carries."""

from collections import Counter
from collections.abc import Sequence

from xpu_compiler.graph.node import Node, Region


def _updated_from(node: Node) -> Node | None:
    """The array that `node` is a change of, if that can be made in place."""
    if node.op == "update":
        return node.operands[0]
    if node.op != "result":
        return None
    (owner,), number = node.operands, node.attrs["index"]
    if owner.op == "scatter" or (owner.op in ("while", "repeat") and is_updated(owner.attrs["body"], number)):
        return owner.operands[number]
    if owner.op != "case":
        return None
    branches = owner.attrs["branches"]
    operands = dict(zip((x for branch in branches for x in branch.parameters), owner.operands))
    sources = {operands.get(_versions(branch.outputs[number])[-1]) for branch in branches}
    return sources.pop() if len(sources) == 1 else None


def _versions(node: Node) -> list[Node]:
    """Latest first."""
    versions = [node]
    while earlier := _updated_from(versions[-1]):
        versions.append(earlier)
    return versions


def is_updated(body: Region, number: int) -> bool:
    """Whether each trip only changes parts of a carried array."""
    return _versions(body.outputs[number])[-1] is body.parameters[number]


def only_written(loop: Node) -> set[int]:
    """The carried arrays that the loop never reads, such as a scan's stacked outputs."""
    body, count = loop.attrs["body"], len(loop.values)
    readers = Counter(x for node in body.nodes() for x in node.operands) + Counter(body.outputs)
    if condition := loop.attrs.get("condition"):
        tested = {x for node in condition.nodes() for x in node.operands}.union(condition.outputs)
        readers.update(x for x, twin in zip(body.parameters[:count], condition.parameters) if twin in tested)
    return {
        number
        for number in range(count)
        if is_updated(body, number)
        and all(readers[x] == 1 and x.op in ("update", "parameter") for x in _versions(body.outputs[number]))
    }


def reads_first(nodes: Sequence[Node]) -> list[Node]:
    """Puts off each update until all that does not need it is computed, since it may overwrite what that reads."""
    levels: dict[Node, int] = {}
    least = 0
    for node in nodes:
        level = max((levels[x] for x in node.operands), default=0) + (node.op in ("update", "scatter"))
        if node.op == "read_sizes":  # later nodes may use its symbols
            least = max(least, level)
        levels[node] = max(level, least)
    return sorted(nodes, key=levels.__getitem__)
