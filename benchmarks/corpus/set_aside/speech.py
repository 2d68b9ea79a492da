"""Speech recognition."""

from typing import Any

import flax.linen as nn
import jax.numpy as jnp
import optax
from jax import Array

from benchmarks.case import Case
from benchmarks.corpus.inputs import integers, normal
from benchmarks.corpus.layers import Mlp
from benchmarks.corpus.program import program
from benchmarks.corpus.training import classifier_step, flax_variables, training_step


class _Conformer(nn.Module):
    width: int

    @nn.compact
    def __call__(self, features: Array) -> Array:
        x = nn.Conv(self.width, (3,), strides=2)(features)
        x += nn.MultiHeadDotProductAttention(4, use_bias=False)(nn.LayerNorm()(x))
        y = nn.glu(nn.Dense(2 * self.width)(nn.LayerNorm()(x)))
        y = nn.Conv(self.width, (31,), feature_group_count=self.width)(y)
        x += nn.Dense(self.width)(nn.silu(nn.LayerNorm()(y)))
        x += Mlp((4 * self.width, self.width), nn.silu)(nn.LayerNorm()(x)) / 2
        return nn.Dense(500)(x)


@program("training convolution_training", large=[(16, 500, 256), (11, 777, 144)], small=[(2, 100, 128), (3, 77, 80)])
def conformer_train(batch: int, frames: int, width: int) -> Case:
    return classifier_step(_Conformer(width), normal(batch, 2 * frames, 80), integers(batch, frames, below=500))


@program("training recurrent", large=[(32, 200, 40), (13, 151, 57)], small=[(8, 100, 20), (5, 151, 29)])
def ctc_train(batch: int, frames: int, letters: int) -> Case:
    model, features = Mlp((256, 29)), normal(batch, frames, 80)

    def loss(params: Any, features: Array, lengths: Array, text: Array, text_lengths: Array) -> Array:
        paddings = (jnp.arange(frames) >= lengths[:, None]).astype(jnp.float32)
        text_paddings = (jnp.arange(letters) >= text_lengths[:, None]).astype(jnp.float32)
        return optax.ctc_loss(model.apply(params, features), paddings, text, text_paddings).mean()

    lengths, text = integers(batch, least=frames * 3 // 4, below=frames), integers(batch, letters, least=1, below=29)
    inputs = features, lengths, text, integers(batch, least=letters // 2, below=letters)
    return training_step(loss, flax_variables(model, features), *inputs)
