"""Reinforcement learning."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from benchmarks.case import Case
from benchmarks.corpus.inputs import integers, normal
from benchmarks.corpus.layers import Mlp
from benchmarks.corpus.program import program
from benchmarks.corpus.training import KINKED_TOLERANCE, flax_variables, training_step


@program("training", large=[(128, 1024, 64), (75, 333, 256)], small=[(64, 64, 64), (25, 33, 256)])
def ppo_update(steps: int, worlds: int, width: int) -> Case:
    actor, critic = Mlp((width, width, 5), nn.tanh), Mlp((width, width, 1), nn.tanh)

    def advantages(rewards: Array, values: Array, goes_on: Array) -> Array:
        def step(later: Array, each: Any) -> Any:
            advantage = each[0] + 0.99 * 0.95 * each[1] * later
            return advantage, advantage

        surprises = rewards + 0.99 * goes_on * values[1:] - values[:-1]
        return lax.scan(step, jnp.zeros(worlds), (surprises, goes_on), reverse=True)[1]

    def loss(params: Any, seen: Array, actions: Array, old: Array, rewards: Array, values: Array, ends: Array) -> Array:
        gains = advantages(rewards, values, ends != 0)
        log_shares = jax.nn.log_softmax(actor.apply(params[0], seen))
        ratios = jnp.exp(jnp.take_along_axis(log_shares, actions[..., None], -1)[..., 0] - old)
        scaled = (gains - gains.mean()) / (gains.std() + 1e-8)
        policy = -jnp.minimum(ratios * scaled, jnp.clip(ratios, 0.8, 1.2) * scaled).mean()
        value = optax.l2_loss(critic.apply(params[1], seen)[..., 0], gains + values[:-1]).mean()
        return policy + value + 0.01 * (jnp.exp(log_shares) * log_shares).sum(-1).mean()

    seen, each = normal(steps, worlds, 17), (steps, worlds)
    taken = integers(*each, below=5), normal(*each, mean=-1.6, spread=0.1)
    outcomes = normal(*each), normal(steps + 1, worlds), integers(*each, below=40)
    optimizer = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(3e-4))
    params = flax_variables(actor, seen), flax_variables(critic, seen)
    return training_step(loss, params, seen, *taken, *outcomes, optimizer=optimizer, tolerance=KINKED_TOLERANCE)
