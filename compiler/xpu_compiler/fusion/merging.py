"""Whether two groups can be one kernel: each must read the other's members just where they are computed."""

from collections.abc import Iterable, Iterator

from xpu_compiler import sizes
from xpu_compiler.fusion.group import Group
from xpu_compiler.graph import index
from xpu_compiler.graph.access import Read
from xpu_compiler.graph.footprint import wasted_bytes
from xpu_compiler.graph.index import Index, Var
from xpu_compiler.graph.kinds import anchor_rule
from xpu_compiler.graph.node import typical_count

# Build time grows faster than a kernel does, and arguments have a device limit.
_MAX_ELEMENTWISE_COST = 400
_MAX_ARRAYS = 32
_MAX_ANCHORS = 4
_MAX_ROW_COST = 64  # work on a reduction's results is repeated by every lane of the row
# A row longer than this is split among work-groups when rows are few, so its consumers cannot wait for it.
_LONG_ROW = 1 << 15
_FEW_ROWS = 64
_DEEP_PRODUCT = 4096
_TILE_SIDE = 32
_SHARED_RUN = 8  # lanes that load one element have no use for its neighbours
_LARGE_SQUARE = 1 << 16


def runs_along(reads: Iterable[Read], var: Var, other: Var) -> bool:
    """Whether the reads that use both variables are mostly contiguous along `var`, and not along `other` too."""
    votes = 0
    for node, offset in reads:
        if var in offset.variables() and other in offset.variables():
            steps = {term: abs(sizes.typical(step)) for term, step in offset.terms.items()}
            least = min(steps.values())
            fastest = [Index({term: 1}).variables() for term, step in steps.items() if step == least]
            if [other] in fastest:
                votes -= typical_count(node)
            elif sizes.typical(index.shared_run([offset], other)) < _SHARED_RUN:
                votes += typical_count(node)
    return votes >= 0


def runs_along_columns(group: Group) -> bool:
    """Whether a reduction's reads are mostly contiguous along its reduced axis."""
    row, column = group.axes
    return runs_along(group.loads, column, row)


def _spans(host: Group, offset: Index, count: sizes.Size) -> bool:
    """Whether `offset` visits `count` elements once each, over all the host's axes or over its rows."""
    fields = index.as_permutation(offset, count)
    if fields is None:
        return False
    used = {field.var for field in fields}
    choices = [host.axes, host.axes[:-1]] if host.kind in ("reduction", "attention") else [host.axes]
    return any(used == {var for var in axes if var.extent != 1} for axes in choices)


def _touches(group: Group) -> list[Read]:
    return [*(Read(*member) for member in group.members.items()), *group.loads]


def _placements(host: Group, guest: Group) -> Iterator[Index]:
    """Values for an elementwise guest's variable that line it up with the host."""
    count = guest.axes[0].extent
    host_touches = _touches(host)
    for node, guest_offset in _touches(guest):
        if node.count != count:
            continue
        offsets = [offset for other, offset in host_touches if other is node and _spans(host, offset, count)]
        if offsets and (fields := index.as_permutation(guest_offset, count)) is not None:
            yield from (index.invert(fields, offset) for offset in offsets)
    if host.kind == "reduction":
        row, column = host.axes
        if row.extent * column.extent == count:
            yield index.of(row) * column.extent + index.of(column)


def moved(guest: Group, values: dict[Var, Index], axes: tuple[Var, ...]) -> Group:
    members = {node: offset.substitute(values) for node, offset in guest.members.items()}
    reads = {
        owner: [Read(node, offset.substitute(values)) for node, offset in reads] for owner, reads in guest.reads.items()
    }
    return Group(guest.kind, axes, [], members, reads, [x.substitute(values) for x in guest.indices], guest.inlined)


def joined(host: Group, guest: Group) -> Group | None:
    members = dict(sorted({**host.members, **guest.members}.items(), key=lambda member: member[0].id))
    reads = {**host.reads, **guest.reads}
    if any(members.get(node, offset) != offset for owned in reads.values() for node, offset in owned):
        return None
    anchors = sorted(host.anchors + guest.anchors, key=lambda node: node.id)
    inlined = {**host.inlined, **guest.inlined}
    return Group(host.kind, host.axes, anchors, members, reads, host.indices + guest.indices, inlined, host.inner)


def _overloads_product(group: Group) -> bool:
    """A deep product has few programs, each with many results: too few to stream an optimizer's state."""
    (node,), (k,) = group.anchors, group.inner
    if sizes.typical(k.extent) < _DEEP_PRODUCT:
        return False
    epilogue = {read for owner, reads in group.reads.items() if owner is not node for read in reads}
    streamed = [x for x, _ in epilogue if x not in group.members and x.count == node.count]
    return sum(x.dtype.itemsize for x in streamed) >= 2 * node.operands[0].dtype.itemsize


def _wasted_bytes(group: Group) -> float:
    """With the shape of tile that suits it best. An elementwise kernel's tiles can follow any two layouts."""
    if group.kind == "gemm":
        epilogue = [read for owner, reads in group.reads.items() if owner not in group.anchors for read in reads]
        accesses = group.streamed([*epilogue, *(Read(*member) for member in group.members.items())])
        return wasted_bytes(accesses, dict.fromkeys(group.axes[1:], _TILE_SIDE))
    if group.kind != "reduction":
        return 0
    accesses = group.streamed(_touches(group))
    shapes = [group.axes[1:], group.axes[:1]]
    if sizes.typical(group.axes[1].extent) <= _TILE_SIDE or is_single_pass(group):
        shapes.append(group.axes)
    return min(wasted_bytes(accesses, dict.fromkeys(axes, _TILE_SIDE)) for axes in shapes)


def _scatters_accesses(union: Group, host: Group, guest: Group) -> bool:
    """Whether no one tile suits the layouts of both, which costs more than to store a value and load it again."""
    if not (wasted := _wasted_bytes(union)):
        return False
    saved = 2 * max(typical_count(node) * node.dtype.itemsize for node, _ in _touches(guest))
    return wasted > _wasted_bytes(host) + (_wasted_bytes(guest) if guest.anchors else 0) + saved


def _joined_by(group: Group) -> str:
    return anchor_rule(group.anchors[0]).joined_by if group.anchors else "anything"


def _union(host: Group, guest: Group) -> Group | None:
    if (union := joined(host, guest)) is None or (host.kind == "gemm" and _overloads_product(union)):
        return None
    arrays = {read.node for read in union.loads}
    most_cost = anchor_rule(host.anchors[0]).most_cost if host.anchors else _MAX_ELEMENTWISE_COST
    if union.cost > most_cost or len(arrays) > _MAX_ARRAYS or len(union.anchors) > _MAX_ANCHORS:
        return None
    if _scatters_accesses(union, host, guest):
        return None
    if _joined_by(host) == "rows":
        return union if _suits_reduction(union) else None
    # Only a reduction can compute members before its anchor.
    return None if union.upstream(union.anchors) else union


def is_single_pass(group: Group) -> bool:
    """Whether only per-row work waits for a reduction's results, so that its rows can be split."""
    column = group.axes[1]
    early = [*group.anchors, *(node for node, offset in group.members.items() if column in offset.variables())]
    results = {value for anchor in group.anchors for value in anchor.values}
    return not results.intersection(
        group.upstream(node for node in early if node not in results or node in group.anchors)
    )


def _suits_reduction(group: Group) -> bool:
    row, column = group.axes
    if is_single_pass(group):
        return True
    long_and_few = sizes.typical(column.extent) > _LONG_ROW and sizes.typical(row.extent) < _FEW_ROWS
    return not long_and_few and (runs_along_columns(group) or sizes.typical(column.extent) <= 256)


def _cross(first: Group, second: Group) -> bool:
    """Whether one runs along the rows of a large, square array and the other down its columns."""
    is_large = sizes.typical(sizes.product(var.extent for var in first.axes)) >= _LARGE_SQUARE
    return (
        is_large
        and first.axes[0].extent == first.axes[1].extent
        and (runs_along_columns(first) != runs_along_columns(second))
    )


def merged(first: Group, second: Group) -> Group | None:
    if "nothing" in (_joined_by(first), _joined_by(second)):
        return None
    if _joined_by(first) == _joined_by(second) == "rows":
        return _union(first, second) if first.axes == second.axes and not _cross(first, second) else None
    if first.kind == second.kind == "attention":  # the gradients of keys and of values share their scores
        alike = (first.axes, first.inner) == (second.axes, second.inner) and len(first.anchors + second.anchors) == 2
        shares = any(node.op == "scores" and node in second.inlined for node in first.inlined)
        return _union(first, second) if alike and shares and set(first.loads) & set(second.loads) else None
    if first.kind == second.kind == "streamed_gemm":  # the two halves of a gated layer
        one, other, *more = first.anchors + second.anchors
        alike = first.axes == second.axes and one.operands[0] is other.operands[0] and one.attrs == other.attrs
        connected = any(read.node in first.members for read in second.loads)
        return _union(first, second) if alike and connected and not more else None
    host, guest = (first, second) if second.kind == "elementwise" else (second, first)
    if guest.kind != "elementwise":
        return None
    connected = any(read.node in host.members for read in guest.loads)
    if _joined_by(host) == "results" and not connected:
        return None
    for value in dict.fromkeys(_placements(host, guest)):
        per_row = host.kind == "reduction" and host.axes[1] not in value.variables()
        if per_row and (guest.cost > _MAX_ROW_COST or not connected):
            continue
        if union := _union(host, moved(guest, {guest.axes[0]: value}, host.axes)):
            return union
    return None
