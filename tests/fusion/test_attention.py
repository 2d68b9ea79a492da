"""Attention runs with no score matrix in memory, and gives the values of the program as written."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_xpu._runtime import device_list
from tests.fusion.kernels import launches, with_gradients, workloads
from tests.reference import assert_gives, assert_matches_cpu, normal, run_on_cpu
from xpu_compiler.passes import score_means

slow = partial(pytest.param, marks=pytest.mark.slow)
LOWEST = float(np.finfo(np.float32).min)


def attend(q, k, v, adjust=lambda scores, i, j: scores, after=lambda weights: weights):
    """Arrays are (batch, length, heads, depth)."""
    k, v = (jnp.repeat(x, q.shape[2] // x.shape[2], axis=2) for x in (k, v))
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k) * q.shape[-1] ** -0.5
    scores = adjust(scores, jnp.arange(q.shape[1])[:, None], jnp.arange(k.shape[1]))
    return jnp.einsum("bhqk,bkhd->bqhd", after(jax.nn.softmax(scores)), v)


def near_diagonal(i, j):
    return (j <= i + 3) & (j >= i - 20)


def masked(keep, fill):
    return partial(attend, adjust=lambda scores, i, j: jnp.where(keep(i, j), scores, fill))


FORMS = {
    "plain": attend,
    "causal": masked(lambda i, j: j <= i, -jnp.inf),
    "library": partial(jax.nn.dot_product_attention, is_causal=True),
    "library_unmasked": jax.nn.dot_product_attention,
    "window": masked(lambda i, j: (j <= i) & (j > i - 20), -jnp.inf),
    "first_rows_see_nothing": masked(lambda i, j: j < i - 20, -1e9),
    "last_rows_see_nothing": masked(lambda i, j: j > i + 20, -1e9),
    "kept_scores_are_lower": partial(
        attend, adjust=lambda s, i, j: jnp.where(near_diagonal(i, j), s - 4e3 * (i % 9 == 0), -2e3)
    ),
    "capped_and_biased": partial(attend, adjust=lambda scores, i, j: 5 * jnp.tanh(scores / 5) - abs(i - j) / 8),
    "dropped": partial(attend, after=lambda p: p * (jnp.arange(p.shape[-1]) % 3 > 0)),
}


def arrays(dtype="float32", queries=70, keys=70, shared_heads=2, depth=24):
    shapes = [(2, queries, 4, depth)] * 2 + [(2, keys, shared_heads, depth)] * 2
    return [normal(shape, dtype, seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("form", ("plain", "causal", "library", "library_unmasked", "window", "first_rows_see_nothing"))
def test_forward_is_one_kernel(form):
    assert workloads(FORMS[form], *arrays("bfloat16", 256, 256)[1:]) == ["attention"]


@pytest.mark.parametrize("form", ("plain", "library"))
def test_gradients_take_three_more(form):
    assert workloads(with_gradients(FORMS[form]), *arrays("bfloat16", 256, 256, shared_heads=4)) == ["attention"] * 4


@pytest.mark.parametrize("shared_heads", (4, 1))
@pytest.mark.parametrize("form", ("causal", "library"))
def test_long_gradients_take_their_sum_from_the_forward_pass(form, shared_heads):
    both, given = with_gradients(FORMS[form]), arrays("bfloat16", 2048, 2048, shared_heads, 64)
    for function in (both, lambda *arguments: both(*arguments)[1]):
        names = [launch.kernel.name for launch in launches(function, *given) if launch.kernel.workload == "attention"]
        assert len(names) <= 4 and not any("attention_sum" in name for name in names)


@pytest.mark.slow
@pytest.mark.parametrize("dtype, form, has_result", [("bfloat16", "causal", True), ("float16", "library", False)])
def test_what_keys_and_values_share_cancels_in_the_gradient(device, monkeypatch, dtype, form, has_result):
    if device_list.devices()[device.id].target.family == "cpu":
        pytest.skip("the CPU device runs attention as it is written")

    def function(*arguments):
        result, gradients = with_gradients(FORMS[form])(*arguments)
        return [x.astype(jnp.float32) for x in (*gradients, result)[: 3 + has_result]]

    def errors(takes_mean):
        monkeypatch.setattr(score_means, "_gains", lambda *_: takes_mean)
        jax.clear_caches()
        found = jax.jit(function)(*jax.device_put(given, device))
        return np.array([np.linalg.norm(np.asarray(x) - y) / np.linalg.norm(y) for x, y in zip(found, exact)])

    g, q, k, v = arrays("float32", 96, 96, depth=64)
    given = [x.astype(jnp.dtype(dtype)) for x in (g, 2 * q, k + 3, v + 3)]
    exact = run_on_cpu(function, [x.astype(np.float32) for x in given])
    in_own_pass, from_mean = errors(False), errors(True)
    assert all(in_own_pass < 2 * jnp.finfo(dtype).eps) and all(from_mean < 1.3 * in_own_pass)


def test_an_expected_score_in_f32_rounds_no_weight():
    def expected_score(q, k):
        scores = jnp.matmul(q, k.T, preferred_element_type=jnp.float32)
        return (jax.nn.softmax(scores) * scores).sum(1)

    found = launches(expected_score, *[normal((4096, 64), "bfloat16")] * 2)
    assert "attention_sum" in [launch.kernel.name for launch in found]


def test_a_decoding_step_is_one_kernel():
    assert workloads(attend, *arrays("bfloat16", 1, 512, shared_heads=4)[1:]) == ["attention"]


@pytest.mark.parametrize("form, skips", [("causal", True), ("library", True), ("window", True), ("plain", False)])
def test_hidden_tiles_are_skipped(form, skips):
    (launch,) = launches(FORMS[form], *arrays("bfloat16", 256, 256)[1:])
    assert ("reach" in launch.kernel.source) == skips


@pytest.mark.parametrize(
    "form", [form if form in ("causal", "kept_scores_are_lower") else slow(form) for form in FORMS]
)
def test_forward(device, form):
    assert_matches_cpu(device, FORMS[form], *arrays()[1:], atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
def test_gradients(device, form):
    assert_matches_cpu(device, with_gradients(FORMS[form]), *arrays(), atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("queries, keys", [(1, 300), (5, 128), (130, 33), (128, 256)])
@pytest.mark.parametrize("dtype", ("bfloat16", "float16"))
def test_short_floats_are_as_exact_as_on_the_cpu(device, dtype, queries, keys):
    function, given = (
        with_gradients(masked(lambda i, j: j <= i + 100, -jnp.inf)),
        arrays(dtype, queries, keys, depth=64),
    )
    exact = run_on_cpu(function, [x.astype(np.float32) for x in given])
    worst = max(abs(a - b).max() for a, b in zip(*map(jax.tree.leaves, (run_on_cpu(function, given), exact))))

    def widened(*arguments):
        return jax.tree.map(lambda x: x.astype(jnp.float32), function(*arguments))

    assert_gives(device, widened, given, exact, atol=2 * worst, signed_zeros=False)


@pytest.mark.slow
def test_nan_and_infinite_scores(device):
    _, q, k, v = arrays()
    q[0, 3, 1, 0], k[1, 40, 0, 5] = np.nan, np.inf
    assert_matches_cpu(device, masked(lambda i, j: (i != 7) | (j < 0), -jnp.inf), q, k, v, atol=2e-5)


@pytest.mark.slow
def test_rows_of_the_lowest_score_have_even_weights(device):
    function = with_gradients(masked(lambda i, j: (i % 7 > 0) & (j >= 0), LOWEST))
    assert_matches_cpu(device, function, *arrays(), atol=1e-4)


def test_weights_that_are_a_result_go_to_memory():
    def function(q, k, v):
        weights = jax.nn.softmax(q @ k.T)
        return weights @ v, weights

    assert workloads(function, *[normal((64, 32))] * 3) == ["gemm", "reduction", "gemm"]
