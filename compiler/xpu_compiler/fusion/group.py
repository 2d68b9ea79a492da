"""A group: the values that one kernel computes, each at an offset in the group's variables."""

from collections.abc import Container, Iterable
from dataclasses import dataclass, field

from xpu_compiler import sizes
from xpu_compiler.graph import index
from xpu_compiler.graph.access import Read
from xpu_compiler.graph.index import Index, Var
from xpu_compiler.graph.kinds import KINDS, cost_of
from xpu_compiler.graph.loops import Loops, position_in
from xpu_compiler.graph.node import Node, storage_of, typical_count
from xpu_compiler.graph.trace import Trace
from xpu_compiler.sizes import Size


@dataclass(eq=False)
class Group:
    kind: str  # a key of the table of schedules
    axes: tuple[Var, ...]  # those that members' offsets use; none if nothing may join the group
    anchors: list[Node]
    members: dict[Node, Index]
    reads: dict[Node, list[Read]]  # by the member or anchor that makes them; those of other members included
    indices: list[Index]  # computed for iotas and for conditions
    inlined: dict[Node, None]
    inner: tuple[Var, ...] = ()  # those that only anchors run over
    outputs: dict[Node, str] = field(default_factory=dict)  # the members that go to memory, and why
    crossing: list[Node] = field(default_factory=list)  # a reduction's anchors that run down its columns instead
    siblings: list["Group"] = field(default_factory=list)  # if it only stands for groups that share a launch

    @property
    def cost(self) -> int:
        return sum(map(cost_of, self.inlined))

    @property
    def loads(self) -> list[Read]:
        return list(
            dict.fromkeys(read for reads in self.reads.values() for read in reads if read.node not in self.members)
        )

    @property
    def targets(self) -> list[tuple[Node, Node]]:
        """Each value that is written in place, and the array that it starts as."""
        return [
            (value, storage_of(operand))
            for anchor in self.anchors
            for value, operand in zip(anchor.values, anchor.operands[: anchor.attrs.get("in_place", 0)])
        ]

    def streamed(self, accesses: Iterable[Read]) -> list[Read]:
        """Those that meet each element only a few times. The others mostly find it in a cache."""
        domain = sizes.typical(sizes.product(var.extent for var in self.axes))
        return [x for x in dict.fromkeys(accesses) if 4 * typical_count(x.node) >= domain]

    def cuts_of(self, var: Var) -> list[Size]:
        """The sizes that `var` is divided by, least first."""
        indices = [*self.members.values(), *(read.offset for read in self.loads), *self.indices]
        return sorted(set(index.cuts_in(indices, var)), key=lambda cut: (sizes.typical(cut), str(cut)))

    def upstream(self, owners: Iterable[Node]) -> list[Node]:
        """The members that `owners` need, in program order, without looking through anchors."""
        found: set[Node] = set()
        pending = list(owners)
        while pending:
            for read in self.reads.get(pending.pop(), ()):
                if read.node in self.members and read.node not in found:
                    found.add(read.node)
                    if anchor_of(read.node) not in self.anchors:
                        pending.append(read.node)
        return sorted(found, key=lambda node: node.id)


def anchor_of(value: Node) -> Node:
    return value.operands[0] if value.op == "result" else value


def group_of(node: Node, stored: Container[Node]) -> Group:
    """The group that computes `node` alone, from the stored values."""
    trace = Trace(stored)
    if anchor := KINDS[node.op].anchor:
        kind, anchors, loops = anchor.group, [node], anchor.loops(node)
        for place in loops.reads:
            trace.read(*place)
    else:
        element = Var("element", node.count)
        kind, anchors, loops = "elementwise", [], Loops((element,), (), [index.of(element)], ())
        trace.compute(node, position_in(node.shape, (element, node.rank)))
    members, inlined = dict(zip(node.values, loops.offsets, strict=True)), {**trace.inlined, node: None}
    return Group(
        kind, loops.axes, anchors, members, {node: list(trace.reads)}, list(trace.indices), inlined, loops.inner
    )
