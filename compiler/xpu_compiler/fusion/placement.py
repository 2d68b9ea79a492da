"""Decides which values get a loop of their own, and which are recomputed wherever they are read."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xpu_compiler import cost, sizes
from xpu_compiler.dtypes import TUPLE
from xpu_compiler.graph import index
from xpu_compiler.graph.access import beneath_views, view_sources
from xpu_compiler.graph.footprint import spread
from xpu_compiler.graph.kinds import cost_of, role_of
from xpu_compiler.graph.loops import dot_extents
from xpu_compiler.graph.node import Node, Region, is_broadcast, keeps_order, storage_of, typical_count, users_of, viewed
from xpu_compiler.graph.trace import Trace
from xpu_compiler.target import Target

_MAX_COST = 160
_MAX_DEPTH = 60
_MAX_ARRAYS = 16
_MAX_PROLOGUE_COST = 32
_SHORT_PROLOGUE = 3
_USUAL_TILE = 128  # a prologue runs again for each tile along the other operand
_LOOP_SLOWDOWN = 2  # of its instructions, which few warps run between waits
_MOST_SPREAD = 2  # beyond it, reading scattered elements costs more than a copy
_NEGLIGIBLE_COUNT = 1024  # recomputing so few elements is cheaper than a launch
_DIVISION_COST = 12  # of an index, with the load that it scatters

Users = Mapping[Node, Sequence[Node]]


@dataclass
class Placement:
    computed: dict[Node, str] = field(default_factory=dict)  # values with a loop of their own, and why
    stored: set[Node] = field(default_factory=set)  # values that readers take from that loop, or from memory


class _Tree(NamedTuple):
    """What reading one element of an inlined node takes."""

    cost: int
    depth: int
    traffic: Mapping[Node, float]  # bytes from each stored array
    repeats: bool = False


def _is_negligible(node: Node, tree: _Tree) -> bool:
    """What follows an anchor takes no launch to store; recomputed, a residual stream would grow with each layer."""
    return typical_count(node) <= _NEGLIGIBLE_COUNT and not any(role_of(array) == "anchor" for array in tree.traffic)


def _is_compact(node: Node, tree: _Tree) -> bool:
    return node.op != "view" and sum(tree.traffic.values()) > 1.25 * max(node.dtype.itemsize, 2)


def _share_read(user: Node, node: Node, users: Users) -> float:
    """Slices that each take their own part of a value compute none of it twice.

    But each piece of a concatenation is computed for all of it, and then masked.
    """
    if user.op != "view":
        return 1
    while joining := [y for x in users[user] for y in (users[x] if x.op == "view" else [x]) if y.op == "concatenate"]:
        user = joining[0]
    return min(typical_count(user) / typical_count(node), 1)


def _repeats_elements(node: Node) -> bool:
    """As `jnp.repeat` does. Reading it takes a division, and its neighbours in a vector are no neighbours in memory."""
    x = node.operands[0] if node.op == "reshape" else node
    return x is not node and is_broadcast(x) and typical_count(x.operands[0]) > 1


def _turns_rows(view: Node) -> bool:
    last = [axis for axis, size in enumerate(view.shape) if size != 1][-1:]
    moving = [dict(steps) for _, steps in view.attrs["maps"] if steps]
    return any(axis in steps for axis in last for steps in moving[:-1])


def _is_slice(gather: Node) -> bool:
    """Whether all its elements have the same starts, so that it only moves an address."""
    return all(beneath_views(x, (index.ZERO,) * x.rank)[0].count == 1 for x in gather.operands[1:])


def _beneath_windows(node: Node) -> Node:
    while node.op in ("view", "reshape", "pad"):
        node = node.operands[0]
    return node


class _Placer:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.placement = Placement()
        # A value with a loop of its own often joins another kernel, and is then not stored at all. So it is charged
        # half of a store and a load; and one that is broadcast, being smaller than its reader, less.
        self._most_repeated_cost = 4 * cost.instructions_per_byte(target)
        self._most_broadcast_cost = self._most_repeated_cost / 3
        self._trees: dict[Node, _Tree] = {}
        self.epilogues: set[Node] = set()  # what a product's own kernel could compute, so that storing it is free

    def store(self, node: Node, reason: str) -> None:
        node = storage_of(node)  # buffers go by that
        if node not in self.placement.stored:
            self.placement.stored.add(node)
            self.placement.computed.setdefault(node, reason)

    def store_source(self, node: Node, reason: str) -> None:
        """Stores what a chain of views reads, unless they read only a small part of it."""
        while node not in self.placement.stored and node.op in ("view", "reshape"):
            if 2 * typical_count(node) < typical_count(node.operands[0]) and node.operands[0] not in self.epilogues:
                break
            node = node.operands[0]
        self.store(node, reason)

    def store_row_factor(self, node: Node) -> None:
        """What attention makes of its own sums. Along a tile's columns, each lane would compute it many times over."""
        source = node
        while source.op in ("view", "reshape", "convert") and source not in self.placement.stored:
            source = source.operands[0]
        if typical_count(source) < typical_count(node):
            self.store(source, "attention reads it for each tile")

    def require_in_memory(self, node: Node, reason: str) -> None:
        node, source = storage_of(node), viewed(node)
        if role_of(source) == "generated" or typical_count(source) < typical_count(node):
            self.placement.computed.setdefault(node, reason)
        else:
            self.store(node, reason)

    def tree(self, node: Node) -> _Tree:
        if node in self.placement.stored:
            return _Tree(0, 0, {node: node.dtype.itemsize})
        if node in self._trees:
            return self._trees[node]
        trees = [self.tree(operand) for operand in dict.fromkeys(node.operands)]
        traffic: dict[Node, float] = {}
        for operand, tree in zip(dict.fromkeys(node.operands), trees):
            share = min(typical_count(operand) / typical_count(node), 1) if role_of(node) == "layout" else 1
            for array, nbytes in tree.traffic.items():
                traffic[array] = max(traffic.get(array, 0), nbytes * share)
        depth = 1 + max((tree.depth for tree in trees), default=0)
        repeats = _repeats_elements(node) or any(tree.repeats for tree in trees)
        tree = _Tree(cost_of(node) + sum(tree.cost for tree in trees), depth, traffic, repeats)
        if node.op not in ("view", "reshape"):  # a view's source may yet be stored
            self._trees[node] = tree
        return tree

    def _divides_needlessly(self, broadcast: Node) -> bool:
        (x,), launch = broadcast.operands[:1], cost.time_of(self.target, cost.Work())
        if not self.tree(x).repeats or typical_count(broadcast) < _USUAL_TILE * typical_count(x):
            return False
        dividing = cost.Work(instructions=_DIVISION_COST * typical_count(broadcast), launches=0)
        return sizes.typical(cost.time_of(self.target, dividing) - launch) > 0

    def place_inlined(self, node: Node, users: Users) -> None:
        shares = {user: _share_read(user, node, users) for user in users[node]}
        is_repeated = sum(shares.values()) > 1.001
        # Users at one position may share a kernel, and the value with it. Views each ask for another position.
        repeats = max(sum(share for user, share in shares.items() if user.op == "view") - 1, 1)
        broadcasts = node.op in ("view", "gather") and typical_count(node) > 1.5 * typical_count(node.operands[0])
        if broadcasts and self.tree(node.operands[0]).cost > self._most_broadcast_cost:
            self.store_source(node.operands[0], "it is costly, and is broadcast")
        if broadcasts and self._divides_needlessly(node):
            self.store(node.operands[0], "it repeats elements, and is broadcast")
        tree = self.tree(node)
        if tree.cost > _MAX_COST or tree.depth > _MAX_DEPTH or len(tree.traffic) > _MAX_ARRAYS:
            self.store(node, "its expression reached the size limit")
        elif node.op == "convert" and node in self.epilogues and node.dtype.bits < node.operands[0].dtype.bits:
            self.store(node, "it is a product's result")
        elif is_repeated and repeats * tree.cost > self._most_repeated_cost:
            self.store_source(node, "it is costly, and has several users")
        elif is_repeated and tree.cost and _is_compact(node, tree) and not _is_negligible(node, tree):
            self.store_source(node, "it has several users, and is smaller than what it is made from")

    def place_dot_operand(self, node: Node, reuse: int, batch_rank: int) -> None:
        axes = [index.Var(f"axis{axis}", size) for axis, size in enumerate(node.shape)]
        trace = Trace(self.placement.stored)
        trace.read(node, tuple(map(index.of, axes)))
        inlined = [x for x in trace.inlined if x.op not in ("view", "reshape", "pad")]
        prologue = [x for x in inlined if not self._is_start(x, inlined) and not (x.op == "gather" and _is_slice(x))]
        if any(map(cost_of, prologue)) and self._is_better_stored(node, prologue, reuse):
            self.store_source(node, "a product reads it many times")
            return
        image = _beneath_windows(node)
        if prologue and 2 * typical_count(image) <= typical_count(node) and image in prologue:
            turns = (x for x in trace.inlined if x.op == "view" and x.id < image.id and x.count == x.operands[0].count)
            if any(map(_turns_rows, turns)):
                self.store(image, "a product reads it many times")
                return
        lanes = dict.fromkeys(axes[batch_rank:], _USUAL_TILE)
        whole = [read for read in trace.reads if read.node.count == node.count]
        if batch_rank and reuse > 1 and any(spread(*read, lanes) > _MOST_SPREAD for read in whole):
            self.store(node, "its batch axis lies innermost, and a product reads it many times")
            return
        # Where a reshape merges axes that lie apart, let the producer write them together.
        digits = [term for read in trace.reads for term in read.offset.terms if isinstance(term, index.Digit)]
        merged = any(var in axes[batch_rank:] for digit in digits for var in digit.source.variables())
        reshape = next((x for x in trace.inlined if x.op == "reshape"), None)
        is_paged = reshape is not None and reshape.operands[0].op == "gather"  # that would be a copy of a whole cache
        if merged and reshape is not None and not keeps_order(reshape.operands[0]) and not is_paged:
            self.store(reshape.operands[0], "a product reads it in this layout")

    def _is_better_stored(self, operand: Node, prologue: Sequence[Node], reuse: int) -> bool:
        instructions, source = sum(map(cost_of, prologue)), _beneath_windows(operand)
        if instructions > _MAX_PROLOGUE_COST or self.epilogues.intersection(prologue):
            return True
        count, tiles = typical_count(operand), -(-reuse // _USUAL_TILE)
        # On its way through the registers, an operand about halves the rate of a matrix unit.
        on_unit = self.target.has_matrix_unit_for(operand.dtype)
        inline = [
            cost.Work(instructions=count * tiles * instructions * _LOOP_SLOWDOWN, launches=0),
            cost.Work(matrix_flops=2 * count * reuse * on_unit, launches=0),
        ]
        # A long prologue delays each trip of the loop, and so is not worth the launch that it saves.
        nbytes = 2 * min(typical_count(source), count) * operand.dtype.itemsize
        stored = cost.Work(nbytes, launches=instructions <= _SHORT_PROLOGUE)
        return sizes.typical(cost.time_of(self.target, stored) - cost.time_of(self.target, *inline)) < 0

    @staticmethod
    def _is_start(node: Node, inlined: Sequence[Node]) -> bool:
        return node.rank == 0 and any(x.op == "gather" for x in inlined)

    def place_scanned(self, node: Node) -> None:
        """Nothing joins a scan from before, so an operand that is made from stored values joins their kernel."""
        tree = self.tree(node)
        made = [x for x in tree.traffic if x in self.placement.computed and x.count == node.count]
        if sum(tree.traffic[x] for x in made) >= node.dtype.itemsize or tree.cost > self._most_repeated_cost:
            self.store_source(node, "a scan reads it")

    def place_grouped_operands(self, node: Node) -> None:
        """Routed rows are found once for each tile. But a block load cannot follow them, and is worth their copy."""
        lhs, rhs, counts = node.operands
        m, n = map(sizes.typical, node.shape[-2:])
        if lhs.op == "gather" and node.rank == 2 and not self.target.has_block_io:
            self.store_source(lhs.operands[0], "a product reads it many times")
        else:
            self.place_dot_operand(lhs, n, 0)
        self.place_dot_operand(rhs, m // typical_count(counts) if node.rank == 2 else m, rhs.rank - 2)
        for x in map(viewed, (lhs, rhs)) if self.target.has_block_io else ():
            if x.op == "gather" and any(viewed(start).rank for start in x.operands[1:]):
                self.store(x, "a product reads it in blocks")

    def place_streamed_rows(self, node: Node) -> None:
        source = viewed(node)
        if source.op == "gather" and _is_slice(source):
            source = viewed(source.operands[0])
        if role_of(source) not in ("given", "anchor"):
            self.store_source(node, "a product reads it many times")

    def place_update(self, node: Node) -> None:
        count = node.attrs["in_place"]
        for operand in node.operands[count:]:
            if any(storage_of(target) in self.tree(operand).traffic for target in node.operands[:count]):
                self.store(storage_of(operand), "it is made from the array that it updates in place")


def _is_from_attention(node: Node) -> bool:
    return node.op == "result" and node.operands[0].op == "attention"


def _batch_rank_of(attention: Node) -> int:
    """Of its values."""
    axes = attention.attrs["axes"]
    is_batch = [{axes.depth, axes.column}.isdisjoint(x.variables()) for x in attention.attrs["positions"][1]]
    return [*is_batch, False].index(False)


def _is_epilogue(node: Node, epilogues: set[Node]) -> bool:
    if _is_from_attention(node):
        return len(node.operands[0].operands) > 1 and node is node.operands[0].results[-1]
    if node.op in ("dot", "grouped_dot", "streamed_dot"):
        return True
    pointwise = role_of(node) == "elementwise" or node.op in ("view", "reshape")
    return pointwise and any(x in epilogues and x.count == node.count for x in node.operands)


def _transposes_product(node: Node, placer: _Placer, users: Users) -> bool:
    """A product can write its tiles transposed for nothing, as the gradient of a weight needs."""
    if node.op != "view" or node not in placer.epilogues or keeps_order(node):
        return False
    (x,) = node.operands
    only_names_axes = bool(users[node]) and all(user.op in ("reduce", "fold") for user in users[node])
    if len(users[x]) != 1 or only_names_axes:  # a reduction's tiles follow any layout
        return False
    if x in placer.placement.stored and all(
        role_of(user) not in ("anchor", "layout", "product") for user in users[node]
    ):
        return True
    # Other readers would have to follow two layouts at once, as after a convolution whose channels come first.
    return _moves_last_axis(node) and not any(user.op in ("dot", "scores", "attention") for user in users[node])


def _moves_last_axis(view: Node) -> bool:
    axes = [index.Var(f"axis{axis}", size) for axis, size in enumerate(view.shape)]
    x, position, _ = next(view_sources(view, tuple(map(index.of, axes))))
    last = [var for var in axes if var.extent != 1][-1:]
    return spread(x, index.flatten(position, x.shape), dict.fromkeys(last, _USUAL_TILE)) > _MOST_SPREAD


def place(region: Region, nodes: Sequence[Node], target: Target) -> Placement:
    placer = _Placer(target)
    for node in nodes:
        if role_of(node) in ("given", "anchor"):
            placer.placement.stored.add(node)
    for output in region.outputs:
        placer.require_in_memory(output, "it is a result")
    for node in nodes:
        for operand in node.operands if role_of(node) == "opaque" else node.operands[: node.attrs.get("in_place", 0)]:
            placer.require_in_memory(operand, f"`{node.op}` takes it from memory")

    users = users_of(nodes)
    scores: set[Node] = set()  # never stored
    for node in nodes:
        if _is_epilogue(node, placer.epilogues):
            placer.epilogues.add(node)
        if node.op in ("dot", "scores"):
            _, m, n, _ = dot_extents(node)
            for part in node.operands if node.operands[2:] else ():
                placer.store(_beneath_windows(part), "it is a part of a product's operand")
            for operand, reuse in zip(node.operands, itertools.cycle((n, m))):
                placer.place_dot_operand(operand, sizes.typical(reuse), node.attrs["batch_rank"])
            scores.update([node] if node.op == "scores" else [])
        elif node.op == "streamed_dot":
            placer.place_streamed_rows(node.operands[0])
        elif node.op == "grouped_dot":
            placer.place_grouped_operands(node)
        elif node.op == "attention":
            for values in node.operands[1:]:
                if node.operands[2:]:
                    placer.store(_beneath_windows(values), "it is a part of a product's operand")
                placer.place_dot_operand(values, sizes.typical(node.attrs["axes"].row.extent), _batch_rank_of(node))
        elif scores.intersection(node.operands):
            scores.add(node)
            for operand in node.operands:
                if operand not in scores and any(map(_is_from_attention, placer.tree(operand).traffic)):
                    placer.store_row_factor(operand)
        elif node.attrs.get("in_place"):
            placer.place_update(node)
        elif node.op == "scan":
            for operand in node.operands:
                placer.place_scanned(operand)
        elif _transposes_product(node, placer, users):
            placer.store(node, "it is a product's result")
        elif node.dtype is not TUPLE and node not in placer.placement.stored:
            placer.place_inlined(node, users)
    return placer.placement
