"""Blocks of matrices in a program's own memory, where they stay in its core's cache, and their product."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.index_writer import Masks
from xpu_compiler.codegen.source import Source, Tile, tl_type
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.dtypes import BOOL, I32, DType
from xpu_compiler.graph.index import Position, Var
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.trace import Trace
from xpu_compiler.program import Allocate, Command, Release
from xpu_compiler.schedules.cpu.loops import (
    LANES,
    Span,
    blocks,
    clamp,
    launch,
    share,
    share_count,
    shuffles_quickly,
    sweep,
)
from xpu_compiler.schedules.cpu.prefetching import Ahead, PrefetchingWriter
from xpu_compiler.schedules.sums import add_exactly
from xpu_compiler.sizes import Size
from xpu_compiler.target import Target

Range = tuple[Var, Span]

ROWS_AHEAD = 6
_PROGRAMS_PER_CORE = 4


class Registers(NamedTuple):
    """The part of a product that is summed in registers."""

    rows: int
    vectors: int

    @property
    def columns(self) -> int:
        return self.vectors * LANES


def registers_for(target: Target, dtype: DType, columns: Size) -> Registers:
    """Three quarters of the vector registers hold sums."""
    register_bytes = target.vector_bytes * (32 if target.vector_bytes == 64 else 16)
    sums = max(3 * register_bytes // (4 * LANES * dtype.itemsize), 1)
    vectors = max(sums // 6, 1)
    while vectors > 1 and sizes.is_nonnegative(vectors * LANES // 2 - columns):
        vectors //= 2
    return Registers(min(sums // vectors, 8), vectors)


class Panel(NamedTuple):
    """A matrix with constant strides, so that one pointer reaches all of a register tile."""

    pointer: Tile
    dtype: DType
    row_stride: int
    column_stride: int

    @property
    def transposed(self) -> "Panel":
        return self._replace(row_stride=self.column_stride, column_stride=self.row_stride)

    def at(self, w: KernelWriter, row: Tile | str | int, column: Tile | str | int) -> Tile:
        steps = ((row, self.row_stride), (column, self.column_stride))
        places = [(w.scalar(at) if isinstance(at, str) else at, stride) for at, stride in steps if at != 0]
        terms = [f"{at}" if stride == 1 else f"{at} * {stride}" for at, stride in places]
        return w.scalar(f"{self.pointer} + ({' + '.join(terms)})", "at") if terms else self.pointer

    def _vector(self, w: KernelWriter, row: Tile | str | int, column: Tile | str | int) -> str:
        spacing = "" if self.column_stride == 1 else f" * {self.column_stride}"
        return f"{self.at(w, row, column)} + {w.lanes(LANES)}{spacing}"

    def load(self, w: KernelWriter, row: Tile | str | int, column: Tile | str | int, masks: Masks = ()) -> Tile:
        """The vector that starts there and runs along the row."""
        mask = f", mask={elementwise.all_of(w, masks)}, other=0" if masks else ""
        tile = Tile(w.fresh_name("v"), self.dtype, (LANES,))
        w.assign(tile, f"tl.load({self._vector(w, row, column)}{mask})")  # not shared: panels are overwritten
        return tile

    def store(
        self, w: KernelWriter, row: Tile | str | int, column: Tile | str | int, value: Tile, masks: Masks = ()
    ) -> None:
        mask = f", mask={elementwise.all_of(w, masks)}" if masks else ""
        value = w.broadcast(elementwise.convert(w, value, self.dtype), (LANES,))
        w.statement(f"tl.store({self._vector(w, row, column)}, {value}{mask})")


class Workspace:
    """A kernel whose few programs each have panels of their own, and take blocks of the work in turn."""

    def __init__(self, w: KernelWriter, blockings: Sequence[tuple[Var, Size]], most_programs: Size) -> None:
        self._w, self._blockings = w, blockings
        most_programs = clamp(most_programs, 1, _PROGRAMS_PER_CORE * w.target.compute_units)
        self._programs = sizes.minimum(share_count(*blockings), most_programs)
        self._allocations: list[Allocate] = []

    def panel(self, stem: str, dtype: DType, rows: Size, most_columns: int, *, zeroed: bool = False) -> Panel:
        """Padding that is multiplied should be `zeroed`: stray subnormal numbers are slow."""
        w, buffer = self._w, self._w.job.scratch[len(self._allocations)]
        stride = most_columns + -most_columns % (2 * LANES) + LANES  # an odd number of cache lines uses all the sets
        self._allocations.append(Allocate(buffer, sizes.formula(self._programs * rows * stride * dtype.itemsize)))
        count = w.size(("panel", buffer), rows * stride, f"{stem}_size")
        pointer = w.scalar(f"{w.pointer(buffer, dtype, 'workspace')} + {w.program_id()} * {count}", stem)
        panel = Panel(pointer, dtype, stride, 1)
        if zeroed:
            zero = w.broadcast(elementwise.literal(w, 0, dtype), (LANES,))
            with w.loop("zero", 0, count, LANES) as at:
                panel.store(w, 0, at, zero)
        return panel

    @contextmanager
    def blocks(self) -> Iterator[list[Span]]:
        w = self._w
        count = w.size("blocks", share_count(*self._blockings), "blocks")
        with w.loop("block", w.program_id(), count, w.size("programs", self._programs, "programs")) as number:
            yield share(w, number, *self._blockings)

    def commands(self, tiles: Sequence[tuple[str, int]]) -> list[Command]:
        releases = [Release(allocation.buffer) for allocation in self._allocations]
        return [*self._allocations, launch(self._w, self._programs, tiles), *releases]


def pack(w: PrefetchingWriter, panel: Panel, node: Node, position: Position, rows: Range, columns: Range) -> None:
    """Computes a block of `node` into `panel`."""
    trace = Trace(w.stored)
    trace.read(node, position)
    indices = [*(read.offset for read in trace.reads), *trace.indices]
    with (
        sweep(w, *rows, vector=False, indices=indices) as row,
        sweep(w, *columns, vector=True, indices=indices) as column,
        w.prefetching(Ahead(row.var, ROWS_AHEAD)),
    ):
        value = w.value(node, tuple(map(w.resolve, position)))
        panel.store(w, f"{row.first} - {rows[1].start}", f"{column.first} - {columns[1].start}", value, column.masks)


def pack_transposing(
    w: PrefetchingWriter, panel: Panel, strip: Panel, node: Node, position: Position, rows: Range, columns: Range
) -> None:
    """As `pack`, for a `node` that is contiguous from row to row. `panel` must hold whole squares of lanes."""
    is_shuffled = shuffles_quickly(w.target)
    with blocks(w, columns[0].name, columns[1], LANES) as span:
        pack(w, strip, node, position, (columns[0], span), rows)
        column = w.scalar(f"{span.start} - {columns[1].start}")
        with w.loop("row", 0, length_of(w, rows[1]), LANES if is_shuffled else 1) as row:
            if is_shuffled:
                w.statement(f"{_transposer(w, strip, panel)}({strip.at(w, 0, row)}, {panel.at(w, row, column)})")
            else:
                panel.store(w, row, column, strip.transposed.load(w, row, 0))


def _transposer(w: KernelWriter, source: Panel, target: Panel) -> str:
    """A function that transposes a square by swapping ever smaller corners. Gathering is ten times slower."""
    s, dtype = Source(w.target), source.dtype
    lane = s.emit(f"tl.arange(0, {LANES})", I32, stem="lane")
    vectors = [s.emit(f"tl.load(source + {i * source.row_stride} + {lane})", dtype) for i in range(LANES)]
    for distance in (1 << power for power in range(LANES.bit_length() - 1)):
        is_far, partner = s.emit(f"({lane} & {distance}) != 0", BOOL), s.emit(f"{lane} ^ {distance}", I32)
        for i in (i for i in range(LANES) if not i & distance):
            near, far = vectors[i], vectors[i + distance]
            vectors[i] = s.emit(f"tl.where({is_far}, tl.gather({far}, {partner}, 0), {near})", dtype)
            vectors[i + distance] = s.emit(f"tl.where({is_far}, {far}, tl.gather({near}, {partner}, 0))", dtype)
    for i, vector in enumerate(vectors):
        s.statement(f"tl.store(target + {i * target.row_stride} + {lane}, {vector})")
    return w.add_function("transpose", ["source", "target"], s)


def length_of(w: KernelWriter, span: Span) -> Tile:
    return w.scalar(f"{span.stop} - {span.start}", "length")


def multiply(
    w: KernelWriter,
    registers: Registers,
    total: Panel,
    lhs: Panel,
    rhs: Panel,
    spans: Sequence[Span],
    adds: Tile,
    lost: Panel | None,
) -> None:
    """Sets `total` to `lhs @ rhs`, plus its old value if `adds` holds. `spans` are those of m, n and k.

    `lost` keeps what those additions round away, for the next product to start from.
    """
    m, n, k = (length_of(w, span) for span in spans)
    dtype, lanes = total.dtype, w.lanes(LANES)
    zero = w.emit(f"tl.full(({LANES},), 0, {tl_type(dtype)})", dtype, (LANES,), "zero")
    places = [(i, j) for i in range(registers.rows) for j in range(registers.vectors)]
    with w.loop("column", 0, n, registers.columns) as column, w.loop("row", 0, m, registers.rows) as row:

        def addresses_in(panel: Panel) -> list[Tile]:
            corner = w.scalar(f"{panel.at(w, row, column)} + {lanes}", "corner")
            return [w.scalar(f"{corner} + {i * panel.row_stride + j * LANES}", "at") for i, j in places]

        addresses, lost_addresses = addresses_in(total), addresses_in(lost) if lost else []
        sums = [w.variable("sum", zero) for _ in places]
        if lost:
            with w.block(f"if {adds}"):
                for variable, address in zip(sums, lost_addresses):
                    w.assign(variable, f"tl.load({address})")
        with w.loop("step", 0, k, 1) as step:
            left, right = lhs.at(w, row, step), w.scalar(f"{rhs.at(w, step, column)} + {lanes}", "at")
            for variable, (i, j) in zip(sums, places):
                a = w.broadcast(w.emit(f"tl.load({left} + {i * lhs.row_stride})", dtype, stem="a"), (LANES,))
                b = w.emit(f"tl.load({right} + {j * LANES})", dtype, stem="b")
                w.assign(variable, f"tl.fma({a}, {b}, {variable})" if dtype.is_float else f"{a} * {b} + {variable}")
        for address in lost_addresses:
            w.statement(f"tl.store({address}, {zero})")
        with w.block(f"if {adds}"):
            for number, (variable, address) in enumerate(zip(sums, addresses)):
                old = w.emit(f"tl.load({address})", dtype, (LANES,))
                new, rest = add_exactly(w, old, variable) if lost else (f"{old} + {variable}", None)
                if rest:
                    w.statement(f"tl.store({lost_addresses[number]}, {rest})")
                w.assign(variable, new)
        for variable, address in zip(sums, addresses):
            w.statement(f"tl.store({address}, {variable})")
