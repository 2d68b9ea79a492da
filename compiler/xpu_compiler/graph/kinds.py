"""The table of node kinds: what each takes, and how it fuses. Every StableHLO op is imported as a composition of these.

A new anchor is one entry here, with the functions that it names, and a schedule for its group.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from xpu_compiler.graph import access, loops, type_rules
from xpu_compiler.graph.access import Source
from xpu_compiler.graph.index import Position
from xpu_compiler.graph.loops import Loops
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.type_rules import TypeRule
from xpu_compiler.sizes import Size

Role = Literal[
    "given",  # in memory before any kernel needs it
    "generated",  # computed from its position alone
    "elementwise",  # computed from its operands at its own position
    "layout",  # an operand's element at another position
    "product",  # computed a tile at a time inside the anchor that reads it
    "anchor",  # has loops of its own, in which its operands are computed
    "opaque",  # takes arrays from memory and becomes commands, in `planning.opaque`
]


@dataclass(frozen=True)
class Anchor:
    group: str  # the kind of group that it starts, and so its key in the table of schedules
    loops: Callable[[Node], Loops]
    # "results": elementwise work on its results. "rows": that, work on its operands, and anchors with the same axes.
    joined_by: Literal["nothing", "results", "rows"] = "nothing"
    most_cost: int = 0  # of its group. Build time grows faster than a kernel does.
    flops: Callable[[Node], Size] = lambda node: 0


@dataclass(frozen=True)
class Kind:
    """In `operands` and `attributes`, a name with `*` stands for any number, and one with `?` may be absent."""

    role: Role
    operands: str = ""
    attributes: str = ""
    type_rule: TypeRule = type_rules.anything
    cost: int = 1  # instructions for an element, roughly
    sources: Callable[[Node, Position], Iterator[Source]] | None = None  # of a layout op
    anchor: Anchor | None = None


def _elementwise(names: str, operands: str, rule: TypeRule = type_rules.same_type, cost: int = 1) -> dict[str, Kind]:
    # With `approximate`, the result need only be good for 16 bits.
    return dict.fromkeys(names.split(), Kind("elementwise", operands, "approximate?", rule, cost))


def _anchor(operands: str, attributes: str, rule: TypeRule, anchor: Anchor) -> Kind:
    return Kind("anchor", operands, attributes, rule, anchor=anchor)


def _opaque(operands: str, attributes: str = "", rule: TypeRule = type_rules.anything) -> Kind:
    # With `effect`, it runs even if its results are unused.
    return Kind("opaque", operands, f"{attributes} effect?", rule)


def product_flops(node: Node) -> Size:
    return 2 * node.count * loops.dot_extents(node)[3]


def _grouped_flops(node: Node) -> Size:
    return 2 * node.operands[0].count * node.shape[-1]


def _attention_flops(node: Node) -> Size:
    return node.operands[0].count * (2 * node.attrs["axes"].depth.extent if len(node.operands) > 1 else 1)


_REDUCTION = Anchor("reduction", loops.reduction_loops, "rows", 240, lambda node: node.operands[0].count)
_GEMM = Anchor("gemm", loops.gemm_loops, "results", 100, product_flops)
_PRODUCT = "batch_rank contracted_rank allow_tf32 parts?"  # `parts` of bf16 are enough for each operand

KINDS: Mapping[str, Kind] = {
    "parameter": Kind("given"),
    "empty": Kind("given"),
    "literal": Kind("given", "", "data", type_rules.literal),
    "result": Kind("given", "node", "index", type_rules.result),  # one value of a node that has several
    "constant": Kind("generated", "", "value", type_rules.constant, cost=0),  # the same everywhere
    "size": Kind("generated", "", "value", type_rules.scalar, cost=0),
    "iota": Kind("generated", "", "axis", type_rules.iota),
    **_elementwise("ceil floor negate not popcnt count_leading_zeros round_nearest_afz round_nearest_even sign", "x"),
    **_elementwise("sqrt rsqrt", "x", cost=4),
    **_elementwise("exponential exp2 log log2 logistic tanh erf", "x", cost=14),
    **_elementwise("exponential_minus_one log_plus_one", "x", cost=20),
    **_elementwise("sine cosine tan cbrt", "x", cost=30),
    **_elementwise("add subtract multiply maximum minimum and or xor", "x y"),
    **_elementwise("shift_left shift_right_arithmetic shift_right_logical", "x y"),
    **_elementwise("divide", "x y", cost=4),
    **_elementwise("power atan2 remainder", "x y", cost=30),
    **_elementwise("shifted_exp", "x maximum"),
    **_elementwise("fma", "x y z"),
    **_elementwise("abs real imag", "x", type_rules.same_shape),
    "convert": Kind("elementwise", "x", "approximate? exact?", type_rules.same_shape),  # `exact` if it never rounds
    **_elementwise("bitcast", "x", type_rules.bitcast, cost=0),
    **_elementwise("complex", "real imaginary", type_rules.same_shape),
    **_elementwise("is_finite", "x", type_rules.predicate),
    **_elementwise("eq ne lt le gt ge", "x y", type_rules.predicate),
    **_elementwise("select", "condition on_true on_false", type_rules.select),
    # `maps` says, for each dimension of `x`, which position a result index reads: `offset + sum(index[axis] * step)`.
    # So a view is broadcast, transpose, slice, reverse and sliding window.
    "view": Kind("layout", "x", "maps", type_rules.view, 0, access.view_sources),
    # A view that the starts move. `limits` has, for each start, its dimension and its clamp.
    "gather": Kind("layout", "x starts*", "maps limits", type_rules.gather, 4, access.gather_sources),
    "reshape": Kind("layout", "x", "", type_rules.reshape, 0, access.reshape_sources),
    "pad": Kind("layout", "x value", "low interior", type_rules.pad, 4, access.pad_sources),
    "concatenate": Kind("layout", "first others*", "axis", type_rules.concatenate, 4, access.concatenate_sources),
    "scores": Kind("product", "lhs rhs lower_parts*", _PRODUCT, type_rules.product),  # see `passes.attention`
    # `kind` is a commutative op, and `rank` says how many trailing axes go.
    "reduce": _anchor("x", "kind rank", type_rules.reduction, _REDUCTION),
    # With `idempotent`, the scalar inits may count twice.
    "fold": _anchor("arrays* inits*", "combiner rank idempotent", type_rules.reduction, _REDUCTION),
    # `[batch, m, k]` times `[batch, k, n]`. Further pairs are lower parts of the two: see `passes.split_dots`.
    "dot": _anchor("lhs rhs lower_parts*", _PRODUCT, type_rules.product, _GEMM),
    # A `dot` that reads each element of `rhs` once, from the `words` that hold it: see `graph.words`.
    "streamed_dot": _anchor(
        "lhs rhs",
        f"{_PRODUCT} words",
        type_rules.product,
        Anchor("streamed_gemm", loops.gemm_loops, "results", 240, product_flops),
    ),
    # `[m, k]` times `[groups, k, n]`, with the rows in groups of `sizes`; or times `[k, n]`, with the depth in groups.
    "grouped_dot": _anchor(
        "lhs rhs sizes",
        "allow_tf32",
        type_rules.grouped_product,
        Anchor("grouped_gemm", loops.grouped_gemm_loops, "results", 100, _grouped_flops),
    ),
    "attention": _anchor(
        "scores values*",  # in parts, if there are several
        "kind axes positions offsets approximate allow_tf32 shows_maximum is_mean",
        type_rules.attention,
        Anchor("attention", loops.attention_loops, "results", 200, _attention_flops),
    ),
    # `in_place` says how many leading operands become its values.
    "update": _anchor("x values starts*", "in_place", type_rules.update, Anchor("update", loops.update_loops)),
    "scatter": _anchor(  # see `decompositions.scatter`
        "targets* slots updates*",
        "combiner in_place strides colliding_rank granule atomic dimensions",
        type_rules.scatter,
        Anchor("scatter", loops.scatter_loops),
    ),
    "scan": _anchor(
        "arrays*", "combiner axis reverse", type_rules.like_operands, Anchor("scan", loops.scan_loops, "results", 100)
    ),
    # It orders each `block` of the last axis; `merging` ends a bitonic merge.
    "sort": _anchor("arrays*", "comparator block merging", type_rules.like_operands, Anchor("sort", loops.sort_loops)),
    # It transforms the last axis, which becomes `axis`. `kept` is "all" or the first "half" of the points, with both
    # parts on a further axis, or their "real" parts. "untangled" is the half spectrum of both operands interleaved.
    "fft": _anchor("real imaginary roots", "sign radices axis kept", type_rules.fft, Anchor("fft", loops.fft_loops)),
    "routine": _opaque("targets* others*", "name blocks options", type_rules.routine),  # see `decompositions.in_place`
    "barrier": _opaque("arrays*", "", type_rules.same_bytes),  # the same memory, perhaps as another type
    "check": _opaque("", "check"),
    "read_sizes": _opaque("x", "symbols"),
    "host_call": _opaque("arrays*", "function config on_host?"),
    "move": _opaque("x", "on_host", type_rules.like_operands),  # see `frontend.memory_spaces`
    "host_array": _opaque("", "is_zeroed"),
    "rank": _opaque(""),  # of the device, among those of the program
    "exchange": _opaque("x initial?", "sends receives routes"),  # see `decompositions.collectives`
    "call": _opaque("arrays*", "payload"),
    "case": _opaque("captured*", "index branches", type_rules.case),
    # `settles_within` so many trips, and further ones leave an element of the batch that has ended as it is.
    # For `most_unchecked`, see `passes.unchecked_trips`.
    "while": _opaque("inits* captured*", "condition body settles_within? most_unchecked?", type_rules.while_loop),
    "repeat": _opaque("inits* captured*", "body counter trips", type_rules.repeat),
    "lanes": _opaque("targets* inputs*", "program in_place"),  # see `passes.lanes`
}


def role_of(node: Node) -> Role:
    return KINDS[node.op].role


def cost_of(node: Node) -> int:
    return KINDS[node.op].cost


def anchor_rule(node: Node) -> Anchor:
    anchor = KINDS[node.op].anchor
    assert anchor
    return anchor
