"""Attention and its gradients: each program loops over tiles of scores that it computes and never stores."""

import math
from collections.abc import Callable, Sequence

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.source import Tile
from xpu_compiler.dtypes import F32
from xpu_compiler.graph.index import Index, Position, Var
from xpu_compiler.graph.loops import product_operands
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.trace import Trace
from xpu_compiler.program import Command, Launch
from xpu_compiler.schedules.gpu import matrix
from xpu_compiler.schedules.gpu.attention_tiles import attention_tiles
from xpu_compiler.schedules.gpu.masked_tiles import Bounds, MaskAnalysis
from xpu_compiler.schedules.table import candidates, power_of_two, schedule
from xpu_compiler.schedules.tiles import AttentionTiles

_LEAST_SIDE = 16  # of an operand of tl.dot


def padded(var: Var) -> int:
    return max(power_of_two(sizes.typical(var.extent)), _LEAST_SIDE)


def products_of(job: Job, anchor: Node) -> list[tuple[Node, Position]]:
    trace = Trace({read.node for read in job.group.reads[anchor]})
    trace.read(anchor.operands[0], anchor.attrs["positions"][0])
    return list(trace.products)


def skipped_by(job: Job) -> list[Index]:
    """The bounds outside which no anchor of the group gains anything."""
    analysis = MaskAnalysis(job.group.inlined, job.group.axes[1], job.group.inner[0])

    def bounds(anchor: Node) -> Bounds:
        if anchor.attrs["kind"] == "maximum":
            return frozenset()
        find = analysis.hiding if anchor.attrs["kind"] == "softmax" else analysis.zeroing
        return find(anchor.operands[0], anchor.attrs["positions"][0])

    return sorted(frozenset.intersection(*map(bounds, job.group.anchors)), key=repr)


class _Attention:
    def __init__(self, job: Job, tiles: AttentionTiles) -> None:
        self.job, self.tiles, self.w = job, tiles, matrix.writer(job)
        self.batch, self.row, self.depth = job.group.axes
        (self.column,) = job.group.inner
        self.products = {anchor: products_of(job, anchor) for anchor in job.group.anchors}
        self._loaded: dict[object, Tile] = {}

    def _bind_whole(self, var: Var, axis: int) -> None:
        self.w.bind(var, self.w.lanes(padded(var), axis, 2), masked=var.extent != padded(var))

    def _bind_columns(self, start: Tile, axis: int) -> None:
        ragged = self.column.extent % self.tiles.columns != 0
        self.w.bind(self.column, start, self.w.lanes(self.tiles.columns, axis, 2), masked=ragged)

    def _sides(self, product: tuple[Node, Position]) -> tuple[Var, Sequence[tuple[Node, Position]]]:
        """The summed variable, and the operands with the one that follows the rows first."""
        feature, sides = product_operands(*product)
        first, second = ({var for index in position for var in index.variables()} for _, position in sides)
        return feature, sides[::-1] if self.row in second or self.column in first else sides

    def _row_operand(self, product: tuple[Node, Position]) -> Tile:
        feature, sides = self._sides(product)
        self._bind_whole(feature, 1)
        return matrix.operand_tile(self.w, *sides[0], (self.tiles.rows, padded(feature)), [feature])

    def _column_operand(self, product: tuple[Node, Position]) -> Tile:
        feature, sides = self._sides(product)
        self._bind_whole(feature, 0)
        tile = matrix.operand_tile(self.w, *sides[1], (padded(feature), self.tiles.columns), [feature])
        if feature.extent == self.depth.extent and (read := self.w.plain_read(*sides[1])):
            self._loaded[read.node, read.offset.substitute({feature: Index({self.depth: 1})})] = tile
        return tile

    def _value_operand(self, anchor: Node, start: Tile) -> Tile:
        w, side = self.w, (anchor.operands[1], anchor.attrs["positions"][1])
        shape = (self.tiles.columns, padded(self.depth))
        # The gradients multiply by what they have just loaded for the scores. On Xe a transpose costs more than a load.
        if w.target.backend == "cuda" and (known := self._loaded.get(w.plain_read(*side))):
            return w.emit(f"tl.trans({known})", known.dtype, shape)
        self._bind_columns(start, 0)
        self._bind_whole(self.depth, 1)
        return matrix.operand_tile(w, *side, shape, [self.column])

    def _scores(self, anchor: Node, start: Tile) -> Tile:
        w, shape = self.w, (self.tiles.rows, self.tiles.columns)
        self._bind_columns(start, 1)
        for product in self.products[anchor]:
            operands = self._row_operand(product), self._column_operand(product)
            w.define(product[0], matrix.dot(w, *operands, matrix.zeros(w, shape, F32), product[0].attrs["allow_tf32"]))
        scores = w.value(anchor.operands[0], anchor.attrs["positions"][0])
        beyond = elementwise.literal(w, 0 if anchor.attrs["kind"] in ("add", "dot") else -math.inf, F32)
        return w.broadcast(elementwise.masked(w, scores, w.masks_of(self.column), beyond), shape)

    def _add_product(self, anchor: Node, weights: Tile, total: Tile, start: Tile) -> Tile:
        values = self._value_operand(anchor, start)
        weights = elementwise.convert(self.w, weights, values.dtype)
        return matrix.dot(self.w, weights, values, total, anchor.attrs["allow_tf32"])

    def _state(self, stem: str, value: float, width: int | None = None) -> Tile:
        shape = (self.tiles.rows, width) if width else (self.tiles.rows,)
        return self.w.variable(stem, self.w.broadcast(elementwise.literal(self.w, value, F32), shape))

    def _per_row(self, code: str) -> Tile:
        return self.w.emit(f"({code})[:, None]", F32, (self.tiles.rows, 1))

    def _softmax(self, anchor: Node) -> tuple[Callable[[Tile], None], Callable[[], list[Tile]]]:
        w, rows = self.w, (self.tiles.rows,)
        peak, total = self._state("peak", -math.inf), self._state("total", 0)
        weighted = self._state("weighted", 0, padded(self.depth)) if len(anchor.operands) > 1 else None

        def exp(code: str, shape: tuple[int, ...]) -> Tile:
            return elementwise.apply(
                w, "exponential", w.emit(code, F32, shape), approximate=anchor.attrs["approximate"]
            )

        def step(start: Tile) -> None:
            scores = self._scores(anchor, start)
            new_peak = w.emit(f"tl.maximum({peak}, tl.max({scores}, 1))", F32, rows)  # a NaN shows in the total
            shift = w.emit(f'tl.where({new_peak} == float("-inf"), 0.0, {new_peak})', F32, rows)
            weights, decay = exp(f"{scores} - {shift}[:, None]", scores.shape), exp(f"{peak} - {shift}", rows)
            w.assign(total, f"{total} * {decay} + tl.sum({weights}, 1)")
            w.assign(peak, new_peak)
            if weighted:
                decayed = w.emit(f"{weighted} * {decay}[:, None]", F32, weighted.shape)
                w.assign(weighted, self._add_product(anchor, weights, decayed, start))

        def results() -> list[Tile]:
            has_nan = f'({total} != {total}) & ({peak} != float("inf"))'
            is_empty = f"{w.extent(self.column)} == 0"
            stats = f"tl.where({has_nan}, {total}, {peak})", f"tl.where({is_empty}, 0.0, {total} + ({peak} - {peak}))"
            tiles = list(map(self._per_row, stats))
            if weighted:
                scale = self._per_row(f"tl.where({is_empty}, 0.0, 1.0 / {total})")
                tiles.append(w.emit(f"{weighted} * {scale}", F32, weighted.shape))
            return tiles

        return step, results

    def _sink(self, anchor: Node) -> tuple[Callable[[Tile], None], Callable[[], list[Tile]]]:
        """Starts an anchor's state. Returns what each trip does to it, and what gives its results."""
        w, kind = self.w, anchor.attrs["kind"]
        if kind == "softmax":
            return self._softmax(anchor)
        if kind == "dot":
            product = self._state("total", 0, padded(self.depth))
            return (
                lambda start: w.assign(product, self._add_product(anchor, self._scores(anchor, start), product, start)),
                lambda: [product],
            )
        total = self._state("total", 0 if kind == "add" else -math.inf)
        combine = elementwise.combiner_function(w, [F32], lambda s, x, y: [elementwise.apply(s, kind, *x, *y)])
        return (
            lambda start: w.assign(
                total, f"{combine}({total}, tl.reduce({self._scores(anchor, start)}, 1, {combine}))"
            ),
            lambda: [self._per_row(total.code)],
        )

    def _column_range(self, bounds: Sequence[Index], first_row: Tile | None) -> tuple[Tile | None, Tile]:
        w, first, last = self.w, None, self.w.extent(self.column)
        for bound in bounds:
            reach = w.size(("reach", bound.terms[self.row]), bound.offset, "reach", hinted=False)
            if bound.terms[self.row] == 1:
                last = w.scalar(f"tl.minimum({last}, {first_row} + {self.tiles.rows} + {reach})")
            else:
                first = w.scalar(f"tl.maximum({first_row} - {reach}, 0) // {self.tiles.columns} * {self.tiles.columns}")
        return first, last

    def launch(self) -> Launch:
        w, tiles, bounds = self.w, self.tiles, skipped_by(self.job)
        number, first_row = w.split_program((self.batch, 1), (self.row, tiles.rows))
        if any(bound.terms[self.row] == 1 for bound in bounds):  # the longest loops start first
            first_row = w.scalar(f"({w.extent(self.row)} - 1) // {tiles.rows} * {tiles.rows} - {first_row}")
        w.bind(self.batch, number, masked=False)
        w.bind(self.row, first_row, w.lanes(tiles.rows, 0, 2))
        for products in self.products.values():
            for product in products:
                self._row_operand(product)  # loaded once, before the loop
        for node, offset in self.job.group.loads:
            if {*offset.variables()} <= {self.batch, self.row}:
                w.load(node, offset)  # Triton moves no load out of a loop
        sinks = [self._sink(anchor) for anchor in self.job.group.anchors]
        with w.loop("column_start", *self._column_range(bounds, first_row), tiles.columns) as start:
            for step, _ in sinks:
                step(start)
        if self.depth.extent != 1:
            self._bind_whole(self.depth, 1)
        for anchor, (_, results) in zip(self.job.group.anchors, sinks):
            for value, tile in zip(anchor.values, results(), strict=True):
                w.define(value, tile)
        w.store_outputs(self.job.group.outputs)
        programs = self.batch.extent * sizes.ceildiv(self.row.extent, tiles.rows)
        note = [("row", tiles.rows), ("column", tiles.columns)]
        return w.launch(
            programs, tiles.warps, tiles.lanes, num_stages=tiles.stages, grf_mode=tiles.grf_mode, tiles=note
        )


@schedule("attention")
def _schedule(job: Job) -> Sequence[Command]:
    return candidates(job, [[_Attention(job, tiles).launch()] for tiles in attention_tiles(job)])
