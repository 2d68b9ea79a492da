"""Writes a routine's kernel: its blocks, its programs, and the steps that its lanes take together.

Lanes hand each other values through memory, so a routine puts `barrier` between one lane's store and another's load,
and between a load and another lane's store.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.source import Source, Tile, signature_type, tl_type
from xpu_compiler.dtypes import F32, I32, I64, DType
from xpu_compiler.graph.blocks import Block
from xpu_compiler.graph.node import Node
from xpu_compiler.kernel import Kernel
from xpu_compiler.launch_limits import most_warps
from xpu_compiler.program import Launch, LaunchNote, Pointer, Scalar
from xpu_compiler.schedules.routines.numbers import Formulas, Number, Operand
from xpu_compiler.schedules.table import fewest_lanes, power_of_two
from xpu_compiler.schedules.xe import tiles as xe_tiles
from xpu_compiler.sizes import Size
from xpu_compiler.target import Target

_MOST_THREADS = 512  # with more, each would have too few registers
_MOST_NARROW_COUNT = 1 << 30


class Grid(NamedTuple):
    threads: int
    programs: Size = 1  # for each matrix of the batch
    flops: Size = 0  # the same
    steps: Size = 1  # that a program takes one after another, each waiting for memory


Routine = Callable[..., Grid]
_ROUTINES: dict[str, Routine] = {}


def routine(function: Routine) -> Routine:
    _ROUTINES[function.__name__] = function
    return function


class Writer(Formulas):
    def __init__(self, node: Node, target: Target) -> None:
        super().__init__(target, next((x.dtype for x in node.operands if x.dtype.is_float), F32))
        self.batch = node.operands[0].shape[0]
        is_narrow = all(sizes.bounds(sizes.product(x.shape[1:]))[1] < _MOST_NARROW_COUNT for x in node.operands)
        self.index_type = I32 if is_narrow else I64
        self.is_cpu = target.family == "cpu"
        self.warp = fewest_lanes(target)
        # Neighbouring programs take different matrices, so that a block's address needs no count of programs.
        program, count = self.number("tl.program_id(0)"), self.size(self.batch, "batch")
        self.matrix, self.program = self.each("{}.to(tl.int64)", program % count), program // count

    def size(self, value: Size, stem: str, dtype: DType | None = None) -> Number:
        type_ = signature_type(dtype or self.index_type)
        return Number(self, (self.argument(object(), stem, type_, Scalar(sizes.formula(value))),))

    def threads_for(self, count: Size, most: int = _MOST_THREADS) -> int:
        """Enough to give each of `count` things a lane, if a work-group can. Few sizes, so that kernels are few."""
        most = self.warp if self.is_cpu else min(most, most_warps(self.target, self.warp) * self.warp)
        needed = power_of_two(count) if isinstance(count, int) else most
        return min(next(threads for threads in (32, 128, needed) if needed <= threads), most)

    def lanes(self, length: int, axis: int | None = None) -> Number:
        """0 to `length`: a vector, or along one axis of a matrix."""
        spread = "" if axis is None else ("[:, None]", "[None, :]")[axis]
        return self.number(f"tl.arange(0, {length}){spread}" + (".to(tl.int64)" if self.index_type is I64 else ""))

    def full(self, value: float, shape: Sequence[int] = (), dtype: DType | None = None, parts: int = 1) -> Number:
        tiles = (elementwise.literal(self, x, dtype or self.real) for x in (value, 0)[:parts])
        return Number(self, tuple(self.broadcast(tile, tuple(shape)).code for tile in tiles))

    def index(self, value: int, shape: Sequence[int] = ()) -> Number:
        return self.full(value, shape, self.index_type)

    def convert(self, x: Number, dtype: DType) -> Number:
        return self.each(f"{{}}.to({tl_type(dtype)})", x)

    def bitcast(self, x: Number, dtype: DType) -> Number:
        return self.each(f"{{}}.to({tl_type(dtype)}, bitcast=True)", x)

    def changing(self, initial: Number, stem: str = "held") -> Number:
        """A number that `set` may change, as a loop does."""
        return Number(self, tuple(self.variable(stem, Tile(part, self.real)).code for part in initial.parts))

    def set(self, *pairs: tuple[Number, Number]) -> None:
        """One after another."""
        for variable, value in pairs:
            for name, part in zip(variable.parts, value.parts, strict=True):
                self.statement(f"{name} = {part}")

    @contextmanager
    def loop(self, stem: str, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Number]:
        name = self.fresh_name(stem)
        with self.block(f"for {name} in range({start}, {stop}, {step})"):
            yield Number(self, (name,))

    def from_lane(self, x: Number, lane: Number) -> Number:
        """One element of a vector, for all lanes."""
        return self.each("tl.gather({}, {}, 0)", x, self.lanes(1) + lane)

    def barrier(self) -> None:
        self.statement("tl.debug_barrier()")

    def reduce(self, *pairs: tuple[str, Number], axis: int = 0, keep: bool = False) -> list[Number]:
        """Several reductions in one exchange. Each has a template, such as `SUM`."""
        templates = [template for template, x in pairs for _ in x.parts]

        def combine(s: Source, left: Sequence[Tile], right: Sequence[Tile]) -> list[Tile]:
            return [s.emit(template.format(x, y), x.dtype) for template, x, y in zip(templates, left, right)]

        function = elementwise.combiner_function(self, [self.real] * len(templates), combine)
        names = [self.fresh_name("total") for _ in templates]
        inputs = ", ".join(part for _, x in pairs for part in x.parts)
        self.statement(f"{', '.join(names)} = tl.reduce(({inputs}), {axis}, {function}, keep_dims={keep})")
        rest = iter(names)
        return [Number(self, tuple(next(rest) for _ in x.parts)) for _, x in pairs]


SUM, PRODUCT, MAXIMUM, MINIMUM = "{} + {}", "{} * {}", "tl.maximum({}, {})", "tl.minimum({}, {})"


class Array:
    """A block in this program's matrix. Rows and columns are those in memory, even where it is read as an adjoint."""

    def __init__(self, w: Writer, block: Block, operands: Sequence[Node], buffers: Sequence[int]) -> None:
        self._w, self.block, like = w, block, operands[block.parts[0]]
        self.dtype, self.shape, self.parts = like.dtype, like.shape[1:], len(block.parts)
        self.itemsize = like.dtype.itemsize * self.parts
        self.rows, self.columns = w.size(block.rows, "rows"), w.size(block.columns, "columns")
        self._stride = w.size(like.shape[2], "stride")
        first = w.size(block.row * like.shape[2] + block.column, "offset", I64)
        offset = w.matrix * w.size(sizes.product(self.shape), "count", I64) + first
        type_ = f"*{signature_type(like.dtype)}"
        self._bases = [w.argument(object(), "array", type_, Pointer(buffers[part])) for part in block.parts]
        self._first = w.number(*(f"{base} + {offset}" for base in self._bases))

    def _addresses(self, row: Operand, column: Operand) -> Sequence[str]:
        line = self._first if row == 0 else self._w.each("{} + {}", self._first, self._stride * row)
        return (line if column == 0 else self._w.each("{} + {}", line, column)).parts

    def load(self, row: Operand, column: Operand, mask: Number | None = None, ahead: int = 0) -> Number:
        """0 where the mask is false. `ahead` is added to the column, in a form that costs no instruction."""
        w, names = self._w, []
        for address, base in zip(self._addresses(row, column), self._bases):
            names.append(w.fresh_name("x"))
            address += f" + {ahead}" if ahead else ""
            if mask and xe_tiles.serves(w.target):
                # There a masked load is a branch that waits for its result, so no two would be under way at once.
                w.statement(f"{names[-1]} = tl.where({mask}, tl.load(tl.where({mask}, {address}, {base})), 0)")
            else:
                w.statement(f"{names[-1]} = tl.load({address}{f', mask={mask}, other=0' if mask else ''})")
        return Number(w, tuple(names))

    def store(self, row: Operand, column: Operand, value: Number, mask: Number | None = None, ahead: int = 0) -> None:
        for address, part in zip(self._addresses(row, column), (*value.parts, "0.0")):
            address += f" + {ahead}" if ahead else ""
            self._w.statement(f"tl.store({address}, {part}{f', mask={mask}' if mask else ''})")

    def zeros(self, *shape: int) -> Number:
        return self._w.full(0, shape, self.dtype, self.parts)


def launch_of(node: Node, buffers: Sequence[int], target: Target) -> Launch:
    w, name, blocks = Writer(node, target), node.attrs["name"], node.attrs["blocks"]
    arrays = [Array(w, block, node.operands, buffers) for block in blocks]
    grid = _ROUTINES[name](w, *arrays, **dict(node.attrs["options"]))
    text, arguments = w.module(name)
    parameters = tuple(parameter for parameter, _ in arguments)
    kernel = Kernel(name, "linalg", text, parameters, max(grid.threads // w.warp, 1), w.warp)
    nbytes = sum(x.block.rows * x.block.columns * x.itemsize for x in arrays) * w.batch
    flops = sizes.formula(grid.flops * w.batch * arrays[0].parts ** 2)
    lines = (node.origin.line,) if node.origin.line else ()
    note = LaunchNote((name,), lines, (), sizes.formula(nbytes), flops, (), flops, steps=sizes.formula(grid.steps))
    return Launch(kernel, tuple(value for _, value in arguments), (sizes.formula(w.batch * grid.programs), 1, 1), note)
