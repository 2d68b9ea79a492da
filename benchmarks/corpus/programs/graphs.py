"""Graph networks."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax

from benchmarks.case import Case
from benchmarks.corpus.inputs import integers, normal
from benchmarks.corpus.program import program
from benchmarks.corpus.training import cross_entropy, flax_variables, training_step


class _GraphAttention(nn.Module):
    heads: int
    depth: int

    @nn.compact
    def __call__(self, x: Array, senders: Array, receivers: Array) -> Array:
        count = len(x)
        h = nn.Dense(self.heads * self.depth)(x).reshape(count, self.heads, self.depth)
        sent, received = ((h * self.param(name, nn.initializers.zeros, h.shape[1:])).sum(-1) for name in ("to", "from"))
        scores = nn.leaky_relu(sent[senders] + received[receivers], 0.2)
        shares = jnp.exp(scores - lax.stop_gradient(jax.ops.segment_max(scores, receivers, count))[receivers])
        shares /= jax.ops.segment_sum(shares, receivers, count)[receivers]
        mixed = jax.ops.segment_sum(shares[..., None] * h[senders], receivers, count)
        return nn.Dense(7)(nn.elu(mixed.reshape(count, -1)))


@program(
    "training scatter",
    large=[(50_000, 500_000, 8, 8), (19_717, 188_651, 4, 50)],
    small=[(2708, 20_000, 8, 8), (1901, 9001, 4, 25)],
)
def graph_attention_train(nodes: int, edges: int, heads: int, depth: int) -> Case:
    model, ends = _GraphAttention(heads, depth), integers(edges, below=nodes)

    def loss(params: Any, graph: Any, labels: Array) -> Array:
        return cross_entropy(model.apply(params, *graph), labels)

    graph = normal(nodes, 100), ends, ends
    return training_step(loss, flax_variables(model, *graph), graph, integers(nodes, below=7))
