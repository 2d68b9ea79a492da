"""Whether the compiler verifies its own work after each stage."""

from collections.abc import Callable

_reasons: list[Callable[[], bool]] = []


def turn_on_when(reason: Callable[[], bool]) -> None:
    _reasons.append(reason)


def is_on() -> bool:
    return any(reason() for reason in _reasons)
