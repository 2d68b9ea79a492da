"""Matches the shapes of arguments with the symbolic shapes that `xpu_kernel(shapes=...)` gives for them."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
from jax import export

from jax_xpu import _jax_internals

Dim: TypeAlias = Any  # an integer, or one of JAX's symbolic dimensions, whose class is private

# Stands for a symbolic size while a specification is parsed, since JAX's parser takes only integers there.
_PLACEHOLDER = 1 << 61


def substitute(dim: Dim, sizes: Mapping[str, Dim]) -> Dim:
    if not export.is_symbolic_dim(dim):
        return dim
    value = _jax_internals.evaluate_dim(dim, sizes)
    return value if export.is_symbolic_dim(value) else int(value)


def variables(dim: Dim) -> set[str]:
    return _jax_internals.dim_variables(dim) if export.is_symbolic_dim(dim) else set()


def describe(aval: Any) -> str:
    """As in `f32[3,n]`."""
    return str(jax.core.ShapedArray(aval.shape, aval.dtype).str_short(short_dtypes=True))


@dataclass(frozen=True)
class Argument:
    name: str
    actual: Any  # its type in this call
    spec: str | None

    def __str__(self) -> str:
        return f"{self.name} ({describe(self.actual)})"


@dataclass(frozen=True)
class Match:
    avals: tuple[Any, ...]  # with the kernel's own symbols
    symbols: tuple[Dim, ...]
    sizes: tuple[Dim, ...]  # of each symbol, in the caller's terms


class ShapeMatcher:
    def __init__(self, kernel_name: str, constraints: Sequence[str]) -> None:
        self._kernel_name = kernel_name
        self._scope = export.SymbolicScope(constraints)
        self._constraints = [_Constraint.parse(text) for text in constraints]
        self._parse = functools.lru_cache(1024)(functools.partial(export.symbolic_shape, scope=self._scope))

    def match(self, arguments: Sequence[Argument]) -> Match:
        sizes: dict[str, Dim] = {}
        shapes = [self._symbolic_shape(argument, sizes) for argument in arguments]
        self._solve(arguments, shapes, sizes)
        for constraint in self._constraints:
            if problem := constraint.violation(sizes):
                raise self._error(f"{problem}. The arguments are {', '.join(map(str, arguments))}")
        names = sorted(sizes)
        return Match(
            tuple(argument.actual.update(shape=shape) for argument, shape in zip(arguments, shapes, strict=True)),
            tuple(self._parse(name)[0] for name in names),
            tuple(sizes[name] for name in names),
        )

    def _symbolic_shape(self, argument: Argument, sizes: dict[str, Dim]) -> tuple[Dim, ...]:
        """The argument's shape inside the kernel. A caller's symbol that the spec leaves open gets a name here."""
        actual = argument.actual.shape
        shape = like = tuple(_PLACEHOLDER if export.is_symbolic_dim(dim) else dim for dim in actual)
        if argument.spec is not None:
            mismatch = f"{argument} does not have the shape {argument.spec!r}"
            try:
                shape = tuple(self._parse(argument.spec, like=like))
            except (ValueError, IndexError) as error:
                raise self._error(mismatch) from error
            if len(shape) != len(actual):
                raise self._error(mismatch)
        return tuple(
            self._name_outer_size(outer, sizes) if isinstance(dim, int) and dim == _PLACEHOLDER else dim
            for dim, outer in zip(shape, actual, strict=True)
        )

    def _name_outer_size(self, size: Dim, sizes: dict[str, Dim]) -> Dim:
        name = next((name for name, known in sizes.items() if known == size), f"outer_size{len(sizes)}")
        sizes[name] = size
        return self._parse(name)[0]

    def _solve(self, arguments: Sequence[Argument], shapes: Sequence[tuple[Dim, ...]], sizes: dict[str, Dim]) -> None:
        """Adds every symbol to `sizes`. As in JAX, each must be the one linear unknown of some dimension."""
        origins: dict[str, Argument] = {}
        pending = [
            (argument, axis, dim)
            for argument, shape in zip(arguments, shapes, strict=True)
            for axis, dim in enumerate(shape)
            if export.is_symbolic_dim(dim)
        ]
        while pending:
            waiting = []
            for argument, axis, dim in pending:
                size = argument.actual.shape[axis]
                unknown = variables(dim) - sizes.keys()
                if len(unknown) == 1 and (name := min(unknown)) and _is_linear(dim, self._parse(name)[0]):
                    sizes[name] = _solve_linear(dim, name, size, sizes)
                    origins[name] = argument
                    if _is_negative(sizes[name]) or substitute(dim, sizes) != size:
                        raise self._error(
                            f"axis {axis} of {argument} is {size}, which is not {dim} for any size {name}"
                        )
                elif unknown:
                    waiting.append((argument, axis, dim))
                elif substitute(dim, sizes) != size:
                    sources = ", ".join(dict.fromkeys(str(origins[name]) for name in sorted(variables(dim))))
                    raise self._error(f"{dim} is {substitute(dim, sizes)} in {sources}, but {size} in {argument}")
            if len(waiting) == len(pending):
                unknown = set().union(*(variables(dim) for _, _, dim in waiting)) - sizes.keys()
                raise self._error(
                    f"the shapes do not determine {', '.join(sorted(unknown))}. "
                    "Each symbol must be the only unknown of some dimension, and linear in it"
                )
            pending = waiting

    def _error(self, problem: str) -> ValueError:
        return ValueError(f"The arguments of {self._kernel_name} do not fit its `shapes`: {problem}.")


@functools.lru_cache(1024)
def _is_linear(dim: Dim, symbol: Dim) -> bool:
    symbols = {name: export.symbolic_shape(name, scope=dim.scope)[0] for name in variables(dim)}
    step = substitute(dim, symbols | {str(symbol): symbol + 1}) - dim
    return not export.is_symbolic_dim(step) and step != 0


def _solve_linear(dim: Dim, name: str, size: Dim, sizes: dict[str, Dim]) -> Dim:
    offset = substitute(dim, sizes | {name: 0})
    return (size - offset) // (substitute(dim, sizes | {name: 1}) - offset)


def _is_negative(size: Dim) -> bool:
    return not export.is_symbolic_dim(size) and size < 0


@dataclass(frozen=True)
class _Constraint:
    text: str
    left: Dim
    right: Dim
    is_equality: bool  # else left >= right

    @staticmethod
    def parse(text: str) -> "_Constraint":
        # In the kernel's own scope an equality rewrites its left side, and so always holds.
        scope = export.SymbolicScope()
        operator = next(operator for operator in ("==", ">=", "<=") if operator in text)
        left, right = (export.symbolic_shape(side, scope=scope)[0] for side in text.split(operator))
        return _Constraint(text, *((right, left) if operator == "<=" else (left, right)), operator == "==")

    def violation(self, sizes: Mapping[str, Dim]) -> str | None:
        names = sorted(variables(self.left) | variables(self.right))
        if not sizes.keys() >= set(names):
            return None  # It defines a symbol by others, or is about an argument that this call leaves out.
        left, right = substitute(self.left, sizes), substitute(self.right, sizes)
        found = ", ".join(f"{name} = {sizes[name]}" for name in names)
        try:
            holds = left == right if self.is_equality else left >= right
        except jax.errors.InconclusiveDimensionOperation:
            holds = False
        if holds:
            return None
        if export.is_symbolic_dim(left - right):
            return f"{self.text!r} is not known to hold for {found}; add it to the caller's constraints"
        return f"{self.text!r} does not hold for {found}"
