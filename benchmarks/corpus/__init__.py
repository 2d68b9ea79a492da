"""Whole programs, written as users write them. docs/corpus.md describes them, and how they are timed."""

import functools
import importlib
import pkgutil
from collections.abc import Sequence

from benchmarks.case import Case, Scale, is_selected
from benchmarks.corpus.program import Entry, Program


@functools.cache
def programs_in(folder: str) -> list[Program]:
    """Those of `programs` or of `set_aside`, where each field has a module."""
    package = importlib.import_module(f"{__name__}.{folder}")
    names = [module.name for module in pkgutil.iter_modules(package.__path__)]
    modules = [importlib.import_module(f"{package.__name__}.{name}") for name in names]
    return [value for module in modules for value in vars(module).values() if isinstance(value, Program)]


def entries(
    scale: Scale,
    patterns: Sequence[str] = (),
    *,
    skip: Sequence[str] = (),
    sizes: int | None = None,
    set_aside: bool = False,
) -> list[Entry]:
    """The cases that match, not yet traced. `sizes` keeps each program's first few; `set_aside` adds that third."""
    chosen = programs_in("programs") + (programs_in("set_aside") if set_aside else [])
    return [
        entry
        for program in chosen
        for entry in program.entries(scale)
        if entry.number <= (sizes or entry.number) and is_selected(patterns, skip, *entry.labels)
    ]


def corpus_cases(
    scale: Scale, patterns: Sequence[str] = (), *, sizes: int | None = None, set_aside: bool = False
) -> list[Case]:
    """For tools: `Case.stablehlo()` compiles for any target. Those tagged `f64` need a chip that has the type."""
    return [entry.case() for entry in entries(scale, patterns, sizes=sizes, set_aside=set_aside)]
