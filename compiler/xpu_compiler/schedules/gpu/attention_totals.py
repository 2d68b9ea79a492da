"""What an attention kernel keeps for each row, and how the parts that several programs found for one row are merged."""

import math
from collections.abc import Callable, Sequence

import ml_dtypes

from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.source import Tile, TileShape
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.dtypes import F32, DType
from xpu_compiler.graph.node import Node
from xpu_compiler.schedules.gpu import matrix
from xpu_compiler.schedules.sums import Sum

_CHAINS = 4  # weights differ, so their roundings mostly cancel, and a chain may be this much longer than a gemm's
_LEAST_COLUMNS = 16  # of a tile


def _exp(w: KernelWriter, anchor: Node, code: str, shape: TileShape) -> Tile:
    return elementwise.apply(w, "exponential", w.emit(code, F32, shape), approximate=anchor.attrs["approximate"])


def _shift(w: KernelWriter, peak: Tile) -> Tile:
    return w.emit(f'tl.where({peak} == float("-inf"), 0.0, {peak})', F32, peak.shape)


def _rounded_to(w: KernelWriter, weights: Tile, dtype: DType) -> Tile:
    """In f32, with the digits of `dtype`. Two multiply-adds are quicker than converting there and back."""
    dropped = float(1 << (ml_dtypes.finfo(F32.numpy).nmant - ml_dtypes.finfo(dtype.numpy).nmant))
    return w.emit(f"tl.fma({weights}, {-dropped}, tl.fma({weights}, {dropped}, {weights}))", F32, weights.shape)


def _exact_maximum(w: KernelWriter) -> str:
    return elementwise.combiner_function(w, [F32], lambda s, x, y: [elementwise.apply(s, "maximum", *x, *y)])


class Totals:
    """Those of one anchor, in the order of its values: a maximum, a sum, a product, or a softmax's two or three."""

    def __init__(self, w: KernelWriter, anchor: Node, rows: int, depth: int) -> None:
        self._w, self._anchor, self._rows, kind = w, anchor, rows, anchor.attrs["kind"]
        lowest = w.broadcast(elementwise.literal(w, -math.inf, F32), (rows,))
        self.peak = w.variable("peak", lowest) if kind in ("maximum", "softmax") else None
        self._weight = self._sum((rows,), _LEAST_COLUMNS) if kind in ("add", "softmax") else None
        self._product = self._sum((rows, depth), 1) if len(anchor.operands) > 1 else None
        rounds_weights = len(anchor.operands) == 2 and anchor.operands[1].dtype is not F32
        self._rounded = self._sum((rows,), _LEAST_COLUMNS) if anchor.attrs["is_mean"] and rounds_weights else None

    def _sum(self, shape: TileShape, terms_at_once: int) -> Sum:
        job = self._w.job
        chain = matrix.longest_chain(job, self._anchor) * _CHAINS * terms_at_once
        return Sum(self._w, F32, shape, compensated=not job.size_class.at_most(job.group.inner[0].extent, chain))

    def _exact_peak(self, scores: Tile) -> str:
        maximum = _exact_maximum(self._w)
        return f"{maximum}({self.peak}, tl.reduce({scores}, 1, {maximum}))"

    def add(self, scores: Tile, load_values: Callable[[], Sequence[Tile]]) -> None:
        w, anchor, peak = self._w, self._anchor, self.peak
        if peak and self._weight:
            # The quick maximum skips a NaN. That shows in the total, unless an infinity hides it there.
            quick = f"tl.maximum({peak}, tl.max({scores}, 1))"
            new_peak = w.emit(self._exact_peak(scores) if anchor.attrs["shows_maximum"] else quick, F32, peak.shape)
            shift = _shift(w, new_peak)
            scores = _exp(w, anchor, f"{scores} - {shift}[:, None]", scores.shape)
            decay = _exp(w, anchor, f"{peak} - {shift}", peak.shape)
            w.assign(peak, new_peak)
            for total in filter(None, (self._weight, self._rounded)):
                total.scale(decay)
            if self._product:
                self._product.scale(f"{decay}[:, None]")
        elif peak:
            w.assign(peak, self._exact_peak(scores))
        if self._weight:
            self._weight.add(f"tl.sum({scores}, 1)")
        if self._product:
            values, recent = load_values(), self._product.recent
            count, dtype = len(values), values[0].dtype
            if self._rounded:
                scores = _rounded_to(w, scores, dtype)
                self._rounded.add(f"tl.sum({scores}, 1)")
            weights = matrix.in_parts(w, scores, count) if count > 1 else [elementwise.convert(w, scores, dtype)]
            w.assign(recent, matrix.dot_of_parts(w, weights, values, recent, anchor.attrs["allow_tf32"]))
            self._product.carry()

    def tiles(self) -> list[Tile]:
        per_row = filter(None, (self.peak, self._weight and self._weight.value()))
        columns = [self._w.emit(f"{x}[:, None]", F32, (self._rows, 1)) for x in per_row]
        products = [self._product.value()] if self._product else []
        if self._rounded:  # so that what all values share, which a gradient cancels, comes out exactly
            rounded = f"{self._rounded.value()}[:, None]"
            correction = f"tl.where({rounded} == 0, 1.0, {columns[1]} / {rounded})"
            products = [self._w.emit(f"{x} * {correction}", F32, x.shape) for x in products]
        return columns + products


def merged(w: KernelWriter, anchor: Node, parts: Sequence[Tile], is_part: Sequence[Tile]) -> list[Tile]:
    """The totals of one row, from tiles that have a row for each part, and zeros where there is none."""

    def over_parts(code: str, like: Tile) -> Tile:
        return w.emit(f"{code}[None, :]", F32, (1, like.shape[1]))

    if anchor.attrs["kind"] in ("add", "dot"):
        return [over_parts(f"tl.sum({x}, 0)", x) for x in parts]
    peaks = elementwise.masked(w, parts[0], is_part, elementwise.literal(w, -math.inf, F32))
    peak = over_parts(f"tl.reduce({peaks}, 0, {_exact_maximum(w)})", peaks)
    decay = _exp(w, anchor, f"{peaks} - {_shift(w, peak)}", peaks.shape)
    return [peak, *(over_parts(f"tl.sum({x} * {decay}, 0)", x) for x in parts[1:])]


def define_results(w: KernelWriter, anchor: Node, totals: Sequence[Tile]) -> None:
    if anchor.attrs["kind"] == "softmax":
        peak, total, *products = totals
        has_nan = f'({total} != {total}) & ({peak} != float("inf"))'
        is_empty = f"{w.extent(w.group.inner[0])} == 0"
        scale = w.emit(f"tl.where({is_empty}, 0.0, 1.0 / {total})", F32, total.shape)
        totals = [
            w.emit(f"tl.where({has_nan}, {total}, {peak})", F32, peak.shape),
            w.emit(f"tl.where({is_empty}, 0.0, {total} + ({peak} - {peak}))", F32, total.shape),
            *(w.emit(f"{x} * {scale}", F32, x.shape) for x in products),
        ]
    for value, tile in zip(anchor.values, totals, strict=True):
        w.define(value, tile)
