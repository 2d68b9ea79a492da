"""Householder reflectors, with LAPACK's choice of signs."""

from xpu_compiler.dtypes import SIGNED
from xpu_compiler.schedules.routines.numbers import Number
from xpu_compiler.schedules.routines.writer import Writer


def scale_for(w: Writer, peak: Number, scale: Number) -> tuple[Number, Number]:
    """The best scale for a column whose largest element is `peak`, and whether `scale` was near enough to it."""
    best = w.where(peak > 0, peak.to_unit(), scale)
    return best, (scale <= best * 16.0) & (best <= scale * 1024.0)


class Reflector:
    """`I - tau v vᴴ`, whose adjoint takes a column to `head` and zeros.

    The column is `alpha` and a tail. `peak` is the tail's largest element, and `squares` the sum over the tail times
    `scale`. `v` is 1, and then the tail times `scale` times `to_vector`.
    """

    def __init__(self, w: Writer, alpha: Number, peak: Number, squares: Number, scale: Number) -> None:
        is_needed = peak.differs(0) | squares.differs(0)  # a NaN shows only in the sum
        is_needed = is_needed | alpha.imaginary.differs(0) if alpha.is_complex else is_needed
        scaled = alpha * scale
        norm = (scaled.square() + squares).root()
        is_negative = w.bitcast(alpha.real, SIGNED[w.real.bits]) < 0
        beta = w.where(is_negative, norm, -norm)
        self.head = w.where(is_needed, beta / scale, alpha)
        self.tau = w.where(is_needed, (beta - scaled) / beta, 0.0)
        self.to_vector = w.where(is_needed, w.full(1) / (scaled - beta), 0.0)
