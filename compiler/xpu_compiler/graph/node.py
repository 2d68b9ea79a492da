"""The graph: immutable nodes in regions. `kinds` has the table of what a node can be."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from xpu_compiler import sizes
from xpu_compiler.dtypes import DType
from xpu_compiler.sizes import Shape, Size

_ids = itertools.count()


class AxisMap(NamedTuple):
    offset: Size = 0
    steps: tuple[tuple[int, Size], ...] = ()


def follows(axis: int) -> AxisMap:
    return AxisMap(0, ((axis, 1),))


class Origin(NamedTuple):
    """The StableHLO op that a node came from, and the user's line."""

    op: str = ""
    line: str = ""


@dataclass(eq=False, slots=True)
class Node:
    op: str
    operands: tuple["Node", ...]
    dtype: DType
    shape: Shape
    attrs: Mapping[str, Any]
    origin: Origin
    results: tuple["Node", ...] = ()  # of a node of type TUPLE; each has op "result"
    id: int = field(default_factory=_ids.__next__)  # greater than its operands', so ids are a program order

    def __repr__(self) -> str:
        return f"%{self.id}"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def count(self) -> Size:
        return sizes.product(self.shape)

    @property
    def nbytes(self) -> Size:
        return self.count * self.dtype.itemsize

    @property
    def values(self) -> tuple["Node", ...]:
        """The arrays that this node defines."""
        return self.results if self.dtype.name == "tuple" else (self,)

    @property
    def type_text(self) -> str:
        return type_text(self.dtype, self.shape)


@dataclass(frozen=True, eq=False)
class Region:
    """A function. It refers to no node outside it: what it captures comes as trailing parameters."""

    parameters: tuple[Node, ...]
    outputs: tuple[Node, ...]
    effects: tuple[Node, ...] = ()  # run in order, used or not

    def nodes(self) -> list[Node]:
        return ancestors((*self.parameters, *self.outputs, *self.effects))


def ancestors(roots: Iterable[Node]) -> list[Node]:
    """The roots and all that they depend on, in program order."""
    seen = set(roots)
    pending = list(seen)
    while pending:
        node = pending.pop()
        for other in node.operands + node.results:
            if other not in seen:
                seen.add(other)
                pending.append(other)
    return sorted(seen, key=lambda node: node.id)


def made_from(root: Node, is_inlined: Callable[[Node], bool]) -> list[Node]:
    """The root, and all behind it as far as the first nodes that are not inlined."""
    found = [root]
    for node in found:  # it grows
        found += [x for x in dict.fromkeys(node.operands) if x not in found] if is_inlined(node) else []
    return found


def users_of(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    users: dict[Node, list[Node]] = {}
    for node in nodes:
        users[node] = []
        for operand in dict.fromkeys(node.operands):
            users[operand].append(node)
    return users


def regions_of(node: Node) -> Iterator[Region]:
    for value in node.attrs.values():
        yield from (item for item in (value if isinstance(value, tuple) else (value,)) if isinstance(item, Region))


def all_nodes(region: Region) -> Iterator[Node]:
    """Its own nodes, and those of the regions nested in it."""
    for node in region.nodes():
        yield node
        for nested in regions_of(node):
            yield from all_nodes(nested)


def type_text(dtype: DType, shape: Shape) -> str:
    return f"{dtype.mlir}[{','.join(str(size) if isinstance(size, int) else '?' for size in shape)}]"


def array_bytes(dtype: DType, shape: Shape) -> Size:
    """Of an array that enters or leaves a region, where small types are packed."""
    count = sizes.product(shape)
    return sizes.ceildiv(count, 8 // dtype.bits) if dtype.is_packed else count * dtype.itemsize


def typical_count(node: Node) -> int:
    return max(sizes.typical(node.count), 1)


def is_broadcast(node: Node) -> bool:
    """Whether it is a view that has more elements than its operand, as sliding windows have too."""
    return node.op == "view" and typical_count(node) > typical_count(node.operands[0])


def viewed(node: Node) -> Node:
    """The array beneath any views and reshapes."""
    while node.op in ("view", "reshape"):
        node = node.operands[0]
    return node


def keeps_order(node: Node) -> bool:
    """Whether `node` holds its operand's elements in the same order, so that the two can share memory."""
    if node.op != "view":
        return node.op == "reshape"
    moved = [(size, axis_map) for size, axis_map in zip(node.operands[0].shape, node.attrs["maps"]) if size != 1]
    return moved == [(size, follows(axis)) for axis, size in enumerate(node.shape) if size != 1]


def storage_of(node: Node) -> Node:
    while keeps_order(node):
        node = node.operands[0]
    return node
