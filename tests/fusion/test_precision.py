"""All readers of a value see the same one, and a rounding that the program asks for happens."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.fusion.kernels import workloads
from tests.reference import assert_matches_cpu, normal, run, run_on_cpu, whole_numbers

slow = partial(pytest.param, marks=pytest.mark.slow)
SHORT = ["bfloat16", slow("float16")]


def as_written(function, arguments):
    """One op at a time, since XLA's own fusions skip some roundings."""
    with jax.disable_jit():
        return run_on_cpu(function, arguments)


def peak(s):
    return s.max(-1, keepdims=True)


COUNTS_OF_THE_MAXIMUM = {
    "through_another_op": lambda s: (s == jnp.maximum(peak(s), -1e4)).sum(-1, dtype=s.dtype),
    "directly": lambda s: (s == peak(s)).sum(-1, dtype=s.dtype),
    "by_the_gap": lambda s: jnp.where(s - peak(s) >= 0, 1, 0).astype(s.dtype).sum(-1),
    "by_the_weight": lambda s: jnp.floor(jnp.exp(s - peak(s))).sum(-1),
    "by_a_gradient": lambda s: jax.grad(lambda s: peak(s).sum())(s).sum(-1).round(),
}


@pytest.mark.parametrize("dtype", [*SHORT, slow("float32")])
@pytest.mark.parametrize("form", [x if x == "through_another_op" else slow(x) for x in COUNTS_OF_THE_MAXIMUM])
def test_a_maximum_equals_one_of_the_scores(device, form, dtype):
    def function(q, k):
        s = q @ k.T * 0.3
        return jnp.exp(s - peak(s)).sum(-1), COUNTS_OF_THE_MAXIMUM[form](s)

    assert (run(function, tuple(normal((2, 64, 32), dtype)), device)[1].astype("float32") >= 1).all()


LARGE = {
    "logsumexp": lambda s, v: jax.nn.logsumexp(s, -1),
    "log_softmax": lambda s, v: jnp.exp(jax.nn.log_softmax(s)) @ v,
    "clamped_maximum": lambda s, v: jnp.exp(s - jnp.maximum(peak(s), 0)) @ v,
    "maximum_is_a_result": lambda s, v: (jax.nn.softmax(s) @ v, peak(s)),
    "cast_maximum": lambda s, v: jnp.exp(s.astype("float32") - peak(s).astype("float32")).sum(-1),
    "cast_scores": lambda s, v: jax.nn.softmax((s.astype("float32") * 1.01).astype(s.dtype).astype("float32")).max(-1),
}


@pytest.mark.parametrize("form", [x if x == "logsumexp" else slow(x) for x in LARGE])
def test_large_scores_are_rounded_as_written_where_the_maximum_is_seen(device, form):
    def function(q, k, v):
        return LARGE[form](q @ k.T, v)

    q, k, v = normal((3, 64, 32))
    arguments = [x.astype(jnp.bfloat16) for x in ((50 * q).round(), (50 * k).round(), v)]  # so the sums are exact
    for got, want in zip(*map(jax.tree.leaves, (run(function, arguments, device), as_written(function, arguments)))):
        np.testing.assert_allclose(got.astype("float32"), want.astype("float32"), rtol=2**-6, atol=2**-5)


def through(dtype):
    return lambda x: x.astype(dtype).astype("float32")


ROUNDINGS = {
    "weights": lambda r, q, k, v: r(jax.nn.softmax(q @ k.T)) @ v,
    "scores": lambda r, q, k, v: jax.nn.softmax(r(q @ k.T)) @ v,
    "exponentials": lambda r, q, k, v: (e := r(jnp.exp((s := q @ k.T) - peak(s)))) / e.sum(-1, keepdims=True) @ v,
    "total": lambda r, q, k, v: (e := jnp.exp((s := q @ k.T) - peak(s))) / r(e.sum(-1, keepdims=True)) @ v,
    "maximum": lambda r, q, k, v: jnp.exp((s := q @ k.T) - r(peak(s))) @ v,
    "values": lambda r, q, k, v: jax.nn.softmax(q @ k.T) @ r(v),
}


@pytest.mark.parametrize("dtype", SHORT)
@pytest.mark.parametrize("form", [x if x == "weights" else slow(x) for x in ROUNDINGS])
def test_a_rounding_that_the_user_wrote_happens(device, form, dtype):
    rounded, plain = (partial(ROUNDINGS[form], r) for r in (through(dtype), lambda x: x))
    arguments = tuple(normal((3, 64, 32)) / 2)
    got = run(rounded, arguments, device)
    assert 4 * abs(got - as_written(rounded, arguments)).mean() < abs(got - as_written(plain, arguments)).mean()


def test_an_f32_product_of_widened_values_stays_f32(device):
    def function(q, k, v):
        return jax.nn.softmax(jnp.matmul(q, k.T, preferred_element_type="float32")) @ v.astype("float32")

    arguments = tuple(normal((3, 64, 32), "bfloat16"))
    np.testing.assert_allclose(run(function, arguments, device), run_on_cpu(function, arguments), atol=2e-5)


def test_a_product_with_two_readers_is_rounded_for_both(device):
    x = normal((8, 100)) * 1e12
    assert (run(lambda x: (y := x * 1.1) - peak(y), (x,), device).max(-1) == 0).all()


def test_logsumexp_of_scores_still_stores_none():
    assert "gemm" not in workloads(lambda q, k: jax.nn.logsumexp(q @ k.T, -1), *normal((2, 256, 64), "bfloat16"))


def test_a_kept_maximum_is_nan_even_beside_an_infinity(device):
    def attend(q, k, bias):
        scores = q @ k.T + bias
        return jax.nn.softmax(scores) @ k, scores.max(1)

    q, bias = whole_numbers((32, 16), "float32"), np.zeros((32, 32), np.float32)
    bias[0, :2], bias[1, 5], bias[2, 7] = (np.inf, np.nan), np.inf, np.nan
    assert_matches_cpu(device, attend, q, q, bias, atol=1e-5)
