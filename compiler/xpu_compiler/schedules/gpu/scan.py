"""Scans. A work-group walks along its lines, and carries each line's total from one tile to the next."""

import functools
from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.source import Source, Tile
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.dtypes import BOOL, SIGNED
from xpu_compiler.graph.loops import scan_position
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.scalar_functions import combiner_kind
from xpu_compiler.program import Command
from xpu_compiler.schedules.accumulators import state_type
from xpu_compiler.schedules.sums import add_exactly, is_long
from xpu_compiler.schedules.table import fewest_lanes, power_of_two, schedule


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
    (node,), column, lanes = job.group.anchors, job.group.axes[1], fewest_lanes(job.target)
    if job.target.family == "cpu":
        return lanes, 1, 1
    if job.is_tiny:
        return 1, 32, 32 // lanes
    block = 8 * job.target.register_bytes // power_of_two(len(node.values))
    side_by_side = power_of_two(sizes.typical(sizes.product(node.values[0].shape[node.attrs["axis"] + 1 :])))
    length = column.extent
    longest = power_of_two(length) if isinstance(length, int) else job.size_class.bucket(length, (64, block))
    columns = min(max(block // min(side_by_side, 32), 1), longest)
    return max(block // columns, 1), columns, max(block // (8 * lanes), 1)


@schedule("scan")
def _schedule(job: Job) -> Sequence[Command]:
    w = KernelWriter(job)
    (node,), (row, column) = job.group.anchors, job.group.axes
    rows, columns, warps = _tiles(job)
    w.bind(row, *w.split_program((row, rows)), w.lanes(rows, 0, 2))
    zeros = (elementwise.literal(w, 0, state_type(value.dtype)) for value in node.values)
    totals = [w.variable("total", w.broadcast(zero, (rows, 1))) for zero in zeros]
    adds = combiner_kind(node.attrs["combiner"]) == "add" and totals[0].dtype.is_float
    is_compensated = adds and is_long(job, sizes.ceildiv(column.extent, columns))
    lost = w.variable("lost", totals[0]) if is_compensated else None
    with w.loop("column_start", None, w.extent(column), columns) as start:
        w.bind(column, start, w.lanes(columns, 1, 2) if columns > 1 else None, masked=columns > 1)
        elements = (w.value(operand, scan_position(node, row, column)) for operand in node.operands)
        state: Sequence[Tile] = [
            w.broadcast(elementwise.convert(w, x, state_type(x.dtype)), (rows, columns)) for x in elements
        ]
        state = _within_tile(w, node, state) if columns > 1 else state
        is_first = w.emit(f"{start} == 0", BOOL)
        if lost:
            total, rest = add_exactly(w, totals[0], elementwise.apply(w, "add", state[0], lost))
            w.assign(lost, _last_column(w, rest))
        combined = [total] if lost else _combine(node, w, totals, state)
        state = [elementwise.select(w, is_first, *two) for two in zip(state, combined)]
        for value, tile in zip(node.values, state):
            w.define(value, elementwise.convert(w, tile, value.dtype))
        w.store_outputs(job.group.outputs)
        for total, tile in zip(totals, state):
            w.assign(total, _last_column(w, tile))
    tiles = (("row", rows), ("column", columns))
    return [w.launch(sizes.ceildiv(row.extent, rows), warps, fewest_lanes(job.target), tiles=tiles)]
