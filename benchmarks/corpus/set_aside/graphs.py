"""Graph networks and algorithms."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.case import Case
from benchmarks.corpus.inputs import ascending, integers, normal, weights
from benchmarks.corpus.program import call, program
from benchmarks.corpus.training import KINKED_TOLERANCE, cross_entropy, training_step


@program(
    "training scatter",
    large=[(169_343, 600_000, 64), (30_000, 901_001, 41)],
    small=[(5000, 30_000, 32), (2001, 40_001, 21)],
)
def gcn_train(nodes: int, edges: int, width: int) -> Case:
    def loss(matrices: Any, x: Array, senders: Array, receivers: Array, labels: Array) -> Array:
        scale = lax.rsqrt(jax.ops.segment_sum(jnp.ones(edges), receivers, nodes, indices_are_sorted=True) + 1)[:, None]

        def convolve(x: Array) -> Array:
            x *= scale
            return (x + jax.ops.segment_sum(x[senders], receivers, nodes, indices_are_sorted=True)) * scale

        return cross_entropy(convolve(jax.nn.relu(convolve(x @ matrices[0])) @ matrices[1]), labels)

    ends, matrices = integers(edges, below=nodes), (weights(128, width), weights(width, 40))
    inputs = normal(nodes, 128), ends, ascending(ends), integers(nodes, below=40)
    return training_step(loss, matrices, *inputs, tolerance=KINKED_TOLERANCE)


@program("scatter", large=[(200_000, 1_000_000), (75_879, 508_837)], small=[(10_000, 100_000), (7589, 50_883)])
def pagerank(nodes: int, edges: int) -> Case:
    def ranks(sources: Array, targets: Array) -> Array:
        degrees = jnp.zeros(nodes).at[sources].add(1)

        def step(_: Array, rank: Array) -> Array:
            passed = jnp.zeros(nodes).at[targets].add((rank / jnp.maximum(degrees, 1))[sources])
            return 0.15 / nodes + 0.85 * (passed + jnp.sum(rank, where=degrees == 0) / nodes)

        return lax.fori_loop(0, 30, step, jnp.full(nodes, 1 / nodes))

    return call(ranks, integers(edges, below=nodes), integers(edges, below=nodes))
