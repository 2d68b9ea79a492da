"""`fft`."""

from jaxlib.mlir.dialects import stablehlo

from xpu_compiler.decompositions.arrays import move_back
from xpu_compiler.decompositions.fourier import transform
from xpu_compiler.dtypes import C64, C128, F32
from xpu_compiler.frontend.op import Op, rule
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.scalar_functions import conjugate, split_complex


@rule("stablehlo.fft")
def _fft(op: Op) -> Node:
    b, (x,), lengths = op.b, op.operands, op.integers("fft_length")
    kind, last = stablehlo.FftTypeAttr(op.attribute("fft_type")).value, x.rank - 1
    half = (*lengths[:-1], lengths[-1] and lengths[-1] // 2 + 1)
    batch = x.shape[: x.rank - len(lengths)]
    op.require_equal(x.shape[len(batch) :], half if kind == "IRFFT" else lengths)
    if x.count == 0:
        return b.constant(0, op.result_dtype(), batch + (half if kind == "RFFT" else lengths))

    x = b.reshape(x, batch + (half if kind == "IRFFT" else lengths))
    x, sign = b.convert(x, C64 if x.dtype in (F32, C64) else C128), 1 if kind.startswith("I") else -1
    if kind != "IRFFT":
        x = transform(b, x, sign)
        x = b.slice_axis(x, last, 0, half[-1]) if kind == "RFFT" else x
    for axis in range(len(batch), last):
        x = move_back(b, transform(b, b.move_last(x, [axis]), sign), axis)
    if kind != "IRFFT":
        return x
    missing = lengths[-1] - half[-1]
    mirrored = conjugate(b, b.slice_axis(x, last, missing, missing, -1))
    return split_complex(b, [transform(b, b.concatenate([x, mirrored], last), sign)])[0]
