"""`fft`."""

from jaxlib.mlir.dialects import stablehlo

from xpu_compiler.decompositions.fourier import from_real, to_real, transform
from xpu_compiler.frontend.op import Op, rule
from xpu_compiler.graph.node import Node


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
    x, sign = from_real(b, x) if kind == "RFFT" else x, 1 if kind.startswith("I") else -1
    for axis in reversed(range(len(batch), last if kind.endswith("RFFT") else x.rank)):
        x = transform(b, x, axis, sign)
    return to_real(b, x, lengths[-1]) if kind == "IRFFT" else x
