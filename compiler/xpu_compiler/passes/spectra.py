"""Moves `eigh` and `svd` from the host's LAPACK to the device.

A GPU takes them all, since a host call stalls its queue. On the CPU device they move if the estimate favours that.
"""

from collections.abc import Sequence

from xpu_compiler import cost, sizes
from xpu_compiler.decompositions import jacobi, spectra
from xpu_compiler.dtypes import arithmetic_type
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.node import Node, Region
from xpu_compiler.graph.rewrite import Rule
from xpu_compiler.host_functions import SPECTRA
from xpu_compiler.target import Target

_HOST_CALL_NS = 20_000  # for each matrix
_HOST_INSTRUCTIONS = 3  # for each of rows * columns², with LAPACK's tuned products
_OUR_INSTRUCTIONS = 30
_LONGEST_TINY = 64
_BISECTION_INSTRUCTIONS = 30  # for each bit of each root, and each pole


def _is_faster_on_device(a: Node, target: Target, singular: bool) -> bool:
    *batch, rows, columns = map(sizes.typical, a.shape)
    count, short, long = sizes.product(batch), min(rows, columns), max(rows, columns)
    if jacobi.suits(arithmetic_type(a.dtype), short, singular=singular) and long <= _LONGEST_TINY:
        return True
    cube, bits = count * long * short * short, 8 * a.dtype.itemsize
    bisections = count * sizes.round_up(short, target.rates.lanes) * 2 * short * bits * _BISECTION_INSTRUCTIONS
    ours = cost.Work(instructions=_OUR_INSTRUCTIONS * cube + bisections, launches=4 * short + 40)
    host = cost.time_of(target, cost.Work(instructions=_HOST_INSTRUCTIONS * cube)) + 1000 * _HOST_CALL_NS * count
    return sizes.less(cost.time_of(target, ours), host) == 1


def _moves(node: Node, target: Target) -> bool:
    if node.op != "host_call" or node.attrs["function"] not in SPECTRA:
        return False
    (a,) = node.operands
    is_ordered = any(sizes.is_nonnegative(sign * (a.shape[-2] - a.shape[-1])) for sign in (1, -1))
    singular = node.attrs["function"] == "svd"
    is_known = not singular or is_ordered
    return is_known and a.count != 0 and (target.family == "gpu" or _is_faster_on_device(a, target, singular))


def _on_device(b: Builder, node: Node, a: Node) -> list[Node]:
    config, a = node.attrs["config"], b.convert(a, arithmetic_type(a.dtype))
    if node.attrs["function"] == "eigh":
        results, axes = list(spectra.eigh(b, a, lower=config["lower"])), [-1, -1]
    else:
        results = spectra.svd(b, a, with_vectors=config["compute_uv"], full_matrices=config["full_matrices"])
        axes = [-1, -1, -2]
    subsets = []
    for x, axis, wanted in zip(results, axes, node.results):
        starts = [config["first"] if other == x.rank + axis else 0 for other in range(x.rank)]
        subsets.append(b.convert(b.slice(x, starts, wanted.shape), wanted.dtype))
    return subsets


def move_spectra(region: Region, target: Target) -> Rule | None:
    moving = {node for node in region.nodes() if _moves(node, target)}

    def rule(b: Builder, node: Node, operands: Sequence[Node]) -> Sequence[Node] | None:
        return _on_device(b, node, operands[0]) if node in moving else None

    return rule if moving else None
