"""The loops of each anchor: their variables, and where they read its operands and write its values."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from xpu_compiler import sizes
from xpu_compiler.graph import index
from xpu_compiler.graph.access import beneath_views
from xpu_compiler.graph.index import Index, Position, Var, unflatten
from xpu_compiler.graph.node import Node
from xpu_compiler.sizes import Shape, Size

Place = tuple[Node, Position]


class Loops(NamedTuple):
    axes: tuple[Var, ...]  # those that other work may share; none if nothing may join the anchor
    inner: tuple[Var, ...]  # those that only the anchor runs over
    offsets: Sequence[Index]  # of each value
    reads: Sequence[Place]


def position_in(shape: Shape, *parts: tuple[Var, int]) -> Position:
    """A position whose runs of `rank` axes are each flattened into one variable."""
    position: Position = ()
    for var, rank in parts:
        position += unflatten(index.of(var), shape[len(position) : len(position) + rank])
    return position


def reduced_operands(node: Node) -> tuple[Node, ...]:
    return node.operands[: len(node.values)]


def reduced_position(node: Node, row: Var, column: Var) -> Position:
    x = node.operands[0]
    return position_in(x.shape, (row, x.rank - node.attrs["rank"]), (column, node.attrs["rank"]))


def reduction_loops(node: Node) -> Loops:
    shape, kept_rank = node.operands[0].shape, node.values[0].rank
    row, column = Var("row", sizes.product(shape[:kept_rank])), Var("column", sizes.product(shape[kept_rank:]))
    position = reduced_position(node, row, column)
    reads = [(x, position if x in reduced_operands(node) else ()) for x in node.operands]
    return Loops((row, column), (), [index.of(row)] * len(node.values), reads)


def dot_extents(node: Node) -> tuple[Size, Size, Size, Size]:
    """Batch, m, n and k."""
    lhs = node.operands[0]
    batch_rank, kept_rank = node.attrs["batch_rank"], lhs.rank - node.attrs["contracted_rank"]
    parts = (lhs.shape[:batch_rank], lhs.shape[batch_rank:kept_rank], node.shape[kept_rank:], lhs.shape[kept_rank:])
    batch, m, n, k = map(sizes.product, parts)
    return batch, m, n, k


def dot_positions(node: Node, batch: Var, m: Var, n: Var, k: Var) -> tuple[Position, Position]:
    lhs, rhs = node.operands[:2]
    batch_rank, summed_rank = node.attrs["batch_rank"], node.attrs["contracted_rank"]
    return (
        position_in(lhs.shape, (batch, batch_rank), (m, lhs.rank - batch_rank - summed_rank), (k, summed_rank)),
        position_in(rhs.shape, (batch, batch_rank), (k, summed_rank), (n, rhs.rank - batch_rank - summed_rank)),
    )


def product_operands(node: Node, position: Position) -> tuple[Var, list[Place]]:
    """The summed variable of a product's element, and where that reads each operand."""
    lhs = node.operands[0]
    batch_rank, split = node.attrs["batch_rank"], lhs.rank - node.attrs["contracted_rank"]
    feature = Var("feature", sizes.product(lhs.shape[split:]))
    summed = unflatten(index.of(feature), lhs.shape[split:])
    positions = position[:split] + summed, position[:batch_rank] + summed + position[split:]
    return feature, list(zip(node.operands, itertools.cycle(positions)))


def gemm_loops(node: Node) -> Loops:
    batch, m, n, k = map(Var, ("batch", "m", "n", "k"), dot_extents(node))
    offset = index.flatten([index.of(var) for var in (batch, m, n)], (batch.extent, m.extent, n.extent))
    reads = zip(node.operands, itertools.cycle(dot_positions(node, batch, m, n, k)))
    return Loops((batch, m, n), (k,), [offset], list(reads))


def parts_in(product: Node) -> int:
    """How many parts each operand comes in."""
    return len(product.operands) - 1 if product.op == "attention" else len(product.operands) // 2


def part_pairs(count: int) -> list[tuple[int, int]]:
    """Which parts of two split operands are multiplied, the least products first."""
    return [(left, total - left) for total in reversed(range(count)) for left in range(total + 1)]


def grouped_gemm_loops(node: Node) -> Loops:
    """Where the rows are in groups, the result has no axis for those."""
    lhs, rhs, counts = node.operands
    group, m, k, n = map(Var, ("group", "m", "k", "n"), (counts.count, *lhs.shape, node.shape[-1]))
    axes, inner = ((Var("batch", 1), m, n), (k, group)) if node.rank == 2 else ((group, m, n), (k,))
    offset = index.flatten(list(map(index.of, axes)), tuple(var.extent for var in axes))
    reads = [(lhs, (m, k)), (rhs, (group, k, n)[-rhs.rank :]), (counts, (group,))]
    return Loops(axes, inner, [offset], [(x, tuple(map(index.of, at))) for x, at in reads])


def attention_loops(node: Node) -> Loops:
    batch, row, depth, column = node.attrs["axes"]
    reads = list(zip(node.operands, node.attrs["positions"]))
    return Loops((batch, row, depth), (column,), node.attrs["offsets"], reads)


def update_loops(node: Node) -> Loops:
    _, values, *starts = node.operands
    element = Var("element", values.count)
    reads = [(values, position_in(values.shape, (element, values.rank))), *(beneath_views(x, ()) for x in starts)]
    return Loops((), (element,), [index.ZERO], reads)


def scatter_positions(node: Node, row: Var, step: Var, column: Var) -> tuple[Position, Position]:
    """In the slots, and in a window."""
    slots, updates = node.operands[len(node.values)], node.operands[-1]
    colliding = node.attrs["colliding_rank"]
    position = position_in(
        updates.shape, (row, slots.rank - colliding), (step, colliding), (column, updates.rank - slots.rank)
    )
    return position[: slots.rank], position[slots.rank :]


def scatter_loops(node: Node) -> Loops:
    slots, *updates = node.operands[len(node.values) :]
    shape, split = updates[0].shape, slots.rank - node.attrs["colliding_rank"]
    parts = shape[:split], shape[split : slots.rank], shape[slots.rank :]
    inner = tuple(map(Var, ("row", "step", "column"), map(sizes.product, parts)))
    line, window = scatter_positions(node, *inner)
    return Loops((), inner, [index.ZERO] * len(node.values), [(slots, line), *((x, line + window) for x in updates)])


def scan_position(node: Node, row: Var, column: Var) -> Position:
    shape, axis = node.values[0].shape, node.attrs["axis"]
    others = unflatten(index.of(row), shape[:axis] + shape[axis + 1 :])
    along = index.of(column) * -1 + (column.extent - 1) if node.attrs["reverse"] else index.of(column)
    return (*others[:axis], along, *others[axis:])


def scan_loops(node: Node) -> Loops:
    shape, axis = node.values[0].shape, node.attrs["axis"]
    row, column = Var("row", sizes.product(shape[:axis] + shape[axis + 1 :])), Var("column", shape[axis])
    position = scan_position(node, row, column)
    offsets = [index.flatten(position, shape)] * len(node.values)
    return Loops((row, column), (), offsets, [(x, position) for x in node.operands])


def line_position(x: Node, row: Var, column: Var) -> Position:
    return position_in(x.shape, (row, x.rank - 1), (column, 1))


def _line_loops(node: Node, lines: Sequence[Node]) -> Loops:
    x = lines[0]
    row, column = Var("row", sizes.product(x.shape[:-1])), Var("column", x.shape[-1])
    offsets = [index.of(row) * column.extent + index.of(column)] * len(node.values)
    return Loops((), (row, column), offsets, [(line, line_position(x, row, column)) for line in lines])


def sort_loops(node: Node) -> Loops:
    return _line_loops(node, node.operands)


def fft_loops(node: Node) -> Loops:
    """The offset counts points, not their parts."""
    loops, axis = _line_loops(node, node.operands[:2]), node.attrs["axis"]
    *rows, column = loops.reads[0][1]
    offset = index.flatten((*rows[:axis], column, *rows[axis:]), node.values[0].shape[: len(rows) + 1])
    return loops._replace(offsets=[offset], reads=[*loops.reads, (node.operands[2], (column, index.ZERO))])
