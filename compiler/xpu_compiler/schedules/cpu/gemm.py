"""Matrix products. A program packs blocks of both operands, multiplies them in registers, and runs the epilogue."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.fusion.merging import runs_along
from xpu_compiler.graph import index
from xpu_compiler.graph.access import Read
from xpu_compiler.graph.index import Digit, Position, Var, extent_of
from xpu_compiler.graph.loops import dot_positions
from xpu_compiler.graph.node import Node, typical_count
from xpu_compiler.program import Command, Launch
from xpu_compiler.schedules.cpu import panels
from xpu_compiler.schedules.cpu.loops import LANES, blocks, clamp, launch, shuffles_quickly, sweep, whole
from xpu_compiler.schedules.cpu.prefetching import Ahead
from xpu_compiler.schedules.cpu.strides import ShufflingWriter
from xpu_compiler.schedules.gpu.elementwise import accesses
from xpu_compiler.schedules.sums import Sum, is_long
from xpu_compiler.schedules.table import schedule
from xpu_compiler.sizes import Size

_MOST_PLAIN_WORK = 1 << 16  # multiplications; a kernel without blocks is several times quicker to build
_PROGRAM_WORK = 1 << 19
# The three blocks together fit a second-level cache.
_MOST_ROWS = 192
_MOST_COLUMNS = 256
_DEPTH = 128


class _Side(NamedTuple):
    """An operand, and the variable that it keeps."""

    node: Node
    position: Position
    var: Var
    runs_along_k: bool


def _run_of(reads: Sequence[Read], var: Var, other: Var) -> float:
    """How many lanes one vector load along `var` fills, in the largest array that is read along both variables."""
    both = [read for read in reads if {var, other} <= {*read.offset.variables()}]
    if not both:
        return 0
    terms = max(both, key=lambda read: typical_count(read.node)).offset.terms
    fastest = (term for term in terms if term == var or (isinstance(term, Digit) and term[:2] == (index.of(var), 1)))
    return max(
        (min(sizes.typical(extent_of(x) or 1), LANES) / max(abs(sizes.typical(terms[x])), 1) for x in fastest),
        default=0,
    )


def _sides(job: Job) -> tuple[_Side, _Side]:
    group = job.group
    (node,), (k,), (batch, m, n) = group.anchors, group.inner, group.axes
    lhs, rhs = (
        _Side(operand, position, var, _run_of(group.loads, k, var) >= _run_of(group.loads, var, k))
        for operand, position, var in zip(node.operands, dot_positions(node, batch, m, n, k), (m, n))
    )
    return lhs, rhs


def _plain(job: Job) -> Launch:
    w = KernelWriter(job)
    (node,), (k,), (batch, m, n) = job.group.anchors, job.group.inner, job.group.axes
    with (
        sweep(w, batch, whole(w, batch), vector=False),
        sweep(w, m, whole(w, m), vector=False),
        sweep(w, n, whole(w, n), vector=True),
    ):
        total = Sum(w, node.dtype, (LANES,), compensated=is_long(job, k.extent))
        with sweep(w, k, whole(w, k), vector=False):
            values = (w.value(side.node, tuple(map(w.resolve, side.position))) for side in _sides(job))
            total.add(elementwise.apply(w, "multiply", *(elementwise.convert(w, x, node.dtype) for x in values)))
        w.define(node, total.value())
        w.store_outputs(job.group.outputs)
    return launch(w, 1, [("n", LANES)])


def _oriented(job: Job, epilogue_lanes: Var) -> tuple[_Side, _Side]:
    """The operand whose elements are broadcast, then the one whose variable the lanes lie along."""
    k = sizes.typical(job.group.inner[0].extent)

    def cycles(sides: tuple[_Side, _Side]) -> float:
        m, n = (sizes.typical(side.var.extent) for side in sides)
        transposed = sides[1].runs_along_k * k * n * -(-m // _MOST_ROWS)
        gathered = (sides[1].var != epilogue_lanes) * m * n
        return transposed * (0.25 if shuffles_quickly(job.target) else 1.5) + 2 * gathered + m * k * -(-n // LANES) / 2

    sides = _sides(job)
    return min(sides, sides[::-1], key=cycles)


def _even_block(extent: Size, count: Size, multiple: int) -> Size:
    return sizes.round_up(sizes.maximum(sizes.ceildiv(extent, count), 1), multiple)


def _block_sizes(job: Job, m: Size, n: Size, multiples: tuple[int, int], cores: Size) -> tuple[Size, Size]:
    """Blocks as large as the cache allows, but about as many for each of `cores`."""
    batch = sizes.maximum(job.group.axes[0].extent, 1)
    down, across = (sizes.maximum(sizes.ceildiv(*pair), 1) for pair in ((m, _MOST_ROWS), (n, _MOST_COLUMNS)))
    wanted = sizes.ceildiv(batch * down * across, cores) * cores
    columns = _even_block(n, sizes.maximum(wanted // (batch * down), across), multiples[1])
    across = sizes.maximum(sizes.ceildiv(n, columns), 1)
    return _even_block(m, sizes.maximum(down, wanted // (batch * across)), multiples[0]), columns


def _blocked(job: Job, work: Size) -> list[Command]:
    (node,), (k,), (batch, m, n) = job.group.anchors, job.group.inner, job.group.axes
    epilogue_lanes = n if runs_along(accesses(job.group), n, m) else m
    lhs, rhs = _oriented(job, epilogue_lanes)
    registers = panels.registers_for(job.target, node.dtype, rhs.var.extent)
    cores = job.target.compute_units
    multiples = registers.rows if lhs.runs_along_k else math.lcm(registers.rows, LANES), registers.columns
    rows, columns = _block_sizes(job, lhs.var.extent, rhs.var.extent, multiples, clamp(work // _PROGRAM_WORK, 1, cores))
    blockings = (batch, 1), (rhs.var, columns), (lhs.var, rows)

    w = ShufflingWriter(job)
    workspace = panels.Workspace(w, blockings, work // _PROGRAM_WORK)
    depth = sizes.round_up(sizes.minimum(k.extent, _DEPTH), LANES)
    if lhs.runs_along_k:
        left = workspace.panel("left", node.dtype, rows, _DEPTH, zeroed=True)
    else:
        left = workspace.panel("left", node.dtype, depth, _MOST_ROWS, zeroed=True).transposed
    right = workspace.panel("right", node.dtype, depth, _MOST_COLUMNS, zeroed=True)
    strip = workspace.panel("strip", node.dtype, LANES, _DEPTH, zeroed=True) if rhs.runs_along_k else None
    total = workspace.panel("total", node.dtype, rows, _MOST_COLUMNS)
    is_deep = node.dtype.is_float and is_long(job, sizes.ceildiv(k.extent, _DEPTH))
    lost = workspace.panel("lost", node.dtype, rows, _MOST_COLUMNS) if is_deep else None

    with workspace.blocks() as (batches, column_span, row_span):
        w.bind(batch, w.scalar(str(batches.start)), masked=False)
        with blocks(w, k.name, whole(w, k), _DEPTH) as k_span:
            if lhs.runs_along_k:
                panels.pack(w, left, lhs.node, lhs.position, (lhs.var, row_span), (k, k_span))
            else:
                panels.pack(w, left.transposed, lhs.node, lhs.position, (k, k_span), (lhs.var, row_span))
            if strip:
                panels.pack_transposing(w, right, strip, rhs.node, rhs.position, (k, k_span), (rhs.var, column_span))
            else:
                panels.pack(w, right, rhs.node, rhs.position, (k, k_span), (rhs.var, column_span))
            adds = w.scalar(f"{k_span.start} > 0", "adds")
            panels.multiply(w, registers, total, left, right, (row_span, column_span, k_span), adds, lost)

        outer, inner, result = (lhs.var, row_span), (rhs.var, column_span), total
        if rhs.var != epilogue_lanes:
            outer, inner, result = inner, outer, total.transposed
        with sweep(w, *outer, vector=False) as row, sweep(w, *inner, vector=True) as column:
            place = f"{row.first} - {outer[1].start}", f"{column.first} - {inner[1].start}"
            w.define(node, result.load(w, *place, column.masks))
            with w.prefetching(Ahead(row.var, panels.ROWS_AHEAD)):
                w.store_outputs(job.group.outputs)
    tiles = (lhs.var.name, registers.rows), (rhs.var.name, registers.columns), ("k", _DEPTH)
    return workspace.commands(tiles)


@schedule("gemm", family="cpu")
def _schedule(job: Job) -> Sequence[Command]:
    work = job.group.anchors[0].count * job.group.inner[0].extent
    # A symbolic k may be 0, where no block would set the total.
    is_plain = job.size_class.at_most(work, _MOST_PLAIN_WORK if isinstance(work, int) else 0)
    return [_plain(job)] if is_plain else _blocked(job, work)
