"""Keeps the score matrix of `softmax(q @ k.T) @ v`, and all that its gradient makes of it, out of memory.

The products that make scores become `scores` nodes, which are computed again tile by tile wherever they are read. Each
sum or product that consumes them becomes an `attention` node. `score_precision` says what stays in f32 on the way.
"""

from collections.abc import Sequence

from xpu_compiler.dtypes import BF16, F16, F32, DType
from xpu_compiler.graph.access import beneath_views
from xpu_compiler.graph.builder import Builder, Symbols
from xpu_compiler.graph.index import Position
from xpu_compiler.graph.node import Node, Region, regions_of
from xpu_compiler.graph.rewrite import map_regions, remake
from xpu_compiler.passes.score_means import sum_from, take_means
from xpu_compiler.passes.score_precision import is_16_bit
from xpu_compiler.passes.score_spaces import ScoreSpace, Sink, score_spaces
from xpu_compiler.target import Target


def _widened(b: Builder, x: Node) -> Node:
    """`x` in f32, converted before it is broadcast."""
    if x.op in ("view", "reshape") and is_16_bit(x.dtype):
        return b.add(x.op, (_widened(b, x.operands[0]),), F32, x.shape, **x.attrs)
    return b.convert(x, F32) if is_16_bit(x.dtype) else x


def _reciprocal(b: Builder, x: Node) -> Node:
    """Taken before `x` is broadcast, so that it costs one division a row."""
    if x.op in ("view", "reshape"):
        return b.add(x.op, (_reciprocal(b, x.operands[0]),), F32, x.shape, **x.attrs)
    return b.apply("divide", 1, x)


def _narrowed(b: Builder, x: Node) -> Node:
    """`x` in the 16-bit type that it was widened from, if it was, so that its product runs on the matrix unit."""
    if x.op in ("view", "reshape"):
        inner = _narrowed(b, x.operands[0])
        return b.add(x.op, (inner,), inner.dtype, x.shape, **x.attrs)
    return x.operands[0] if x.op == "convert" and x.dtype is F32 and x.operands[0].dtype in (F16, BF16) else x


def _type_of(node: Node, space: ScoreSpace) -> DType:
    return F32 if node in space.precision.unrounded else node.dtype


def _rebuild(b: Builder, space: ScoreSpace, node: Node, rebuilt: dict[Node, Node]) -> Node:
    """A node of the space, or a per-row value that stays unrounded. Where it does, its type is f32."""
    if node.op == "dot":
        return b.add("scores", [rebuilt[x] for x in node.operands], F32, node.shape, **node.attrs)
    dtype = _type_of(node, space)
    operands = [rebuilt[x] for x in space.shifts.get(node, node.operands)]
    if node.op in ("view", "reshape"):
        return b.add(node.op, operands, operands[0].dtype, node.shape, **node.attrs)
    if node.op == "convert":
        return b.convert(operands[0], dtype)
    operands = [_widened(b, x) for x in operands]
    wide = F32 if is_16_bit(dtype) else dtype
    if node in space.shifts:
        result = b.apply("shifted_exp", *operands, approximate=space.has_16_bit_operands)
    elif node.op == "divide" and wide is F32 and _divides_by_a_row(space, node):
        result = b.apply("multiply", operands[0], _reciprocal(b, operands[1]))
    else:
        is_rough = node.op in ("exponential", "tanh", "divide") and _is_rough(space, node)
        result = b.add(node.op, operands, wide, node.shape, **({"approximate": True} if is_rough else node.attrs))
    return b.convert(result, dtype)


def _divides_by_a_row(space: ScoreSpace, node: Node) -> bool:
    """Whether a reciprocal may serve: it is off by a last bit, which only scores that stay as written could show."""
    is_free = not space.precision.as_written or node in space.precision.unrounded or node.operands[0] in space.shifts
    return node in space.nodes and node.operands[1] not in space.nodes and is_free


def _is_rough(space: ScoreSpace, node: Node) -> bool:
    """Whether 16 bits of it are enough."""
    ends = [sink.outputs[-1].node for sink in space.sinks if len(sink.operands) > 1]
    has_short_results = space.has_16_bit_operands and bool(ends) and space.short_results.issuperset(ends)
    return (is_16_bit(node.dtype) or has_short_results) and not (space.precision.as_written and node.op == "divide")


def _without_scale(node: Node, position: Position) -> tuple[Node, Position, float]:
    """Takes off a constant factor, if it is as small as the scale of scores is, and not much smaller."""
    x, at = beneath_views(node, position)
    if x.op == "multiply" and x.dtype is F32:
        for rest, scale in (x.operands, x.operands[::-1]):
            if scale.op == "constant" and 2**-8 <= scale.attrs["value"] <= 1:
                return rest, at, scale.attrs["value"]
    return node, position, 1


def _rebuild_sink(b: Builder, sink: Sink, space: ScoreSpace, rebuilt: dict[Node, Node]) -> Sequence[Node]:
    scores, *values = (rebuilt[x] for x, _ in sink.operands)
    # The weights are rounded to the values' type, so that must be no coarser than the product's own result.
    may_narrow = space.has_16_bit_operands and sink.outputs[-1].node in space.short_results
    values = [_narrowed(b, x) if may_narrow else x for x in values]
    positions, scale = [position for _, position in sink.operands], 1.0
    if sink.kind == "dot" and values[0].dtype is not F16:  # there the scale may be what keeps the weights in range
        scores, positions[0], scale = _without_scale(scores, positions[0])
    results = b.add_tuple(
        "attention",
        [_widened(b, scores), *values],
        [(F32, output.shape) for output in sink.outputs],
        kind=sink.kind,
        axes=sink.frame,
        positions=tuple(positions),
        offsets=tuple(output.offset for output in sink.outputs),
        approximate=space.has_16_bit_operands,
        shows_maximum=space.precision.as_written,  # to more than the subtraction in its own softmax
        is_mean=sink.is_mean,
        allow_tf32=any(output.node.attrs.get("allow_tf32") for output in sink.outputs),
    )
    for output, result in zip(sink.outputs, results):
        result = b.apply("multiply", result, scale) if scale != 1 else result
        rebuilt[output.node] = b.convert(b.transpose(result, output.order), _type_of(output.node, space))
    return results


def _in_order(nodes: Sequence[Node], sinks: Sequence[Sink]) -> list[Node]:
    """Program order, but that a sink's operands come before the first node that it replaces."""
    moved = {node: sink.first.id - 0.5 for sink in sorted(sinks, key=lambda x: -x.first.id) for node in sink.late}
    return sorted(nodes, key=lambda node: (moved.get(node, node.id), node.id))


def fuse_attention(region: Region, symbols: Symbols, target: Target) -> Region:
    nodes = region.nodes()
    found = [take_means(space, target) for space in score_spaces(region, nodes, target)]
    spaces = [space for space, _ in found]
    means = {mean.output.node: (mean, space) for space, own in found for mean in own}
    nested = {
        node: map_regions(node, lambda inner: fuse_attention(inner, symbols, target))
        for node in nodes
        if next(regions_of(node), None)
    }
    if not spaces and all(attrs == node.attrs for node, attrs in nested.items()):
        return region
    space_of = {node: space for space in spaces for node in space.nodes | space.precision.unrounded}
    sinks = {sink.first: (sink, space) for space in spaces for sink in space.sinks}
    b = Builder(symbols)
    rebuilt = {x: b.parameter(x.dtype, x.shape) for x in region.parameters}
    results: dict[Node, Sequence[Node]] = {}
    for node in _in_order(nodes, [sink for sink, _ in sinks.values()]):
        b.origin = node.origin
        if node in sinks:
            results[node] = _rebuild_sink(b, *sinks[node], rebuilt)
        elif node in means:
            mean, space = means[node]
            rebuilt[node] = b.convert(sum_from(b, mean, results[mean.softmax.first], rebuilt), _type_of(node, space))
        elif node in rebuilt:
            continue
        elif node in space_of:
            rebuilt[node] = _rebuild(b, space_of[node], node, rebuilt)
        else:
            values = remake(b, node, [rebuilt[x] for x in node.operands], **nested.get(node, {}))
            rebuilt.update(zip(node.values, values, strict=True))
    return b.finish([rebuilt[output] for output in region.outputs])
