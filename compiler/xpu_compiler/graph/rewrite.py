"""Rebuilds regions node by node, which is how every pass changes a graph."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from xpu_compiler.dtypes import TUPLE
from xpu_compiler.graph.builder import Builder, Symbols
from xpu_compiler.graph.node import Node, Region, regions_of

# Given an old node and its rebuilt operands: the values that replace it, or None to keep it.
Rule = Callable[[Builder, Node, Sequence[Node]], Sequence[Node] | None]


def remake(b: Builder, node: Node, operands: Sequence[Node], **changes: Any) -> Sequence[Node]:
    """The values of a node like `node` on other operands."""
    attrs = {**node.attrs, **changes}
    if node.dtype is TUPLE:
        return b.add_tuple(node.op, operands, [(value.dtype, value.shape) for value in node.results], **attrs)
    if node.op == "empty":
        return (b.empty(node.dtype, node.shape),)
    return (b.add(node.op, operands, node.dtype, node.shape, **attrs),)


def inline(b: Builder, region: Region, arguments: Sequence[Node], rule: Rule | None = None) -> list[Node]:
    """Builds `region` on `arguments`, and returns its outputs."""
    rebuilt = dict(zip(region.parameters, arguments, strict=True))
    for node in region.nodes():
        if node.op in ("parameter", "result"):
            continue
        b.origin = node.origin
        operands = [rebuilt[operand] for operand in node.operands]
        values = rule(b, node, operands) if rule else None
        rebuilt.update(zip(node.values, remake(b, node, operands) if values is None else values, strict=True))
    return [rebuilt[output] for output in region.outputs]


def map_regions(node: Node, change: Callable[[Region], Region]) -> dict[str, Any]:
    """The node's attributes, with each region changed."""

    def descend(value: Any) -> Any:
        if isinstance(value, Region):
            return change(value)
        return tuple(map(descend, value)) if type(value) is tuple else value

    return {name: descend(value) for name, value in node.attrs.items()}


def rewrite(region: Region, symbols: Symbols, rule_for: Callable[[Region], Rule | None]) -> Region:
    """Applies to `region`, and to each region nested in it, the rule that `rule_for` gives for that region."""
    rule = rule_for(region)
    rewritten = functools.cache(lambda nested: rewrite(nested, symbols, rule_for))
    if rule is None and all(rewritten(x) is x for node in region.nodes() if node.attrs for x in regions_of(node)):
        return region

    def apply(b: Builder, node: Node, operands: Sequence[Node]) -> Sequence[Node] | None:
        values = rule(b, node, operands) if rule else None
        if values is None and next(regions_of(node), None):
            return remake(b, node, operands, **map_regions(node, rewritten))
        return values

    b = Builder(symbols)
    return b.finish(inline(b, region, [b.parameter(x.dtype, x.shape) for x in region.parameters], apply))
