"""Speech models."""

import flax.linen as nn
from jax import Array

from benchmarks.case import Case
from benchmarks.corpus.inputs import integers
from benchmarks.corpus.program import program
from benchmarks.corpus.training import classifier_step


class _WaveNet(nn.Module):
    width: int

    @nn.compact
    def __call__(self, samples: Array) -> Array:
        x, skips = nn.Embed(256, self.width)(samples), []
        for dilation in (1, 4, 16):
            y = nn.Conv(2 * self.width, (2,), kernel_dilation=dilation, padding="CAUSAL")(x)
            skips.append(nn.tanh(y[..., : self.width]) * nn.sigmoid(y[..., self.width :]))
            x += nn.Conv(self.width, (1,))(skips[-1])
        return nn.Dense(256)(nn.gelu(x + sum(skips)))


@program("training convolution_training", large=[(8, 8000, 64), (3, 11025, 96)], small=[(2, 1000, 32), (1, 2205, 24)])
def wavenet_train(batch: int, length: int, width: int) -> Case:
    samples = integers(batch, length, below=256)
    return classifier_step(_WaveNet(width), samples, samples)
