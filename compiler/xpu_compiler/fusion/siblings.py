"""Gathers independent products that stream their weights, such as queries, keys and values, into one launch."""

from collections.abc import Callable, Sequence

from xpu_compiler import sizes
from xpu_compiler.fusion.group import Group
from xpu_compiler.graph.node import Node

_MOST_SIBLINGS = 4
_MOST_SEARCHED = 12  # steps


def _form(step: Group | Node) -> object:
    """What siblings agree on. None for a step that takes none."""
    if not isinstance(step, Group) or step.kind != "streamed_gemm" or len(step.anchors) != 1:
        return None
    (node,), (batch, m, _) = step.anchors, step.axes
    depth, columns = node.attrs["words"]
    shapes = [size for x in (*step.inlined, *(read.node for read in step.loads)) for size in x.shape]
    reads = [(x.dtype, x.rank) for x, _ in step.reads[node]]
    return None if sizes.symbols_in(shapes) else (batch, m, node.operands[0], depth, len(columns.places), reads)


def _together(groups: Sequence[Group]) -> Group:
    whole = Group(groups[0].kind, (), [], {}, {}, [], {}, siblings=list(groups))
    for group in groups:
        whole.anchors += group.anchors
        whole.members |= group.members
        whole.reads |= group.reads
        whole.inlined |= group.inlined
        whole.outputs |= group.outputs
    return whole


def gather_siblings(steps: Sequence[Group | Node], inputs_of: Callable[[Group], Sequence[Node]]) -> list[Group | Node]:
    """A later sibling moves up to the first, past kernels that make nothing which it reads."""
    gathered: list[Group | Node] = []
    moved: set[Group] = set()
    for number, step in enumerate(steps):
        if step in moved:
            continue
        if isinstance(step, Node) or (form := _form(step)) is None:
            gathered.append(step)
            continue
        groups, made = [step], set(step.members)
        for later in steps[number + 1 : number + _MOST_SEARCHED]:
            if isinstance(later, Node) or len(groups) == _MOST_SIBLINGS:
                break
            if later not in moved and _form(later) == form and made.isdisjoint(inputs_of(later)):
                groups.append(later)
            made.update(later.members)
        moved.update(groups)
        gathered.append(_together(groups) if groups[1:] else step)
    return gathered
