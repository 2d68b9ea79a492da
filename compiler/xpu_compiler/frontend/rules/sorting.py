"""`sort` and the top-k ops. Every sort is stable, and every top-k exact."""

from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.decompositions.arrays import move_back
from xpu_compiler.decompositions.sorting import sort
from xpu_compiler.dtypes import I32
from xpu_compiler.frontend.op import Op, rule
from xpu_compiler.frontend.rules.elementwise import total_order_key
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.node import Node, Region
from xpu_compiler.graph.scalar_functions import scalar_region
from xpu_compiler.sizes import Size


def _sort_along(op: Op, comparator: Region, xs: Sequence[Node], axis: int, count: "Size | None" = None) -> list[Node]:
    for x in xs[1:]:
        op.require_equal(xs[0].shape, x.shape)
    length = xs[0].shape[axis]
    if count is not None:
        fits = sizes.all_of([1 - sizes.less(count, 0), 1 - sizes.less(length, count)])
        op.require(fits, "it cannot take {0} elements of {1}", count, length)
    op.require(sizes.less(length, 1 << 31), "it cannot sort {0} elements; the limit is 2147483647", length)
    results = sort(op.b, comparator, [op.b.move_last(x, [axis]) for x in xs], count)
    return [move_back(op.b, x, axis) for x in results]


@rule("stablehlo.sort")
def _sort(op: Op) -> Sequence[Node]:
    axis = -1 if op.attribute("dimension") is None else op.integer("dimension")
    comparator = op.scalar_function(0, [x.dtype for x in op.operands for _ in range(2)])
    return _sort_along(op, comparator, op.operands, axis % op.operands[0].rank)


def _is_greater(b: Builder, *arguments: Node) -> list[Node]:
    return [b.apply("gt", *(total_order_key(b, x) if x.dtype.is_float else x for x in arguments[:2]))]


@rule("composite:chlo.top_k", "chlo.top_k", "mhlo.topk", "custom_call:stablehlo.dynamic_top_k")
def _top_k(op: Op) -> Sequence[Node]:
    x, *given = op.operands
    attributes = op.attribute("composite_attributes") or op.operation.attributes
    count = op.sizes(given[0])[0] if given else int(attributes["k"].value)
    comparator = scalar_region(op.b, [x.dtype, x.dtype, I32, I32], _is_greater)
    return _sort_along(op, comparator, [x, op.b.iota(x.shape, x.rank - 1)], x.rank - 1, count)


@rule("custom_call:ApproxTopK", "custom_call:stablehlo.dynamic_approx_top_k")
def _approx_top_k(op: Op) -> Sequence[Node]:
    xs = op.operands[: len(op.operation.results)]
    axis = int(op.config["reduction_dim"].value)
    comparator = op.called_function([x.dtype for x in xs for _ in range(2)])
    return _sort_along(op, comparator, xs, axis, op.result_shape()[axis])
