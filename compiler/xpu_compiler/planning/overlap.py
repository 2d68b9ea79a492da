"""Orders steps so that kernels run while exchanges are under way.

The exchanges keep their order. Devices of different chips, whose other steps differ, therefore cannot block each other.
"""

from collections.abc import Collection, Sequence

from xpu_compiler.fusion.fuse import Step, inputs_of
from xpu_compiler.fusion.group import Group
from xpu_compiler.graph.node import Node


def values_of(step: Step) -> Collection[Node]:
    return step.outputs if isinstance(step, Group) else step.values


def is_exchange(step: Step) -> bool:
    return isinstance(step, Node) and step.op == "exchange"


def _readers_last(exchange: Step, steps: Sequence[Step]) -> list[Step]:
    late = set(values_of(exchange))
    first: list[Step] = []
    last: list[Step] = []
    for step in steps:
        # An update in place stays behind the earlier readers of its array.
        is_late = not late.isdisjoint(inputs_of(step)) or bool(last and isinstance(step, Group) and step.targets)
        (last if is_late else first).append(step)
        late.update(values_of(step) if is_late else ())
    return first + last


def _needs_first(exchange: Step, steps: Sequence[Step]) -> list[Step]:
    """With the exchange right behind the steps that it needs."""
    needed = set(inputs_of(exchange))
    first: list[Step] = []
    last: list[Step] = []
    for step in reversed(steps):
        updates = any(
            isinstance(x, Group) and not set(inputs_of(step)).isdisjoint(dict(x.targets).values()) for x in first
        )
        is_needed = updates or not needed.isdisjoint(values_of(step))
        (first if is_needed else last).append(step)
        needed.update(inputs_of(step) if is_needed else ())
    return [*reversed(first), exchange, *reversed(last)]


def overlapped(steps: list[Step], effects: Collection[Node]) -> list[Step]:
    """Between two effects, what reads the first runs last, and the second starts as early as it can.

    Nothing moves further, so only about two exchanges hold memory at a time.
    """
    if not any(map(is_exchange, steps)):
        return steps
    ordered: list[Step] = []
    between: list[Step] = []
    previous: Step | None = None
    for step in [*steps, None]:
        if step is not None and step not in effects:
            between.append(step)
            continue
        between = _readers_last(previous, between) if previous and is_exchange(previous) else between
        ordered += between if step is None else _needs_first(step, between) if is_exchange(step) else [*between, step]
        between, previous = [], step
    return ordered
