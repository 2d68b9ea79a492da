"""Horizontal fusion: independent launches of one elementwise kernel, as an optimizer makes, become one launch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from xpu_compiler.kernel import Kernel
from xpu_compiler.program import Allocate, Command, Launch, Own, Pointer, Release, Scalar, Share
from xpu_compiler.target import Target

_WIDTHS = (4, 8)  # launches in one. Shorter runs are padded; longer ones would fill the registers with arguments.
_LEAST_RUN = 3  # but a cache's keys and values are updated in pairs
_MAX_HELD_BYTES = 64 << 20  # of temporaries that a merged launch keeps alive together
_PROGRAM_ID = "tl.program_id(0)"


def _buffers_of(command: Command) -> Sequence[int]:
    if isinstance(command, Share):
        return command.targets + command.sources
    assert isinstance(command, Allocate | Own | Release)
    return [command.buffer, *([command.reuse] if isinstance(command, Allocate) and command.reuse is not None else [])]


class _Window:
    """Launches that may run in any order, with what readies their outputs before them all and the releases after."""

    def __init__(self) -> None:
        self.allocations: list[Command] = []
        self.launches: dict[Kernel, list[Launch]] = {}
        self.releases: list[Release] = []
        self._touched: set[int] = set()
        self._written: set[int] = set()
        self._held_bytes = 0

    def add(self, allocations: Sequence[Command], launch: Launch) -> bool:
        written = {buffer for command in allocations for buffer in _buffers_of(command)}
        touched = written | {x.buffer for x in launch.arguments if isinstance(x, Pointer)}
        held = self._held_bytes + _total(
            [x.nbytes for x in allocations if isinstance(x, Allocate) and x.result is None]
        )
        if self.launches and (written & self._touched or touched & self._written or held > _MAX_HELD_BYTES):
            return False
        self.allocations += allocations
        self.launches.setdefault(launch.kernel, []).append(launch)
        self._touched |= touched
        self._written |= written
        self._held_bytes = held
        return True

    def commands(self, target: Target) -> Iterator[Command]:
        yield from self.allocations
        for kernel, launches in self.launches.items():
            fitting = [x for x in _WIDTHS if 8 * x * (len(kernel.parameters) + 1) <= target.max_argument_bytes]
            while fitting and len(launches) >= (2 if kernel.name.startswith("update") else _LEAST_RUN):
                width = next((x for x in fitting if x >= len(launches)), fitting[-1])
                yield _merged(launches[:width], width)
                launches = launches[width:]
            yield from launches
        yield from self.releases


def _choose(kernel: Kernel, low: int, high: int, indent: str) -> Iterator[str]:
    """A binary search for the launch that this program belongs to."""
    if high - low == 1:
        yield from (f"{indent}{name} = {name}_{low}" for name in ("first", *(x.name for x in kernel.parameters)))
        return
    middle = (low + high) // 2
    yield f"{indent}if program < first_{middle}:"
    yield from _choose(kernel, low, middle, indent + "    ")
    yield f"{indent}else:"
    yield from _choose(kernel, middle, high, indent + "    ")


def _wide_kernel(kernel: Kernel, width: int) -> Kernel:
    first = replace(kernel.parameters[0], name="first", type="i32", divisibility=1)
    parameters = [replace(x, name=f"{x.name}_{i}") for i in range(width) for x in (first, *kernel.parameters)]
    name = f"{kernel.name}_x{width}"
    body = kernel.source.replace(f"def {kernel.name}(", f"def {kernel.name}(number, ").replace(_PROGRAM_ID, "number")
    lines = [
        f"\n\n@triton.jit\ndef {name}({', '.join(x.name for x in parameters)}):",
        f"    program = {_PROGRAM_ID}",
        *_choose(kernel, 0, width, "    "),
        f"    {kernel.name}(program - first, {', '.join(x.name for x in kernel.parameters)})\n",
    ]
    return replace(kernel, name=name, source=body + "\n".join(lines), parameters=tuple(parameters))


def _total(values: Sequence[object]) -> int:
    return sum(value for value in values if isinstance(value, int))


def _merged(launches: Sequence[Launch], width: int) -> Launch:
    counts = [launch.grid[0] for launch in launches]
    padded = [*launches, *[launches[-1]] * (width - len(launches))]
    arguments = [x for i, launch in enumerate(padded) for x in (Scalar(_total(counts[:i])), *launch.arguments)]
    notes = [launch.note for launch in launches]
    note = replace(
        notes[0],
        source_lines=tuple(dict.fromkeys(line for note in notes for line in note.source_lines)),
        nbytes=_total([note.nbytes for note in notes]),
        flops=_total([note.flops for note in notes]),
        instructions=_total([note.instructions for note in notes]),
    )
    return Launch(_wide_kernel(launches[0].kernel, width), tuple(arguments), (_total(counts), 1, 1), note)


def _can_merge(launch: Launch, allocations: Sequence[Command]) -> bool:
    programs = launch.grid[0]
    return (
        bool(allocations)
        and launch.kernel.workload == "elementwise"
        and isinstance(programs, int)
        and programs < 1 << 24
    )


def side_by_side(commands: Sequence[Command], target: Target) -> list[Command]:
    merged: list[Command] = []
    window = _Window()
    allocations: list[Command] = []
    for command in commands:
        updates = bool(allocations) and isinstance(allocations[0], Share)
        if isinstance(command, Allocate | Share | Own) or (updates and isinstance(command, Release)):
            allocations.append(command)
        elif isinstance(command, Release) and not allocations:
            window.releases.append(command)
        elif isinstance(command, Launch) and _can_merge(command, allocations):
            if not (window.launches and window.add(allocations, command)):
                merged += window.commands(target)
                window = _Window()
                window.add(allocations, command)
            allocations = []
        else:
            merged += [*window.commands(target), *allocations, command]
            window, allocations = _Window(), []
    return [*merged, *window.commands(target), *allocations]
