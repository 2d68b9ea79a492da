"""What a benchmark is: a JAX function and a description of its inputs. Making one touches no device."""

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jax_xpu import _jax_internals

T = TypeVar("T")

_POOL_SIZE = 1_000_003  # a prime, so that no two rows of an array repeat each other


@dataclass(frozen=True)
class Scale:
    dtype: str
    large: bool

    def pick(self, large: T, small: T) -> T:
        return large if self.large else small


SCALES = {"large": Scale("bfloat16", large=True), "small": Scale("float32", large=False)}


@dataclass(frozen=True)
class Input:
    """A random array: normal values, or for an integer type, values from `mean` up to `mean + spread`."""

    shape: tuple[int, ...]
    dtype: str
    spread: float = 1.0
    mean: float = 0.0
    seed: int = 0
    form: Callable[[np.ndarray], np.ndarray] | None = None  # makes it positive definite, say, or sorted

    @property
    def type(self) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(self.shape, jnp.dtype(self.dtype))

    def make(self) -> np.ndarray:
        # Repeating a pool is many times faster than drawing a gigabyte.
        dtype, start = jnp.dtype(self.dtype), np.random.default_rng(self.seed).integers(_POOL_SIZE)
        kind = "i" if jnp.issubdtype(dtype, jnp.integer) else dtype.kind
        period = _pool(kind)[start : start + min(math.prod(self.shape), _POOL_SIZE)] * self.spread
        values = np.resize(((np.floor(period) if kind == "i" else period) + self.mean).astype(dtype), self.shape)
        return np.asarray(self.form(values), dtype, order="C") if self.form else values


@functools.cache
def _pool(kind: str) -> np.ndarray:
    """Holds its values twice, so that a whole period can start anywhere."""
    rng = np.random.default_rng(0)
    if kind == "c":
        return np.tile(rng.standard_normal(2 * _POOL_SIZE).view(np.complex128), 2)
    return np.tile(rng.random(_POOL_SIZE) if kind == "i" else rng.standard_normal(_POOL_SIZE), 2)


@dataclass(frozen=True)
class Case:
    name: str
    category: str  # memory, matmul, attention, model, ops, launch, or limit; in the corpus, the field
    function: Callable[..., Any]
    inputs: tuple[Any, ...]  # a pytree of `Input`s for each argument
    flops: float = 0
    carries_state: bool = False  # the first argument is donated, and the first result replaces it
    waits: bool = False  # time each call to its end, not a queue of calls
    cudnn: Callable[..., Any] | None = None  # the same function through cuDNN's attention
    tolerance: float | None = None  # of the relative error's norm, where the type's own will not do
    symbolic_shapes: tuple[str | None, ...] | None = None  # for each argument; we then compile one export of it
    tags: tuple[str, ...] = ()

    @property
    def argument_types(self) -> Any:
        return jax.tree.map(lambda spec: spec.type, self.inputs)

    @property
    def dtypes(self) -> set[str]:
        return {spec.dtype for spec in jax.tree.leaves(self.inputs)}

    def with_its_types(self) -> AbstractContextManager[Any]:
        """Turns JAX's 64-bit types on if the case has them."""
        return jax.enable_x64(bool(self.dtypes & {"float64", "complex128"}))

    def jitted(self, function: Callable[..., Any] | None = None) -> Any:
        return jax.jit(function or self.function, donate_argnums=(0,) if self.carries_state else ())

    def exported(self) -> jax.export.Exported:
        with self.with_its_types():
            types = self.argument_types
            if self.symbolic_shapes:
                types = jax.export.symbolic_args_specs(types, self.symbolic_shapes)
            return jax.export.export(self.jitted(), platforms=["xpu"])(*types)

    def stablehlo(self) -> bytes:
        """The program as the `xpu` platform gets it, for compiling ahead."""
        if self.symbolic_shapes:
            return bytes(self.exported().mlir_module_serialized)
        with self.with_its_types():  # an export could not hold a callback, such as Diffrax's for errors
            lowered = self.jitted().trace(*self.argument_types).lower(lowering_platforms=("xpu",))
        return _jax_internals.portable_artifact(lowered.compiler_ir("stablehlo"))


def is_selected(wanted: Sequence[str], skipped: Sequence[str], *labels: str) -> bool:
    """Whether a case with these names, categories or tags matches the patterns. No wanted pattern means all."""

    def matches(patterns: Sequence[str]) -> bool:
        return any(fnmatchcase(label, pattern) for label in labels for pattern in patterns)

    return matches(wanted or ["*"]) and not matches(skipped)
