"""Flax layers that programs of several fields share."""

from collections.abc import Callable, Sequence
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jax import Array


class Mlp(nn.Module):
    widths: Sequence[int]
    activation: Callable[[Array], Array] = nn.gelu
    dtype: Any = None

    @nn.compact
    def __call__(self, x: Array) -> Array:
        for width in self.widths[:-1]:
            x = self.activation(nn.Dense(width, dtype=self.dtype)(x))
        return nn.Dense(self.widths[-1], dtype=self.dtype)(x)


class TransformerBlock(nn.Module):
    heads: int
    dtype: Any = None

    @nn.compact
    def __call__(self, x: Array, mask: Array | None = None) -> Array:
        attention = nn.MultiHeadDotProductAttention(self.heads, dtype=self.dtype, use_bias=False)
        x += attention(nn.LayerNorm(dtype=self.dtype)(x), mask=mask)
        return x + Mlp((4 * x.shape[-1], x.shape[-1]), dtype=self.dtype)(nn.LayerNorm(dtype=self.dtype)(x))


def sinusoids(times: Array, width: int) -> Array:
    angles = times[..., None] * jnp.exp(-jnp.log(10000.0) * jnp.arange(width // 2) / (width // 2))
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], axis=-1)


def squared_distances(x: Array, y: Array) -> Array:
    return jnp.sum((x[:, None] - y[None]) ** 2, axis=-1)


def matern(x: Array, y: Array, lengths: Array) -> Array:
    """The Matern 5/2 covariance."""
    r = jnp.sqrt(5 * squared_distances(x / lengths, y / lengths) + 1e-12)
    return (1 + r + r**2 / 3) * jnp.exp(-r)
