"""Takes a very long sum over several axes along its last axis first, where its terms tell those axes apart.

As one run, each term would find its place by a division.
"""

from collections.abc import Sequence

from xpu_compiler import cost, sizes
from xpu_compiler.graph import index
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.loops import reduction_loops
from xpu_compiler.graph.node import Node, Region
from xpu_compiler.graph.rewrite import Rule
from xpu_compiler.graph.trace import IN_MEMORY, Trace
from xpu_compiler.target import Target

_LEAST_TERMS = 1 << 17  # no kernel holds so long a row
_LEAST_RUN = 512
_DIVISION_INSTRUCTIONS = 20


def _is_nested(node: Node, target: Target) -> bool:
    if node.op != "reduce" or node.attrs["kind"] != "add" or node.attrs["rank"] < 2 or node.dtype.bits < 32:
        return False
    (x,) = node.operands
    terms, run = sizes.typical(sizes.product(x.shape[node.rank :])), x.shape[-1]
    if terms < _LEAST_TERMS or not isinstance(run, int) or not _LEAST_RUN <= run < terms:
        return False
    dividing = cost.Work(instructions=x.count * _DIVISION_INSTRUCTIONS, launches=0)
    if sizes.typical(cost.time_of(target, dividing) - cost.time_of(target, cost.Work(launches=2))) < 0:
        return False
    loops, trace = reduction_loops(node), Trace(IN_MEMORY)
    trace.read(*loops.reads[0])
    return run in index.cuts_in([*(read.offset for read in trace.reads), *trace.indices], loops.axes[1])


def nest_sums(region: Region, target: Target) -> Rule | None:
    nested = {node for node in region.nodes() if _is_nested(node, target)}

    def nest(b: Builder, node: Node, operands: Sequence[Node]) -> Sequence[Node] | None:
        if node not in nested:
            return None
        rows = b.reduce("add", operands[0], [operands[0].rank - 1])
        return (b.reduce("add", rows, range(node.rank, rows.rank)),)

    return nest if nested else None
