"""Takes short axes out of large reductions, such as the three coordinates of a particle.

A tile cannot use its lanes along such an axis, and it keeps the work on either side of it in separate kernels.
"""

from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.decompositions.windows import reduce_taps
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.kinds import role_of
from xpu_compiler.graph.node import Node, Region, typical_count
from xpu_compiler.graph.rewrite import Rule
from xpu_compiler.sizes import Size

_SHORT = 4  # as many anchors as share a kernel
_LEAST_COUNT = 1 << 14  # below this a launch takes longer than the work, and longer kernels only take longer to build
_LONG = 32
_MOST_SEARCHED = 24


def _is_short(size: Size) -> bool:
    return isinstance(size, int) and 1 < size <= _SHORT


def _is_large_reduction(node: Node) -> bool:
    count = node.operands[0].count if node.op == "reduce" else 0
    return not isinstance(count, int) or count >= _LEAST_COUNT


def _is_shared_along(x: Node, axis: int) -> bool:
    """Whether `x` is made from a value that lacks only this axis, and so would be stored or read again for it."""
    pending = [(x, axis)]
    for node, along in pending:  # it grows
        if node.op == "view":
            (source,) = node.operands
            followers = [i for i, (_, steps) in enumerate(node.attrs["maps"]) if along in dict(steps)]
            if not followers and source.count * x.shape[axis] == x.count:
                return True
            pending += [(source, follower) for follower in followers]
        elif role_of(node) == "elementwise" and len(pending) < _MOST_SEARCHED:
            pending += [(operand, along) for operand in node.operands]
    return False


def _lower(b: Builder, node: Node, operands: Sequence[Node]) -> Sequence[Node] | None:
    if not _is_large_reduction(node):
        return None
    (x,), kind, rank = operands, node.attrs["kind"], node.attrs["rank"]
    length = sizes.product(x.shape[node.rank :])
    if _is_short(length) and x.dtype.bits >= 16:
        return (reduce_taps(b, kind, x, rank),)
    if typical_count(x) < _LONG * typical_count(node):
        return None
    for axis in reversed(range(node.rank)):
        if _is_short(x.shape[axis]) and _is_shared_along(x, axis):
            slices = [b.slice_axis(x, axis, place, 1) for place in range(sizes.typical(x.shape[axis]))]
            return (b.concatenate([b.reduce(kind, part, range(node.rank, x.rank)) for part in slices], axis),)
    return None


def lower_short_axes(region: Region) -> Rule | None:
    reductions = filter(_is_large_reduction, region.nodes())
    return _lower if any(_is_short(size) for node in reductions for size in node.operands[0].shape) else None
