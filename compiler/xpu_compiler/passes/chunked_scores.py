"""For a family with no attention kernel: computes a large score matrix in a loop, a few of its rows at a time.

The sums and products that end it are taken in *runs*, each of which is one loop. A later run, such as a gradient's,
computes the scores again. So memory is linear in the length, and no value is rounded otherwise than as written.
"""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from xpu_compiler import sizes
from xpu_compiler.decompositions.arrays import repeat, with_size
from xpu_compiler.dtypes import I64
from xpu_compiler.graph.builder import Builder, Symbols
from xpu_compiler.graph.kinds import role_of
from xpu_compiler.graph.node import Node, Region, follows, regions_of, users_of
from xpu_compiler.graph.rewrite import map_regions, remake
from xpu_compiler.passes.score_spaces import scores_around, shifted_exponentials
from xpu_compiler.sizes import Size
from xpu_compiler.target import Target

_LEAST_BYTES = 256 << 20  # the loop takes about a fifth longer, which smaller scores are not worth
_CHUNK_BYTES = 32 << 20
_LEAST_ROWS = 128  # of a chunk, for each of which the products pack the keys and values again

Cut = tuple[Node, int | None]  # a node, and its axis that is taken in chunks. With None, all of it is needed.


def _operand_cuts(node: Node, axis: int) -> list[Cut] | None:
    """What a chunk of `node` is made from. None if that is no chunk of each operand."""
    if role_of(node) in ("elementwise", "generated"):
        return [(x, axis) for x in node.operands]
    if node.op == "reduce":
        return [(node.operands[0], axis)]
    if node.op == "dot":
        (lhs, rhs), batch, summed = node.operands, node.attrs["batch_rank"], node.attrs["contracted_rank"]
        if axis < lhs.rank - summed:
            return [(lhs, axis), (rhs, axis if axis < batch else None)]
        return [(lhs, None), (rhs, axis - node.rank + rhs.rank)]
    if node.op not in ("view", "reshape"):
        return None
    (x,), own = node.operands, [i for i, size in enumerate(node.operands[0].shape) if size == node.shape[axis]]
    if node.op == "reshape":
        before = sizes.product(node.shape[:axis])
        kept: list[Cut] = [(x, i) for i in own if sizes.product(x.shape[:i]) == before]
        return kept[:1] or None
    moved = [i for i, axis_map in enumerate(node.attrs["maps"]) if axis in dict(axis_map.steps)]
    if len(moved) == 1 and moved[0] in own and node.attrs["maps"][moved[0]] == follows(axis):
        return [(x, moved[0])]
    return None if moved else [(x, None)]


def _summed_cuts(product: Node, x: Node, axis: int) -> list[Cut] | None:
    """What a product's share is made from, if it sums over that axis of its operand `x`."""
    if product.op != "dot":
        return None
    (lhs, rhs), batch, summed = product.operands, product.attrs["batch_rank"], product.attrs["contracted_rank"]
    place = axis - (lhs.rank - summed if x is lhs else batch)
    return [(lhs, lhs.rank - summed + place), (rhs, batch + place)] if 0 <= place < summed else None


@dataclass(eq=False)
class _Space:
    nodes: Collection[Node]
    length: int
    chunk: int
    ends: Mapping[Node, tuple[int | None, list[Cut]]]  # the axis of each, unless it sums the chunks; and its operands


def _axis_of(node: Node, cut: Cut) -> int | None:
    """The axis whose chunks are made from those of `cut`."""
    return next((axis for axis in range(node.rank) if cut in (_operand_cuts(node, axis) or ())), None)


def _space_along(first: Cut, nodes: Collection[Node], users: Mapping[Node, Sequence[Node]]) -> _Space | None:
    axes, pending = dict([first]), [first]
    ends: dict[Node, tuple[int | None, list[Cut]]] = {}
    for node, axis in pending:  # it grows
        if axis is None or (operands := _operand_cuts(node, axis)) is None:
            return None
        for user in (user for user in users[node] if user not in nodes):
            own = _axis_of(user, (node, axis))
            cuts = _summed_cuts(user, node, axis) if own is None else _operand_cuts(user, own)
            if user.op not in ("dot", "reduce") or cuts is None:
                return None
            ends[user] = own, cuts
        later = [(user, _axis_of(user, (node, axis))) for user in users[node]]
        for other, its_axis in (cut for cut in operands + later if cut[0] in nodes):
            if other not in axes:
                pending.append((other, its_axis))
            if axes.setdefault(other, its_axis) != its_axis:
                return None
    length = sizes.typical(first[0].shape[first[1] or 0])
    rows = max(_CHUNK_BYTES * length // sizes.typical(first[0].nbytes) // _LEAST_ROWS, 1) * _LEAST_ROWS
    return _Space(nodes, length, rows, ends) if rows < length else None


def _spaces(region: Region, nodes: Sequence[Node], target: Target) -> dict[Node, _Space]:
    """By their ends."""
    starts = [x for x in shifted_exponentials(nodes) if isinstance(x.nbytes, int) and x.nbytes >= _LEAST_BYTES]
    users = users_of(nodes) if starts else {}
    spaces: dict[Node, _Space] = {}
    for start in starts:
        scores = scores_around(start, region, users, target)
        axes = sorted(range(start.rank), key=lambda axis: -sizes.typical(start.shape[axis])) if scores else []
        if space := next(filter(None, (_space_along((start, axis), scores, users) for axis in axes)), None):
            spaces = dict.fromkeys(space.ends, space) | spaces
    return spaces


@dataclass
class _Run:
    space: _Space
    ends: list[Node] = field(default_factory=list)
    waiting: dict[Node, None] = field(default_factory=dict)  # what is made from those, and so comes after the loop
    inside: dict[Cut, list[Cut]] = field(default_factory=dict)  # what the loop computes, and from what

    def is_late(self, node: Node) -> bool:
        return node in self.waiting or node in self.ends

    def _is_computed_inside(self, node: Node) -> bool:
        """Masks and the like are as large as the scores, so they must not be stored either."""
        is_large = sizes.typical(node.count) > self.space.length * self.space.chunk and role_of(node) != "anchor"
        return is_large or node in self.space.nodes or self.is_late(node)

    def take(self, end: Node) -> bool:
        """False if it needs more of the earlier ends than their chunks."""
        inside, pending = dict(self.inside), list(self.space.ends[end][1])
        while pending:
            node, axis = cut = pending.pop()
            is_inside = axis is not None and self._is_computed_inside(node)
            operands = _operand_cuts(node, axis) if is_inside and axis is not None else None
            if operands is None and self.is_late(node):
                return False
            if operands is not None and cut not in inside:
                inside[cut] = operands
                pending += operands
        self.inside = inside
        self.ends.append(end)
        return True

    def _step(
        self, b: Builder, start: Size, rows: int, totals: Sequence[Node], outer: Mapping[Node, Node]
    ) -> list[Node]:
        made: dict[Cut, Node] = {}

        def corner(x: Node, axis: int) -> list[Node]:
            return [b.size(start if other == axis else 0, I64) for other in range(x.rank)]

        def chunk_of(cut: Cut) -> Node:
            x, axis = cut
            if cut in made or axis is None:
                return made.get(cut) or outer[x]
            return b.dynamic_slice(outer[x], corner(x, axis), with_size(x.shape, axis, rows))

        def compute(node: Node, axis: int | None, operands: Sequence[Cut]) -> Node:
            b.origin, shape = node.origin, node.shape if axis is None else with_size(node.shape, axis, rows)
            if node.op == "view":
                return b.view(chunk_of(operands[0]), shape, node.attrs["maps"])
            if node.op == "iota" and node.attrs["axis"] == axis:
                return b.convert(b.apply("add", b.iota(shape, node.attrs["axis"]), b.size(start)), node.dtype)
            return b.add(node.op, list(map(chunk_of, operands)), node.dtype, shape, **node.attrs)

        for cut in sorted(self.inside, key=lambda cut: cut[0].id):
            made[cut] = compute(*cut, self.inside[cut])
        updated = []
        for end, total in zip(self.ends, totals):
            axis, operands = self.space.ends[end]
            part = compute(end, axis, operands)
            updated.append(b.apply("add", total, part) if axis is None else b.update(total, part, corner(end, axis)))
        return updated

    def loop(self, b: Builder, rebuilt: Mapping[Node, Node]) -> Sequence[Node]:
        """The values of the ends."""
        space = self.space
        needed = [*self.inside.values(), *(space.ends[end][1] for end in self.ends)]
        leaves = list(dict.fromkeys(x for cuts in needed for x, axis in cuts if (x, axis) not in self.inside))

        def body(inner: Builder, trip: Size, *values: Node) -> list[Node]:
            totals, captured = values[: len(self.ends)], values[len(self.ends) :]
            return self._step(inner, trip * space.chunk, space.chunk, totals, dict(zip(leaves, captured)))

        firsts = [
            b.constant(0, x.dtype, x.shape) if space.ends[x][0] is None else b.empty(x.dtype, x.shape)
            for x in self.ends
        ]
        trips, rest = divmod(space.length, space.chunk)
        totals = repeat(b, trips, firsts, body, *(rebuilt[x] for x in leaves))
        return self._step(b, space.length - rest, rest, totals, rebuilt) if rest else totals


def chunk_scores(region: Region, symbols: Symbols, target: Target) -> Region:
    nodes = region.nodes()
    spaces, descend = _spaces(region, nodes, target), functools.partial(chunk_scores, symbols=symbols, target=target)
    nested = {node: map_regions(node, descend) for node in nodes if next(regions_of(node), None)}
    if not spaces and all(attrs == node.attrs for node, attrs in nested.items()):
        return region
    b = Builder(symbols)
    rebuilt = {x: b.parameter(x.dtype, x.shape) for x in region.parameters}

    def rebuild(node: Node) -> None:
        if node not in rebuilt:
            b.origin = node.origin
            values = remake(b, node, [rebuilt[x] for x in node.operands], **nested.get(node, {}))
            rebuilt.update(zip(node.values, values, strict=True))

    def finish(run: _Run | None) -> None:
        if run:
            rebuilt.update(zip(run.ends, run.loop(b, rebuilt), strict=True))
            for node in run.waiting:
                rebuild(node)

    run: _Run | None = None
    for node in nodes:
        if space := spaces.get(node):
            if not (run and run.space is space and run.take(node)):
                finish(run)
                run = _Run(space)
                run.take(node)
        elif node in region.effects:  # they keep their order
            finish(run)
            run = None
            rebuild(node)
        elif run and any(map(run.is_late, node.operands)):
            run.waiting[node] = None
        else:
            rebuild(node)
    finish(run)
    return b.finish([rebuilt[output] for output in region.outputs])
