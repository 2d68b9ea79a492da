"""Decides which values get a loop of their own, and which are recomputed wherever they are read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from xpu_compiler import sizes
from xpu_compiler.dtypes import TUPLE
from xpu_compiler.graph import index
from xpu_compiler.graph.kinds import cost_of, role_of
from xpu_compiler.graph.loops import dot_extents
from xpu_compiler.graph.node import Node, Region, keeps_order, storage_of, typical_count, users_of
from xpu_compiler.graph.trace import Trace
from xpu_compiler.target import Target

_MAX_COST = 160
_MAX_DEPTH = 60
_MAX_ARRAYS = 16
_MAX_REPEATED_COST = {"gpu": 48, "cpu": 24}
_MAX_BROADCAST_COST = 12
_MAX_PROLOGUE_COST = 3
_MAX_PROLOGUE_REUSE = 256  # a prologue runs again for each tile along the other operand
_NEGLIGIBLE_COUNT = 1024  # recomputing so few elements is cheaper than a launch


@dataclass
class Placement:
    computed: dict[Node, str] = field(default_factory=dict)  # values with a loop of their own, and why
    stored: set[Node] = field(default_factory=set)  # values that readers take from that loop, or from memory


class _Tree(NamedTuple):
    """What reading one element of an inlined node takes."""

    cost: int
    depth: int
    traffic: Mapping[Node, float]  # bytes from each stored array


def _is_negligible(node: Node, tree: _Tree) -> bool:
    """What follows an anchor takes no launch to store; recomputed, a residual stream would grow with each layer."""
    return typical_count(node) <= _NEGLIGIBLE_COUNT and not any(role_of(array) == "anchor" for array in tree.traffic)


def _is_compact(node: Node, tree: _Tree) -> bool:
    return node.op != "view" and sum(tree.traffic.values()) > 1.25 * max(node.dtype.itemsize, 2)


class _Placer:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.placement = Placement()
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
        node = source = storage_of(node)
        while source.op in ("view", "reshape"):
            source = source.operands[0]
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
        tree = _Tree(cost_of(node) + sum(tree.cost for tree in trees), depth, traffic)
        if node.op not in ("view", "reshape"):  # a view's source may yet be stored
            self._trees[node] = tree
        return tree

    def place_inlined(self, node: Node, user_count: int) -> None:
        broadcasts = node.op in ("view", "gather") and typical_count(node) > 1.5 * typical_count(node.operands[0])
        if broadcasts and self.tree(node.operands[0]).cost > _MAX_BROADCAST_COST:
            self.store_source(node.operands[0], "it is costly, and is broadcast")
        tree = self.tree(node)
        if tree.cost > _MAX_COST or tree.depth > _MAX_DEPTH or len(tree.traffic) > _MAX_ARRAYS:
            self.store(node, "its expression reached the size limit")
        elif node.op == "convert" and node in self.epilogues and node.dtype.bits < node.operands[0].dtype.bits:
            self.store(node, "it is a product's result")
        elif user_count > 1 and tree.cost > _MAX_REPEATED_COST[self.target.family]:
            self.store_source(node, "it is costly, and has several users")
        elif user_count > 1 and tree.cost and _is_compact(node, tree) and not _is_negligible(node, tree):
            self.store_source(node, "it has several users, and is smaller than what it is made from")

    def place_dot_operand(self, node: Node, reuse: int, batch_rank: int) -> None:
        axes = [index.Var(f"axis{axis}", size) for axis, size in enumerate(node.shape)]
        trace = Trace(self.placement.stored)
        trace.read(node, tuple(map(index.of, axes)))
        inlined = [x for x in trace.inlined if x.op not in ("view", "reshape", "pad")]
        arithmetic = [x for x in inlined if x.op != "gather" and not self._is_start(x, inlined)]
        cost = sum(map(cost_of, arithmetic))
        if cost > _MAX_PROLOGUE_COST or (
            cost and (reuse > _MAX_PROLOGUE_REUSE or self.epilogues.intersection(arithmetic))
        ):
            self.store_source(node, "a product reads it many times")
            return
        # Where a reshape merges axes that lie apart, let the producer write them together.
        digits = [term for read in trace.reads for term in read.offset.terms if isinstance(term, index.Digit)]
        merged = any(var in axes[batch_rank:] for digit in digits for var in digit.source.variables())
        reshape = next((x for x in trace.inlined if x.op == "reshape"), None)
        is_paged = reshape is not None and reshape.operands[0].op == "gather"  # that would be a copy of a whole cache
        if merged and reshape is not None and not keeps_order(reshape.operands[0]) and not is_paged:
            self.store(reshape.operands[0], "a product reads it in this layout")

    @staticmethod
    def _is_start(node: Node, inlined: Sequence[Node]) -> bool:
        return node.rank == 0 and any(x.op == "gather" for x in inlined)

    def place_update(self, node: Node) -> None:
        count = node.attrs["in_place"]
        for operand in node.operands[count:]:
            if any(storage_of(target) in self.tree(operand).traffic for target in node.operands[:count]):
                self.store(storage_of(operand), "it is made from the array that it updates in place")


def _is_from_attention(node: Node) -> bool:
    return node.op == "result" and node.operands[0].op == "attention"


def _is_epilogue(node: Node, epilogues: set[Node]) -> bool:
    if _is_from_attention(node):
        return len(node.operands[0].operands) > 1 and node is node.operands[0].results[-1]
    if node.op == "dot":
        return True
    pointwise = role_of(node) == "elementwise" or node.op in ("view", "reshape")
    return pointwise and any(x in epilogues and x.count == node.count for x in node.operands)


def _transposes_product(node: Node, placer: _Placer, users: Mapping[Node, Sequence[Node]]) -> bool:
    """A product can write its tiles transposed for nothing, as the gradient of a weight needs."""
    if node.op != "view" or node not in placer.epilogues or keeps_order(node):
        return False
    (x,) = node.operands
    pointwise = all(role_of(user) not in ("anchor", "layout", "product") for user in users[node])
    return x in placer.placement.stored and len(users[x]) == 1 and pointwise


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
            for operand, reuse in zip(node.operands, (n, m)):
                placer.place_dot_operand(operand, sizes.typical(reuse), node.attrs["batch_rank"])
            scores.update([node] if node.op == "scores" else [])
        elif node.op == "attention":
            for values in node.operands[1:]:
                placer.place_dot_operand(values, sizes.typical(node.attrs["axes"].row.extent), values.rank - 2)
        elif scores.intersection(node.operands):
            scores.add(node)
            for operand in node.operands:
                if operand not in scores and any(map(_is_from_attention, placer.tree(operand).traffic)):
                    placer.store_row_factor(operand)
        elif node.attrs.get("in_place"):
            placer.place_update(node)
        elif _transposes_product(node, placer, users):
            placer.store(node, "it is a product's result")
        elif node.dtype is not TUPLE and node not in placer.placement.stored:
            placer.place_inlined(node, len(users[node]))
    return placer.placement
