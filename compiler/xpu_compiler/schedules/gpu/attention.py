"""Attention and its gradients: each program loops over tiles of scores that it computes and never stores."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.index_writer import Masks
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.source import Tile
from xpu_compiler.dtypes import F32, I32
from xpu_compiler.graph.access import beneath_views
from xpu_compiler.graph.index import Index, Position, Var
from xpu_compiler.graph.loops import product_operands
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.trace import Trace
from xpu_compiler.program import Command, Launch
from xpu_compiler.schedules.gpu import matrix
from xpu_compiler.schedules.gpu.attention_tiles import attention_tiles
from xpu_compiler.schedules.gpu.masked_tiles import Bounds, MaskAnalysis, Proviso
from xpu_compiler.schedules.sums import Sum
from xpu_compiler.schedules.table import candidates, power_of_two, schedule
from xpu_compiler.schedules.tiles import AttentionTiles

_LEAST_SIDE = 16  # of an operand of tl.dot
_CHAINS = 4  # weights differ, so their roundings mostly cancel, and a chain may be this much longer than a gemm's
_CHECKED_COLUMNS = 512


def padded(var: Var) -> int:
    return max(power_of_two(sizes.typical(var.extent)), _LEAST_SIDE)


def products_of(job: Job, anchor: Node) -> list[tuple[Node, Position]]:
    trace = Trace({read.node for read in job.group.reads[anchor]})
    trace.read(anchor.operands[0], anchor.attrs["positions"][0])
    return list(trace.products)


def skipped_by(job: Job) -> tuple[list[Index], list[Proviso]]:
    """The bounds outside which no anchor of the group gains anything, and what that rests on."""
    analysis = MaskAnalysis(job.group.inlined, job.group.axes[1], job.group.inner[0])

    def bounds(anchor: Node) -> Bounds:
        if anchor.attrs["kind"] == "maximum":
            return frozenset()
        find = analysis.hiding if anchor.attrs["kind"] == "softmax" else analysis.zeroing
        return find(anchor.operands[0], anchor.attrs["positions"][0])

    shared = sorted(frozenset.intersection(*map(bounds, job.group.anchors)), key=repr)
    return shared, list(analysis.provisos) if shared else []


class _Attention:
    def __init__(self, job: Job, tiles: AttentionTiles) -> None:
        self.job, self.tiles, self.w = job, tiles, matrix.writer(job)
        self.batch, self.row, self.depth = job.group.axes
        (self.column,) = job.group.inner
        self.products = {anchor: products_of(job, anchor) for anchor in job.group.anchors}
        self._loaded: dict[object, Tile] = {}
        self._peaks: list[Tile] = []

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

    def _add_product(self, anchor: Node, weights: Tile, total: Sum, start: Tile) -> None:
        values = self._value_operand(anchor, start)
        weights = elementwise.convert(self.w, weights, values.dtype)
        self.w.assign(total.recent, matrix.dot(self.w, weights, values, total.recent, anchor.attrs["allow_tf32"]))
        total.carry()

    def _running_maximum(self, stem: str) -> Tile:
        return self.w.variable(stem, self.w.broadcast(elementwise.literal(self.w, -math.inf, F32), (self.tiles.rows,)))

    def _sum(self, anchor: Node, width: int | None = None) -> Sum:
        """Of a product, which adds its terms one by one, or else of whole tiles."""
        chain = matrix.longest_chain(self.job, anchor) * _CHAINS
        is_long = not self.job.size_class.at_most(self.column.extent, chain * (1 if width else _LEAST_SIDE))
        return Sum(self.w, F32, (self.tiles.rows, width) if width else (self.tiles.rows,), compensated=is_long)

    def _per_row(self, code: str) -> Tile:
        return self.w.emit(f"({code})[:, None]", F32, (self.tiles.rows, 1))

    def _softmax(self, anchor: Node) -> tuple[Callable[[Tile], None], Callable[[], list[Tile]]]:
        w, rows = self.w, (self.tiles.rows,)
        peak, weight = self._running_maximum("peak"), self._sum(anchor)
        weighted = self._sum(anchor, padded(self.depth)) if len(anchor.operands) > 1 else None
        self._peaks.append(peak)

        def exp(code: str, shape: tuple[int, ...]) -> Tile:
            return elementwise.apply(
                w, "exponential", w.emit(code, F32, shape), approximate=anchor.attrs["approximate"]
            )

        def step(start: Tile) -> None:
            scores = self._scores(anchor, start)
            new_peak = w.emit(f"tl.maximum({peak}, tl.max({scores}, 1))", F32, rows)  # a NaN shows in the total
            shift = w.emit(f'tl.where({new_peak} == float("-inf"), 0.0, {new_peak})', F32, rows)
            weights, decay = exp(f"{scores} - {shift}[:, None]", scores.shape), exp(f"{peak} - {shift}", rows)
            weight.scale(decay)
            weight.add(f"tl.sum({weights}, 1)")
            w.assign(peak, new_peak)
            if weighted:
                weighted.scale(f"{decay}[:, None]")
                self._add_product(anchor, weights, weighted, start)

        def results() -> list[Tile]:
            total = weight.value()
            has_nan = f'({total} != {total}) & ({peak} != float("inf"))'
            is_empty = f"{w.extent(self.column)} == 0"
            stats = f"tl.where({has_nan}, {total}, {peak})", f"tl.where({is_empty}, 0.0, {total} + ({peak} - {peak}))"
            tiles = list(map(self._per_row, stats))
            if weighted:
                scale = self._per_row(f"tl.where({is_empty}, 0.0, 1.0 / {total})")
                tiles.append(w.emit(f"{weighted.value()} * {scale}", F32, weighted.recent.shape))
            return tiles

        return step, results

    def _sink(self, anchor: Node) -> tuple[Callable[[Tile], None], Callable[[], list[Tile]]]:
        """Starts an anchor's state. Returns what each trip does to it, and what gives its results."""
        w, kind = self.w, anchor.attrs["kind"]
        if kind == "softmax":
            return self._softmax(anchor)
        if kind == "dot":
            product = self._sum(anchor, padded(self.depth))
            return lambda start: self._add_product(anchor, self._scores(anchor, start), product, start), lambda: [
                product.value()
            ]
        if kind == "add":
            terms = self._sum(anchor)
            return lambda start: terms.add(f"tl.sum({self._scores(anchor, start)}, 1)"), lambda: [
                self._per_row(terms.value().code)
            ]
        total = self._running_maximum("total")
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

    def _any_too_low(self, maxima: Tile, floor: float, masks: Masks) -> Tile:
        w = self.w
        is_low = w.emit(f"tl.where({maxima} > {elementwise.literal(w, floor, F32)}, 0, 1)", I32, maxima.shape)
        is_low = elementwise.masked(w, is_low, masks, elementwise.literal(w, 0, I32))
        return w.emit(f"tl.max(tl.max({is_low}, 1), 0)", I32, stem="too_low") if is_low.shape else is_low

    def _known_to_fail(self, floor: float, maximum: tuple[Node, Position]) -> Tile:
        """1 if a maximum that an earlier kernel found is so low that masked scores count."""
        w = self.w
        if all(self.column not in index.variables() for index in beneath_views(*maximum)[1]):
            return self._any_too_low(w.value(*maximum), floor, w.masks_of(self.row))
        fails = w.variable("too_low", elementwise.literal(w, 0, I32))
        with w.loop("column_start", None, w.extent(self.column), _CHECKED_COLUMNS) as start:
            w.bind(self.column, start, w.lanes(_CHECKED_COLUMNS, 1, 2))
            w.assign(fails, f"{fails} | {self._any_too_low(w.value(*maximum), floor, w.masks_of(self.column))}")
        return fails

    @contextmanager
    def _column_loop(
        self, bounds: Sequence[Index], provisos: Sequence[Proviso], first_row: Tile | None
    ) -> Iterator[Tile]:
        """Passes over the columns that count. Where a proviso fails, that is all of them."""
        w, length, count = self.w, self.tiles.columns, self.w.extent(self.column)
        first, last = self._column_range(bounds, first_row)
        for floor, maximum in provisos:
            if maximum:
                fails = self._known_to_fail(floor, maximum)
                first = first and w.scalar(f"tl.where({fails} != 0, 0, {first})")
                last = w.scalar(f"tl.where({fails} != 0, {count}, {last})")
        floors = [floor for floor, maximum in provisos if not maximum]
        if not floors:
            with w.loop("column_start", first, last, length) as start:
                yield start
            return
        # The kernel's own maximum is known only after the loop. If it is too low, the loop runs again on either side.
        first = w.scalar(f"tl.minimum({first or 0}, {count} // {length} * {length})")
        after = w.scalar(f"tl.maximum(tl.cdiv(tl.maximum({last}, 0), {length}) * {length}, {first})")
        # The bounds are not carried from trip to trip: Triton 3.3 drops a carried value that only bounds an inner loop.
        with w.loop("side", None, "3", 1) as side:
            fails = self._any_too_low(self._per_row(self._peaks[0].code), max(floors), w.masks_of(self.row))
            begin = w.scalar(f"tl.where({side} == 0, {first}, tl.where({side} == 1, {after}, 0))")
            beside = w.scalar(f"tl.where({fails} == 0, 0, tl.where({side} == 1, {count}, {first}))")
            end = w.scalar(f"tl.where({side} == 0, {last}, {beside})")
            with w.loop("column_start", begin, end, length) as start:
                yield start

    def launch(self) -> Launch:
        w, tiles, (bounds, provisos) = self.w, self.tiles, skipped_by(self.job)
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
        with self._column_loop(bounds, provisos, first_row) as start:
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
