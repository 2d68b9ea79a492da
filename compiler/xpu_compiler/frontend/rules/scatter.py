"""`scatter`, as the slots of windows that either coincide or are disjoint."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxlib.mlir.dialects import stablehlo

from xpu_compiler import sizes
from xpu_compiler.decompositions.arrays import index_type, strides_of
from xpu_compiler.decompositions.scatter import scatter
from xpu_compiler.dtypes import BOOL, I64, DType
from xpu_compiler.frontend.op import Op, rule
from xpu_compiler.frontend.rules.indexing import index_components
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.node import AxisMap, Node, follows
from xpu_compiler.graph.scalar_functions import map_over
from xpu_compiler.sizes import Size


def _within(b: Builder, start: Node, limit: Size, slot_type: DType) -> Node:
    # An unsigned start that turns negative here was out of range anyway.
    dtype = I64 if start.dtype.bits == 64 else slot_type
    start = b.convert(start, dtype)
    return b.apply("and", b.apply("ge", start, 0), b.apply("le", start, b.size(limit, dtype)))


def _one_hot(
    op: Op,
    targets: Sequence[Node],
    updates: Sequence[Node],
    numbers: Any,
    dimension_of: Mapping[int, int],
    vector_axes: Sequence[int],
) -> Sequence[Node]:
    """One element a row of a constant array, as in a classifier's gradient: a comparison, which fuses."""
    b, shape, update_shape = op.b, targets[0].shape, updates[0].shape
    maps = [follows(dimension_of[axis]) if axis in dimension_of else AxisMap() for axis in range(len(update_shape))]
    starts = index_components(op, op.operands[len(targets)], numbers.index_vector_dim, update_shape, vector_axes)
    hit = b.constant(True, BOOL, shape)
    for d, start in zip(numbers.scattered_dims_to_operand_dims, starts):
        dtype = I64 if start.dtype.bits == 64 else index_type(shape[d])
        hit = b.apply("and", hit, b.apply("eq", b.iota(shape, d, dtype), b.view(b.convert(start, dtype), shape, maps)))
    combiner = op.scalar_function(0, [x.dtype for x in targets] * 2)
    values = map_over(b, combiner, [*targets, *(b.view(x, shape, maps) for x in updates)])
    return [b.apply("select", hit, value, target) for value, target in zip(values, targets)]


@rule("stablehlo.scatter")
def _scatter(op: Op) -> Sequence[Node]:
    b, count = op.b, len(op.operands) // 2
    dtypes = [op.result_dtype(i) for i in range(count)]
    targets = [b.convert(x, dtype) for x, dtype in zip(op.operands, dtypes)]
    updates = [b.convert(x, dtype) for x, dtype in zip(op.operands[count + 1 :], dtypes)]
    indices, shape, update_shape = op.operands[count], targets[0].shape, updates[0].shape
    for target, update in zip(targets, updates):
        op.require_equal(shape + update_shape, target.shape + update.shape)
    if 0 in shape + update_shape:
        return targets

    numbers = stablehlo.ScatterDimensionNumbers(op.attribute("scatter_dimension_numbers"))
    indexed = numbers.scattered_dims_to_operand_dims
    dropped = {*numbers.inserted_window_dims, *numbers.input_batching_dims}
    # Axes of the updates: by the dimension of the target that they run along, and by the axis of the indices.
    window_axis = dict(zip((d for d in range(len(shape)) if d not in dropped), numbers.update_window_dims))
    vector_axes = [axis for axis in range(len(update_shape)) if axis not in numbers.update_window_dims]
    index_axis = dict(zip((axis for axis in range(indices.rank) if axis != numbers.index_vector_dim), vector_axes))
    batch_axis = {d: index_axis[i] for d, i in zip(numbers.input_batching_dims, numbers.scatter_indices_batching_dims)}
    op.require_equal(tuple(indices.shape[i] for i in index_axis), tuple(update_shape[a] for a in vector_axes))
    op.require_equal(tuple(shape[d] for d in batch_axis), tuple(update_shape[a] for a in batch_axis.values()))
    window = [update_shape[window_axis[d]] if d in window_axis else 1 for d in range(len(shape))]
    for d in window_axis:
        op.require(1 - sizes.less(shape[d], window[d]), "a window of {0} does not fit in {1}", window[d], shape[d])

    colliding = [axis for axis in vector_axes if axis not in batch_axis.values()]
    unique = op.flag("unique_indices") or all(update_shape[axis] == 1 for axis in colliding)
    covers = all(window[d] == 1 for d in indexed) and len(shape) == len(indexed) + len(batch_axis)
    if covers and all(update_shape[axis] == 1 for axis in colliding) and all(x.op == "constant" for x in targets):
        return _one_hot(op, targets, updates, numbers, {axis: d for d, axis in batch_axis.items()}, vector_axes)
    # Windows that slide may overlap in part, so each of their elements counts as an update of its own.
    sliding = {} if unique else {d: axis for d, axis in window_axis.items() if d in indexed}
    whole = {d: axis for d, axis in window_axis.items() if d not in sliding}
    row_axes = [*batch_axis.values(), *colliding, *sliding.values()]
    row_shape = tuple(update_shape[axis] for axis in row_axes)

    dtype, strides = index_type(targets[0].count), strides_of(shape)
    components = index_components(op, indices, numbers.index_vector_dim, row_shape, [*map(row_axes.index, vector_axes)])
    moves = [(d, b.iota(row_shape, row_axes.index(axis), dtype)) for d, axis in (batch_axis | sliding).items()]
    slots, inside = b.constant(0, dtype, row_shape), b.constant(True, BOOL, row_shape)
    for d, start in zip(indexed, components):
        # As in XLA, a window that is partly outside is dropped whole.
        inside = b.apply("and", inside, _within(b, start, shape[d] - window[d], dtype))
        moves.append((d, b.convert(start, dtype)))
    slot_rank = max((d + 1 for d, _ in moves), default=0)
    for d, move in moves:
        slots = b.apply("add", slots, b.apply("multiply", move, b.size(strides_of(shape[:slot_rank])[d], dtype)))
    return scatter(
        b,
        op.scalar_function(0, dtypes * 2),
        targets,
        b.apply("select", inside, slots, -1),
        [b.transpose(update, [*row_axes, *whole.values()]) for update in updates],
        strides=tuple(strides[d] for d in whole),
        colliding_rank=0 if unique else len(row_axes) - len(batch_axis),
        granule=sizes.product(shape[slot_rank:]),
        dimensions=(tuple(batch_axis), tuple(whole)),
    )
