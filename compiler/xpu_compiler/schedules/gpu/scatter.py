"""Scatters: tiles of windows. Where offsets may repeat, each lane applies its updates one after another."""

from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.notes import work_of
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.dtypes import BOOL
from xpu_compiler.fusion.group import Group
from xpu_compiler.graph import index
from xpu_compiler.graph.footprint import SECTOR_BYTES
from xpu_compiler.graph.index import Index, Var
from xpu_compiler.graph.loops import scatter_positions
from xpu_compiler.program import Command
from xpu_compiler.schedules.table import lanes_of, power_of_two, schedule

_ATOMIC_INSTRUCTIONS = 32  # take as long as one atomic that meets no other
_SECTOR_INSTRUCTIONS = 224  # and these, as the cache takes for each sector that atomics touch
_ATOMICS = {"add": "add", "maximum": "max", "minimum": "min", "and": "and", "or": "or", "xor": "xor"}


def window_offset(group: Group) -> Index:
    (node,) = group.anchors
    window = scatter_positions(node, *group.inner)[1]
    return sum((at * stride for at, stride in zip(window, node.attrs["strides"])), index.ZERO)


def apply_updates(w: KernelWriter) -> None:
    """Applies the updates that are bound."""
    (node,) = w.group.anchors
    row, step, column = w.group.inner
    count, (line, window) = len(node.values), scatter_positions(node, row, step, column)
    slots = w.value(node.operands[count], line)
    updates = [w.value(operand, line + window) for operand in node.operands[count + 1 :]]
    guards = (*w.masks_of(row, column), w.emit(f"{slots} >= 0", BOOL, slots.shape, "kept"))

    slot = Var("slot", node.values[0].count + 1)
    w.bind(slot, elementwise.convert(w, slots, w.index_type), masked=False)
    offset = window_offset(w.group) + index.of(slot) * node.attrs["granule"]
    if node.attrs["atomic"]:
        address, masks = w.address(w.array(node.values[0]), offset, guards)
        arguments = f"{address}, {w.broadcast(updates[0], address.shape)}, mask={elementwise.all_of(w, masks)}"
        w.statement(f'tl.atomic_{_ATOMICS[node.attrs["atomic"]]}({arguments}, sem="relaxed")')
        return
    old = [w.load_at(w.array(value), value.dtype, offset, guards) for value in node.values]
    for value, new in zip(node.values, elementwise.evaluate(w, node.attrs["combiner"], [*old, *updates])):
        w.store_at(w.array(value), offset, new, guards)


def _tiles(job: Job) -> tuple[int, int, int]:
    """Rows, columns and warps."""
    column = job.group.inner[2]
    lanes, width = lanes_of(job.target), power_of_two(sizes.typical(column.extent))
    if job.is_tiny:
        return (lanes, 1, 1) if column.extent == 1 else (1, lanes, 1)
    block = 4 * lanes * (4 if width >= 4 else 1)
    columns = min(width, 256)
    return block // columns, columns, 4


@schedule("scatter")
def _schedule(job: Job) -> Sequence[Command]:
    w = KernelWriter(job)
    row, step, column = job.group.inner
    rows, columns, warps = _tiles(job)
    first_row, first_column = w.split_program((row, rows), (column, columns))
    w.bind(row, first_row, w.lanes(rows, 0, 2))
    w.bind(column, first_column, w.lanes(columns, 1, 2))
    if step.extent == 1:
        apply_updates(w)
    else:
        with w.loop("step", None, w.extent(step), 1) as number:
            w.bind(step, number, masked=False)
            apply_updates(w)
            w.statement("tl.debug_barrier()")  # the next load may be another lane's
    programs = sizes.ceildiv(row.extent, rows) * sizes.ceildiv(column.extent, columns)
    work, updates = work_of(job.group), row.extent * step.extent * column.extent
    (node,) = job.group.anchors
    sectors = row.extent * step.extent * sizes.ceildiv(column.extent * node.values[0].dtype.itemsize, SECTOR_BYTES)
    atomics = updates * _ATOMIC_INSTRUCTIONS + sectors * _SECTOR_INSTRUCTIONS if node.attrs["atomic"] else 0
    work = work._replace(instructions=work.instructions + atomics, steps=2 * step.extent)
    return [w.launch(programs, warps, lanes_of(job.target), tiles=(("row", rows), ("column", columns)), work=work)]
