"""On the CPU device, attention over long sequences runs a few rows at a time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jax_xpu._runtime.drivers import cpu_name
from tests.fusion.kernels import with_gradients
from tests.fusion.test_attention import FORMS, arrays, attend
from tests.reference import assert_matches_cpu, normal
from tests.xe.emulated import array_type, program_for
from xpu_compiler.passes import chunked_scores
from xpu_compiler.program import Allocate, While, walk


def twice(q, k, v):
    return attend(attend(q, k, v), k, v)


def scanned(q, k, v):
    return lax.scan(lambda x, _: (jax.checkpoint(attend)(x, k, v), None), q, length=2)[0]


def with_dropout(q, k, v):
    return attend(q, k, v, after=lambda p: p * jax.random.bernoulli(jax.random.key(0), 0.9, p.shape))


def with_segments(q, k, v):
    segments = jnp.arange(q.shape[1])[None] // 25
    return jax.nn.dot_product_attention(q, k, v, mask=segments[:, None, :, None] == segments[:, None, None, :])


ALL_FORMS = FORMS | {function.__name__: function for function in (twice, scanned, with_dropout, with_segments)}


@pytest.mark.parametrize("form", ["causal", "library", "capped_and_biased", "twice", "scanned", "with_segments"])
def test_memory_is_linear_in_the_length(form):
    def largest(length):
        types = [array_type(1, length, heads, 64, dtype="float32") for heads in (4, 4, 2, 2)]
        commands = walk(program_for("cpu", with_gradients(ALL_FORMS[form]), *types).commands)
        return max(x.nbytes for x in commands if isinstance(x, Allocate))

    assert largest(20_001) <= 4 * 20_001 * 4 * 128


@pytest.fixture
def cpu_with_short_chunks(device, monkeypatch):
    if device.device_kind != cpu_name():
        pytest.skip("GPUs have attention kernels")
    for name, value in {"_LEAST_BYTES": 0, "_CHUNK_BYTES": 0, "_LEAST_ROWS": 32}.items():
        monkeypatch.setattr(chunked_scores, name, value)
    return device


def test_values(cpu_with_short_chunks):
    assert_matches_cpu(cpu_with_short_chunks, FORMS["causal"], *arrays(queries=64, keys=64)[1:], atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("form", [form for form in ALL_FORMS if form != "kept_scores_are_lower"])
def test_values_and_gradients(cpu_with_short_chunks, form):
    function, arguments = with_gradients(ALL_FORMS[form]), arrays()
    assert any(isinstance(x, While) for x in program_for("cpu", function, *arguments).commands)
    assert_matches_cpu(cpu_with_short_chunks, function, *arguments, atol=3e-5, signed_zeros=False)


@pytest.mark.slow
def test_a_result_that_is_needed_whole_ends_the_loop(cpu_with_short_chunks):
    def function(q, k, v):
        scores = q @ k.T
        terms = jnp.exp(scores - scores.max(1, keepdims=True))
        return (terms / jnp.flip(terms.sum(1, keepdims=True)).cumsum(0)) @ v

    arguments = [normal((70, 24), seed=seed) / np.float32(2) for seed in range(3)]
    assert sum(isinstance(x, While) for x in program_for("cpu", function, *arguments).commands) == 2
    assert_matches_cpu(cpu_with_short_chunks, function, *arguments, atol=1e-5)
