"""Attention works only on the keys that its mask keeps, and shares long ones among programs. Values do not change."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.fusion.kernels import launches, with_gradients
from tests.reference import assert_matches_cpu, normal, run, run_on_cpu

slow = partial(pytest.param, marks=pytest.mark.slow)
ROWS, KEYS = 35, 601


def attend(mask, fill, q, k, v, data):
    """Arrays are (batch, heads, length, depth), and `data` has an integer for each sequence and key."""
    keeps = mask(jnp.arange(q.shape[2])[:, None], jnp.arange(k.shape[2]), data[:, None, None])
    return jax.nn.softmax(jnp.where(keeps, q @ k.mT / 4, fill)) @ v


def of_rows(i, data):
    return data[..., : len(i)].mT


def as_flax_does(i, j, data):
    return jnp.logical_and((j <= i + data[..., :1]).astype("float32"), (j > 40).astype("float32")).astype("float32")


def lengths(*each):
    return np.repeat(np.int32(each)[:, None], KEYS, 1)


SEGMENTS = np.int32([np.arange(KEYS) // 20, np.arange(KEYS)[::-1] // 150, (np.arange(KEYS) + 590) % KEYS // 9])
# A mask, its data, and whether a kernel has to search it.
MASKS = {
    "lengths": (lambda i, j, data: j < data[..., :1], lengths(0, 33, 9999), False),
    "position": (lambda i, j, data: j <= i + data[0, 0, 0, 0], lengths(290, 0, 0), False),
    "window": (
        lambda i, j, data: ~((data[..., :1] + i - j >= 70) | (j > data[..., :1] + i)),
        lengths(5, 333, 700),
        False,
    ),
    "wrapping": (lambda i, j, data: j + data[..., :1] < 0, lengths(2**31 - 300, -50, -(2**31)), False),
    "each_row": (lambda i, j, data: j <= of_rows(i, data), SEGMENTS * 9 - 9, False),
    "numbers": (as_flax_does, lengths(100, 30, 500), False),
    "padding": (lambda i, j, data: data == 3, SEGMENTS * np.int32([[1], [1], [2]]), True),
    "segments": (lambda i, j, data: of_rows(i, data) == data, SEGMENTS, True),
}


def arrays(rows=ROWS, keys=KEYS, heads=1, dtype="float32", depth=16):
    return [normal((3, heads, length, depth), dtype, seed) for seed, length in enumerate((rows, keys, keys))]


def names(function, *arguments):
    return [launch.kernel.name for launch in launches(function, *arguments)]


@pytest.mark.parametrize("form", MASKS)
def test_the_mask_bounds_the_loops(form):
    mask, data, is_searched = MASKS[form]
    q, k, v = arrays(dtype="bfloat16")
    found = launches(with_gradients(partial(attend, mask, -1e9, data=jnp.asarray(data))), q, q, k, v)
    loops = [x.kernel.source for x in found if "tl.dot" in x.kernel.source]
    assert len(loops) >= 3 and all(("span" if is_searched else "reach") in source for source in loops[:-2])


@pytest.mark.parametrize("fill", [-1e9, slow(-np.inf)])
@pytest.mark.parametrize("form", [x if x == "window" else slow(x) for x in MASKS])
def test_forward(device, form, fill):
    mask, data, _ = MASKS[form]
    assert_matches_cpu(device, partial(attend, mask, fill), *arrays(), data, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("fill", [-1e9, -np.inf])
@pytest.mark.parametrize("form", MASKS)
def test_gradients(device, form, fill):
    mask, data, _ = MASKS[form]
    q, k, v = arrays(rows=530)

    def function(cotangent, q, k, v, data):
        return with_gradients(partial(attend, mask, fill, data=data))(cotangent, q, k, v)

    assert_matches_cpu(device, function, q[::-1], q, k, v, data, atol=3e-4, signed_zeros=False)


@pytest.mark.slow
@pytest.mark.parametrize("form", ["lengths", "padding"])
def test_hidden_keys_are_not_read(device, form):
    if "cpu" in device.device_kind.lower() and "generic" not in device.device_kind:
        pytest.skip("the CPU device stores the scores")
    mask, data = MASKS[form][0], lengths(3, 3, 3) * (1 if form == "lengths" else np.arange(KEYS, dtype="int32") < 3)
    function, (q, k, v) = partial(attend, mask, -1e9), arrays()
    expected = run_on_cpu(function, (q, k, v, data))
    v[:, :, 300:] = np.nan
    np.testing.assert_allclose(run(function, (q, k, v, data), device), expected, atol=2e-5)


@pytest.mark.slow
def test_split_keys_count_under_a_finite_mask_when_the_kept_scores_are_lower(device):
    def function(q, k, v, position):
        scores = q @ k.T - 4e3 * (jnp.arange(ROWS)[:, None] % 9 == 0)
        return jax.nn.softmax(jnp.where(abs(jnp.arange(KEYS) - 300) < 300 + position, scores, -2e3)) @ v

    assert_matches_cpu(device, function, *(x[0, 0] for x in arrays()), np.int32(-290), atol=2e-5)


@pytest.mark.slow
def test_nan_and_infinite_scores_in_one_part(device):
    q, k, v = (x[:2, 0] for x in arrays(rows=32))
    q[0, 3, 0], k[1, 500, 5] = np.nan, np.inf
    assert_matches_cpu(device, lambda q, k, v: jax.nn.softmax(q @ k.mT) @ v, q, k, v, atol=2e-5)


def decode(q, k, v, lengths):
    return jax.nn.dot_product_attention(q, k, v, key_value_seq_lengths=lengths)


def decode_repeating(q, k, v, lengths):
    return decode(q, *(jnp.repeat(x, q.shape[2] // x.shape[2], 2) for x in (k, v)), lengths)


@pytest.mark.parametrize("function", [decode, decode_repeating])
@pytest.mark.parametrize("queries", [1, 2])
def test_decoding_fills_the_chip_and_reads_each_key_once(function, queries):
    q, cache = (jax.ShapeDtypeStruct((1, *shape, 128), "bfloat16") for shape in ((queries, 32), (32768, 8)))
    parts, total = launches(function, q, cache, cache, np.int32([1]))
    assert (parts.grid[0] * parts.kernel.num_warps, total.kernel.name) == (640, "attention_softmax_total")
    assert dict(parts.note.tiles)["row"] >= 4 * queries and total.grid[0] >= 32


@pytest.mark.parametrize("target", ["bmg", "dg2"])
def test_a_paged_cache_is_not_copied(target):
    def function(q, k, v, table, lengths):
        return decode(q, *(x[table].reshape(4, -1, 2, 64) for x in (k, v)), lengths)

    q, pages = normal((4, 1, 8, 64), "bfloat16"), normal((99, 16, 2, 64), "bfloat16")
    parts, _ = launches(function, q, pages, pages, np.zeros((4, 70), "int32"), np.zeros(4, "int32"), target=target)
    assert target == "dg2" or parts.kernel.source.count("xe.load(") == 3
