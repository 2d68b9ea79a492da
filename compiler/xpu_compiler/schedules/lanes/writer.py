"""Writes a lane program as Triton. A value that all lanes share is a scalar, and any other has an element a lane."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import numpy as np

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.source import Source, Tile, TileShape, joint_shape, signature_type
from xpu_compiler.dtypes import BOOL, F32, I8, I32, SIGNED, UNSIGNED, DType
from xpu_compiler.graph.simplify import identity_of
from xpu_compiler.lanes.program import SPARE_ARGUMENTS, LaneProgram, Loop, Step, Store, Value
from xpu_compiler.program import Pointer, Scalar
from xpu_compiler.sizes import Size
from xpu_compiler.target import Target

_FLOAT_LITERALS = (0, 0.5, 1, 2, math.inf)
_GREATEST_INTEGER_LITERAL = 32  # a greater one may be a size
_WANT_LITERAL = frozenset({"shift_left", "shift_right_logical", "shift_right_arithmetic", "power"})
_POINTER_ALIGNMENT = 16


class LaneWriter(Source):
    def __init__(self, program: LaneProgram, buffers: Sequence[int], target: Target, width: int) -> None:
        super().__init__(target)
        self.program, self.width = program, width
        self.tiles: dict[Value, Tile] = {}
        self._buffers, self._last_access = buffers, ""
        self._updated = program.updated_arrays()
        self._room = target.max_argument_bytes // 8 - SPARE_ARGUMENTS - program.argument_count()
        self._passed: set[Value] = set()  # the constants that are arguments
        index_type = program.index_type
        self.number = elementwise.convert(self, self.emit("tl.program_id(0)", I32, stem="program"), index_type)
        self.place = self.emit(f"tl.arange(0, {width})", I32, (width,), "place")
        self._lane, self._is_real = self._numbered_lanes()

    def _numbered_lanes(self) -> tuple[Tile, Tile | None]:
        """Lanes past the end of the batch repeat another's work, so that no load needs a mask.

        They would not see what that one writes. Nor do they form a team.
        In those cases a mask of the real lanes comes too.
        """
        lanes, dtype, place = self.program.lanes, self.program.index_type, self.place
        if lanes is None:
            return elementwise.convert(self, place, dtype), None
        count, first = self.size("lanes", lanes, dtype), f"{self.number} * {self.width}"
        needs_mask = bool(self._updated) or self.program.team > 1
        if self.target.family == "cpu" and sizes.bounds(lanes)[0] >= self.width and not self._updated:
            start = self.emit(f"tl.minimum({first}, {count} - {self.width})", dtype, stem="start")
            return self.emit(f"{start} + {place}", dtype, place.shape, "lane"), None
        lane = self.emit(f"{first} + {place}", dtype, place.shape, "lane")
        is_real = self.emit(f"{lane} < {count}", BOOL, place.shape, "mask")
        return self.emit(
            f"tl.minimum({lane}, {count} - 1)", dtype, place.shape, "lane"
        ), is_real if needs_mask else None

    def shape_of(self, value: Value) -> TileShape:
        return (self.width,) if value.varies else ()

    def variable(self, stem: str, initial: Tile) -> Tile:
        """Each starts as a value of its own.

        Triton after 3.3 takes a variable for unchanged if a loop assigns it another that started as the same value.
        """
        return super().variable(stem, initial._replace(code=f"tl.where(True, {initial}, {initial})"))

    def size(self, stem: str, size: Size, dtype: DType, key: object = None) -> Tile:
        return Tile(self.argument(key or stem, stem, signature_type(dtype), Scalar(sizes.formula(size))), dtype)

    def pointer(self, buffer: int, dtype: DType, stem: str, key: object) -> Tile:
        return Tile(self.argument(key, stem, f"*{signature_type(dtype)}", Pointer(buffer), _POINTER_ALIGNMENT), dtype)

    # Values

    def tile(self, value: Value) -> Tile:
        if value.is_known:
            return self._constant(value)
        if value.op == "argument":
            return self.size("size", value.detail, value.dtype, value)
        return self._lane if value.op == "lane" else self.tiles[value]

    def _constant(self, value: Value) -> Tile:
        """Most are arguments, so that they do not multiply kernels."""
        number, dtype = value.detail, value.dtype
        is_plain = (
            abs(float(number)) in _FLOAT_LITERALS if dtype.is_float else abs(int(number)) <= _GREATEST_INTEGER_LITERAL
        )
        is_full = value not in self._passed and len(self._passed) >= self._room
        if value.op == "literal" or is_plain or dtype.bits < 32 or is_full:
            return elementwise.literal(self, number, dtype)
        self._passed.add(value)
        passed = dtype if dtype.is_float else SIGNED[dtype.bits]
        bits = np.asarray(number).view(f"i{dtype.itemsize}").item()
        return elementwise.convert(self, self.size("constant", bits, passed, value), dtype)

    def _compute(self, value: Value) -> Tile:
        op, dtype = value.op, value.dtype
        if op == "load":
            self._order_access(value.detail, "load")
            return self.load(self._address(value.detail, value.operands), dtype)
        operands = list(map(self.tile, value.operands))
        if op == "across":
            neutral = elementwise.literal(self, identity_of(value.detail, dtype), dtype)
            x = elementwise.masked(self, operands[0], [self._is_real] if self._is_real else [], neutral)
            return self._across(value.detail, self.broadcast(x, (self.width,)))
        if op == "exchange":
            return self._exchanged(*operands)
        if op in ("quotient", "modulo"):
            x, y = (elementwise.convert(self, x, UNSIGNED[dtype.bits]) for x in operands)
            result = self.emit(f"{x} {'//' if op == 'quotient' else '%'} {y}", x.dtype, joint_shape(operands))
            return elementwise.convert(self, result, dtype)
        last = value.operands[-1]
        if last.is_known and (op in _WANT_LITERAL or (op in ("divide", "remainder") and dtype.is_integer)):
            operands[-1] = elementwise.literal(self, last.detail, last.dtype)
        return elementwise.apply(self, op, *operands, dtype=dtype, approximate=bool(value.detail))

    def _exchanged(self, x: Tile, seat: Tile) -> Tile:
        shape, is_narrow = self.place.shape, x.dtype.bits < 32
        first = self.emit(f"{self.place} & {-self.program.team}", I32, shape, "team")
        source = self.emit(f"{first} + {elementwise.convert(self, seat, I32)}", I32, shape, "source")
        bits = elementwise.bitcast(self, x, SIGNED[max(x.dtype.bits, 8)]) if is_narrow and x.dtype is not BOOL else x
        wide = self.broadcast(elementwise.convert(self, bits, I32) if is_narrow else x, shape)
        moved = self.emit(f"tl.gather({wide}, {source}, 0)", wide.dtype, shape)
        return elementwise.bitcast(self, elementwise.convert(self, moved, bits.dtype), x.dtype)

    def _across(self, kind: str, x: Tile) -> Tile:
        if x.dtype is BOOL:
            count = self.emit(f"tl.sum({elementwise.convert(self, x, I32)}, 0)", I32)
            return self.emit(
                {"or": f"{count} != 0", "and": f"{count} == {self.width}", "xor": f"({count} & 1) != 0"}[kind], BOOL
            )
        wide = x if x.dtype.bits >= 32 else elementwise.convert(self, x, F32 if x.dtype.is_float else I32)
        combine = elementwise.combiner_function(
            self, [wide.dtype], lambda s, a, b: [elementwise.apply(s, kind, *a, *b)]
        )
        return elementwise.convert(self, self.emit(f"tl.reduce({wide}, 0, {combine})", wide.dtype), x.dtype)

    # Memory

    def _address(self, array: int, terms: Iterable[Value]) -> Tile:
        stem = "out" if array < self.program.written_count else "x"
        address = self.pointer(self._buffers[array], self.program.dtypes[array], stem, ("array", array))
        for term in terms:
            if not term.is_known or term.detail:
                address = self.moved(address, Tile(str(term.detail), I32) if term.op == "literal" else self.tile(term))
        return address

    def moved(self, address: Tile, offset: Tile) -> Tile:
        return self.emit(f"{address} + {offset}", address.dtype, joint_shape([address, offset]), "address")

    def load(self, address: Tile, dtype: DType) -> Tile:
        loaded = Tile(self.fresh_name("v"), I8 if dtype is BOOL else dtype, address.shape)
        self.assign(loaded, f"tl.load({address})")  # not shared with an equal load, since a store may lie between
        return elementwise.convert(self, loaded, dtype)

    def spread(self, address: Tile) -> Tile:
        """All lanes store, since a store by the first alone would be a branch that they do not share."""
        return (
            address
            if address.shape
            else self.moved(address, self.emit(f"tl.zeros(({self.width},), tl.int32)", I32, (self.width,)))
        )

    def store(self, address: Tile, value: Tile, masks: Sequence[Tile] = ()) -> None:
        mask, value = (
            elementwise.all_of(self, masks),
            elementwise.convert(self, value, I8) if value.dtype is BOOL else value,
        )
        self.statement(f"tl.store({address}, {value}{f', mask={mask}' if mask else ''})")

    def _store(self, step: Store) -> None:
        masks = [] if step.mask.is_known and step.mask.detail else [self.tile(step.mask)]
        masks += [self._is_real] if self._is_real else []
        self._order_access(step.array, "store")
        self.store(self.spread(self._address(step.array, step.address)), self.tile(step.value), masks)

    def _order_access(self, array: int, kind: str) -> None:
        """With no batch all lanes use the same elements, so none may be a load or a store ahead of another."""
        if array in self._updated and self.program.lanes is None:
            if self._last_access != kind:
                self.statement("tl.debug_barrier()")
            self._last_access = kind

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        self._last_access = ""
        with super().block(header):
            yield
        self._last_access = ""

    # Steps

    def write(self, steps: Iterable[Step]) -> None:
        for step in steps:
            if isinstance(step, Store):
                self._store(step)
            elif isinstance(step, Loop):
                self._loop(step)
            elif step.operands:
                self.tiles[step] = self._compute(step)

    def start(self, loop: Loop) -> list[Tile]:
        """Makes the loop's variables."""
        for each in loop.carried:
            first = self.broadcast(self.tile(each.first), self.shape_of(each.variable))
            self.tiles[each.variable] = self.tiles[each.result] = self.variable("state", first)
        return [self.tiles[each.variable] for each in loop.carried]

    def advance(self, loop: Loop, others: Mapping[Tile, Tile]) -> None:
        """Sets all variables at once, since one's next value may be another variable."""
        changes = {self.tiles[each.variable]: self.tile(each.next) for each in loop.carried} | dict(others)
        values = [self.broadcast(value, variable.shape) for variable, value in changes.items()]
        self.statement(f"{', '.join(map(str, changes))} = {', '.join(map(str, values))}" if changes else "pass")

    def _loop(self, loop: Loop) -> None:
        self.start(loop)
        goes_on = self.variable("goes_on", self.tile(loop.enters))
        with self.block(f"{'while' if loop.continues else 'if'} {goes_on}"):
            self.write(loop.body.steps)
            self.advance(loop, {goes_on: self.tile(loop.continues)} if loop.continues else {})
