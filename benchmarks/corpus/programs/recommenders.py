"""Recommenders."""

import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.case import Case
from benchmarks.corpus.inputs import integers, normal
from benchmarks.corpus.program import call, program


@program(
    "small_matrices",
    large=[(20_000, 50_000, 64, 16), (6041, 3707, 165, 24)],
    small=[(1000, 5000, 32, 16), (601, 371, 45, 10)],
)
def alternating_least_squares(users: int, items: int, ratings: int, rank: int) -> Case:
    """Solves for each user's factors, given the items'."""

    def solve(factors: Array, rated: Array, scores: Array, count: Array) -> Array:
        seen = jnp.where((jnp.arange(ratings) < count)[:, None], factors[rated], 0)
        return jax.scipy.linalg.solve(seen.T @ seen + 0.1 * count * jnp.eye(rank), seen.T @ scores, assume_a="pos")

    inputs = integers(users, ratings, below=items), normal(users, ratings), integers(users, least=5, below=ratings)
    return call(jax.vmap(solve, (None, 0, 0, 0)), normal(items, rank, spread=0.5), *inputs)
