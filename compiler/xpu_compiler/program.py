"""A `Program`: the commands that the native executor runs on one in-order queue.

The executor has two banks of registers, private to each call:

- Symbols hold 128-bit integers. They start at 0, but for those bound to the arguments' dimensions.
- Buffers hold counted references to memory: the device's, or pinned memory of the host, which kernels reach slowly.
  Parameter `i` arrives in buffer `i`.

Arrays are dense, row-major and aligned to 64 bytes; `bool` takes a byte an element, and the types of 4 and 2 bits are
packed. Memory is written in place only while one reference to it exists, so a donated argument is reused and any other
is left alone. A program may leave a result in the memory of an argument, a constant or another result; the executor
then copies it for the caller.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from xpu_compiler.kernel import Kernel

# An integer, ("symbol", index), or (operator, left, right) with one of: add, mul, floordiv, mod, min, max, lt, eq.
# floordiv and mod round as Python's do, and give 0 for a zero divisor. lt and eq give 0 or 1.
# It is exact: a step that does not fit in 128 bits fails the call.
Formula: TypeAlias = "int | tuple[str, int] | tuple[str, Formula, Formula]"


@dataclass(frozen=True)
class ArrayType:
    dtype: str  # NumPy's or ml_dtypes' name; "token" for an effect token, which holds no data
    shape: tuple[Formula, ...]


@dataclass(frozen=True)
class Allocate:
    """Gives `buffer` uninitialised memory; `nbytes` may be 0."""

    buffer: int
    nbytes: Formula
    reuse: int | None = None  # share this buffer's memory instead, if nothing else refers to it
    result: int | None = None  # it ends as this result, so a caller's output memory may serve
    on_host: bool = False


@dataclass(frozen=True)
class Release:
    buffer: int


@dataclass(frozen=True)
class Share:
    """Makes each target refer to its source's memory. All sources are read before any target is set."""

    targets: tuple[int, ...]
    sources: tuple[int, ...]


@dataclass(frozen=True)
class Own:
    """Makes `buffer` safe to write: replaces it by a copy unless it is the only reference to its memory."""

    buffer: int
    nbytes: Formula


@dataclass(frozen=True)
class Move:
    """Replaces `buffer` by a copy in the host's memory or in the device's, unless it lies there."""

    buffer: int
    nbytes: Formula
    on_host: bool


@dataclass(frozen=True)
class LoadConstant:
    buffer: int
    index: int  # into `Program.constants`


@dataclass(frozen=True)
class Copy:
    target: int
    source: int
    nbytes: Formula
    target_offset: Formula = 0
    source_offset: Formula = 0


@dataclass(frozen=True)
class Fill:
    buffer: int
    nbytes: Formula
    pattern: bytes  # 1, 2, 4, 8 or 16 bytes


@dataclass(frozen=True)
class Pointer:
    buffer: int


@dataclass(frozen=True)
class Scalar:
    value: Formula  # its low bytes are passed, as many as the parameter takes; a float comes as its bits


@dataclass(frozen=True)
class LaunchNote:
    """What a launch computes, for people. The executor ignores it."""

    ops: tuple[str, ...] = ()
    source_lines: tuple[str, ...] = ()
    tiles: tuple[tuple[str, int], ...] = ()
    nbytes: Formula = 0
    flops: Formula = 0
    fusion_ends: tuple[str, ...] = ()  # for each output, why it goes to memory
    # The rest of what `cost.Work` holds.
    instructions: Formula = 0
    matrix_flops: Formula = 0
    steps: Formula = 0
    wasted_bytes: Formula = 0
    takes_turns: bool = False


@dataclass(frozen=True)
class Launch:
    """Runs a kernel. A grid with a dimension of 0 or less launches nothing."""

    kernel: Kernel
    arguments: tuple[Pointer | Scalar, ...]
    grid: tuple[Formula, Formula, Formula]
    note: LaunchNote = LaunchNote()


@dataclass(frozen=True)
class Candidates:
    """Equivalent command lists, best guess first. The loader picks one, so the executor never sees this."""

    choices: tuple[tuple["Command", ...], ...]
    buffers: tuple[tuple[int, ArrayType], ...]  # those in use on entry, so that scratch copies can be timed
    always_tune: bool = False  # the user asked, with `triton.autotune`
    never_tune: bool = False  # the later choices are only spares, for a first that spills registers or does not load
    samples: tuple[tuple[int, bytes], ...] = ()  # what fills some buffers when timing, where zeros would mean no work


@dataclass(frozen=True)
class Variant:
    guard: Formula  # not 0 for the sizes that it serves
    commands: tuple["Command", ...]


@dataclass(frozen=True, eq=False)
class Dispatch:
    """Runs the first variant whose guard holds. With none, the compile hook adds `specialize(symbols)`."""

    specialize: Callable[[Sequence[int]], Variant]
    symbols: frozenset[int]  # those that `specialize` reads


@dataclass(frozen=True)
class Assign:
    symbol: int
    value: Formula


@dataclass(frozen=True)
class ReadSize:
    """Waits for the device, and reads one integer or bool element into a symbol."""

    symbol: int
    buffer: int
    dtype: str
    element: int = 0


@dataclass(frozen=True)
class Check:
    """Fails the call as an invalid argument if `condition` is 0. `{0}`, `{1}`, ... in the message are `values`."""

    condition: Formula
    message: str
    values: tuple[Formula, ...] = ()


@dataclass(frozen=True)
class While:
    """Runs `condition`, then `body` if `predicate` is not 0, and again."""

    condition: tuple["Command", ...]
    predicate: Formula
    body: tuple["Command", ...]

    @property
    def counting(self) -> tuple[int, Formula] | None:
        """The counter's symbol and the trips that are left, if it has no condition and each trip ends by counting."""
        match self:
            case While((), ("lt", excess, 0), (*_, Assign(counter))):
                return counter, ("mul", excess, -1)
        return None


@dataclass(frozen=True)
class Case:
    """Runs one branch; the last if `index` is out of range."""

    index: Formula
    branches: tuple[tuple["Command", ...], ...]

    def branch(self, index: int) -> tuple["Command", ...]:
        return self.branches[index if 0 <= index < len(self.branches) else -1]


@dataclass(frozen=True)
class HostCall:
    """Waits for the device and calls a host function on NumPy copies. It allocates its outputs."""

    function: str  # a key of the loader's table of host functions
    config: Mapping[str, Any]
    inputs: tuple[tuple[int, ArrayType], ...]
    outputs: tuple[tuple[int, ArrayType], ...]
    on_host: bool = False  # where it leaves them


@dataclass(frozen=True, eq=False)
class Call:
    """Runs another program, with registers of its own. The loader loads each `Program` object once for all callers.

    A buffer in `released` is released once the callee has its arguments, so that the callee may write it in place.
    """

    program: "Program"
    arguments: tuple[tuple[int, ArrayType], ...]  # the shapes bind the callee's symbols
    results: tuple[int, ...]
    released: tuple[int, ...] = ()


NOBODY = -1


class Routes(NamedTuple):
    """Who exchanges with whom. A device's rank is its place among those of the program."""

    number: int  # of the exchange in its program
    receivers: tuple[tuple[int, ...], ...]  # for each rank, who gets each piece that it sends, or NOBODY
    senders: tuple[tuple[int, ...], ...]  # and who sends each piece that it receives


@dataclass(frozen=True)
class StartExchange:
    """Starts copies between the program's devices, which must all start their exchanges in the same order.

    A piece is an offset and a number of bytes. Those between two devices match in order. `source` may be released at
    once; `target` may be used after `FinishExchange`.
    """

    source: int
    target: int
    sends: tuple[tuple[Formula, Formula], ...]
    receives: tuple[tuple[Formula, Formula], ...]
    routes: Routes


@dataclass(frozen=True)
class FinishExchange:
    """Makes later work wait for the copies. The host does not."""

    target: int


Command: TypeAlias = (
    Allocate
    | Release
    | Share
    | Own
    | Move
    | LoadConstant
    | Copy
    | Fill
    | Launch
    | Candidates
    | Dispatch
    | Assign
    | ReadSize
    | Check
    | While
    | Case
    | HostCall
    | Call
    | StartExchange
    | FinishExchange
)


class ArrayNote(NamedTuple):
    """What a buffer is for, for people."""

    type: ArrayType
    source_line: str


@dataclass(frozen=True)
class Program:
    name: str
    parameters: tuple[ArrayType, ...]  # a dynamic dimension is a symbol of its own, ("symbol", index), bound on entry
    results: tuple[tuple[int, ArrayType], ...]  # the buffer that holds each at the end
    commands: tuple[Command, ...]
    buffer_count: int
    symbol_count: int
    constants: tuple[bytes, ...] = ()
    donated: frozenset[int] = frozenset()  # parameters that the caller gives up
    stages: Mapping[str, Callable[[], str]] = field(default_factory=dict)  # printers of earlier forms, by file name
    # The loader adds the kernels that Triton fails on. Later variants, and what `replan` gives, do without them.
    unbuildable: set[Kernel] = field(default_factory=set)
    replan: Callable[[], "Program"] | None = None
    rank_constants: tuple[int, ...] = ()  # the loader sets these to the device's rank, as a uint32
    host_parameters: frozenset[int] = frozenset()  # the executor moves any other argument to the device
    arrays: Mapping[int, ArrayNote] = field(default_factory=dict)  # by buffer


def walk(commands: Sequence[Command], into_calls: bool = True) -> Iterator[Command]:
    """Every command, nested ones included. Of candidates, only the first."""
    for command in commands:
        yield command
        if isinstance(command, While):
            yield from walk(command.condition + command.body, into_calls)
        elif isinstance(command, Case):
            for branch in command.branches:
                yield from walk(branch, into_calls)
        elif isinstance(command, Candidates):
            yield from walk(command.choices[0], into_calls)
        elif isinstance(command, Call) and into_calls:
            yield from walk(command.program.commands)
