"""Matrix products, with their prologues and epilogues."""

import itertools
from collections.abc import Sequence
from typing import Any

from xpu_compiler import sizes
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.source import Tile
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.cost import Work
from xpu_compiler.fusion.merging import runs_along
from xpu_compiler.graph import index
from xpu_compiler.graph.access import Read
from xpu_compiler.graph.index import Var
from xpu_compiler.graph.loops import dot_positions
from xpu_compiler.program import Allocate, Command, Launch, Release
from xpu_compiler.schedules.gpu import matrix
from xpu_compiler.schedules.gpu.gemm_tiles import fused_instructions, gemm_tiles, gemm_work
from xpu_compiler.schedules.sums import Sum
from xpu_compiler.schedules.table import candidates, lanes_of, schedule
from xpu_compiler.schedules.tiles import GemmTiles, extents_of
from xpu_compiler.schedules.xe.copies import with_copies
from xpu_compiler.sizes import Size

_GROUP_ROWS = 8  # programs that run together share this many row tiles, so that operands stay in the cache


def _bind_tile(w: KernelWriter, tiles: GemmTiles, outer: Sequence[Var]) -> list[Tile | None]:
    """Binds the outer variables, m and n for this program. Returns the starts of all of them."""
    _, m, n = w.group.axes
    rows, columns = w.scalar(f"tl.cdiv({w.extent(m)}, {tiles.m})"), w.scalar(f"tl.cdiv({w.extent(n)}, {tiles.n})")
    tile = w.program_id()
    starts: list[Tile | None] = [None] * len(outer)
    if any(var.extent != 1 for var in outer):
        starts = w.split_program(*((var, 1) for var in outer), program=w.scalar(f"{tile} // ({rows} * {columns})"))
        tile = w.scalar(f"{tile} % ({rows} * {columns})")
    for var, start in zip(outer, starts):
        w.bind(var, start, masked=False)
    first = w.scalar(f"{tile} // ({_GROUP_ROWS} * {columns}) * {_GROUP_ROWS}")
    height = w.scalar(f"tl.minimum({rows} - {first}, {_GROUP_ROWS})")
    inside = w.scalar(f"{tile} - {first} * {columns}")
    m_start = w.scalar(f"({first} + {inside} % {height}) * {tiles.m}", "m_start")
    n_start = w.scalar(f"{inside} // {height} * {tiles.n}", "n_start")
    w.bind(m, m_start, w.lanes(tiles.m, 0, 2))
    w.bind(n, n_start, w.lanes(tiles.n, 1, 2))
    return [*starts, m_start, n_start]


def _product(w: KernelWriter, tiles: GemmTiles, first: Tile | None, last: Tile) -> Tile:
    (node,), (k,) = w.group.anchors, w.group.inner
    positions = dot_positions(node, *w.group.axes, *w.group.inner)
    ragged = tiles.k > 1 and (w.job.is_tiny or k.extent % tiles.k != 0)
    is_windowed = not w.target.has_block_io and any(cut % tiles.k == 0 for cut in w.group.cuts_of(k)[:1])
    chain = matrix.longest_chain(w.job, node)
    is_deep = node.dtype.is_float and not w.job.size_class.at_most(sizes.ceildiv(k.extent, tiles.splits), chain)
    total = Sum(w, node.dtype, (tiles.m, tiles.n), compensated=is_deep)

    with (
        matrix.in_chains(w, total, first, last, chain if is_deep else None) as span,
        w.loop("k_start", *span, tiles.k) as start,
    ):
        operands = []
        for operand, position, axis in zip(node.operands, itertools.cycle(positions), itertools.cycle((1, 0))):
            if tiles.k > 1 and not ragged and is_windowed and w.job.is_static:
                w.bind_tile(k, start, w.lanes(tiles.k, axis, 2))
            else:
                w.bind(k, start, w.lanes(tiles.k, axis, 2) if tiles.k > 1 else None, masked=ragged)
            shape = (tiles.m, tiles.k) if axis else (tiles.k, tiles.n)
            operands.append(matrix.operand_tile(w, operand, position, shape, [k]))
        lefts, rights = operands[::2], operands[1::2]
        w.assign(total.recent, matrix.dot_of_parts(w, lefts, rights, total.recent, node.attrs["allow_tf32"]))
    return total.value()


def _launch(w: KernelWriter, tiles: GemmTiles, splits: Size = 1, suffix: str = "") -> Launch:
    batch, m, n = w.group.axes
    programs = batch.extent * sizes.ceildiv(m.extent, tiles.m) * sizes.ceildiv(n.extent, tiles.n) * splits
    note = [("m", tiles.m), ("n", tiles.n), ("k", tiles.k)]
    options: dict[str, Any] = {"num_stages": tiles.stages, "grf_mode": tiles.grf_mode, "tiles": note, "suffix": suffix}
    work = gemm_work(w.job, tiles, extents_of(w.job))
    instructions = work.instructions + fused_instructions(w.job, tiles, has_epilogue=not suffix)
    work = work._replace(instructions=instructions, takes_turns=True)
    return w.launch(programs, tiles.warps, tiles.lanes, work=work, **options)


def _whole(job: Job, tiles: GemmTiles) -> list[Command]:
    w = matrix.writer(job)
    _bind_tile(w, tiles, job.group.axes[:1])
    w.define(job.group.anchors[0], _product(w, tiles, None, w.extent(job.group.inner[0])))
    w.store_outputs(job.group.outputs)
    return [_launch(w, tiles)]


def _split(job: Job, tiles: GemmTiles) -> list[Command]:
    """Partial products go to memory and are added in order, so results repeat, as they would not with atomics."""
    (node,), (k,), (batch, m, n) = job.group.anchors, job.group.inner, job.group.axes
    chunk = sizes.ceildiv(k.extent, tiles.k * tiles.splits) * tiles.k
    splits = sizes.ceildiv(k.extent, chunk)
    part = Var("part", splits)
    stores = [Read(output, job.group.members[output]) for output in job.group.outputs]
    slow, fast = (m, n) if runs_along(stores, n, m) else (n, m)
    layout = (part, batch, slow, fast)
    offset = index.flatten([index.of(var) for var in layout], tuple(var.extent for var in layout))
    scratch = job.scratch[0]

    w = matrix.writer(job)
    number = _bind_tile(w, tiles, [part, batch])[0]
    length = w.size("chunk", chunk, "chunk")
    first = w.scalar(f"{number} * {length}")
    total = _product(w, tiles, first, w.scalar(f"{first} + tl.minimum({length}, {w.extent(k)} - {first})"))
    w.store_at(w.pointer(scratch, node.dtype, "partial"), offset, total)

    v = KernelWriter(job)
    depth = 4 if isinstance(splits, int) and splits <= 8 else 16
    block = GemmTiles(1, 2048 // depth, depth, 4, lanes=lanes_of(job.target))
    outer, row, column = v.split_program((batch, 1), (slow, 1), (fast, block.n))
    v.bind(batch, outer, masked=False)
    v.bind(slow, row, masked=False)
    v.bind(fast, column, v.lanes(block.n, 1, 2))
    total = v.variable("total", matrix.zeros(v, (depth, block.n), node.dtype))
    with v.loop("part_start", None, v.extent(part), depth) as start:
        v.bind(part, start, v.lanes(depth, 0, 2))
        v.assign(total, f"{total} + {v.load_at(v.pointer(scratch, node.dtype, 'partial'), node.dtype, offset)}")
    v.define(node, v.emit(f"tl.sum({total}, 0, keep_dims=True)", node.dtype, (1, block.n)))
    v.store_outputs(job.group.outputs)

    programs = batch.extent * slow.extent * sizes.ceildiv(fast.extent, block.n)
    adding = v.launch(programs, block.warps, block.lanes, suffix="_total", work=Work(node.nbytes * (splits + 1)))
    launches = _launch(w, tiles, splits, "_parts"), adding
    return [Allocate(scratch, sizes.formula(node.nbytes * splits)), *launches, Release(scratch)]


@schedule("gemm")
def _schedule(job: Job) -> Sequence[Command]:
    choices = [(_whole if tiles.splits == 1 else _split)(job, tiles) for tiles in gemm_tiles(job)]
    return candidates(job, [with_copies(job, choice) for choice in choices])
