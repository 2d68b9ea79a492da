"""The error of a sum, a product or a scan does not grow with its length. Equal terms are the worst case."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_xpu
from tests.reference import run

slow = partial(pytest.param, marks=pytest.mark.slow)
TENTH = float(np.float32(0.1))


def weight_gradient(x):
    convolve = partial(jax.lax.conv_general_dilated, window_strides=(1,), padding="VALID")
    return jax.vjp(lambda w: convolve(x, w), jnp.ones((4, 4, 1)))[1](x)[0]


def attend(q, k):
    return jax.nn.softmax(q @ k.T) @ k


# A function, the shapes of its arguments, and its result when they hold only tenths.
CASES = {
    "deep_product": (lambda x: x.T @ x, [(1_000_000, 8)], 1e6 * TENTH**2),
    "cumulative_sum": (lambda x: jnp.cumsum(x, 0)[-1], [(16_000, 40)], 16e3 * TENTH),
    "product": (lambda x, y: x @ y, [(70, 20_000), (20_000, 200)], 2e4 * TENTH**2),
    "tiny_product": (lambda x: x.T @ x, [(16_000, 2)], 16e3 * TENTH**2),
    "vector_product": (lambda x: x @ x, [(4_000_000,)], 4e6 * TENTH**2),
    "weight_gradient": (weight_gradient, [(10, 4, 50_000)], 5e5 * TENTH**2),
    "sum": (jnp.sum, [(8_000_000,)], 8e6 * TENTH),
    "columns": (lambda x: x.sum(0), [(1_000_000, 5)], 1e6 * TENTH),
    "many_columns": (lambda x: x.sum(0), [(20_000, 1000)], 2e4 * TENTH),
    "normalised_rows": (lambda x: (x / x.sum(1, keepdims=True))[:, ::1000], [(3, 3_000_000)], 1 / 3e6),
    "normalised_columns": (lambda x: x / x.sum(0), [(300_000, 7)], 1 / 3e5),
    "long_cumulative_sum": (lambda x: jnp.cumsum(x)[-1], [(3_000_000,)], 3e6 * TENTH),
    "many_cumulative_sums": (lambda x: jax.lax.cumsum(x, 1, reverse=True)[:, 0], [(70, 40_009)], 40_009 * TENTH),
    "window": (
        lambda x: jax.lax.reduce_window(x, 0.0, jax.lax.add, (100_000,), (9,), "VALID"),
        [(100_200,)],
        1e5 * TENTH,
    ),
    "attention": (attend, [(32, 16), (100_000, 16)], TENTH),
}
QUICK = ("deep_product", "cumulative_sum")


@pytest.mark.parametrize("name", [name if name in QUICK else slow(name) for name in CASES])
def test_static(device, name):
    function, shapes, exact = CASES[name]
    np.testing.assert_allclose(run(function, [np.full(x, TENTH, "float32") for x in shapes], device), exact, rtol=6e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["deep_product", "sum", "columns", "normalised_columns", "cumulative_sum"])
def test_symbolic(device, name):
    function, (shape,), exact = CASES[name]
    type_ = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("n"), *shape[1:]), "float32")
    compiled = jax_xpu.compile(jax.export.export(jax.jit(function))(type_))
    np.testing.assert_allclose(compiled(jax.device_put(np.full(shape, TENTH, "float32"), device)), exact, rtol=6e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["deep_product", "columns", "cumulative_sum"])
def test_an_infinity_stays_one(device, name):
    function, (shape,), _ = CASES[name]
    x = np.full(shape, TENTH, "float32")
    x[7] = np.inf
    assert (run(function, [x], device) == np.inf).all()
