"""Attention and its gradients: each program loops over tiles of scores that it computes and never stores.

Where rows alone would leave the chip idle, as in decoding, the columns are split, and a second kernel merges the parts.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.source import Tile
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.cost import Work
from xpu_compiler.dtypes import BOOL, F32
from xpu_compiler.graph import index
from xpu_compiler.graph.index import Index, Position, Var
from xpu_compiler.graph.loops import Place, product_operands
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.trace import Trace
from xpu_compiler.program import Allocate, Candidates, Command, Launch, Release
from xpu_compiler.schedules.gpu import matrix
from xpu_compiler.schedules.gpu.attention_tiles import (
    LEAST_SIDE,
    MOST_SPLITS,
    attention_tiles,
    attention_work,
    held_depth,
    padded,
)
from xpu_compiler.schedules.gpu.attention_totals import Totals, define_results, merged
from xpu_compiler.schedules.gpu.live_columns import LiveColumns, Span
from xpu_compiler.schedules.gpu.mask_search import MaskSearch
from xpu_compiler.schedules.gpu.masked_tiles import Flag, Mask, mask_of
from xpu_compiler.schedules.table import candidates, lanes_of, schedule
from xpu_compiler.schedules.tiles import AttentionTiles, page_length
from xpu_compiler.schedules.xe.writer import BlockWriter

_MERGING_LANES = 256


def products_of(job: Job, anchor: Node) -> list[tuple[Node, Position]]:
    trace = Trace({read.node for read in job.group.reads[anchor]})
    trace.read(anchor.operands[0], anchor.attrs["positions"][0])
    return list(trace.products)


class _Parts:
    """The arrays in which programs that share a row leave their totals."""

    def __init__(self, job: Job, splits: sizes.Size) -> None:
        self._job, self.var = job, Var("part", splits)
        values = [value for anchor in job.group.anchors for value in anchor.values]
        self._buffers = dict(zip(values, job.scratch))

    def _layout(self, value: Node) -> tuple[Var, ...]:
        anchor, axes = value.operands[0], self._job.group.axes
        return self.var, *(axes if len(anchor.operands) > 1 and value is anchor.values[-1] else axes[:-1])

    def place(self, w: KernelWriter, value: Node) -> tuple[str, Index]:
        layout = self._layout(value)
        offset = index.flatten(list(map(index.of, layout)), tuple(var.extent for var in layout))
        return w.pointer(self._buffers[value], F32, "partial"), offset

    def _merge(self) -> Launch:
        job, w = self._job, KernelWriter(self._job)
        batch, row, depth = job.group.axes
        limits = (4, 8, 16, 32, 64, 128) if job.is_static else (32,)
        parts = job.size_class.bucket(self.var.extent, (*limits, MOST_SPLITS))
        each = job.target.register_bytes // 16  # elements for a lane
        width = min(padded(depth), _MERGING_LANES * each // parts)
        number, own_row, first = w.split_program((batch, 1), (row, 1), (depth, width))
        w.bind(batch, number, masked=False)
        w.bind(row, own_row, masked=False)
        w.bind(self.var, w.lanes(parts, 0, 2))
        if depth.extent != 1:
            w.bind(depth, first, w.lanes(width, 1, 2))
        for anchor in job.group.anchors:
            places = [self.place(w, value) for value in anchor.values]
            loaded = [w.load_at(pointer, F32, offset) for pointer, offset in places]
            define_results(w, anchor, merged(w, anchor, loaded, w.masks_of(self.var)))
        w.store_outputs(job.group.outputs)
        programs = batch.extent * row.extent * sizes.ceildiv(depth.extent, width)
        work = Work(sum(map(self._nbytes, self._buffers)))
        warps = max(parts * width // (each * lanes_of(job.target)), 1)
        return w.launch(programs, warps, lanes_of(job.target), suffix="_total", work=work)

    def _nbytes(self, value: Node) -> sizes.Size:
        return sizes.product(var.extent for var in self._layout(value)) * F32.itemsize

    def around(self, launch: Launch) -> Iterator[Command]:
        for value, buffer in self._buffers.items():
            yield Allocate(buffer, sizes.formula(self._nbytes(value)))
        yield from (launch, self._merge())
        yield from map(Release, self._buffers.values())


class _Attention:
    def __init__(self, job: Job, tiles: AttentionTiles, mask: Mask) -> None:
        self.job, self.tiles, self.mask, self.w = job, tiles, mask, matrix.writer(job)
        self.batch, self.row, self.depth = job.group.axes
        (self.column,) = job.group.inner
        self.products = {anchor: products_of(job, anchor) for anchor in job.group.anchors}
        self._loaded: dict[object, Tile] = {}
        self._holding: Sequence[Flag] | None = None  # see `live_columns.Step`
        self._is_in_one_page = (page_length(job) or 1) % tiles.columns == 0
        self._width = held_depth(self.depth, tiles)
        self._first_depth: Tile | None = None
        if isinstance(self.w, BlockWriter):
            self.w.is_pipelined = (job.options.num_stages or tiles.stages) > 1

    def _bind_whole(self, var: Var, axis: int) -> None:
        self.w.bind(var, self.w.lanes(padded(var), axis, 2), masked=var.extent != padded(var))

    def _bind_depth(self) -> None:
        if self._first_depth:
            self.w.bind(self.depth, self._first_depth, self.w.lanes(self._width, 1, 2))
        else:
            self._bind_whole(self.depth, 1)

    def _bind_columns(self, start: Tile, axis: int) -> None:
        ragged = self._holding is None and self.column.extent % self.tiles.columns != 0
        lanes = self.w.lanes(self.tiles.columns, axis, 2)
        if self._is_in_one_page:
            self.w.bind_tile(self.column, start, lanes)
        else:
            self.w.bind(self.column, start, lanes, masked=ragged)

    def _sides(self, product: Place) -> tuple[Var, Sequence[Place], Sequence[Place]]:
        """The summed variable, the parts of the operand that follows the rows, and those of the other."""
        feature, sides = product_operands(*product)
        first, second = ({var for x in position for var in x.variables()} for _, position in sides[:2])
        is_swapped = self.column in first or (self.row in second and self.column not in second)
        return feature, sides[is_swapped::2], [self._for_all_rows(*side) for side in sides[not is_swapped :: 2]]

    def _for_all_rows(self, node: Node, position: Position) -> Place:
        """Heads that were grouped into rows each name their own repeat of the same keys and values."""
        return node, tuple(x.substitute({self.row: index.ZERO}) for x in position)

    def _row_operand(self, product: Place) -> list[Tile]:
        feature, parts, _ = self._sides(product)
        self._bind_whole(feature, 1)
        return [matrix.operand_tile(self.w, *part, (self.tiles.rows, padded(feature)), [feature]) for part in parts]

    def _column_operand(self, product: Place) -> list[Tile]:
        feature, _, parts = self._sides(product)
        self._bind_whole(feature, 0)
        tiles = [matrix.operand_tile(self.w, *part, (padded(feature), self.tiles.columns), [feature]) for part in parts]
        for part, tile in zip(parts, tiles):
            if feature.extent == self.depth.extent and (read := self.w.plain_read(*part)):
                self._loaded[read.node, read.offset.substitute({feature: Index({self.depth: 1})})] = tile
        return tiles

    def _value_operand(self, anchor: Node, start: Tile) -> list[Tile]:
        w, shape = self.w, (self.tiles.columns, self._width)
        parts = [self._for_all_rows(x, anchor.attrs["positions"][1]) for x in anchor.operands[1:]]
        # The gradients multiply by what they have just loaded for the scores. On Xe a transpose costs more than a load.
        known = [self._loaded.get(w.plain_read(*part)) for part in parts]
        if w.target.backend == "cuda" and all(known):
            return [w.emit(f"tl.trans({x})", anchor.operands[1].dtype, shape) for x in known]
        self._bind_columns(start, 0)
        self._bind_depth()
        return [matrix.operand_tile(w, *part, shape, [self.column]) for part in parts]

    def _is_in_slices(self, product: Place) -> bool:
        return padded(self._sides(product)[0]) > (self.tiles.features or math.inf)

    def _product(self, product: Place) -> Tile:
        w, tiles, allow_tf32 = self.w, self.tiles, product[0].attrs["allow_tf32"]
        total = matrix.zeros(w, (tiles.rows, tiles.columns), F32)
        if not (tiles.features and self._is_in_slices(product)):
            return matrix.dot_of_parts(w, self._row_operand(product), self._column_operand(product), total, allow_tf32)
        (feature, *sides), total = self._sides(product), w.variable("scores", total)
        shapes = (tiles.rows, tiles.features), (tiles.features, tiles.columns)
        with w.loop("feature_start", None, w.extent(feature), tiles.features) as start:
            operands = []
            for parts, shape, axis in zip(sides, shapes, (1, 0)):
                w.bind(feature, start, w.lanes(tiles.features, axis, 2), masked=feature.extent % tiles.features != 0)
                operands.append([matrix.operand_tile(w, *part, shape, [feature]) for part in parts])
            w.assign(total, matrix.dot_of_parts(w, operands[0], operands[1], total, allow_tf32))
        return total

    def _scores(self, anchor: Node, start: Tile) -> Tile:
        w, shape = self.w, (self.tiles.rows, self.tiles.columns)
        self._bind_columns(start, 1)
        for product in self.products[anchor]:
            w.define(product[0], self._product(product))
        for node, position, wanted in self._holding or ():
            w.assume(node, position, elementwise.literal(w, wanted, BOOL))
        scores = w.value(anchor.operands[0], anchor.attrs["positions"][0])
        beyond = elementwise.literal(w, 0 if anchor.attrs["kind"] in ("add", "dot") else -math.inf, F32)
        return w.broadcast(elementwise.masked(w, scores, w.masks_of(self.column), beyond), shape)

    def _load_what_stays(self) -> None:
        """Triton moves no load out of a loop."""
        for products in self.products.values():
            for product in itertools.filterfalse(self._is_in_slices, products):
                self._row_operand(product)
        for node, offset in self.job.group.loads:
            if {*offset.variables()} <= {self.batch, self.row}:
                self.w.load(node, offset)

    def _launch(self, parts: _Parts | None, search: MaskSearch | None) -> Launch:
        w, tiles, anchors = self.w, self.tiles, self.job.group.anchors
        # Heads that lie side by side in a cache read the same columns at the same time.
        sliced = self.depth if self._width < padded(self.depth) else Var("depth", 1)
        part, number, first_row, self._first_depth = w.split_program(
            (parts.var if parts else Var("part", 1), 1), (self.batch, 1), (self.row, tiles.rows), (sliced, self._width)
        )
        programs = self.batch.extent * sizes.ceildiv(self.row.extent, tiles.rows) * tiles.splits
        follows_rows = any(self.row in bound.base.terms for bound in self.mask.bounds)
        if first_row and any(bound.base.terms.get(self.row) == 1 for bound in self.mask.bounds):  # longest loops first
            first_row = w.scalar(f"({w.extent(self.row)} - 1) // {tiles.rows} * {tiles.rows} - {first_row}")
        w.bind(self.batch, number, masked=False)
        live = LiveColumns(w, tiles, self.mask, first_row, Span(*search.read(w, number, first_row)) if search else None)
        self._load_what_stays()
        totals = [Totals(w, anchor, tiles.rows, self._width) for anchor in anchors]

        def step(start: Tile, holding: Sequence[Flag] | None) -> None:
            self._holding, self._loaded = holding, {}
            if w.target.backend == "cuda":  # so that `_value_operand` finds them
                self._bind_columns(start, 1)
                for product in itertools.chain(*self.products.values()):
                    self._column_operand(product)
            for anchor, own in zip(anchors, totals):
                own.add(self._scores(anchor, start), functools.partial(self._value_operand, anchor, start))

        live.run(step, [x.peak for x in totals if x.peak], (part, w.extent(parts.var)) if parts and part else None)
        if self.depth.extent != 1:
            self._bind_depth()
        for anchor, own in zip(anchors, totals):
            if parts:
                w.bind(parts.var, part, masked=False)
                for value, tile in zip(anchor.values, own.tiles(), strict=True):
                    w.store_at(*parts.place(w, value), tile, w.masks_of(self.row) if self.row.extent == 1 else ())
            else:
                define_results(w, anchor, own.tiles())
        if not parts:
            w.store_outputs(self.job.group.outputs)
        return w.launch(
            programs * sizes.ceildiv(sliced.extent, self._width),
            tiles.warps,
            tiles.lanes,
            num_stages=tiles.stages,
            grf_mode=tiles.grf_mode,
            tiles=[("row", tiles.rows), ("column", tiles.columns)],
            suffix="_parts" if parts else "",
            work=attention_work(self.job, tiles, skips_tiles=bool(search) or follows_rows),
        )

    def commands(self) -> Sequence[Command]:
        parts = _Parts(self.job, self.tiles.splits) if self.tiles.splits != 1 else None
        search = MaskSearch(self.job, self.mask.flags, self.tiles.rows) if self.mask.flags else None
        launch = self._launch(parts, search)
        commands = list(parts.around(launch)) if parts else [launch]
        return search.around(commands) if search else commands


@schedule("attention")
def _schedule(job: Job) -> Sequence[Command]:
    mask = mask_of(job.group)
    if mask.flags and (job.is_plain or not MaskSearch(job, mask.flags, LEAST_SIDE).is_worthwhile):
        mask = mask._replace(flags=[], provisos=mask.provisos if mask.bounds else ())
    choices = attention_tiles(job, has_clear_tiles=any(mask.bounds.values()) and not mask.flags)
    trace = Trace(KernelWriter(job).stored)
    for place, _ in (value for bound in mask.bounds for value in bound.values):
        trace.read(*place)
    lengths = {read.node: [sizes.typical(job.group.inner[0].extent) * 3 // 4] for read in trace.reads}
    commands = candidates(job, [_Attention(job, tiles, mask).commands() for tiles in choices], lengths)
    is_blind = choices[0].splits != 1 and mask.flags  # a race's zeros might leave nothing to split
    return [replace(x, never_tune=True) if is_blind and isinstance(x, Candidates) else x for x in commands]
