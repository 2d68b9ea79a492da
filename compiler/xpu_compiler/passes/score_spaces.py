"""Finds score spaces: the arrays as large as an attention's score matrix, and the sums and products that end them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xpu_compiler import sizes
from xpu_compiler.dtypes import BF16, F16, F32, F64, TUPLE
from xpu_compiler.graph import index
from xpu_compiler.graph.access import beneath_views
from xpu_compiler.graph.index import Index, Position, Var, flatten, unflatten, uses
from xpu_compiler.graph.kinds import role_of
from xpu_compiler.graph.loops import dot_extents, product_operands
from xpu_compiler.graph.node import Node, Region, users_of
from xpu_compiler.graph.trace import Trace
from xpu_compiler.passes.score_precision import Precision, is_16_bit, is_cast, is_only_rounded, precision_of
from xpu_compiler.sizes import Shape, Size
from xpu_compiler.target import Target

_MAX_DEPTH = 256  # a head is held whole in one tile
_LEAST_LENGTH = 32
_MOST_GROUPED_ROWS = 64
_MAX_NODES = 96
_MAX_PRODUCTS = 3


class Frame(NamedTuple):
    """A program takes one batch entry and a tile of rows, loops over the columns, and holds all of the depth."""

    batch: Var
    row: Var
    depth: Var
    column: Var


class Output(NamedTuple):
    node: Node  # the one that it replaces, after a transpose by `order`
    shape: Shape
    offset: Index
    order: tuple[int, ...]


class Sink(NamedTuple):
    kind: str  # "add" or "maximum" over the columns; "dot"; or "softmax": maximum, sum and perhaps the product
    frame: Frame
    operands: tuple[tuple[Node, Position], ...]  # the scores, and what a product multiplies them with
    outputs: tuple[Output, ...]
    late: tuple[Node, ...] = ()  # what it needs that the program computes after its first output
    is_mean: bool = False  # a softmax's product is then divided by the total of its weights as they were rounded

    @property
    def first(self) -> Node:
        return self.outputs[0].node


@dataclass(frozen=True)
class ScoreSpace:
    nodes: set[Node]
    shifts: Mapping[Node, Sequence[Node]]  # each `exp(x - max(x))`, with the operands of its subtraction
    sinks: Sequence[Sink]
    precision: Precision
    short_results: set[Node]  # the products among its sinks that are read only in 16 bits

    @property
    def has_16_bit_operands(self) -> bool:
        return all(is_16_bit(node.operands[0].dtype) for node in self.nodes if node.op == "dot")


class _Outside:
    def __init__(self, nodes: set[Node]) -> None:
        self._nodes = nodes

    def __contains__(self, node: object) -> bool:
        return node not in self._nodes


def _fits_a_tile(size: Size) -> bool:
    return isinstance(size, int) and size <= _MAX_DEPTH


def _makes_scores(node: Node, target: Target) -> bool:
    _, m, n, k = dot_extents(node)
    dtype, (few, many) = node.operands[0].dtype, sorted(map(sizes.typical, (m, n)))
    decodes = many >= 4 * _LEAST_LENGTH and target.has_matrix_unit_for(dtype)  # a tile then has few real rows
    return dtype in (F16, BF16, F32) and _fits_a_tile(k) and (few >= _LEAST_LENGTH or decodes)


def _is_pointwise(node: Node) -> bool:
    if node.op in ("view", "reshape"):
        return node.count == node.operands[0].count
    return role_of(node) in ("elementwise", "generated") and node.op != "bitcast" and node.dtype is not F64


def _products_behind(node: Node, target: Target) -> list[Node]:
    found, seen, pending = [], {node}, [node]
    while pending and len(seen) < _MAX_NODES:
        node = pending.pop()
        if node.op == "dot" and _makes_scores(node, target):
            found.append(node)
        elif _is_pointwise(node):
            pending += [x for x in node.operands if x not in seen]
            seen.update(node.operands)
    return found


def _spread(start: Node, users: Mapping[Node, Sequence[Node]], target: Target) -> set[Node]:
    """All that is derived pointwise from the products behind `start`, and from those that they meet."""
    nodes: set[Node] = set()
    pending = _products_behind(start, target)
    while pending and len(nodes) <= _MAX_NODES:
        node = pending.pop()
        if node not in nodes:
            nodes.add(node)
            pending += [user for user in users[node] if _is_pointwise(user)]
            outside = [x for x in node.operands if x not in nodes and node.op != "dot"]
            pending += [product for x in outside for product in _products_behind(x, target)]
    return nodes if len(nodes) <= _MAX_NODES else set()


def same_number(node: Node, position: Position) -> tuple[Node, Position]:
    """The same number, but for the rounding of a 16-bit sum or product."""
    node, position = beneath_views(node, position)
    is_same = node.op == "convert" and node.dtype.is_float and node.operands[0].dtype.is_float and not is_cast(node)
    return same_number(node.operands[0], position) if is_same else (node, position)


def _frames(kept: Shape, candidates: Sequence[int], summed: Shape, depth: Size) -> Iterator[tuple[Frame, Position]]:
    """For each axis that might serve as the row, longest first: the frame, and the scores' position in it."""
    for axis in sorted(candidates, key=lambda axis: (-sizes.typical(kept[axis]), -axis)):
        others = kept[:axis] + kept[axis + 1 :]
        extents = (sizes.product(others), kept[axis], depth, sizes.product(summed))
        frame = Frame(*map(Var, Frame._fields, extents))
        outer = unflatten(index.of(frame.batch), others)
        yield frame, (*outer[:axis], index.of(frame.row), *outer[axis:], *unflatten(index.of(frame.column), summed))


def _is_tiled(nodes: set[Node], frame: Frame, node: Node, position: Position) -> bool:
    """Whether each product, read so, is a tile of rows times a tile of columns."""
    trace = Trace(_Outside(nodes))
    trace.read(node, position)
    products = list(trace.products)
    for product in products:
        sides = [{var for x in at for var in x.variables()} for _, at in product_operands(*product)[1]]
        if any(frame.row in side and frame.column in side for side in sides):
            return False
        if any(var in sides[0] and var in sides[1] for var in (frame.row, frame.column)):
            return False
    once = len({node for node, _ in products}) == len(products) <= _MAX_PRODUCTS
    return once and frame.column.extent != 1


def _reduction_sink(nodes: set[Node], node: Node) -> Sink | None:
    (x,) = node.operands
    if node.attrs["kind"] in ("add", "maximum") and node.dtype.is_float:
        for frame, position in _frames(node.shape, range(node.rank), x.shape[node.rank :], 1):
            if _is_tiled(nodes, frame, x, position):
                output = Output(node, node.shape, flatten(position[: node.rank], node.shape), tuple(range(node.rank)))
                return Sink(node.attrs["kind"], frame, ((x, position),), (output,))
    return None


def _product_sink(nodes: set[Node], node: Node) -> Sink | None:
    batch_rank, summed_rank = node.attrs["batch_rank"], node.attrs["contracted_rank"]
    lhs, rhs = node.operands
    split = lhs.rank - summed_rank
    batch, left, right = range(batch_rank), range(batch_rank, split), range(split, node.rank)
    scores, other, own, across = (lhs, rhs, left, right) if lhs in nodes else (rhs, lhs, right, left)
    kept, heads = (tuple(node.shape[axis] for axis in axes) for axes in ((*batch, *own), across))
    if other in nodes or node.dtype is not F32 or not _fits_a_tile(sizes.product(heads)):
        return None
    for frame, at in _frames(kept, range(batch_rank, len(kept)), lhs.shape[split:], sizes.product(heads)):
        outer, rows, columns = at[:batch_rank], at[batch_rank : len(kept)], at[len(kept) :]
        depth = unflatten(index.of(frame.depth), heads)
        positions = (
            (at, outer + columns + depth) if scores is lhs else (outer + columns + rows, outer + depth + columns)
        )
        if _is_tiled(nodes, frame, scores, positions[0]):
            order = tuple(map([*batch, *own, *across].index, range(node.rank)))
            output = Output(node, kept + heads, flatten(outer + rows + depth, kept + heads), order)
            return Sink("dot", frame, tuple(zip((scores, other), positions)), (output,))
    return None


def _row_result(kind: str, frame: Frame, read: tuple[Node, Position], of: tuple[Node, Position]) -> Output | None:
    """If `read` is the reduction of `of` over the frame's columns: that, as an output."""
    node, position = same_number(*read)
    if node.op != "reduce" or node.attrs["kind"] != kind:
        return None
    (x,), offset = node.operands, flatten(position, node.shape)
    summed = x.shape[node.rank :]
    if sizes.product(summed) != frame.column.extent or frame.column in offset.variables():
        return None
    same = same_number(x, position + unflatten(index.of(frame.column), summed)) == same_number(*of)
    whole = node.count == frame.batch.extent * frame.row.extent and index.as_permutation(offset, node.count)
    return Output(node, node.shape, offset, tuple(range(node.rank))) if same and whole else None


def shift_of(frame: Frame, node: Node, position: Position) -> tuple[tuple[Node, Position], Output] | None:
    """For `exp(x - max(x))` along the frame's columns: `x`, and the maximum."""
    node, position = same_number(node, position)
    if node.op != "exponential" or node.operands[0].op != "subtract":
        return None
    x, shift = node.operands[0].operands
    maximum = _row_result("maximum", frame, (shift, position), (x, position))
    return ((x, position), maximum) if maximum else None


def _as_softmax(sink: Sink) -> Sink | None:
    """One pass for a sum of exponentials and its maximum, or for those and the product that they normalise."""
    read, outputs = sink.operands[0], sink.outputs
    if sink.kind == "dot":
        weights, position = beneath_views(*read)
        # A product rounds its operand to the operand's type. Doing so before the division changes nothing of its error.
        quotient, position = same_number(weights.operands[0] if is_cast(weights) else weights, position)
        if quotient.op != "divide":
            return None
        read = (quotient.operands[0], position)
        total = _row_result("add", sink.frame, (quotient.operands[1], position), read)
        outputs = (total, *outputs) if total else ()
    shift = shift_of(sink.frame, *read) if outputs and sink.kind != "maximum" else None
    if shift is None:
        return None
    scores, maximum = shift
    late = _made_after(maximum.node, [x for x, _ in (scores, *sink.operands[1:])])
    if any(x.dtype is TUPLE or x.op in ("reduce", "exponential") for x in late):  # it may need this very softmax
        return None
    return Sink("softmax", sink.frame, (scores, *sink.operands[1:]), (maximum, *outputs), tuple(late))


def _with_heads_grouped(nodes: set[Node], sink: Sink) -> Sink:
    """Where rows are few, batch entries that share keys and values become rows, so that those are read once."""
    batch, row, depth, column = sink.frame
    trace = Trace(_Outside(nodes))
    trace.read(*sink.operands[0])
    pairs = [product_operands(*product)[1] for product in trace.products]
    keys = [side for pair in pairs for side in pair if uses(side[1], column)]
    indices = [x for side in (*keys, *sink.operands[1:]) for x in _beneath_conversions(*side)[1]]
    run = index.shared_run(indices, batch) if len(keys) == len(pairs) else 1
    rows = run * row.extent
    if run == 1 or not isinstance(rows, int) or rows > _MOST_GROUPED_ROWS:
        return sink
    frame = Frame(Var("batch", sizes.exact_quotient(batch.extent, run) or 0), Var("row", rows), depth, column)
    own_row, member = unflatten(index.of(frame.row), (row.extent, run))
    values = {batch: index.of(frame.batch) * run + member, row: own_row}
    operands = tuple((x, tuple(at.substitute(values) for at in position)) for x, position in sink.operands)
    outputs = tuple(output._replace(offset=output.offset.substitute(values)) for output in sink.outputs)
    return sink._replace(frame=frame, operands=operands, outputs=outputs)


def _beneath_conversions(node: Node, position: Position) -> tuple[Node, Position]:
    node, position = beneath_views(node, position)
    return _beneath_conversions(node.operands[0], position) if node.op == "convert" else (node, position)


def _made_after(first: Node, roots: Sequence[Node]) -> set[Node]:
    found: set[Node] = set()
    pending = list(roots)
    while pending:
        node = pending.pop()
        if node.id >= first.id and node not in found:
            found.add(node)
            pending += node.operands
    return found


def shifted_exponentials(nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if node.op == "exponential" and node.operands[0].op == "subtract"]


def scores_around(start: Node, region: Region, users: Mapping[Node, Sequence[Node]], target: Target) -> set[Node]:
    """The arrays as large as `start` that are made with it from shallow products. Empty if they must be stored."""
    nodes = _spread(start, users, target)
    is_nested = any(x in nodes for node in nodes if node.op == "dot" for x in node.operands)
    return nodes if start in nodes and nodes.isdisjoint(region.outputs) and not is_nested else set()


def _space_around(
    start: Node, region: Region, users: Mapping[Node, Sequence[Node]], target: Target
) -> ScoreSpace | None:
    if not (nodes := scores_around(start, region, users, target)):
        return None
    found = []
    for node in sorted({user for node in nodes for user in users[node]} - nodes, key=lambda node: node.id):
        make = {"reduce": _reduction_sink, "dot": _product_sink}.get(node.op)
        if (sink := make and make(nodes, node)) is None:
            return None
        found.append(sink)

    sinks: list[Sink] = []
    replaced: set[Node] = set()
    for softmax in sorted(filter(None, map(_as_softmax, found)), key=lambda sink: -len(sink.outputs)):
        outputs = {output.node for output in softmax.outputs}
        last = max((node.id for node in softmax.late), default=0)
        if not replaced & outputs and not any(softmax.first.id < effect.id < last for effect in region.effects):
            sinks.append(_with_heads_grouped(nodes, softmax))
            replaced |= outputs
    totals = [sink.operands[0] for sink in found if sink.kind == "add" and sink.first in replaced]
    shifts = {node: node.operands[0].operands for node, _ in (same_number(*total) for total in totals)}
    ends, outputs = [sink.first for sink in found], set(region.outputs)
    if (precision := precision_of(nodes, ends, shifts, users, outputs)) is None:
        return None
    sinks += [sink for sink in found if sink.first not in replaced]
    short_results = {node for node in ends if node.op == "dot" and is_only_rounded(node, users, outputs)}
    return ScoreSpace(nodes, shifts, sinks, precision, short_results)


def score_spaces(region: Region, nodes: Sequence[Node], target: Target) -> list[ScoreSpace]:
    starts = shifted_exponentials(nodes)
    users = users_of(nodes) if starts else {}
    spaces: list[ScoreSpace] = []
    taken: set[Node] = set()
    for start in starts:
        if start not in taken and (space := _space_around(start, region, users, target)) and not space.nodes & taken:
            spaces.append(space)
            taken |= space.nodes | {output.node for sink in space.sinks for output in sink.outputs}
    return spaces
