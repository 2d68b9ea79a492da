"""`dot_general`, alone and with its neighbours. Inputs are whole numbers where they can be, so results are equal."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from benchmarks.attention import plain_attention
from tests.reference import FLOATS, assert_gives, assert_matches_cpu, normal, whole_numbers

assert_equals_cpu = partial(assert_matches_cpu, signed_zeros=False)  # the sign of a zero sum depends on its order


def whole_operands(dtype, *shapes):
    return [whole_numbers(shape, dtype, seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize(
    "m, k, n",
    [
        (1, 1, 1),
        (1, 77, 45),
        (45, 77, 1),
        (3, 1, 5),
        (37, 19, 45),
        (128, 64, 256),
        (131, 257, 67),
        (5, 20_011, 7),
        (0, 5, 7),
        (5, 0, 7),
        (5, 7, 0),
    ],
)
def test_sizes(device, m, k, n):
    assert_equals_cpu(device, jnp.matmul, *whole_operands("float32", (m, k), (k, n)))


@pytest.mark.parametrize("dtype", (*FLOATS, "float64", "int8", "uint8", "int16", "int32", "uint32", "int64", "bool"))
def test_types(device_for, dtype):
    assert_equals_cpu(device_for(dtype), lax.dot, *whole_operands(dtype, (37, 19), (19, 45)))


@pytest.mark.parametrize("narrow, wide", [("bfloat16", "float32"), ("float16", "float32"), ("int8", "int32")])
def test_wider_result(device, narrow, wide):
    a, b = (whole_numbers(shape, narrow, limit=100) for shape in [(32, 64), (64, 48)])
    assert_equals_cpu(device, partial(lax.dot, preferred_element_type=wide), a, b)


SIZES = {"m": 37, "k": 19, "n": 21, "b": 3, "c": 2, "j": 5}


@pytest.mark.parametrize(
    "equation",
    [
        "km,kn->mn",
        "mk,nk->mn",
        "km,nk->nm",
        "k,k->",
        "m,n->mn",
        "bk,bk->b",
        "bmk,bk->bm",
        "bmk,bkn->bmn",
        "mbk,nkb->bmn",
        "bmck,bnck->bcmn",
        "mjk,knj->mn",
        "bmk,kjn->bmjn",
    ],
)
def test_dimension_numbers(device, equation):
    shapes = [tuple(SIZES[letter] for letter in term) for term in equation.split("->")[0].split(",")]
    assert_equals_cpu(device, partial(jnp.einsum, equation), *whole_operands("float32", *shapes))


def test_nan_and_infinities_stay_in_their_rows(device):
    a, b = whole_operands("float32", (37, 19), (19, 45))
    a[1, 0], a[3, 18], a[36, 5], b[18, 44] = np.nan, np.inf, -np.inf, np.inf
    assert_equals_cpu(device, jnp.matmul, a, b)


def test_highest_precision_is_full_float32(device):
    a, b = normal((64, 128)), normal((128, 64), seed=1)
    expected = (a.astype(np.float64) @ b).astype(np.float32)
    assert_gives(device, partial(jnp.matmul, precision="highest"), (a, b), expected, atol=3e-5)


FUSIONS = {
    "bias_relu": lambda a, b: jax.nn.relu(a @ b + b[0]),
    # The lanes past the edge of a tile must add nothing, though these prologues turn 0 into something else.
    "prologues": lambda a, b: (a + 1) @ jnp.where(b == 0, 2, b),
    "infinite_outside": lambda a, b: (1 / (jnp.abs(jnp.sign(a)) + (a == 0))) @ b,
    "layouts": lambda a, b: a[::-1, 1:] @ jnp.concatenate([b[:9], b[10:]]),
    "two_results": lambda a, b: (a @ b, (a @ b).T + 1),
    "two_dots": lambda a, b: (a @ b) * ((a + 1) @ b),
    "chain": lambda a, b: (a @ b) @ b.T,
    "reduced": lambda a, b: (a @ b).max(1),
    "with_itself": lambda a, b: a @ a.T,
    "gradients": jax.grad(lambda a, b: jax.nn.relu(a @ b).sum(), (0, 1)),
}


@pytest.mark.parametrize("name", FUSIONS)
def test_with_neighbours(device, name):
    with jax.default_matmul_precision("highest"):
        assert_equals_cpu(device, FUSIONS[name], *whole_operands("float32", (37, 19), (19, 45)))


@pytest.mark.parametrize(
    "queries, keys, shared_heads, depth, is_causal",
    [(77, 77, 4, 24, True), (64, 128, 2, 32, False), (1, 45, 4, 16, False)],
)
@pytest.mark.parametrize("attend", [plain_attention, jax.nn.dot_product_attention])
def test_attention(device, attend, queries, keys, shared_heads, depth, is_causal):
    q = normal((2, queries, 4, depth))
    k, v = (normal((2, keys, shared_heads, depth), seed=seed) for seed in (1, 2))
    with jax.default_matmul_precision("highest"):
        assert_matches_cpu(device, partial(attend, is_causal=is_causal), q, k, v, atol=1e-5)


@pytest.mark.slow_when_emulated
def test_attention_gradients(device):
    gradients = jax.grad(lambda *qkv: jnp.sin(plain_attention(*qkv, is_causal=True)).sum(), (0, 1, 2))
    with jax.default_matmul_precision("highest"):
        assert_matches_cpu(device, gradients, *(normal((2, 77, 2, 16), seed=seed) for seed in range(3)), atol=3e-5)


def test_attention_with_masked_rows_and_blocks(device):
    mask = normal((150, 150)) > 0
    mask[3], mask[5, :140] = False, False

    def attend(q, k, v, mask):
        return jax.nn.softmax(jnp.where(mask, q @ k.T, -jnp.inf)) @ v

    with jax.default_matmul_precision("highest"):
        assert_matches_cpu(device, attend, *(normal((150, 16), seed=seed) for seed in range(3)), mask, atol=1e-5)
