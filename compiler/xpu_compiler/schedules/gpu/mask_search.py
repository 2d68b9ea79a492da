"""A small kernel that finds, for each tile of rows, the first and the last column that any kind of mask keeps."""

from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.source import Tile
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.cost import Work
from xpu_compiler.dtypes import BOOL, I32, I64
from xpu_compiler.graph import index
from xpu_compiler.graph.index import Var, uses
from xpu_compiler.program import Allocate, Command, Release
from xpu_compiler.schedules.gpu.masked_tiles import Flag, variables_of
from xpu_compiler.schedules.table import lanes_of

_PIECES = 16  # of the columns, each for a program of its own
_TILE = 2048
_SEARCH_INSTRUCTIONS = 12
_STEPS = 4  # to load, and for each of the last reductions
_LEAST_COLUMNS = 512
_LEAST_SHARING = 4  # heads. Reading a whole matrix once more must cost little beside attention itself.


class MaskSearch:
    def __init__(self, job: Job, flags: Sequence[Flag], rows: int) -> None:
        (batch, row, _), (column,) = job.group.axes, job.group.inner
        indices, _ = variables_of(KernelWriter(job).stored, *(flag[:2] for flag in flags))
        self._job, self._flags, self._buffer = job, flags, job.scratch[-1]
        self._rows = rows if uses(indices, row) else 1
        self._sharing = index.shared_run(indices, batch)
        self._entry = Var("mask", sizes.exact_quotient(batch.extent, self._sharing) or 0)
        self._row_tile = Var("row_tile", sizes.ceildiv(row.extent, rows) if self._rows > 1 else 1)
        self._piece = Var("piece", _PIECES)
        layout = self._entry, self._row_tile, self._piece
        self._programs = sizes.product(var.extent for var in layout)
        self._offset = index.flatten(list(map(index.of, layout)), tuple(var.extent for var in layout)) * 2
        is_matrix = any(uses([x], row) and uses([x], column) for x in indices)
        is_cheap = not is_matrix or sizes.typical(self._sharing) >= _LEAST_SHARING
        self.is_worthwhile = bool(flags) and is_cheap and not job.size_class.at_most(column.extent, _LEAST_COLUMNS)

    def around(self, commands: Sequence[Command]) -> list[Command]:
        job, w = self._job, KernelWriter(self._job)
        (batch, row, _), (column,) = job.group.axes, job.group.inner
        shape = self._rows, _TILE // self._rows
        layout = self._entry, self._row_tile, self._piece
        entry, row_tile, piece = starts = w.split_program(*((var, 1) for var in layout))
        for var, start in zip(layout, starts):
            w.bind(var, start, masked=False)
        w.bind(batch, entry and w.scalar(f"{entry} * {self._run(w)}"), masked=False)
        if self._rows > 1:
            w.bind(row, row_tile and w.scalar(f"{row_tile} * {self._rows}"), w.lanes(self._rows, 0, 2))
        count = w.extent(column)
        length = w.scalar(f"tl.cdiv({count}, {_PIECES * shape[1]}) * {shape[1]}")
        zero = elementwise.literal(w, 0, w.index_type)
        first, last = w.variable("first", w.broadcast(zero, shape)), w.variable("last", w.broadcast(zero, shape))
        w.assign(first, f"{first} + {count}")
        with w.loop("column_start", w.scalar(f"{piece} * {length}"), f"({piece} + 1) * {length}", shape[1]) as start:
            w.bind(column, start, w.lanes(shape[1], 1, 2))
            values = [(w.value(node, position), wanted) for node, position, wanted in self._flags]
            tests = [x if wanted else w.emit(f"~{x}", BOOL, x.shape) for x, wanted in values]
            is_kept, at = elementwise.all_of(w, [*tests, *w.masks_of(row, column)]), w.index(index.of(column))
            w.assign(first, f"tl.where({is_kept}, tl.minimum({first}, {at}), {first})")
            w.assign(last, f"tl.where({is_kept}, {at} + 1, {last})")
        for place, code in enumerate((f"tl.min(tl.min({first}, 1), 0)", f"tl.max(tl.max({last}, 1), 0)")):
            w.store_at(w.pointer(self._buffer, w.index_type, "span"), self._offset + place, w.scalar(code))
        elements = self._entry.extent * self._row_tile.extent * self._rows * column.extent
        work = Work(instructions=elements * _SEARCH_INSTRUCTIONS, steps=_STEPS)
        launch = w.launch(self._programs, 8, lanes_of(job.target), name="attention_mask", work=work)
        nbytes = sizes.formula(self._programs * 2 * (I64 if job.is_wide else I32).itemsize)
        return [Allocate(self._buffer, nbytes), launch, *commands, Release(self._buffer)]

    def _run(self, w: KernelWriter) -> Tile:
        return w.size("sharing", self._sharing, "sharing", hinted=False)

    def read(self, w: KernelWriter, number: Tile | None, first_row: Tile | None) -> tuple[Tile, Tile]:
        """For a batch entry and a tile of rows: the first column that is kept, and the one after the last."""
        w.bind(self._entry, number and w.scalar(f"{number} // {self._run(w)}"), masked=False)
        w.bind(self._row_tile, first_row and w.scalar(f"{first_row} // {self._rows}"), masked=False)
        w.bind(self._piece, w.lanes(_PIECES), masked=False)
        pointer = w.pointer(self._buffer, w.index_type, "span")
        firsts, lasts = (w.load_at(pointer, w.index_type, self._offset + place) for place in range(2))
        return w.scalar(f"tl.min({firsts}, 0)"), w.scalar(f"tl.max({lasts}, 0)")
