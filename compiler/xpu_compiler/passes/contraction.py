"""Joins a product and the sum that alone reads it into one multiply-add, as XLA does.

No later compiler does this for us: Intel's never would, and NVIDIA's would also where the product has other readers,
which then see another value.
"""

from collections import Counter
from collections.abc import Sequence

from xpu_compiler.dtypes import F32, F64
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.node import Node, Region
from xpu_compiler.graph.rewrite import Rule


def contract(region: Region) -> Rule | None:
    nodes = region.nodes()
    readers = Counter(operand for node in nodes for operand in node.operands) + Counter(region.outputs)
    sides = {}
    for node in nodes:
        if node.op in ("add", "subtract") and node.dtype in (F32, F64):
            products = [side for side, x in enumerate(node.operands) if x.op == "multiply"]
            # With two, rounding only one would keep `a * b - b * a` from being 0.
            is_symmetric = len(products) == 2
            if lone := [side for side in products if readers[node.operands[side]] == 1 and not is_symmetric]:
                sides[node] = lone[0]

    def join(b: Builder, node: Node, operands: Sequence[Node]) -> Sequence[Node] | None:
        side = sides.get(node)
        if side is None or operands[side].op != "multiply":
            return None
        (x, y), other = operands[side].operands, operands[1 - side]
        if node.op == "subtract":
            x, other = (b.apply("negate", x), other) if side else (x, b.apply("negate", other))
        return (b.apply("fma", x, y, other),)

    return join if sides else None
