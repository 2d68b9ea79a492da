"""Recognises JAX's argmax and argmin, whose combiner finds the first NaN only if it is applied from left to right."""

from typing import Any

from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.node import Node, Region
from xpu_compiler.graph.scalar_functions import scalar_region


def _form(node: Node, function: Region) -> Any:
    if node.op == "parameter":
        return function.parameters.index(node)
    return node.op, *(_form(operand, function) for operand in node.operands)


def _jax_forms(beats: str) -> list[Any]:
    wins = ("or", (beats, 0, 2), ("ne", 0, 0))
    return [("select", wins, 0, 2), ("select", ("or", wins, ("and", ("eq", 0, 2), ("lt", 1, 3))), 1, 3)]


def order_free_extreme(b: Builder, combiner: Region) -> Region | None:
    """If `combiner` is one of the two, one with the same result in any order, however often an element is seen."""
    if len(combiner.outputs) != 2 or len(combiner.nodes()) > 16:
        return None
    forms = [_form(output, combiner) for output in combiner.outputs]
    beats = next((op for op in ("gt", "lt") if forms == _jax_forms(op)), None)
    if beats is None:
        return None

    def body(b: Builder, x: Node, i: Node, y: Node, j: Node) -> list[Node]:
        wins, ties = b.apply(beats, x, y), b.apply("eq", x, y)
        if x.dtype.is_float:
            x_is_nan = b.apply("ne", x, x)
            wins = b.apply("or", wins, b.apply("and", x_is_nan, b.apply("eq", y, y)))
            ties = b.apply("or", ties, x_is_nan)
        keeps = b.apply("or", wins, b.apply("and", ties, b.apply("lt", i, j)))
        return [b.apply("select", keeps, x, y), b.apply("select", keeps, i, j)]

    return scalar_region(b, [x.dtype for x in combiner.parameters], body)
