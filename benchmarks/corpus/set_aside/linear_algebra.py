"""Linear algebra."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.case import Case
from benchmarks.corpus.inputs import invertible, normal, seed
from benchmarks.corpus.program import ALSO_F64, call, program


@program("large_factorisation", large=[(10_000, 2000, 64), (3001, 4097, 21)], small=[(2000, 500, 32), (701, 1025, 21)])
def randomised_svd(rows: int, columns: int, rank: int) -> Case:
    def leading(a: Array, seed: Array) -> Any:
        q = jnp.linalg.qr(a @ jax.random.normal(jax.random.key(seed), (columns, rank)))[0]
        q = jnp.linalg.qr(a @ (a.T @ q))[0]
        u, values, vt = jnp.linalg.svd(q.T @ a, full_matrices=False)
        return values, (q[:100] @ u * values) @ vt

    return call(leading, normal(rows, columns), seed(), tolerance=1e-3)


@program("small_matrices short_axis", large=[(300_000,), (70_001,)], small=[(10_000,), (3001,)], variants=ALSO_F64)
def small_elements(elements: int, dtype: str = "float32") -> Case:
    """The forces on the corners of elastic tetrahedra, from the gradient of a neo-Hookean energy."""

    def energy(edges: Array, rest: Array) -> Array:
        strain = edges @ jnp.linalg.inv(rest)
        log_volume = jnp.log(abs(jnp.linalg.det(strain)))
        return abs(jnp.linalg.det(rest)) * (jnp.trace(strain.T @ strain) / 2 - log_volume + 2 * log_volume**2)

    edges = invertible(elements, 3, 3, dtype=dtype)
    return call(jax.vmap(jax.value_and_grad(energy)), edges, edges)
