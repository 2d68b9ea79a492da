"""Writes one kernel for a group. The schedule binds variables to tiles; the writer evaluates nodes at positions."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise, notes
from xpu_compiler.codegen.index_writer import Binding, IndexWriter, Masks
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.size_class import ALIGNMENT
from xpu_compiler.codegen.source import Tile, TileShape, joint_shape, signature_type
from xpu_compiler.cost import Work
from xpu_compiler.dtypes import BOOL, F32, I8, I32, I64, SIGNED, U32, DType
from xpu_compiler.errors import UnsupportedError
from xpu_compiler.graph.access import Read
from xpu_compiler.graph.footprint import spread
from xpu_compiler.graph.index import Digit, Index, Position, Var, flatten, unflatten
from xpu_compiler.graph.kinds import role_of
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.trace import layout_sources
from xpu_compiler.kernel import GrfMode, Kernel
from xpu_compiler.launch_limits import most_warps
from xpu_compiler.program import Launch, Pointer, Scalar
from xpu_compiler.sizes import Size

# Other constants are arguments, so that they do not multiply kernels.
_LITERALS = (0, 1, -1, math.inf, -math.inf)
_WANT_LITERAL = frozenset({"shift_left", "shift_right_logical", "shift_right_arithmetic", "power"})
_POINTER_ALIGNMENT = 16


class KernelWriter(IndexWriter):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.stored = {read.node for reads in job.group.reads.values() for read in reads}
        self._defined: dict[Node, Tile] = {}
        self._contiguous: dict[Var, None] = {}
        self._spreads: dict[Node, float] = {}
        self._is_in_operand = False

    @contextmanager
    def block(self, header: str) -> Iterator[None]:
        saved = dict(self._defined)
        with super().block(header):
            yield
        self._defined = saved

    # Memory

    def pointer(self, buffer: int, dtype: DType, stem: str = "buffer") -> str:
        return self.argument(
            ("buffer", buffer, dtype), stem, f"*{signature_type(dtype)}", Pointer(buffer), _POINTER_ALIGNMENT
        )

    def array(self, node: Node) -> str:
        return self.pointer(self.job.buffers[node], node.dtype, "out" if node in self.group.outputs else "x")

    def address(self, pointer: str, offset: Index, guards: Masks = (), shape: TileShape = ()) -> tuple[Tile, Masks]:
        """The addresses at `offset`, at least as large as `shape`, and the masks under which they are valid."""
        offset = self.resolve(offset)
        self._contiguous.update((var, None) for var in _contiguous_variables(offset))
        masks = tuple(dict.fromkeys(self.masks_of(*offset.variables()) + guards))
        parts = self._parts(offset, guards)
        scalars, tiles = [part for part in parts if not part.shape], [part for part in parts if part.shape]
        shape = joint_shape([*tiles, *masks, Tile("", BOOL, shape)])
        terms = [pointer, *([self._sum(scalars)] if scalars else [])]
        terms += [self.broadcast(self._sum(tiles), shape)] if shape else []
        return Tile(" + ".join(map(str, terms)), self.index_type, shape), masks

    def load_at(self, pointer: str, dtype: DType, offset: Index, guards: Masks = ()) -> Tile:
        address, masks = self.address(pointer, offset, guards)
        mask = elementwise.all_of(self, masks)
        code = f"tl.load({address}, mask={mask}, other=0)" if mask else f"tl.load({address})"
        tile = self.emit(code, I8 if dtype is BOOL else dtype, address.shape)
        return elementwise.convert(self, tile._replace(zero_unless=frozenset(map(str, masks))), dtype)

    def store_at(self, pointer: str, offset: Index, value: Tile, guards: Masks = ()) -> None:
        address, masks = self.address(pointer, offset, guards, value.shape)
        mask = elementwise.all_of(self, masks)
        value = self.broadcast(elementwise.convert(self, value, I8) if value.dtype is BOOL else value, address.shape)
        self.statement(f"tl.store({address}, {value}, mask={mask})" if mask else f"tl.store({address}, {value})")

    def _note_access(self, node: Node, offset: Index) -> None:
        """For the estimate. A CPU's lanes walk on through their cache lines, and so waste none."""
        if self.target.family == "gpu" and not self.job.is_tiny and self.group.streamed([Read(node, offset)]):
            lanes = {var: math.prod(joint_shape(bound.parts)) for var, bound in self._bindings.items()}
            self._spreads[node] = max(self._spreads.get(node, 1), spread(node, self.resolve(offset), lanes))

    def load(self, node: Node, offset: Index, guards: Masks = ()) -> Tile:
        if not guards:  # else it may be a thin edge, as of a rolled array
            self._note_access(node, offset)
        if guards and is_always_valid(offset, node.count):
            guards = ()
        if self._is_in_operand and not guards and node.dtype.itemsize <= 4 and node.dtype is not BOOL:
            return self._load_in_operand(node, self.resolve(offset))
        with self._reading_padding(node, self.resolve(offset)):
            return self.load_at(self.array(node), node.dtype, offset, guards)

    def _load_in_operand(self, node: Node, offset: Index) -> Tile:
        """Neighbours share a word, since the loads that run ahead of a loop take no less."""
        bits = 8 * node.dtype.itemsize
        count = next(
            x for x in (32 // bits, 1) if offset % x in (Index(None, i) for i in range(x)) and node.count % x == 0
        )
        dtype = SIGNED[bits * count]
        pointer = self.pointer(self.job.buffers[node], dtype, "x")
        address, masks = self.address(pointer, offset // count)
        if self.target.backend == "spirv" and address.shape and not masks:
            word = self.emit(f"loads.read({address})", I32, address.shape)
        else:
            word = KernelWriter.load_at(self, pointer, dtype, offset // count)
        if place := (offset % count).offset:
            word = self.emit(f"{word} >> {place * bits}", word.dtype, word.shape)
        return elementwise.bitcast(self, elementwise.convert(self, word, SIGNED[bits]), node.dtype)

    def in_register(self, key: Hashable, stem: str, value: int) -> Tile:
        """A number that no compiler folds into an instruction."""
        number = Tile(self.argument(key, stem, "u32", Scalar(value)), U32)
        if not (self._is_in_operand and self.target.backend == "cuda"):
            return number
        # There Triton decodes an operand in registers only if all its sources are loads. This one is masked off.
        anywhere = self.pointer(next(iter(self.job.buffers.values())), U32, "x")
        corner = "tl.zeros((1, 1), tl.uint32)"
        return self.emit(f"tl.load({anywhere} + {corner}, {corner} == {number}, {number})", U32, (1, 1))

    @contextmanager
    def _reading_padding(self, node: Node, offset: Index) -> Iterator[None]:
        """An odd extent makes a load go element by element. Where rows are padded, it may run on into the padding."""
        saved = self._bindings
        for var in _contiguous_variables(offset):
            if var in offset.terms and isinstance(var.extent, int) and var.extent % 8 and self.masks_of(var):
                padded = Var(f"padded_{var.name}", sizes.round_up(var.extent, ALIGNMENT))
                rows = [step for term, step in offset.terms.items() if term != var]
                reach = offset.substitute({var: Index({padded: 1})})
                if padded.extent in rows and is_always_valid(reach, node.count) and not self.job.is_tiny:
                    value = self._sum(saved[var].parts, var.name)
                    limit = self.size(("extent", padded), padded.extent, f"{padded.name}_count")
                    mask = self.emit(f"{value} < {limit}", BOOL, value.shape, f"{padded.name}_mask")
                    self._bindings = saved | {var: Binding(saved[var].parts, (mask,))}
        yield
        self._bindings = saved

    def store_outputs(self, outputs: Iterable[Node]) -> None:
        """All are computed before any is stored, since an output may take the memory of an input."""
        for node, value in [(node, self.member(node)) for node in outputs]:
            offset = self.group.members[node]
            # A value can be as wide as a tile and yet not depend on its variable, if that has one value.
            unused = [var for var in self._bindings if var.extent == 1]
            guards = tuple(mask for mask in self.masks_of(*unused) if joint_shape([mask, value]) == value.shape)
            self._note_access(node, offset)
            self.store_at(self.array(node), offset, value, guards)

    def plain_read(self, node: Node, position: Position) -> Read | None:
        """The array in memory and the offset that `node` is, if it is nothing more than a view of one."""
        while node not in self.stored and node.op in ("view", "reshape", "gather"):
            node, position, _ = layout_sources(node, position)[0]
        in_memory = node in self.stored and node not in self.group.members
        return Read(node, self.resolve(flatten(position, node.shape))) if in_memory else None

    # Values

    def define(self, node: Node, tile: Tile) -> None:
        """Gives the value of an anchor's result, at the current bindings."""
        self._defined[node] = tile
        self._values = {}

    @contextmanager
    def decoding(self, array: Node, codes: Tile, *, in_operand: bool) -> Iterator[None]:
        """Gives what `array` holds wherever it is read. `in_operand` keeps other loads in a matrix unit's layout."""
        saved, self._defined, self._values = self._defined, self._defined | {array: codes}, {}
        self._is_in_operand = in_operand
        yield
        self._defined, self._values, self._is_in_operand = saved, {}, False

    def assume(self, node: Node, position: Position, tile: Tile) -> None:
        """Gives a value that is known at one position, until the bindings change."""
        self._values[node, position, ()] = tile

    def member(self, node: Node) -> Tile:
        if node not in self._defined and node not in self._values:
            for member in (*self.group.upstream([node]), node):  # in order, which bounds the recursion
                if member not in self._defined and member not in self._values:
                    position = tuple(map(self.resolve, unflatten(self.group.members[member], member.shape)))
                    self._values[member] = self._compute(member, position, ())
        return self._defined.get(node) or self._values[node]

    def value(self, node: Node, position: Position, guards: Masks = ()) -> Tile:
        """`node` at `position`. Memory is read only where the guards hold."""
        if node in self._defined or (node in self.stored and node in self.group.members):
            return self.member(node)  # fusion has shown that this is the position where it is computed
        key = (node, position, guards)
        if key not in self._values:
            if node in self.stored:
                self._values[key] = self.load(node, flatten(position, node.shape), guards)
            else:
                self._values[key] = self._compute(node, position, guards)
        return self._values[key]

    def _compute(self, node: Node, position: Position, guards: Masks) -> Tile:
        if node.op == "constant":
            return self._constant(node)
        if node.op == "size":
            size = self.argument(node, "size", "i64", Scalar(sizes.formula(node.attrs["value"])))
            return elementwise.convert(self, Tile(size, I64), node.dtype)
        if node.op == "iota":
            return elementwise.convert(self, self.index(position[node.attrs["axis"]], guards), node.dtype)
        if role_of(node) == "layout":
            return self._layout(node, position, guards)
        operands = [self._operand(node, i, position, guards) for i in range(len(node.operands))]
        try:
            return elementwise.apply(self, node.op, *operands, dtype=node.dtype, **node.attrs)
        except UnsupportedError as error:
            raise UnsupportedError(f"Cannot compile {notes.describe(node)}: {error}") from None

    def _operand(self, node: Node, number: int, position: Position, guards: Masks) -> Tile:
        operand = node.operands[number]
        folds = node.op in _WANT_LITERAL or (node.op in ("divide", "remainder") and node.dtype.is_integer)
        if operand.op == "constant" and number == 1 and folds:
            return elementwise.literal(self, operand.attrs["value"], operand.dtype)
        return self.value(operand, position, guards)

    def _layout(self, node: Node, position: Position, guards: Masks) -> Tile:
        *earlier, last = layout_sources(node, position)

        def read(source: Any) -> tuple[Tile, Masks]:
            inside = tuple(self.within(condition, guards) for condition in source.conditions)
            return self.value(source.node, source.position, guards + inside), inside

        result = read(last)[0]
        for value, inside in map(read, reversed(earlier)):
            result = elementwise.masked(self, value, inside, result)
        return result

    def _constant(self, node: Node) -> Tile:
        value, dtype = node.attrs["value"], node.dtype
        if dtype is BOOL or value.item() in _LITERALS or dtype.bits < 8 or (dtype.is_float and dtype.bits == 8):
            return elementwise.literal(self, value, dtype)
        passed = (
            dtype if dtype.is_float and dtype.bits >= 32 else F32 if dtype.is_float else SIGNED[max(dtype.bits, 32)]
        )
        bits = np.asarray(value).astype(passed.numpy).view(f"i{passed.itemsize}").item()
        tile = Tile(self.argument(("constant", dtype, bits), "constant", signature_type(passed), Scalar(bits)), passed)
        if dtype.is_float and dtype.bits == 16:
            return elementwise.narrowed_exactly(self, tile, dtype)
        return elementwise.convert(self, tile, dtype)

    # The result

    def launch(
        self,
        programs: Size,
        num_warps: int,
        threads_per_warp: int,
        *,
        num_stages: int = 1,
        grf_mode: GrfMode = "default",
        tiles: Sequence[tuple[str, int]] = (),
        suffix: str = "",
        name: str = "",
        work: Work | None = None,
    ) -> Launch:
        """Finishes the kernel. The user's options override the launch shape, so values must not depend on it.

        `work` is by default all of the group's.
        """
        is_main = not name and suffix not in ("_total", "_pass")
        for var, count in self._extents.items():
            if var in self._contiguous:  # only there does an aligned mask allow wide loads
                parameter, value = self.arguments[count]
                self.arguments[count] = replace(parameter, divisibility=self.job.alignment(var.extent)), value
        options = self.job.options
        name = name or notes.kernel_name(self.group) + suffix
        text, arguments = self.module(name)
        threads_per_warp = options.threads_per_warp or threads_per_warp
        grf_mode = options.grf_mode or (grf_mode if self.target.has_large_register_file else "default")
        kernel = Kernel(
            name,
            notes.workload_of(self.group),
            text,
            tuple(parameter for parameter, _ in arguments),
            min(options.num_warps or num_warps, most_warps(self.target, threads_per_warp, grf_mode == "large")),
            threads_per_warp,
            options.num_stages or num_stages,
            grf_mode,
        )
        wasted_bytes = 0 if suffix == "_total" else notes.wasted_bytes_of(self.group, self._spreads)
        work = (work or notes.work_of(self.group))._replace(wasted_bytes=wasted_bytes)
        note = notes.launch_note(self.group, tiles, work, is_main=is_main)
        return Launch(kernel, tuple(value for _, value in arguments), (sizes.formula(programs), 1, 1), note)


def _contiguous_variables(offset: Index) -> Iterator[Var]:
    for term, step in offset.terms.items():
        if step == 1 and isinstance(term, Var):
            yield term
        elif step == 1 and isinstance(term, Digit) and term.divisor == 1:
            yield from _contiguous_variables(term.source)


def is_always_valid(offset: Index, count: Size) -> bool:
    """Ranges assume that what is divided is not negative, which only a guard may ensure."""
    divided = [term.source.lone_term if isinstance(term, Digit) else term for term in offset.terms]
    return offset.stays_below(count) and all(isinstance(term, Var) for term in divided)
