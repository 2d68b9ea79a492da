"""For a family with no schedule for grouped products: a loop that reads each group's size, and runs a plain product."""

from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.decompositions.arrays import repeat
from xpu_compiler.dtypes import F32, I64
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.node import Node, Region
from xpu_compiler.graph.rewrite import Rule
from xpu_compiler.sizes import Size


def _looped(b: Builder, node: Node, operands: Sequence[Node]) -> Sequence[Node] | None:
    if node.op != "grouped_dot":
        return None
    by_rows = node.rank == 2
    length = operands[0].shape[0 if by_rows else 1]

    def step(b: Builder, group: Size, result: Node, start: Node, lhs: Node, rhs: Node, counts: Node) -> list[Node]:
        number, zero = b.size(group, I64), b.constant(0, I64)
        count = b.convert(b.reshape(b.dynamic_slice(counts, [number], (1,)), ()), I64)
        count = b.apply("minimum", count, b.apply("subtract", b.size(length, I64), start))
        symbol, size = b.symbols.fresh()
        b.add_tuple("read_sizes", (count,), (), symbols=(symbol,), effect=True)
        if by_rows:
            lhs = b.dynamic_slice(lhs, [start, zero], (size, lhs.shape[1]))
            rhs = b.reshape(b.dynamic_slice(rhs, [number, zero, zero], (1, *rhs.shape[1:])), rhs.shape[1:])
        else:
            lhs = b.dynamic_slice(lhs, [zero, start], (lhs.shape[0], size))
            rhs = b.dynamic_slice(rhs, [start, zero], (size, rhs.shape[1]))
        part = b.dot(lhs, rhs, 0, 1, F32, **node.attrs)
        part, corner = (part, [start, zero]) if by_rows else (b.reshape(part, (1, *part.shape)), [number, zero, zero])
        return [b.update(result, part, corner), b.apply("add", start, count)]

    first = b.constant(0, F32, node.shape) if by_rows else b.empty(F32, node.shape)
    return repeat(b, sizes.typical(operands[2].count), [first, b.constant(0, I64)], step, *operands)[:1]


def loop_over_groups(region: Region) -> Rule | None:
    return _looped if any(node.op == "grouped_dot" for node in region.nodes()) else None
