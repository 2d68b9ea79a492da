"""Networks that learn or solve differential equations."""

from typing import Any

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import Array

from benchmarks.case import Case
from benchmarks.corpus.inputs import normal, positive
from benchmarks.corpus.program import program
from benchmarks.corpus.training import equinox_parameters, training_step


@program("training recurrent", large=[(1024, 8, 128), (301, 3, 50)], small=[(128, 8, 64), (67, 3, 50)])
def neural_ode_train(batch: int, variables: int, width: int) -> Case:
    params, assemble = equinox_parameters(lambda key: eqx.nn.MLP(variables, variables, width, 2, jnp.tanh, key=key))

    def loss(params: Any, starts: Array, ends: Array) -> Array:
        term = diffrax.ODETerm(lambda time, y, network: network(y))

        def solve(start: Array) -> Array:
            network = assemble(params)
            return diffrax.diffeqsolve(
                term, diffrax.Heun(), 0, 1, 1 / 16, start, network, max_steps=16, throw=False
            ).ys[0]

        return jnp.mean((jax.vmap(solve)(starts) - ends) ** 2)

    return training_step(loss, params, normal(batch, variables), normal(batch, variables))


@program("training", large=[(32768, 128), (10_001, 50)], small=[(1024, 64), (2001, 20)])
def pinn_train(points: int, width: int) -> Case:
    """Burgers' equation, whose residual holds the network's second derivative."""
    params, assemble = equinox_parameters(lambda key: eqx.nn.MLP(2, "scalar", width, 3, jnp.tanh, key=key))

    def loss(params: Any, times: Array, places: Array) -> Array:
        def u(t: Array, x: Array) -> Array:
            return t * assemble(params)(jnp.stack([t, x])) - jnp.sin(jnp.pi * x)

        def residual(t: Array, x: Array) -> Array:
            slope = jax.grad(u, 1)
            return jax.grad(u)(t, x) + u(t, x) * slope(t, x) - 0.01 * jax.grad(slope, 1)(t, x)

        return jnp.mean(jax.vmap(residual)(times, places) ** 2)

    return training_step(loss, params, positive(points), normal(points, spread=0.5))
