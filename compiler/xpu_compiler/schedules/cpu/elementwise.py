"""Elementwise kernels and updates in place. A program takes a stretch, or tiles if an array is transposed."""

from collections import Counter
from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.writer import KernelWriter, is_always_valid
from xpu_compiler.dtypes import BOOL
from xpu_compiler.graph import index
from xpu_compiler.graph.access import Read
from xpu_compiler.graph.index import Var, unflatten
from xpu_compiler.program import Command, Launch
from xpu_compiler.schedules.cpu import panels
from xpu_compiler.schedules.cpu.loops import (
    LANES,
    PROGRAM_ELEMENTS,
    group_indices,
    launch,
    run_length_of,
    share,
    share_count,
    sweep,
)
from xpu_compiler.schedules.cpu.prefetching import STREAMING, Ahead
from xpu_compiler.schedules.cpu.strides import WIDEST_STEP, ShufflingWriter
from xpu_compiler.schedules.gpu.elementwise import Split, element_of, transposed_split, without_kernel, write_body
from xpu_compiler.schedules.table import schedule

_TILE_SIDE = 256
_MOST_UNROLLED_COST = 640
_LONGEST_UNROLLED = 12
_MOST_TRANSPOSED = 3  # so that their tiles fit a second-level cache


def _flat(job: Job) -> Launch:
    w = ShufflingWriter(job)
    blocking = element_of(job.group), PROGRAM_ELEMENTS
    with sweep(w, blocking[0], *share(w, w.program_id(), blocking), vector=True), w.prefetching(STREAMING):
        write_body(w)
    return launch(w, share_count(blocking), [("element", LANES)])


def _unrolled(job: Job, run_length: int) -> Launch:
    """For runs too short for a vector, such as complex numbers or pixels: a lane takes a whole run."""
    w, element = ShufflingWriter(job), element_of(job.group)
    run = Var("run", element.extent // run_length)
    blocking = run, PROGRAM_ELEMENTS // WIDEST_STEP
    w.alias(element, index.of(run) * run_length)
    with sweep(w, run, *share(w, w.program_id(), blocking), vector=True), w.prefetching(STREAMING):
        first = w.resolve(index.of(element))
        for place in range(run_length):
            w.alias(element, first + place)
            write_body(w)
    return launch(w, share_count(blocking), [("run", LANES)])


def _transposed_reads(w: KernelWriter, split: Split) -> list[Read]:
    """Those that can be made ahead, a tile at a time. Any other is gathered."""
    loads = w.group.loads
    counts = Counter(node for node, _ in loads)
    reads = [Read(node, w.resolve(offset)) for node, offset in loads if counts[node] == 1 and node.dtype is not BOOL]
    return [
        Read(node, offset)
        for node, offset in reads
        if offset.terms.get(split.row) == 1
        and split.column in offset.variables()
        and is_always_valid(offset, node.count)
    ][:_MOST_TRANSPOSED]


def _tiled(job: Job, split: Split) -> list[Command]:
    w, element = ShufflingWriter(job), element_of(job.group)
    w.alias(element, split.element)
    blockings = (split.outer, 1), (split.row, _TILE_SIDE), (split.column, _TILE_SIDE)
    workspace = panels.Workspace(w, blockings, element.extent // PROGRAM_ELEMENTS)
    height = sizes.round_up(sizes.minimum(split.row.extent, _TILE_SIDE), LANES)
    tiles = {read: workspace.panel("tile", read.node.dtype, height, _TILE_SIDE) for read in _transposed_reads(w, split)}
    strips = {read: workspace.panel("strip", read.node.dtype, LANES, _TILE_SIDE) for read in tiles}
    with workspace.blocks() as (outer, rows, columns), sweep(w, split.outer, outer, vector=False):
        for read, tile in tiles.items():
            position = unflatten(read.offset, read.node.shape)
            panels.pack_transposing(
                w, tile, strips[read], read.node, position, (split.row, rows), (split.column, columns)
            )
        with sweep(w, split.row, rows, vector=False) as row, sweep(w, split.column, columns, vector=True) as column:
            place = f"{row.first} - {rows.start}", f"{column.first} - {columns.start}"
            for read, tile in tiles.items():
                w.define(read.node, tile.load(w, *place, column.masks))
            with w.prefetching(Ahead(row.var, panels.ROWS_AHEAD)):
                write_body(w)
    return workspace.commands([("row", _TILE_SIDE), ("column", _TILE_SIDE)])


@schedule("elementwise", "update", family="cpu")
def _schedule(job: Job) -> Sequence[Command]:
    if commands := without_kernel(job):
        return commands
    split = None if job.is_tiny else transposed_split(job.group)
    if split and min(sizes.typical(var.extent) for var in split[1:]) >= LANES // 2:
        return _tiled(job, split)
    w = KernelWriter(job)
    cut = None if job.is_tiny else run_length_of(w, element_of(job.group), group_indices(w))
    if isinstance(cut, int) and cut <= _LONGEST_UNROLLED and cut * job.group.cost <= _MOST_UNROLLED_COST:
        return [_unrolled(job, cut)]
    return [_flat(job)]
