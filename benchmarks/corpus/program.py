"""How a program of the corpus is declared: a function from sizes to a `Case`, and the sizes to call it with."""

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax

from benchmarks.case import Case, Input, Scale

Variants = Mapping[str, Mapping[str, Any]]

ALSO_F64: Variants = {"f64": {"dtype": "float64"}}


@dataclass(frozen=True)
class Program:
    build: Callable[..., Case]
    tags: tuple[str, ...]
    large: Sequence[tuple[int, ...]]
    small: Sequence[tuple[int, ...]]
    variants: Variants  # further forms, such as another type: a name, which is a tag too, and keywords for `build`

    @property
    def name(self) -> str:
        return self.build.__name__

    @property
    def field(self) -> str:
        return self.build.__module__.rpartition(".")[2]

    @property
    def is_set_aside(self) -> bool:
        return ".set_aside." in self.build.__module__

    def entries(self, scale: Scale) -> Iterator["Entry"]:
        for variant in ("", *self.variants):
            for number, sizes in enumerate(scale.pick(self.large, self.small), 1):
                yield Entry(self, variant, number, sizes)


@dataclass(frozen=True)
class Entry:
    """One form of a program at one size. It costs nothing until its case is made."""

    program: Program
    variant: str
    number: int
    sizes: tuple[int, ...]

    @property
    def name(self) -> str:
        return ".".join(filter(None, (self.program.name, self.variant, str(self.number))))

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(filter(None, (*self.program.tags, self.variant, "set_aside" * self.program.is_set_aside)))

    @property
    def labels(self) -> tuple[str, ...]:
        return self.name, self.program.name, self.program.field, *self.tags

    def case(self) -> Case:
        case = self.program.build(*self.sizes, **self.program.variants.get(self.variant, {}))
        return replace(case, name=self.name, category=self.program.field, tags=self.tags)


def program(
    tags: str = "",
    *,
    large: Sequence[tuple[int, ...]],
    small: Sequence[tuple[int, ...]],
    variants: Variants | None = None,
) -> Callable[[Callable[..., Case]], Program]:
    """`large` are sizes for a GPU, and `small` for two CPU cores. Spaces part the tags."""
    return lambda build: Program(build, tuple(tags.split()), large, small, variants or {})


def call(function: Callable[..., Any], *inputs: Any, **options: Any) -> Case:
    """The case of one call, in which no two inputs have the same values."""
    seeds = itertools.count()

    def seeded(spec: Input) -> Input:
        return replace(spec, seed=next(seeds))

    return Case("", "", function, jax.tree.map(seeded, inputs), **options)


def at_precision(precision: str, case: Case) -> Case:
    """The case with a default precision for its products. One that it sets itself comes first."""

    def function(*arguments: Any) -> Any:
        with jax.default_matmul_precision(precision):
            return case.function(*arguments)

    return replace(case, function=function)
