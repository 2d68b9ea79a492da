"""Reversed and narrowly spaced elements, moved as whole vectors and shuffled. Gathers are several times slower."""

from collections.abc import Iterator

from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.index_writer import Masks
from xpu_compiler.codegen.source import Tile
from xpu_compiler.dtypes import BOOL, I32, DType
from xpu_compiler.graph.index import Index
from xpu_compiler.schedules.cpu.loops import LANES, shuffles_quickly
from xpu_compiler.schedules.cpu.prefetching import PrefetchingWriter

WIDEST_STEP = 4


class ShufflingWriter(PrefetchingWriter):
    def load_at(self, pointer: str, dtype: DType, offset: Index, guards: Masks = ()) -> Tile:
        offset = self.resolve(offset)
        if not (step := self._narrow_step(offset, dtype)):
            return super().load_at(pointer, dtype, offset, guards)
        place = self._lane_value(f"{LANES - 1} - {{}}" if step < 0 else f"{{}} * {step}")
        result = None
        for number, (address, mask, _) in enumerate(self._vectors(pointer, dtype, offset, guards, step)):
            vector = self.emit(
                f"tl.load({address}, mask={mask}, other=0)" if mask else f"tl.load({address})", dtype, (LANES,)
            )
            picked = self._shuffle(vector, self._lane_value(f"{place} & {LANES - 1}"))
            is_here = self.emit(f"{place} >= {number * LANES}", BOOL, (LANES,))
            result = elementwise.select(self, is_here, picked, result) if result else picked
        assert result
        return result

    def store_at(self, pointer: str, offset: Index, value: Tile, guards: Masks = ()) -> None:
        offset = self.resolve(offset)
        if not (step := self._narrow_step(offset, value.dtype)):
            return super().store_at(pointer, offset, value, guards)
        for address, mask, owner in self._vectors(pointer, value.dtype, offset, guards, step):
            self.statement(f"tl.store({address}, {self._shuffle(value, owner)}, mask={mask})")

    def _narrow_step(self, offset: Index, dtype: DType) -> int | None:
        pays = shuffles_quickly(self.target) and not self.job.is_tiny and dtype is not BOOL
        step = self.lane_step(offset) if pays else None
        return step if isinstance(step, int) and (step == -1 or 1 < step <= WIDEST_STEP) else None

    def _lane_value(self, template: str) -> Tile:
        return self.emit(template.format(elementwise.convert(self, self.lanes(LANES), I32)), I32, (LANES,), "i")

    def _shuffle(self, x: Tile, sources: Tile) -> Tile:
        return self.emit(f"tl.gather({self.broadcast(x, (LANES,))}, {sources}, 0)", x.dtype, (LANES,))

    def _vectors(
        self, pointer: str, dtype: DType, offset: Index, guards: Masks, step: int
    ) -> Iterator[tuple[str, Tile | None, Tile]]:
        """The vectors that the elements lie in: their addresses, their masks, and the lane that each place is for."""
        first = self.first_offset(offset)
        valid = elementwise.all_of(self, self.masks_of(*offset.variables()) + guards)
        for start in [1 - LANES] if step < 0 else range(0, step * LANES, LANES):
            owner = self._lane_value(f"{LANES - 1} - {{}}" if step < 0 else f"({{}} + {start}) // {step}")
            masks = [] if step < 0 else [self._lane_value(f"({{}} + {start}) % {step} == 0")._replace(dtype=BOOL)]
            if valid:
                masks.append(
                    elementwise.convert(self, self._shuffle(elementwise.convert(self, valid, I32), owner), BOOL)
                )
            address = self.scalar(f"{pointer} + ({first} + {start})", "at")
            self.prefetch(pointer, dtype, offset, address.code)
            yield f"{address} + {self.lanes(LANES)}", elementwise.all_of(self, masks), owner
