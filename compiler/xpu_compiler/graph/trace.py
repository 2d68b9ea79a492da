"""Follows positions through the nodes that are computed where they are read."""

from collections.abc import Container

from xpu_compiler.graph.access import Read, Source, beneath_views
from xpu_compiler.graph.index import Index, Position, flatten
from xpu_compiler.graph.kinds import KINDS, role_of
from xpu_compiler.graph.loops import product_operands
from xpu_compiler.graph.node import Node


def layout_sources(node: Node, position: Position) -> list[Source]:
    sources_of = KINDS[node.op].sources
    assert sources_of
    sources = []
    for source in sources_of(node, position):
        sources.append(source)
        if not source.conditions:
            break
    return sources


class _InMemory:
    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and role_of(node) in ("given", "anchor", "product")


IN_MEMORY = _InMemory()  # whatever is fused


class Trace:
    """Follows positions through inlined nodes down to the stored ones."""

    def __init__(self, stored: Container[Node]) -> None:
        self.stored = stored
        self.reads: dict[Read, None] = {}
        self.inlined: dict[Node, None] = {}
        self.indices: dict[Index, None] = {}  # those that are computed for another purpose than a load
        self.products: dict[tuple[Node, Position], None] = {}
        self._seen: set[tuple[Node, Position]] = set()

    def read(self, node: Node, position: Position) -> None:
        if (node, position) in self._seen:
            return
        self._seen.add((node, position))
        if node in self.stored:
            self.reads[Read(node, flatten(position, node.shape))] = None
        else:
            self.compute(node, position)

    def compute(self, node: Node, position: Position) -> None:
        self.inlined[node] = None
        if node.op == "iota":
            self.indices[position[node.attrs["axis"]]] = None
        elif node.op in ("dot", "scores"):
            self.products[node, position] = None
            for side in product_operands(node, position)[1]:
                self.read(*side)
        elif role_of(node) == "layout":
            if node.op == "gather":
                for start in node.operands[1:]:
                    self.read(*beneath_views(start, position))
            for source in layout_sources(node, position):
                self.indices.update(dict.fromkeys(condition.value for condition in source.conditions))
                self.read(source.node, source.position)
        else:
            for operand in node.operands:
                self.read(operand, position)
