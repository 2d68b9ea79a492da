"""Cholesky, triangular solves, QR and LU. 16-bit matrices are worked on in float32."""

from collections.abc import Sequence

from jaxlib.mlir.dialects import stablehlo

from xpu_compiler import sizes
from xpu_compiler.decompositions import linalg
from xpu_compiler.dtypes import arithmetic_type
from xpu_compiler.errors import CompileError
from xpu_compiler.frontend.op import Op, rule
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.scalar_functions import conjugate
from xpu_compiler.host_functions import LU_TARGET


def _widened(op: Op, x: Node, least_rank: int = 2) -> Node:
    if x.rank < least_rank or x.dtype.kind not in ("float", "complex"):
        raise CompileError(f"it takes floats or complex numbers of rank {least_rank} or more, but got {x.type_text}")
    return op.b.convert(x, arithmetic_type(x.dtype))


@rule("stablehlo.cholesky")
def _cholesky(op: Op) -> Node:
    b, a = op.b, _widened(op, op.operands[0])
    op.require_equal(a.shape[-1:], a.shape[-2:-1])
    if a.count == 0:
        return op.operands[0]
    factor = linalg.cholesky(b, a) if op.flag("lower") else linalg.adjoint(b, linalg.cholesky(b, linalg.adjoint(b, a)))
    return b.convert(factor, op.result_dtype())


@rule("stablehlo.triangular_solve")
def _triangular_solve(op: Op) -> Node:
    b, (a, rhs) = op.b, (_widened(op, x) for x in op.operands)
    form, on_left = stablehlo.TransposeAttr(op.attribute("transpose_a")).value, op.flag("left_side")
    # x @ a = rhs is aᵀ @ xᵀ = rhsᵀ.
    transposed = (form != "NO_TRANSPOSE") == on_left
    a = conjugate(b, a) if form == "ADJOINT" else a
    a = linalg.transpose(b, a) if transposed else a
    rhs = rhs if on_left else linalg.transpose(b, rhs)
    op.require_equal(a.shape, (*rhs.shape[:-1], rhs.shape[-2]))
    if rhs.count == 0:
        return op.operands[1]
    solve = linalg.solve_lower if op.flag("lower") != transposed else linalg.solve_upper
    x = solve(b, a, rhs, unit_diagonal=op.flag("unit_diagonal"))
    return b.convert(x if on_left else linalg.transpose(b, x), op.result_dtype())


@rule(f"custom_call:{LU_TARGET}")
def _lu(op: Op) -> Sequence[Node]:
    packed, pivots, order = linalg.lu(op.b, _widened(op, op.operands[0]))
    return op.b.convert(packed, op.result_dtype()), pivots, order


@rule("custom_call:Qr")
def _qr(op: Op) -> Sequence[Node]:
    packed, taus = linalg.qr(op.b, _widened(op, op.operands[0]))
    return [op.b.convert(x, op.result_dtype()) for x in (packed, op.b.reshape(taus, taus.shape[:-1]))]


@rule("custom_call:ProductOfElementaryHouseholderReflectors")
def _householder_product(op: Op) -> Node:
    packed, taus = _widened(op, op.operands[0]), _widened(op, op.operands[1], least_rank=1)
    op.require_equal(packed.shape[:-2], taus.shape[:-1])
    count, limit = taus.shape[-1], sizes.minimum(*packed.shape[-2:])
    op.require(1 - sizes.less(limit, count), "it has {0} factors for {1} reflectors", count, limit)
    product = linalg.householder_product(op.b, packed, op.b.reshape(taus, (*taus.shape, 1)))
    return op.b.convert(product, op.result_dtype())
