"""The loops of an attention kernel: they pass over the columns that count, or over one program's share of those."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.source import Tile
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.dtypes import BOOL, F32, I32
from xpu_compiler.graph.index import Index, Var, uses
from xpu_compiler.graph.loops import Place
from xpu_compiler.schedules.gpu.masked_tiles import SAFE_MAGNITUDE, Bound, Flag, Mask, variables_of
from xpu_compiler.schedules.tiles import AttentionTiles

_CHECKED_PER_LANE = 4
_FAR = 1 << 30

# Given a tile's first column, and the conditions that are known to hold in all of it; None if it may also be cut short.
Step = Callable[[Tile, Sequence[Flag] | None], None]


class Span(NamedTuple):
    begin: Tile | int
    end: Tile | int


class LiveColumns:
    """Leaves the row variable bound to its tile."""

    def __init__(
        self, w: KernelWriter, tiles: AttentionTiles, mask: Mask, first_row: Tile | None, found: Span | None
    ) -> None:
        self._w, self._tiles, self._mask, self._first_row = w, tiles, mask, first_row
        self._row, self._column = w.group.axes[1], w.group.inner[0]
        self._count = w.extent(self._column)
        self._live = found or Span(0, self._count)
        self._clear = Span(0, self._count)  # where every bound holds for every row
        for bound in mask.bounds:
            self._narrow(bound)
        self._bind_rows()
        for floor, maximum in mask.provisos:
            if maximum:
                self._live = self._choose(
                    f"{self._known_to_fail(floor, maximum)} != 0", Span(0, self._count), self._live
                )

    def _bind_rows(self) -> None:
        self._w.bind(self._row, self._first_row, self._w.lanes(self._tiles.rows, 0, 2))

    def _choose(self, condition: str, on_true: Span, on_false: Span) -> Span:
        pairs = zip(on_true, on_false)
        return Span(*(x if x == y else self._w.scalar(f"tl.where({condition}, {x}, {y})") for x, y in pairs))

    def _extremes(self, bound: Bound) -> tuple[Tile, Tile]:
        """The least and the most that a bound is at column 0, over the tile's rows."""
        w, row = self._w, self._row
        rest = bound.base + Index({self._column: -bound.base.terms[self._column]})
        slope = rest.terms.get(row, 0)
        others = [rest + Index({row: -slope}) if slope else rest, *variables_of(w.stored, *dict(bound.values))[0]]
        is_straight = slope in (-1, 0, 1) and not uses(others, row)
        if is_straight:
            w.bind(row, self._first_row, masked=False)
        else:
            self._bind_rows()
        offset = w.size(("reach", bound), rest.offset, "reach", hinted=False)
        total, checks = elementwise.apply(w, "add", w.index(Index(rest.terms)), offset), []
        for place, sign in bound.values:
            value = w.value(*place)
            checks.append(w.emit(f"({value} < {SAFE_MAGNITUDE}) & ({value} > -{SAFE_MAGNITUDE})", BOOL, value.shape))
            total = elementwise.apply(
                w, "add" if sign == 1 else "subtract", total, elementwise.convert(w, value, w.index_type)
            )
        # Where the program's own sum might wrap, the bound says nothing.
        far_below, far_above = (elementwise.literal(w, x, w.index_type) for x in (-_FAR, _FAR))
        least, most = (elementwise.masked(w, total, checks, far) for far in (far_below, far_above))
        if is_straight:
            rise = sizes.typical(slope) * (self._tiles.rows - 1)
            return w.scalar(f"{least} + {min(rise, 0)}"), w.scalar(f"{most} + {max(rise, 0)}")
        least, most = (elementwise.masked(w, x, w.masks_of(row), y) for x, y in ((least, far_above), (most, far_below)))
        return w.scalar(f"tl.min(tl.min({least}, 1), 0)"), w.scalar(f"tl.max(tl.max({most}, 1), 0)")

    def _narrow(self, bound: Bound) -> None:
        def narrowed(span: Span, reach: Tile) -> Span:
            if bound.base.terms[self._column] == 1:
                return span._replace(begin=self._w.scalar(f"tl.maximum({span.begin}, -{reach})"))
            return span._replace(end=self._w.scalar(f"tl.minimum({span.end}, {reach} + 1)"))

        least, most = self._extremes(bound)
        self._live, self._clear = narrowed(self._live, most), narrowed(self._clear, least)

    def _too_low(self, maxima: Tile, floor: float, var: Var) -> Tile:
        w = self._w
        is_low = w.emit(f"tl.where({maxima} > {elementwise.literal(w, floor, F32)}, 0, 1)", I32, maxima.shape)
        return elementwise.masked(w, is_low, w.masks_of(var), elementwise.literal(w, 0, I32))

    def _any(self, flags: Tile) -> Tile:
        for axis in reversed(range(len(flags.shape))):
            flags = self._w.emit(f"tl.max({flags}, {axis})", I32, flags.shape[:axis], "too_low")
        return flags

    def _known_to_fail(self, floor: float, maximum: Place) -> Tile:
        """1 if a maximum that an earlier kernel found is so low that masked scores count."""
        w, (indices, _) = self._w, variables_of(self._w.stored, maximum)
        if not uses(indices, self._column):
            return self._any(self._too_low(w.value(*maximum), floor, self._row))
        if uses(indices, self._row):
            return elementwise.literal(w, 1, I32)
        length = _CHECKED_PER_LANE * self._tiles.warps * self._tiles.lanes
        fails = w.variable("too_low", w.broadcast(elementwise.literal(w, 0, I32), (length,)))
        with w.loop("column_start", None, self._count, length) as start:
            w.bind(self._column, start, w.lanes(length))
            w.assign(fails, f"{fails} | {self._too_low(w.value(*maximum), floor, self._column)}")
        return self._any(fails)

    def _down(self, column: Tile | int | str) -> Tile:
        return self._w.scalar(f"{column} // {self._tiles.columns} * {self._tiles.columns}")

    def _up(self, column: Tile | int | str) -> Tile:
        return self._w.scalar(f"tl.cdiv({column}, {self._tiles.columns}) * {self._tiles.columns}")

    def _whole_tiles(self) -> Span:
        w, (begin, end) = self._w, self._live
        begin = begin and self._down(f"tl.minimum({begin}, {self._count})")
        return Span(begin, self._up(end if end == self._count else w.scalar(f"tl.maximum({end}, {begin})")))

    def _share_length(self, span: Span, parts: Tile) -> Tile:
        length = self._tiles.columns
        return self._w.scalar(f"tl.maximum(tl.cdiv({span.end} - {span.begin}, {parts} * {length}), 1) * {length}")

    def _share(self, span: Span, part: Tile, parts: Tile) -> Span:
        w, length = self._w, self._share_length(span, parts)
        begin = w.scalar(f"tl.multiple_of({span.begin} + {part} * {length}, {self._tiles.columns})")
        return Span(begin, w.scalar(f"tl.minimum({begin} + {length}, {span.end})"))

    def _run_clear(self, live: Span, step: Step) -> list[Span]:
        """Runs the tiles that need no mask. Returns the spans that are left."""
        w, (begin, end) = self._w, self._clear
        begin = (
            w.scalar(f"tl.minimum(tl.maximum({self._up(begin)}, {live.begin}), {live.end})") if begin else live.begin
        )
        end = w.scalar(f"tl.minimum({self._down(f'tl.maximum({end}, {begin})')}, {live.end})")
        with w.loop("column_start", begin, str(end), self._tiles.columns) as start:
            step(start, [flag for flags in self._mask.bounds.values() for flag in flags])
        has_tail = self._clear.end != self._count or self._column.extent % self._tiles.columns != 0
        return [Span(live.begin, begin)] * (begin != live.begin) + [Span(end, live.end)] * has_tail

    def run(self, step: Step, peaks: Sequence[Tile], share: tuple[Tile, Tile] | None) -> None:
        """`peaks` are the running maxima of the rows. `share` is this program's number among so many."""
        w, whole = self._w, Span(0, self._up(self._count))
        floors = [floor for floor, maximum in self._mask.provisos if not maximum]
        live = self._whole_tiles()
        if floors and share:  # no row can be high enough then, so all programs may as well help
            live = self._choose(f"{live.begin} == {live.end}", whole, live)
        hidden = [x for x in (Span(live.end, whole.end), Span(0, live.begin)) if floors and x.begin != x.end]
        if share:
            # One that has seen no live column cannot tell whether the hidden ones count, so it takes none of them.
            busy = w.scalar(f"tl.maximum(tl.cdiv({live.end} - {live.begin}, {self._share_length(live, share[1])}), 1)")
            sure, hidden = [self._share(live, *share)], [self._share(span, share[0], busy) for span in hidden]
        else:
            sure = self._run_clear(live, step) if self._tiles.has_clear_loop else [live]
        spans = sure + hidden
        if len(spans) == 1:
            with w.loop("column_start", spans[0].begin, str(spans[0].end), self._tiles.columns) as start:
                step(start, None)
            return
        # The bounds are not carried from trip to trip: Triton 3.3 drops a carried value that only bounds an inner loop.
        # The count is an argument, or the compiler would copy the inner loop for each side.
        with w.loop("side", None, w.size("sides", len(spans), "side_count", hinted=False), 1) as side:
            span = spans[-1]
            for number in reversed(range(len(spans) - 1)):
                span = self._choose(f"{side} == {number}", spans[number], span)
            if hidden:  # they count only if the kernel's own maximum turns out too low
                tiles = [w.emit(f"{peak}[:, None]", F32, (self._tiles.rows, 1)) for peak in peaks]
                fails = " | ".join(str(self._any(self._too_low(x, max(floors), self._row))) for x in tiles)
                span = span._replace(
                    end=w.scalar(f"tl.where(({side} < {len(sure)}) | (({fails}) != 0), {span.end}, 0)")
                )
            with w.loop("column_start", span.begin, str(span.end), self._tiles.columns) as start:
                step(start, None)
