"""Filters."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.case import Case
from benchmarks.corpus.inputs import normal
from benchmarks.corpus.program import ALSO_F64, call, program


@program(
    "small_state_loop", large=[(256, 1000, 32), (7, 701, 13)], small=[(16, 4000, 32), (7, 7001, 13)], variants=ALSO_F64
)
def adaptive_filter(channels: int, length: int, taps: int, dtype: str = "float32") -> Case:
    """Cancels an echo by normalised least mean squares."""

    def cancel(far: Array, near: Array) -> Any:
        def step(weights: Array, time: Array) -> Any:
            recent = lax.dynamic_slice_in_dim(far, time, taps)
            error = near[time] - weights @ recent
            return weights + 0.1 * error * recent / (recent @ recent + 1e-3), error

        return lax.scan(step, jnp.zeros(taps), jnp.arange(length))

    return call(jax.vmap(cancel), normal(channels, length + taps, dtype=dtype), normal(channels, length, dtype=dtype))
