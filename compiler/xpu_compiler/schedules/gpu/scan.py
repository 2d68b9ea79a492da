"""Scans. A work-group walks along its lines, and carries each line's total from one tile to the next."""

import functools
from collections.abc import Sequence

from xpu_compiler import cost, sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.notes import work_of
from xpu_compiler.codegen.source import Source, Tile
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.dtypes import BOOL, SIGNED
from xpu_compiler.graph.footprint import wasted_bytes
from xpu_compiler.graph.loops import scan_position
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.scalar_functions import combiner_kind
from xpu_compiler.program import Command
from xpu_compiler.schedules.accumulators import state_type
from xpu_compiler.schedules.sums import add_exactly, is_long
from xpu_compiler.schedules.table import fewest_lanes, power_of_two, schedule

_NEIGHBOURS = (32, 16, 8, 4)  # lines of a tile that lie side by side; fewer give more programs
_CHAIN = 64
_TINY_TILES = (32, 512)  # each tile waits for memory, so the totals of a long scan's blocks must not take many


def _combine(node: Node, s: Source, left: Sequence[Tile], right: Sequence[Tile]) -> list[Tile]:
    combiner = node.attrs["combiner"]
    arguments = [elementwise.convert(s, x, p.dtype) for x, p in zip((*left, *right), combiner.parameters)]
    return [elementwise.convert(s, x, state_type(x.dtype)) for x in elementwise.evaluate(s, combiner, arguments)]


def _within_tile(w: KernelWriter, node: Node, state: Sequence[Tile]) -> Sequence[Tile]:
    function = elementwise.combiner_function(w, [x.dtype for x in state], functools.partial(_combine, node))
    if len(state) == 1:
        return [w.emit(f"tl.associative_scan({state[0]}, 1, {function})", state[0].dtype, state[0].shape)]
    results = w.emit(f"tl.associative_scan(({', '.join(map(str, state))}), 1, {function})", BOOL)
    return [w.emit(f"{results}[{i}]", x.dtype, x.shape) for i, x in enumerate(state)]


def _last_column(w: KernelWriter, x: Tile) -> Tile:
    rows, columns = x.shape
    if columns == 1:
        return x
    bits = elementwise.bitcast(w, x, SIGNED[x.dtype.bits])
    code = f"tl.sum(tl.where({w.lanes(columns, 1, 2)} == {columns - 1}, {bits}, 0), 1, keep_dims=True)"
    return elementwise.bitcast(w, w.emit(code, bits.dtype, (rows, 1)), x.dtype)


def _tiles(job: Job) -> tuple[int, int, int]:
    """Rows, columns and warps."""
    (node,), (row, column), lanes = job.group.anchors, job.group.axes, fewest_lanes(job.target)
    if job.target.family == "cpu":
        return lanes, 1, 1
    if job.is_tiny:
        columns = _TINY_TILES[0] if job.is_plain else job.size_class.bucket(column.extent, _TINY_TILES)
        return 1, columns, max(columns // 8, 32) // lanes
    block = 8 * job.target.register_bytes // power_of_two(len(node.values))
    side_by_side = power_of_two(sizes.typical(sizes.product(node.values[0].shape[node.attrs["axis"] + 1 :])))
    length = column.extent
    longest = power_of_two(length) if isinstance(length, int) else job.size_class.bucket(length, (64, block))

    def tiles_for(neighbours: int) -> tuple[int, int, int]:
        columns = min(max(block // min(side_by_side, neighbours), 1), longest)
        return max(block // columns, 1), columns, max(block // (8 * lanes), 1)

    def time_of(tiles: tuple[int, int, int]) -> int:
        wasted = round(wasted_bytes(job.group.loads, {row: tiles[0], column: tiles[1]}))
        return sizes.typical(cost.time_of(job.target, _work(job, *tiles)._replace(wasted_bytes=wasted)))

    return min(map(tiles_for, _NEIGHBOURS), key=time_of)


def _work(job: Job, rows: int, columns: int, warps: int) -> cost.Work:
    row, column = job.group.axes
    programs, trips = sizes.ceildiv(row.extent, rows), sizes.ceildiv(column.extent, columns)
    return work_of(job.group)._replace(programs=programs, lanes=warps * fewest_lanes(job.target), steps=2 * trips)


class _Running:
    """The totals of the tiles so far."""

    def __init__(self, w: KernelWriter, node: Node, rows: int) -> None:
        self._w, self._node = w, node
        zeros = (elementwise.literal(w, 0, state_type(value.dtype)) for value in node.values)
        self.totals = [w.variable("total", w.broadcast(zero, (rows, 1))) for zero in zeros]

    def before(self, state: Sequence[Tile], is_empty: Tile, lost: Tile | None = None) -> list[Tile]:
        """A sum keeps in `lost` what it rounds away."""
        w = self._w
        if lost:
            total, rest = add_exactly(w, self.totals[0], elementwise.apply(w, "add", state[0], lost))
            w.assign(lost, _last_column(w, rest))
        combined = [total] if lost else _combine(self._node, w, self.totals, state)
        return [elementwise.select(w, is_empty, *two) for two in zip(state, combined)]

    def keep(self, state: Sequence[Tile], condition: Tile | None = None) -> None:
        for total, last in zip(self.totals, [_last_column(self._w, tile) for tile in state]):
            self._w.assign(total, elementwise.select(self._w, condition, last, total) if condition else last)


@schedule("scan")
def _schedule(job: Job) -> Sequence[Command]:
    w = KernelWriter(job)
    (node,), (row, column) = job.group.anchors, job.group.axes
    rows, columns, warps = _tiles(job)
    w.bind(row, *w.split_program((row, rows)), w.lanes(rows, 0, 2))
    running, kind = _Running(w, node, rows), combiner_kind(node.attrs["combiner"])
    drifts = kind in ("add", None) and any(x.dtype.is_float for x in node.values)
    drifts = drifts and is_long(job, sizes.ceildiv(column.extent, columns))
    lost = w.variable("lost", running.totals[0]) if drifts and kind else None
    # Any other combiner may hide a sum, so it starts afresh after each chain of tiles.
    earlier, chain = _Running(w, node, rows) if drifts and not kind else None, columns * _CHAIN
    with w.loop("column_start", None, w.extent(column), columns) as start:
        w.bind(column, start, w.lanes(columns, 1, 2) if columns > 1 else None, masked=columns > 1)
        elements = (w.value(operand, scan_position(node, row, column)) for operand in node.operands)
        state: Sequence[Tile] = [
            w.broadcast(elementwise.convert(w, x, state_type(x.dtype)), (rows, columns)) for x in elements
        ]
        state = _within_tile(w, node, state) if columns > 1 else state
        recent = running.before(state, w.emit(f"{start} % {chain} == 0" if earlier else f"{start} == 0", BOOL), lost)
        state = earlier.before(recent, w.emit(f"{start} < {chain}", BOOL)) if earlier else recent
        for value, tile in zip(node.values, state):
            w.define(value, elementwise.convert(w, tile, value.dtype))
        w.store_outputs(job.group.outputs)
        running.keep(recent)
        if earlier:
            earlier.keep(state, w.emit(f"{start} % {chain} == {chain - columns}", BOOL))
    work, tiles = _work(job, rows, columns, warps), (("row", rows), ("column", columns))
    return [w.launch(sizes.ceildiv(row.extent, rows), warps, fewest_lanes(job.target), tiles=tiles, work=work)]
