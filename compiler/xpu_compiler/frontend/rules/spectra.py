"""`eigh` and `svd`. They are imported as host calls, which `passes.spectra` moves to the device."""

from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.errors import CompileError
from xpu_compiler.frontend.op import Op, rule
from xpu_compiler.frontend.rules.host import host_call
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.scalar_functions import part_type
from xpu_compiler.host_functions import SPECTRA
from xpu_compiler.sizes import Shape

_Result = tuple[Shape, int]  # the sides of one matrix's whole result, and which of them `first` takes a subset of


def _matrices(op: Op) -> Node:
    (a,) = op.operands
    if a.rank < 2 or a.dtype.kind not in ("float", "complex"):
        raise CompileError(f"it takes floats or complex numbers of rank 2 or more, but got {a.type_text}")
    return a


def _checked(op: Op, results: Sequence[Node], wholes: Sequence[_Result]) -> Sequence[Node]:
    a, first = op.operands[0], results[0].operands[0].attrs["config"]["first"]
    if type(first) is not int or first < 0:
        raise CompileError(f"its subset cannot start at {first}")
    for x, (sides, axis) in zip(results, wholes, strict=True):
        if x.dtype is not (a.dtype if len(sides) == 2 else part_type(a.dtype)):
            raise CompileError(f"it cannot make {x.type_text} of {a.type_text}")
        count = x.shape[a.rank - 2 + axis]
        op.require_equal(x.shape, (*a.shape[:-2], *sides[:axis], count, *sides[axis + 1 :]))
        op.require(1 - sizes.less(sides[axis], first + count), "it has {0} values, not {1}", sides[axis], first + count)
    return results


@rule(f"custom_call:{SPECTRA['eigh']}")
def _eigh(op: Op) -> Sequence[Node]:
    rows, columns = _matrices(op).shape[-2:]
    op.require_equal((rows,), (columns,))
    results = host_call(op, "eigh", required=("first", "lower"))
    return _checked(op, results, [((rows, rows), 1), ((rows,), 0)])


@rule(f"custom_call:{SPECTRA['svd']}")
def _svd(op: Op) -> Sequence[Node]:
    rows, columns = _matrices(op).shape[-2:]
    results = host_call(op, "svd", required=("first", "compute_uv", "full_matrices"))
    count, config = sizes.minimum(rows, columns), results[0].operands[0].attrs["config"]
    left, right = (rows, columns) if config["full_matrices"] else (count, count)
    vectors: list[_Result] = [((rows, left), 1), ((right, columns), 0)] if config["compute_uv"] else []
    return _checked(op, results, [((count,), 0), *vectors])
