"""The part of a kernel's writer that binds a group's variables to tiles, and evaluates index expressions at them."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.source import Source, Tile, joint_shape, signature_type
from xpu_compiler.dtypes import BOOL, I32, I64, U64
from xpu_compiler.graph.access import Within
from xpu_compiler.graph.index import Digit, Index, Loaded, Position, Term, Var, of
from xpu_compiler.graph.node import Node
from xpu_compiler.program import Scalar
from xpu_compiler.sizes import Size

Masks = tuple[Tile, ...]


class Binding(NamedTuple):
    parts: tuple[Tile, ...]  # their sum is the value; scalars are kept apart, so that a loop moves only those
    masks: Masks  # where the value is in range


class IndexWriter(Source, ABC):
    def __init__(self, job: Job) -> None:
        super().__init__(job.target)
        self.job = job
        self.group = job.group
        self.index_type = I64 if job.is_wide else I32
        self._bindings: dict[Var, Binding] = {}
        self._aliases: dict[Var, Index] = {}
        self._values: dict[Hashable, Tile] = {}  # computed at the current bindings
        self._extents: dict[Var, str] = {}
        self._cuts_of = functools.cache(self.group.cuts_of)

    @abstractmethod
    def value(self, node: Node, position: Position, guards: Masks = ()) -> Tile:
        """`node` at `position`, since an index may be held in an array."""

    # Sizes and variables

    def size(self, key: Hashable, value: Size, stem: str, *, hinted: bool = True) -> Tile:
        """A size as an argument. With `hinted`, its alignment is part of the kernel's class."""
        alignment = self.job.alignment(value) if hinted else 1
        type_ = signature_type(self.index_type)
        return Tile(self.argument((key, value), stem, type_, Scalar(sizes.formula(value)), alignment), self.index_type)

    def extent(self, var: Var) -> Tile:
        tile = self.size(("extent", var), var.extent, f"{var.name}_count", hinted=False)
        self._extents[var] = tile.code
        return tile

    def scalar(self, code: str, stem: str = "i") -> Tile:
        return self.emit(code, self.index_type, stem=stem)

    def program_id(self) -> Tile:
        return self.scalar("tl.program_id(0)" + (".to(tl.int64)" if self.job.is_wide else ""), "program")

    def lanes(self, length: int, axis: int = 0, rank: int = 1) -> Tile:
        """0 to `length`, along one axis of a tile."""
        spread = f"[{', '.join(':' if other == axis else 'None' for other in range(rank))}]" if rank > 1 else ""
        code = f"tl.arange(0, {length}){spread}" + (".to(tl.int64)" if self.job.is_wide else "")
        return self.emit(code, self.index_type, tuple(length if other == axis else 1 for other in range(rank)), "lane")

    def bind(self, var: Var, *parts: Tile | None, masked: bool = True, limit: Tile | None = None) -> None:
        """Sets `var` to the sum of the parts. `masked` keeps it below `limit`, or else its extent."""
        kept = tuple(part for part in parts if part is not None)
        masks = []
        if masked:
            value = self._sum(kept, var.name)
            masks.append(self.emit(f"{value} < {limit or self.extent(var)}", BOOL, value.shape, f"{var.name}_mask"))
        self._bindings[var] = Binding(kept, tuple(masks))
        self._values = {}

    def bind_tile(self, var: Var, start: Tile | None, lanes: Tile) -> None:
        """Binds an aligned tile. If none crosses a place where `var` is divided, the division is of scalars."""
        cuts = [] if start is None or self.job.is_tiny else self._cuts_of(var)
        cut, length = cuts[0] if cuts else None, math.prod(lanes.shape)
        if not isinstance(cut, int) or cut % length or (count := sizes.exact_quotient(var.extent, cut)) is None:
            self.bind(var, start, lanes)
            return
        outer, inner = Var(f"{var.name}_outer", count), Var(f"{var.name}_inner", cut)
        divisor = self.size(("cut", var), cut, "divisor")
        self.bind(outer, self.scalar(f"{start} // {divisor}"), masked=False)
        self.bind(inner, self.scalar(f"tl.multiple_of({start} % {divisor}, {length})"), lanes, masked=False)
        self.alias(var, of(outer) * cut + of(inner))

    @contextmanager
    def clamping(self, var: Var) -> Iterator[None]:
        """Lanes beyond the extent of `var` repeat its last value, so that loads need no mask."""
        saved = self._bindings[var]
        value = self._sum(saved.parts, var.name)
        self.bind(
            var, self.emit(f"tl.minimum({value}, {self.extent(var)} - 1)", value.dtype, value.shape), masked=False
        )
        yield
        self._bindings[var], self._values = saved, {}

    def alias(self, var: Var, value: Index) -> None:
        """Expresses `var` in other variables, so that the divisions that they make needless cancel."""
        self._aliases = {known: index.substitute({var: value}) for known, index in self._aliases.items()} | {var: value}
        self._values = {}

    def split_program(self, *tilings: tuple[Var, int], program: Tile | None = None) -> list[Tile | None]:
        """Gives each program one tile of each variable, the last fastest. Returns their starts; None is 0."""
        rest = program or self.program_id()
        starts: list[Tile | None] = [None] * len(tilings)
        moving = [i for i, (var, _) in enumerate(tilings) if var.extent != 1]
        for i in reversed(moving):
            var, length = tilings[i]
            tile = rest
            if i != moving[0]:
                count = self.extent(var) if length == 1 else self.scalar(f"tl.cdiv({self.extent(var)}, {length})")
                tile, rest = self.scalar(f"{rest} % {count}"), self.scalar(f"{rest} // {count}")
            starts[i] = tile if length == 1 else self.scalar(f"{tile} * {length}", f"{var.name}_start")
        return starts

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        saved = dict(self._bindings), dict(self._aliases), dict(self._values)
        with super().block(header):
            yield
        self._bindings, self._aliases, self._values = saved

    @contextmanager
    def loop(self, stem: str, start: Tile | int | None, stop: Tile | str, step: Tile | int) -> Iterator[Tile]:
        name = self.fresh_name(stem)
        with self.block(f"for {name} in range({start or 0}, {stop}, {step})"):
            yield Tile(name, self.index_type)

    def masks_of(self, *variables: Var) -> Masks:
        bound = [x for var in variables for x in (self._aliases[var].variables() if var in self._aliases else [var])]
        return tuple(mask for var in bound if var in self._bindings for mask in self._bindings[var].masks)

    # Indices

    def resolve(self, index: Index) -> Index:
        return index.substitute(self._aliases) if self._aliases else index

    def index(self, index: Index, guards: Masks = ()) -> Tile:
        return self._sum(self._parts(self.resolve(index), guards))

    def _sum(self, parts: Sequence[Tile], stem: str = "i") -> Tile:
        if len(parts) <= 1:
            return parts[0] if parts else elementwise.literal(self, 0, self.index_type)
        ordered = sorted(parts, key=lambda part: math.prod(part.shape))
        return self.emit(" + ".join(map(str, ordered)), self.index_type, joint_shape(parts), stem)

    def _parts(self, index: Index, guards: Masks) -> list[Tile]:
        parts = []
        for term, step in index.terms.items():
            for part in self._term(term, guards):
                if step != 1:
                    factor = "-1" if step == -1 else self.size(("stride", term), step, "stride")
                    part = self.emit(f"{part} * {factor}", self.index_type, part.shape, "i")
                parts.append(part)
        if index.offset != 0:
            parts.append(self.size(("offset", tuple(index.terms)), index.offset, "offset"))
        return parts

    def _term(self, term: Term, guards: Masks) -> Sequence[Tile]:
        if isinstance(term, Var):
            return self._bindings[term].parts
        if isinstance(term, Loaded):
            return [self._clamped(term, guards)]
        if (term.source, guards) not in self._values:
            self._values[term.source, guards] = self._sum(self._parts(term.source, guards))
        value = self._values[term.source, guards]
        is_run = any(step == 1 for step in term.source.terms.values())
        # Dividing in two steps shares the first with the other digits of a variable, and leaves the second no run.
        var = term.source.lone_term
        lower = (
            self._cuts_of(var) if isinstance(var, Var) and self.job.is_static and self.target.family == "gpu" else []
        )
        rest = sizes.exact_quotient(term.divisor, lower[0]) if lower and is_run else None
        for divisor in (term.divisor,) if rest is None else (lower[0], rest):
            if divisor != 1:
                value, is_run = self._divided(term, value, divisor, is_run, "//"), False
        return [value if term.modulus is None else self._divided(term, value, term.modulus, is_run, "%")]

    def _divided(self, digit: Digit, x: Tile, divisor: Size, is_run: bool, operator: str) -> Tile:
        """No chip divides integers in one instruction, so a known divisor comes with its reciprocal.

        But only through a plain division does Triton follow a run of neighbours, which it needs for wide loads.
        """
        name = self._divisor(digit, divisor)
        is_plain = self.job.is_wide or self.job.is_tiny or (self.target.family == "cpu" and not x.shape)
        is_followed = is_run and self.target.family == "gpu" and self.job.alignment(divisor) > 1
        if is_plain or is_followed or not isinstance(divisor, int):
            return self.emit(f"{x} {operator} {name}", x.dtype, x.shape, "i")
        shift = 31 + (divisor - 1).bit_length()  # exact for all of 31 bits, with a factor of 32
        factor = self.argument(
            ("factor", digit.source, divisor), "factor", "i32", Scalar((1 << shift) // divisor + 1 - (1 << 32))
        )
        places = self.argument(("shift", digit.source, divisor), "shift", "i32", Scalar(shift))
        quotient = self.emit(f"quotient_by({x}, {factor}, {places})", x.dtype, x.shape, "i")
        return quotient if operator == "//" else self.emit(f"{x} - {quotient} * {name}", x.dtype, x.shape, "i")

    def _divisor(self, digit: Digit, value: Any) -> str:
        never_zero = Scalar(sizes.formula(sizes.maximum(value, 1)))
        type_, alignment = signature_type(self.index_type), self.job.alignment(value)
        return self.argument(("divisor", digit.source, value), "divisor", type_, never_zero, alignment)

    def _clamped(self, term: Loaded, guards: Masks) -> Tile:
        start = self.value(term.node, term.position, guards)
        limit = self.size(("limit", term), term.limit, "limit", hinted=False)
        wide = U64 if start.dtype is U64 else I64 if start.dtype.limits[1] >> 31 else self.index_type
        start = elementwise.apply(self, "minimum", *(elementwise.convert(self, x, wide) for x in (start, limit)))
        start = elementwise.apply(self, "maximum", start, elementwise.literal(self, 0, wide))
        return elementwise.convert(self, start, self.index_type)

    def within(self, condition: Within, guards: Masks = ()) -> Tile:
        index = self.resolve(condition.value)
        value = self._sum(self._parts(index, guards))
        span = index.range()
        tests = [] if span and sizes.is_nonnegative(span[0]) else [f"({value} >= 0)"]
        if not (span and sizes.is_nonnegative(condition.limit - 1 - span[1])):
            tests.append(f"({value} < {self.size(('bound', index), condition.limit, 'bound')})")
        return self.emit(" & ".join(tests or [f"{value} >= 0"]), BOOL, value.shape, "inside")
