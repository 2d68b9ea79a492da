"""Horizontal fusion: independent launches of one elementwise kernel, as an optimizer makes, become one launch.

So do the updates of a cache and the work beside them, whatever their kernels. Elsewhere a kernel for each mixture would
cost more to build than it saves.
"""

from collections.abc import Iterator, Sequence

from xpu_compiler.kernel import Kernel
from xpu_compiler.program import Allocate, Command, Launch, Own, Pointer, Release, Share
from xpu_compiler.schedules.shared_launches import fits, merged_launch, mixed_launch, total_of
from xpu_compiler.target import Target

_WIDTHS = (4, 8)  # launches in one. Shorter runs are padded; longer ones would fill the registers with arguments.
_LEAST_RUN = 3  # but a cache's keys and values are updated in pairs
_MOST_MIXED = 4
_MOST_MIXED_UPDATES = 16  # as of a scan's stacked outputs
_MAX_HELD_BYTES = 64 << 20  # of temporaries that a merged launch keeps alive together


def _buffers_of(command: Command) -> Sequence[int]:
    if isinstance(command, Share):
        return command.targets + command.sources
    assert isinstance(command, Allocate | Own | Release)
    return [command.buffer, *([command.reuse] if isinstance(command, Allocate) and command.reuse is not None else [])]


def _is_update(kernel: Kernel) -> bool:
    return kernel.name.startswith("update")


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
        held = self._held_bytes + total_of(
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
        yield from self._mixed(target) or self._by_kernel(target)
        yield from self.releases

    def _mixed(self, target: Target) -> list[Launch]:
        launches = [launch for alike in self.launches.values() for launch in alike]
        most = _MOST_MIXED_UPDATES if all(map(_is_update, self.launches)) else _MOST_MIXED
        is_mixture = len(self.launches) > 1 and len(launches) <= most and any(map(_is_update, self.launches))
        return [mixed] if is_mixture and (mixed := mixed_launch(launches, target)) else []

    def _by_kernel(self, target: Target) -> Iterator[Launch]:
        for kernel, launches in self.launches.items():
            fitting = [x for x in _WIDTHS if fits(kernel, x, target)]
            while fitting and len(launches) >= (2 if _is_update(kernel) else _LEAST_RUN):
                width = next((x for x in fitting if x >= len(launches)), fitting[-1])
                yield merged_launch(launches[:width], width)
                launches = launches[width:]
            yield from launches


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
