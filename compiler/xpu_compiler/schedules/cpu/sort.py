"""Sorts: each lane merge-sorts one block. The runs lie lane by lane in scratch memory, so stores are whole vectors."""

from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.source import Tile
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.dtypes import BOOL, I8
from xpu_compiler.graph.loops import line_position
from xpu_compiler.graph.node import Region
from xpu_compiler.program import Allocate, Command, Release
from xpu_compiler.schedules.cpu.loops import LANES, launch
from xpu_compiler.schedules.table import schedule

_VECTOR = (LANES,)


def _load(w: KernelWriter, arrays: Sequence[Tile], place: str, mask: Tile | str) -> list[Tile]:
    return [w.emit(f"tl.load({x} + ({place}) * {LANES}, mask={mask})", x.dtype, _VECTOR) for x in arrays]


def _merge(w: KernelWriter, comparator: Region, sources: Sequence[Tile], targets: Sequence[Tile], *ends: Tile) -> None:
    """Merges two runs. `ends` are where the first starts, where each lane's runs stop, and the last such place."""
    start, middle, stop, last = ends
    left, right = w.variable("left", w.broadcast(start, _VECTOR)), w.variable("right", middle)
    heads = [[w.variable("head", x) for x in _load(w, sources, f"{at}", f"{at} < {stop}")] for at in (left, right)]
    with w.loop("place", start, last, 1) as place:
        arguments = [elementwise.convert(w, x, p.dtype) for x, p in zip(heads[1] + heads[0], comparator.parameters)]
        (precedes,) = elementwise.evaluate(w, comparator, arguments)
        from_right = w.emit(f"({right} < {stop}) & ({precedes} | ({left} >= {middle}))", BOOL, _VECTOR, "from_right")
        for target, first, second in zip(targets, *heads):
            w.statement(f"tl.store({target} + {place} * {LANES}, tl.where({from_right}, {second}, {first}))")
        w.assign(left, f"{left} + 1 - {from_right}.to(tl.int32)")
        w.assign(right, f"{right} + {from_right}.to(tl.int32)")
        following = w.emit(f"tl.where({from_right}, {right}, {left})", w.index_type, _VECTOR, "following")
        for new, first, second in zip(_load(w, sources, f"{following}", f"{following} < {stop}"), *heads):
            w.assign(first, f"tl.where({from_right}, {first}, {new})")
            w.assign(second, f"tl.where({from_right}, {new}, {second})")


@schedule("sort", family="cpu")
def _schedule(job: Job) -> Sequence[Command]:
    w = KernelWriter(job)
    (node,), (row, column), scratch = job.group.anchors, job.group.inner, job.scratch[0]
    block = sizes.minimum(sizes.maximum(column.extent, 1), node.attrs["block"])
    per_row = sizes.ceildiv(column.extent, block)
    programs = sizes.ceildiv(row.extent * per_row, LANES)
    length, count = w.size("block", block, "block"), w.size("blocks", per_row, "blocks")

    number = w.emit(f"{w.program_id()} * {LANES} + {w.lanes(LANES)}", w.index_type, _VECTOR, "number")
    w.bind(row, w.emit(f"{number} // {count}", w.index_type, _VECTOR, "row"))
    first = w.emit(f"{number} % {count} * {length}", w.index_type, _VECTOR, "first")
    held = f"tl.where({w.masks_of(row)[0]}, tl.minimum({w.extent(column)} - {first}, {length}), 0)"
    held = w.emit(held, w.index_type, _VECTOR, "held").code

    # Each array has two halves of `length` vectors, which take turns as the source and the target.
    dtypes = [I8 if value.dtype is BOOL else value.dtype for value in node.values]
    element_bytes, arrays = sum(dtype.itemsize for dtype in dtypes), []
    for i, dtype in enumerate(dtypes):
        before = f"{w.program_id()}.to(tl.int64) * {element_bytes} + {sum(x.itemsize for x in dtypes[:i])}"
        code = f"{w.pointer(scratch, dtype, 'runs')} + ({before}) * {length} * {2 * LANES // dtype.itemsize}"
        arrays.append(w.emit(f"{code} + {w.lanes(LANES)}", dtype, _VECTOR, "runs"))

    def half(level: Tile | str) -> list[Tile]:
        return [w.emit(f"{x} + ({level}) % 2 * {length} * {LANES}", x.dtype, _VECTOR, "half") for x in arrays]

    with w.loop("place", None, length, 1) as place:
        w.bind(column, first, place)
        for array, operand in zip(arrays, node.operands):
            key = elementwise.convert(w, w.value(operand, line_position(operand, row, column)), array.dtype)
            w.statement(f"tl.store({array} + {place} * {LANES}, {w.broadcast(key, _VECTOR)})")
    doublings = (sizes.less(1 << level, block) for level in range(node.attrs["block"].bit_length() - 1))
    levels = w.size("levels", sum(doublings, start=0), "levels")
    with w.loop("level", None, levels, 1) as level:
        run, sources, targets = w.scalar(f"1 << {level}", "run"), half(level), half(f"{level} + 1")
        with w.loop("pair", None, f"tl.cdiv({length}, 2 * {run})", 1) as pair:
            start = w.scalar(f"{pair} * 2 * {run}", "start")
            ends = (w.emit(f"tl.minimum({start} + {n} * {run}, {held})", w.index_type, _VECTOR) for n in (1, 2))
            last = w.scalar(f"tl.minimum({start} + 2 * {run}, {length})")
            _merge(w, node.attrs["comparator"], sources, targets, start, *ends, last)
    with w.loop("place", None, length, 1) as place:
        w.bind(column, first, place)
        for value, x in zip(node.values, _load(w, half(levels), f"{place}", f"{place} < {held}")):
            if value in job.group.outputs:
                w.store_at(w.array(value), job.group.members[value], x, w.masks_of(row, column))
    nbytes = sizes.formula(programs * 2 * LANES * block * element_bytes)
    return [Allocate(scratch, nbytes), launch(w, programs), Release(scratch)]
