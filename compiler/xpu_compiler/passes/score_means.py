"""Takes the sum in a softmax's gradient from the forward pass, in place of a further pass over the scores.

That sum weighs `g · v` with each column's exponential. So it is `g · (weighted mean of v)` times the exponentials'
total, and the forward pass has both.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from xpu_compiler import cost, sizes
from xpu_compiler.dtypes import F32
from xpu_compiler.graph import index
from xpu_compiler.graph.access import Read, beneath_views
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.index import Field, Index, Position, Var, flatten, uses
from xpu_compiler.graph.loops import Place, product_operands
from xpu_compiler.graph.node import Node
from xpu_compiler.passes.score_spaces import Frame, Output, ScoreSpace, Sink, same_number, shift_of
from xpu_compiler.target import Target


class Factor(NamedTuple):
    op: str  # "multiply", "divide" or "negate"
    node: Node
    position: Position

    @property
    def offset(self) -> Index:
        return flatten(self.position, self.node.shape)


class Mean(NamedTuple):
    softmax: Sink
    cotangent: Read
    row_factors: Sequence[Factor]
    output: Output


def _factors(space: ScoreSpace, node: Node, position: Position) -> Iterator[Factor]:
    if node not in space.nodes:
        yield Factor("multiply", *beneath_views(node, position))
        return
    node, position = same_number(node, position)
    if node.op == "multiply":
        yield from (factor for x in node.operands for factor in _factors(space, x, position))
    elif node.op == "negate":
        yield from (Factor("negate", node, ()), *_factors(space, node.operands[0], position))
    elif node.op == "divide":
        yield from _factors(space, node.operands[0], position)
        yield Factor("divide", *beneath_views(node.operands[1], position))
    else:
        yield Factor("multiply", node, position)


def _is_uniform(factor: Factor) -> bool:
    return factor.op == "negate" or factor.node.op == "constant" or factor.node.count == 1


def _covers(node: Node, offset: Index, axes: Sequence[Var]) -> bool:
    """Whether the axes visit each element once."""
    count = sizes.product(var.extent for var in axes)
    is_whole = node.count == count and index.as_permutation(offset, count) is not None
    return is_whole and set(offset.variables()) <= set(axes)


def _with_product(softmax: Sink, frame: Frame, values: Place) -> Sink | None:
    """The softmax, with the mean of `values` as its last result."""
    if len(softmax.operands) > 1:
        is_same = softmax.frame == frame and same_number(*softmax.operands[1]) == same_number(*values)
        return softmax._replace(is_mean=True) if is_same else None
    values = beneath_views(*values)
    if values[0].id > softmax.first.id:
        return None
    shape = tuple(var.extent for var in frame[:3])
    stand_in = Node("empty", (), F32, shape, {}, softmax.first.origin)
    output = Output(stand_in, shape, flatten(list(map(index.of, frame[:3])), shape), (0, 1, 2))
    operands, outputs = (*softmax.operands, values), (*softmax.outputs, output)
    return softmax._replace(frame=frame, operands=operands, outputs=outputs, is_mean=True)


def _is_exact_enough(space: ScoreSpace, softmax: Sink) -> bool:
    """Weights may be rounded for the mean only where all that follows from it are products that round theirs."""
    if space.has_16_bit_operands:
        ends = {sink.first for sink in space.sinks if sink.kind != "softmax"}
        return ends <= space.short_results | space.precision.inside
    products = [*(node for node in space.nodes if node.op == "dot"), softmax.outputs[-1].node]
    return all(x.dtype is F32 and not node.attrs["allow_tf32"] for node in products for x in node.operands)


def _gains(frame: Frame, values: Node, target: Target) -> bool:
    """The mean is written and read in f32. At symbolic sizes that can lose little, and gain without bound."""
    elements = sizes.product(var.extent for var in frame[:3])
    products = 2 * elements * frame.column.extent
    if not isinstance(products, int) or not target.has_matrix_unit_for(values.dtype):
        return True
    again, kept = cost.Work(matrix_flops=2 * products), cost.Work(2 * F32.itemsize * elements)
    return sizes.typical(cost.time_of(target, kept) - cost.time_of(target, again)) < 0


def _in_frame_of(softmax: Sink, sink: Sink, maximum: Output) -> Sink:
    """The sum, with its rows counted as the softmax counts them. `maximum` says where it reads that of the softmax."""
    in_memory, _ = _orders(maximum.offset, sink.frame[:2])
    digits = index.unflatten(softmax.outputs[0].offset, tuple(field.extent for field in in_memory))
    values = dict.fromkeys(sink.frame[:2], index.ZERO)
    for field, digit in zip(in_memory, digits):
        values[field.var] += digit * field.divisor
    ((terms, position),), (output,) = sink.operands, sink.outputs
    return sink._replace(
        frame=softmax.frame,
        operands=((terms, tuple(at.substitute(values) for at in position)),),
        outputs=(output._replace(offset=output.offset.substitute(values)),),
    )


def _terms_of(space: ScoreSpace, sink: Sink) -> tuple[Factor, Factor, list[Factor]] | None:
    """A product, an exponential, and what is the same along a row, if the sum is of nothing else."""
    factors = list(_factors(space, *sink.operands[0]))
    tiles = [x for x in factors if not _is_uniform(x) and uses(x.position, sink.frame.column)]
    tiles.sort(key=lambda x: x.node.op)
    kinds = [(x.op, x.node.op, x.node in space.nodes) for x in tiles]
    if kinds != [("multiply", "dot", True), ("multiply", "exponential", True)]:
        return None
    return tiles[0], tiles[1], [x for x in factors if x not in tiles]


def _as_mean(space: ScoreSpace, sink: Sink, softmaxes: Mapping[Node, Sink], target: Target) -> Mean | None:
    terms = _terms_of(space, sink)
    shift = terms and shift_of(sink.frame, *terms[1][1:])
    if not shift or not (softmax := softmaxes.get(shift[1].node)):
        return None
    sink = _in_frame_of(softmax, sink, shift[1])
    terms, (batch, row, _, column) = _terms_of(space, sink), sink.frame
    shift = terms and shift_of(sink.frame, *terms[1][1:])
    if not terms or not shift or same_number(*shift[0]) != same_number(*softmax.operands[0]):
        return None
    product, _, row_factors = terms
    feature, sides = product_operands(product.node, product.position)
    frame = Frame(batch, row, Var("depth", feature.extent), column)
    sides = [(x, tuple(at.substitute({feature: index.of(frame.depth)}) for at in place)) for x, place in sides]
    cotangent, values = sorted(sides, key=lambda side: uses(side[1], column))
    (output,) = sink.outputs
    per_row = [(output.node, output.offset), *((x.node, x.offset) for x in row_factors if not _is_uniform(x))]
    read = Read(cotangent[0], flatten(cotangent[1], cotangent[0].shape))
    if uses(values[1], row) or not _covers(*read, frame[:3]) or not all(_covers(*x, frame[:2]) for x in per_row):
        return None
    softmax = _with_product(softmax, frame, values)
    if not softmax or not _is_exact_enough(space, softmax) or not _gains(frame, values[0], target):
        return None
    return Mean(softmax, read, row_factors, output)


def take_means(space: ScoreSpace, target: Target) -> tuple[ScoreSpace, list[Mean]]:
    """The space without the sums that a mean gives, and those."""
    softmaxes = {sink.first: sink for sink in space.sinks if sink.kind == "softmax"}
    others, means = [], []
    for sink in (x for x in space.sinks if x.kind != "softmax"):
        is_candidate = sink.kind == "add" and not space.precision.as_written
        if is_candidate and (mean := _as_mean(space, sink, softmaxes, target)):
            softmaxes[mean.softmax.first] = mean.softmax
            means.append(mean)
        else:
            others.append(sink)
    return replace(space, sinks=[*softmaxes.values(), *others]), means


def _orders(offset: Index, axes: Sequence[Var]) -> tuple[list[Field], list[Field]]:
    """The offset's fields as they lie in memory, and in the order of the axes."""
    fields = index.as_permutation(offset, sizes.product(var.extent for var in axes))
    assert fields is not None
    return (
        sorted(fields, key=lambda field: -sizes.typical(field.stride)),
        sorted(fields, key=lambda field: (axes.index(field.var), -sizes.typical(field.divisor))),
    )


def _reordered(b: Builder, x: Node, before: Sequence[Field], after: Sequence[Field]) -> Node:
    return b.transpose(b.reshape(x, tuple(field.extent for field in before)), list(map(before.index, after)))


def _along(b: Builder, x: Node, offset: Index, axes: Sequence[Var]) -> Node:
    """`x` in f32, as an array over the axes."""
    return b.reshape(_reordered(b, b.convert(x, F32), *_orders(offset, axes)), tuple(var.extent for var in axes))


def sum_from(b: Builder, mean: Mean, softmax_results: Sequence[Node], rebuilt: Mapping[Node, Node]) -> Node:
    axes, offsets = mean.softmax.frame[:3], [output.offset for output in mean.softmax.outputs]
    cotangent = _along(b, rebuilt[mean.cotangent.node], mean.cotangent.offset, axes)
    terms = b.apply("multiply", cotangent, _along(b, softmax_results[2], offsets[2], axes))
    result = b.apply("multiply", b.reduce("add", terms, [2]), _along(b, softmax_results[1], offsets[1], axes[:2]))
    for factor in mean.row_factors:
        op, node, _ = factor
        if op == "negate":
            result = b.apply(op, result)
        elif node.op == "constant":
            result = b.apply(op, result, b.constant(node.attrs["value"], F32))
        elif node.count == 1:
            result = b.apply(op, result, b.reshape(b.convert(rebuilt[node], F32), ()))
        else:
            result = b.apply(op, result, _along(b, rebuilt[node], factor.offset, axes[:2]))
    in_memory, along_axes = _orders(mean.output.offset, axes[:2])
    return b.reshape(_reordered(b, result, along_axes, in_memory), mean.output.shape)
