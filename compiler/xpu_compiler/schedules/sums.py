"""Sums whose error does not grow with their length."""

from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.source import Source, Tile, TileShape
from xpu_compiler.dtypes import DType
from xpu_compiler.sizes import Size

# Additions in a row that may go without compensation. Equal terms round the same way each time, so n of them can be off
# by n / 4 units in the last place.
LONGEST_CHAIN = 256


def is_long(job: Job, terms: Size) -> bool:
    return not job.size_class.at_most(terms, LONGEST_CHAIN)


class Sum:
    """A running sum. Terms may also be added to `recent` directly, with a `carry` after every chain of them."""

    def __init__(self, s: Source, dtype: DType, shape: TileShape, *, compensated: bool) -> None:
        self._s = s
        zero = s.broadcast(elementwise.literal(s, 0, dtype), shape)
        self.recent = s.variable("total", zero)
        self._settled = s.variable("settled", zero) if compensated and dtype.is_float else None

    def carry(self) -> None:
        """Moves `recent` to the settled part, and leaves behind what that addition lost."""
        if self._settled:
            total, lost = add_exactly(self._s, self._settled, self.recent)
            self._s.assign(self.recent, lost)
            self._s.assign(self._settled, total)

    def add(self, term: Tile | str) -> None:
        self._s.assign(self.recent, f"{self.recent} + {term}")
        self.carry()

    def scale(self, factor: Tile | str) -> None:
        for part in filter(None, (self.recent, self._settled)):
            self._s.assign(part, f"{part} * {factor}")

    def value(self) -> Tile:
        return elementwise.apply(self._s, "add", self._settled, self.recent) if self._settled else self.recent


def add_exactly(s: Source, large: Tile, small: Tile) -> tuple[Tile, Tile]:
    """The rounded sum, and what it lacks. That is 0 where the sum is not finite, or an infinity would turn into NaN."""
    total = elementwise.apply(s, "add", large, small)
    lost = f'tl.where(tl.abs({total}) < float("inf"), {small} - ({total} - {large}), 0)'
    return total, s.emit(lost, total.dtype, total.shape, "lost")
