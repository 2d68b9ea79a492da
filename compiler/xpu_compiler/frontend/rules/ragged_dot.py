"""`lax.ragged_dot`, as jax_xpu lowers it. Its operands are those of a `grouped_dot`."""

from collections.abc import Sequence

from xpu_compiler.decompositions.arrays import index_type
from xpu_compiler.dtypes import BF16, F16, F32, I32, I64
from xpu_compiler.errors import CompileError
from xpu_compiler.frontend.op import Op, rule
from xpu_compiler.graph.node import Node

_MOST_GROUPS = 2048  # each program holds all their sizes


@rule("composite:jax_xpu.ragged_dot")
def _ragged_dot(op: Op) -> Node | Sequence[Node]:
    if [x.rank for x in op.operands] not in ([2, 3, 1], [2, 2, 1]) or not op.operands[2].dtype.is_integer:
        raise CompileError("it takes a matrix, a matrix or a stack of them, and a vector of integer sizes")
    b, (lhs, rhs, counts) = op.b, op.operands
    (m, k), (groups,), n = lhs.shape, counts.shape, rhs.shape[-1]
    are_floats = {lhs.dtype, rhs.dtype, op.result_dtype()} <= {F16, BF16, F32}
    if not (are_floats and isinstance(groups, int) and 1 < groups <= _MOST_GROUPS) or {0, 1} & {m, k, n}:
        return op.scope.call(op.attribute("decomposition").value, op.operands)
    by_rows = rhs.rank == 3
    op.require_equal(rhs.shape[:-1], (groups, k) if by_rows else (k,))
    length, wide = m if by_rows else k, I32 if counts.dtype is I32 and index_type(m if by_rows else k) is I32 else I64
    counts = b.apply("minimum", b.apply("maximum", b.convert(counts, wide), 0), b.size(length, wide))
    operands = [b.convert(x, lhs.dtype if lhs.dtype is rhs.dtype else F32) for x in (lhs, rhs)]
    allow_tf32 = bool(op.attribute("composite_attributes")["allow_tf32"].value)
    shape = (m, n) if by_rows else (groups, m, n)
    return b.convert(b.add("grouped_dot", (*operands, counts), F32, shape, allow_tf32=allow_tf32), op.result_dtype())
