"""Where Triton fails on one of our kernels, a plainer one gives the same values, with a warning."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_xpu
from examples.layers import layer_norm
from tests.reference import assert_matches_cpu, normal, whole_numbers
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.errors import PlainKernelWarning


def spoil(monkeypatch, spares_plain=True):
    launch = KernelWriter.launch

    def spoilt(self, *arguments, **keywords):
        made = launch(self, *arguments, **keywords)
        kernel = dataclasses.replace(made.kernel, source=made.kernel.source + "    tl.static_assert(False)\n")
        return made if self.job.is_plain and spares_plain else dataclasses.replace(made, kernel=kernel)

    monkeypatch.setattr(KernelWriter, "launch", spoilt)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "function, shapes",
    [
        (lambda x, w: jax.nn.softmax(x @ w + 1), [(70, 33), (33, 300)]),
        slow(lambda x: (jnp.tanh(x).T, x.argmax(0), jnp.cumsum(x, 1), jnp.sort(x)), [(70, 90)]),
        slow(lambda q, k, v: jax.nn.softmax(q @ k.T) @ v, [(40, 16)] * 3),
        slow(jax.grad(lambda *a: jnp.sin(layer_norm(*a)).mean(), (0, 1, 2)), [(1100, 70), (70,), (70,)]),
        slow(lambda *xs: [x + 1 for x in xs], [(3000,)] * 4),
    ],
)
def test_the_values_are_right(monkeypatch, device, function, shapes):
    spoil(monkeypatch)
    with pytest.warns(PlainKernelWarning, match="Could not build kernel"):
        assert_matches_cpu(device, function, *(normal(shape, seed=i) for i, shape in enumerate(shapes)), atol=1e-4)


def test_with_symbolic_sizes(monkeypatch):
    spoil(monkeypatch)
    type_ = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, n"), "float32")
    compiled, x = jax_xpu.compile(jax.export.export(jax.jit(lambda x: x.sum(1)))(type_)), whole_numbers((5, 70), "f4")
    with pytest.warns(PlainKernelWarning):
        assert (np.asarray(compiled(x)) == x.sum(1)).all()


def test_a_plain_kernel_that_fails_too_is_an_error(monkeypatch, device):
    spoil(monkeypatch, spares_plain=False)
    with pytest.warns(PlainKernelWarning), pytest.raises(Exception, match="Could not build kernel"):
        jax.jit(lambda x: x * 3)(jax.device_put(normal(7), device))
