"""Copies a gemm's operand into a layout that DPAS loads quickly, where the product reads it often enough to gain.

With 2D block I/O that is a matrix with aligned rows. On Arc A it is a *tiled* one: see `toolchain/triton/xe.py`.
"""

import math
from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.cost import Work
from xpu_compiler.graph import index
from xpu_compiler.graph.index import Index, Position, Var
from xpu_compiler.graph.loops import dot_positions
from xpu_compiler.graph.node import Node, typical_count
from xpu_compiler.graph.trace import Trace
from xpu_compiler.program import Allocate, Command, Launch, Release
from xpu_compiler.schedules.tiles import planned_extents
from xpu_compiler.schedules.xe.blocks import Use, block_matrix
from xpu_compiler.schedules.xe.dpas import dpas_type, needs_packing

# How often each element must be used, by the instructions that a copy saves in the product's loop.
_LEAST_BLOCK_REUSE = 512
_LEAST_TILED_REUSE = 128
_LEAST_WORK = 1 << 23  # multiply-adds that are worth a launch
_ROWS = 32
_ROW_BYTES = 128


class OperandCopy(NamedTuple):
    node: Node
    position: Position
    use: Use
    rows: Var
    columns: Var
    padded: Var  # runs with `columns`, and on over zeros to the end of the copy's row
    height: sizes.Size
    buffer: int

    def offset(self, batch: Var) -> Index:
        return (index.of(batch) * self.height + index.of(self.rows)) * self.padded.extent + index.of(self.padded)


def copies_of(job: Job) -> dict[tuple[Use, Node], OperandCopy]:
    is_tiled = needs_packing(job)
    if job.group.kind != "gemm" or not (is_tiled or (job.target.has_block_io and dpas_type(job) and job.is_static)):
        return {}
    (dot,), (batch, m, n), (k,) = job.group.anchors, job.group.axes, job.group.inner
    extents = planned_extents(job)
    if math.prod(extents) < _LEAST_WORK:
        return {}
    left, right = dot_positions(dot, batch, m, n, k)
    sides: list[tuple[Position, Use, tuple[Var, Var], int]] = [
        (left, "left", (m, k), extents[2]),
        (right, "right", (n, k) if is_tiled else (k, n), extents[1]),
    ]
    copies = {}
    for node, (position, use, (rows, columns), reuse), buffer in zip(dot.operands, cycle(sides), job.scratch[1:]):
        length = _ROW_BYTES // node.dtype.itemsize
        padded = Var(f"padded_{columns.name}", sizes.ceildiv(columns.extent, length) * length)
        height = sizes.ceildiv(rows.extent, _ROWS) * _ROWS if is_tiled else rows.extent
        copy = OperandCopy(node, position, use, rows, columns, padded, height, buffer)
        gains = reuse >= _LEAST_TILED_REUSE if is_tiled else reuse >= _LEAST_BLOCK_REUSE and _gains_blocks(job, copy)
        if gains and not _repeats_elements(job, node, position):
            copies[use, node] = copy
    return copies


def has_block_loads(job: Job, node: Node, position: Position, rows: Var, columns: Var, use: Use) -> bool:
    read = KernelWriter(job).plain_read(node, position)
    return bool(read and block_matrix(job, read.offset, node.dtype, rows, columns, use))


def _gains_blocks(job: Job, copy: OperandCopy) -> bool:
    if has_block_loads(job, copy.node, copy.position, copy.rows, copy.columns, copy.use):
        return False
    return bool(block_matrix(job, copy.offset(job.group.axes[0]), copy.node.dtype, copy.rows, copy.padded, copy.use))


def _repeats_elements(job: Job, node: Node, position: Position) -> bool:
    """As the windows of a convolution do. A copy of them would take many times their memory."""
    trace = Trace(KernelWriter(job).stored)
    trace.read(node, position)
    return typical_count(node) > 2 * sum(typical_count(array) for array in {read.node for read in trace.reads})


def with_copies(job: Job, commands: Sequence[Command]) -> list[Command]:
    """`commands`, after those that make the copies which they read."""
    before: list[Command] = []
    copies = copies_of(job).values()
    for copy in copies:
        count = job.group.axes[0].extent * copy.height * copy.padded.extent
        before += [Allocate(copy.buffer, sizes.formula(count * copy.node.dtype.itemsize)), _launch(job, copy)]
    return [*before, *commands, *(Release(copy.buffer) for copy in copies)]


def _launch(job: Job, copy: OperandCopy) -> Launch:
    w, batch, dtype = KernelWriter(job), job.group.axes[0], copy.node.dtype
    shape = _ROWS, _ROW_BYTES // dtype.itemsize
    tilings = (batch, 1), (copy.rows, shape[0]), (copy.padded, shape[1])
    number, row, column = w.split_program(*tilings)
    w.bind(batch, number, masked=False)
    w.bind(copy.rows, row, w.lanes(shape[0], 0, 2))
    w.bind(copy.columns, column, w.lanes(shape[1], 1, 2))
    w.bind(copy.padded, column, w.lanes(shape[1], 1, 2), masked=False)
    masks, zero = w.masks_of(copy.rows, copy.columns), elementwise.literal(w, 0, dtype)
    tile = w.broadcast(elementwise.masked(w, w.value(copy.node, copy.position), masks, zero), shape)
    if needs_packing(job):
        w.statement(f"xe.store_tiled({tiled_arguments(w, copy, row or 0, column or 0)}, {tile})")
    else:
        w.store_at(w.pointer(copy.buffer, dtype, "copy"), copy.offset(batch), tile)
    programs = sizes.product(sizes.ceildiv(var.extent, length) for var, length in tilings)
    note = [(var.name, length) for var, length in tilings[1:]]
    return w.launch(programs, 16, 16, tiles=note, name=f"gemm_{copy.use}", work=Work(2 * copy.node.nbytes))


def tiled_arguments(w: KernelWriter, copy: OperandCopy, row: object, column: object) -> str:
    """What `xe.store_tiled` and `xe.load_tiled` take first."""
    batch = w.group.axes[0]
    pointer = w.pointer(copy.buffer, copy.node.dtype, "copy")
    stride = w.size(("copy", copy.use), copy.height * copy.padded.extent, "stride", hinted=False)
    base = pointer if batch.extent == 1 else f"{pointer} + {w.index(index.of(batch))}.to(tl.int64) * {stride}"
    shape = f"({w.extent(copy.rows)}, {w.size(('padded', copy.use), copy.padded.extent, 'pitch')})"
    return f"{base}, {shape}, ({row}, {column}), {copy.use == 'left'}"
