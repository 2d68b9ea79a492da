"""Float maxima and minima, accumulated as integers. Comparing floats, with NaN and signed zeros, has a long latency."""

from collections.abc import Sequence

from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.source import Source, Tile
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.dtypes import SIGNED
from xpu_compiler.graph.index import Var
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.simplify import identity_of
from xpu_compiler.schedules.accumulators import Accumulator, accumulator_for


def _flip(s: Source, bits: Tile) -> Tile:
    """Maps a float's bits to an integer of the same order, and back."""
    negative = f"({bits} >> {bits.dtype.bits - 1})"
    return s.emit(f"{bits} ^ ({negative} & {bits.dtype.limits[1]})", bits.dtype, bits.shape)


class _Extremum(Accumulator):
    def __init__(self, anchor: Node) -> None:
        super().__init__(anchor)
        (self._float,) = self.dtypes
        self.dtypes = [SIGNED[self._float.bits]]

    def _key(self, s: Source, x: Tile) -> Tile:
        return _flip(s, elementwise.bitcast(s, elementwise.convert(s, x, self._float), self.dtypes[0]))

    def identity(self, s: Source) -> list[Tile]:
        return [self._key(s, elementwise.literal(s, identity_of(self.anchor.attrs["kind"], self._float), self._float))]

    def operands(self, w: KernelWriter, axes: Sequence[Var] = ()) -> list[Tile]:
        (x,) = super().operands(w, axes)
        winner = self.dtypes[0].limits[self.anchor.attrs["kind"] == "maximum"]  # either limit is a NaN's key
        is_nan = elementwise.apply(w, "ne", x, x)
        return [elementwise.select(w, is_nan, elementwise.literal(w, winner, self.dtypes[0]), self._key(w, x))]

    def results(self, w: KernelWriter, state: Sequence[Tile]) -> Sequence[Tile]:
        return super().results(w, [elementwise.bitcast(w, _flip(w, state[0]), self._float)])


def cpu_accumulator_for(anchor: Node) -> Accumulator:
    is_extremum = anchor.attrs.get("kind") in ("maximum", "minimum") and anchor.dtype.is_float
    return _Extremum(anchor) if is_extremum else accumulator_for(anchor)
