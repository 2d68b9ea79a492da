"""Gaussian processes."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular

from benchmarks.case import Case
from benchmarks.corpus.inputs import normal
from benchmarks.corpus.layers import matern
from benchmarks.corpus.program import program
from benchmarks.corpus.training import training_step


@program("training", large=[(16384, 256, 8), (5001, 100, 5)], small=[(1024, 64, 8), (701, 50, 5)])
def sparse_gp_train(batch: int, inducing: int, features: int) -> Case:
    """The whitened variational bound."""

    def loss(params: Any, x: Array, y: Array) -> Array:
        places, mean, root, log_lengths = params
        lengths, root = jnp.exp(log_lengths), jnp.tril(root) + jnp.eye(inducing) / 2
        factor = jnp.linalg.cholesky(matern(places, places, lengths) + 0.05 * jnp.eye(inducing))
        a = solve_triangular(factor, matern(places, x, lengths), lower=True)
        variance = 1 - jnp.sum(a**2, 0) + jnp.sum((root.T @ a) ** 2, 0)
        divergence = (jnp.sum(root**2) + mean @ mean - jnp.log(jnp.diag(root) ** 2).sum()) / 2
        return jnp.mean((y - a.T @ mean) ** 2 + variance) / 0.2 + divergence / 1e5

    params = (
        normal(inducing, features),
        normal(inducing),
        normal(inducing, inducing, spread=0.02),
        normal(features, spread=0.1),
    )
    return training_step(loss, params, normal(batch, features), normal(batch))
