"""Products of blocks, written in place. An ordinary gemm would copy the blocks out and back."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from xpu_compiler import sizes
from xpu_compiler.dtypes import F32
from xpu_compiler.schedules.routines.halves import piece_around
from xpu_compiler.schedules.routines.numbers import Number
from xpu_compiler.schedules.routines.writer import Array, Grid, Writer, routine
from xpu_compiler.sizes import Size

_DOT_DEPTH = 16
_CPU_PROGRAM_ROWS = 64

_Piece = tuple[Number, Number, Number]  # rows, columns, and the product there


class _Tile(NamedTuple):
    rows: int  # of a program
    columns: int
    threads: int
    held_rows: int = 0  # where lanes take columns, the rows that they hold at once; 0 for `tl.dot`


def _tile(w: Writer, rows: Size, c: Array) -> _Tile:
    """`rows` is the most that the product has."""
    is_small = max(sizes.typical(rows), sizes.typical(c.shape[1])) <= 128
    if w.is_cpu:
        return _Tile(_CPU_PROGRAM_ROWS, 2 * w.warp, w.warp, max(32 // c.itemsize, 2))
    if w.real is not F32:
        held, threads = 8 // c.parts, 32 if is_small else 64
        return _Tile(held, 2 * threads, threads, held)
    is_narrow = is_small or sizes.typical(c.shape[1]) <= 32 or c.parts == 2
    shape = (16, 64) if sizes.typical(rows) <= 16 and not is_small else (32, 32) if is_narrow else (64, 64)
    a_lane = w.target.register_bytes // (4 * c.itemsize)
    return _Tile(*shape, w.threads_for(shape[0] * shape[1] // a_lane))


class _Product:
    """`a @ b`, a tile at a time."""

    def __init__(self, w: Writer, a: Array, b: Array, tile: _Tile) -> None:
        self._w, self._a, self._b, self.tile = w, a, b, tile
        self.rows = a.columns if a.block.is_adjoint else a.rows
        across = (b.columns + (tile.columns - 1)) // tile.columns
        self.left = w.program % across * tile.columns
        self.band = w.program // across  # which row of tiles

    def programs(self, bands: Size) -> Size:
        return bands * sizes.ceildiv(self._b.block.columns, self.tile.columns)

    def _left_factor(self, row: Number, k: Number, mask: Number | None = None, ahead: int = 0) -> Number:
        a = self._a
        return a.load(k + ahead, row, mask).conjugate() if a.block.is_adjoint else a.load(row, k, mask, ahead)

    def _by_dots(self, top: Number, first: Number, last: Number) -> list[_Piece]:
        w, (height, width) = self._w, self.tile[:2]
        row, column = top + w.lanes(height, 0), self.left + w.lanes(width, 1)
        total = w.changing(self._b.zeros(height, width), "total")
        with w.loop("start", first, last, _DOT_DEPTH) as start:
            across, down = start + w.lanes(_DOT_DEPTH, 1), start + w.lanes(_DOT_DEPTH, 0)
            if self._a.block.is_adjoint:
                turned = top + w.lanes(height, 1)
                x = self._left_factor(turned, down, (turned < self.rows) & (down < last)).transposed()
            else:
                x = self._left_factor(row, across, (row < self.rows) & (across < last))
            y = self._b.load(down, column, (down < last) & (column < self._b.columns))
            dot = 'tl.dot({}, {}, {}, input_precision="ieee")'
            w.set((total, w.each(dot, x.real, y, total)))
            if x.is_complex:
                w.set((total, w.each(dot, x.imaginary, Number(w, (-y.imaginary).parts + y.real.parts), total)))
        return [(row, column, total)]

    def _by_lanes(self, top: Number, first: Number, last: Number) -> list[_Piece]:
        w, threads = self._w, self.tile.threads
        rows = [top + i for i in range(self.tile.held_rows)]
        columns = [self.left + start + w.lanes(threads) for start in range(0, self.tile.columns, threads)]
        valid, masks = [w.minimum(row, self.rows - 1) for row in rows], [x < self._b.columns for x in columns]
        totals = [[w.changing(self._b.zeros(threads), "total") for _ in columns] for _ in rows]

        def add(first: Number, last: Number, count: int) -> None:
            with w.loop("k", first, last, count) as k:
                rights = [[self._b.load(k + i, *place) for place in zip(columns, masks)] for i in range(count)]
                for row, line in zip(valid, totals):
                    for i, ys in enumerate(rights):
                        x = self._left_factor(row, k, ahead=i)
                        w.set(*((total, total.plus_product(x, y)) for total, y in zip(line, ys)))

        if not w.is_cpu:  # a GPU needs many loads under way
            count = 4 // self._b.parts
            middle = last - (last - first) % count
            add(first, middle, count)
            first = middle
        add(first, last, 1)
        return [(row, column, total) for row, line in zip(rows, totals) for column, total in zip(columns, line)]

    @contextmanager
    def pieces(self, top: Number, depth: Callable[[Number, int], tuple[Number, Number]]) -> Iterator[list[_Piece]]:
        """This program's tile. `depth` gives the range to sum over, from the first of some rows and their number."""
        w, tile = self._w, self.tile
        with ExitStack() as stack:
            if 0 < tile.held_rows < tile.rows:
                top = stack.enter_context(w.loop("top", top, w.minimum(top + tile.rows, self.rows), tile.held_rows))
            yield (self._by_lanes if tile.held_rows else self._by_dots)(top, *depth(top, tile.held_rows or tile.rows))

    def inside(self, row: Number, column: Number) -> Number:
        return (row < self.rows) & (column < self._b.columns)


@routine
def subtract_product(w: Writer, c: Array, a: Array, b: Array, *, upper: bool = False) -> Grid:
    """With `upper`, what lies below the diagonal may be left as it is."""
    product = _Product(w, a, b, _tile(w, c.shape[0], c))
    top = product.band * product.tile.rows
    with ExitStack() as stack:
        if upper:
            stack.enter_context(w.block(f"if {product.left + product.tile.columns > top}"))
        pieces = stack.enter_context(product.pieces(top, lambda *_: (w.index(0), b.rows)))
        olds = [c.load(row, column, product.inside(row, column)) for row, column, _ in pieces]
        for (row, column, total), old in zip(pieces, olds):
            c.store(row, column, old - total, product.inside(row, column))
    flops = (1 if upper else 2) * c.block.rows * c.block.columns * b.block.rows
    return Grid(product.tile.threads, product.programs(sizes.ceildiv(c.block.rows, product.tile.rows)), flops, 3)


@routine
def piecewise_product(w: Writer, c: Array, a: Array, b: Array, *, depth: Size, left_depth: Size) -> Grid:
    """Of square matrices that are 0 outside the diagonal pieces at `depth`, and `a` outside those at `left_depth`."""
    product, depths = _Product(w, a, b, _tile(w, c.shape[0], c)), [w.size(x, "depth") for x in (depth, left_depth)]

    def reach(top: Number, rows: int, depth: Number = depths[1]) -> tuple[Number, Number]:
        return piece_around(top, c.rows, depth)[0], piece_around(w.minimum(top + rows, c.rows) - 1, c.rows, depth)[2]

    top = product.band * product.tile.rows
    first, last = reach(top, product.tile.rows, depths[0])
    meets = (product.left < last) & (product.left + product.tile.columns > first)
    with w.block(f"if {meets}"), product.pieces(top, reach) as pieces:
        for row, column, total in pieces:
            c.store(row, column, total, product.inside(row, column))
    count = c.block.rows
    flops = count * count * count // 4  # the mean over the depths, roughly
    return Grid(product.tile.threads, product.programs(sizes.ceildiv(count, product.tile.rows)), flops, 3)


@routine
def split_product(w: Writer, parts: Array, a: Array, b: Array, *, splits: int) -> Grid:
    """The products over `splits` ranges of the depth, one below another."""
    height = sizes.typical(parts.shape[0]) // splits
    product = _Product(w, a, b, _tile(w, height, parts))
    bands, length = -(-height // product.tile.rows), sizes.ceildiv(b.block.rows, splits)
    part, chunk = product.band // bands, w.size(length, "chunk")
    first = w.minimum(part * chunk, b.rows)
    top = product.band % bands * product.tile.rows
    with product.pieces(top, lambda *_: (first, w.minimum(first + chunk, b.rows))) as pieces:
        for row, column, total in pieces:
            parts.store(part * height + row, column, total, product.inside(row, column))
    flops = 2 * height * b.block.rows * b.block.columns
    return Grid(product.tile.threads, product.programs(bands * splits), flops, length // _DOT_DEPTH)
