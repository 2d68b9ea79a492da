"""Reductions. Inputs are small whole numbers where they can be, so that any order gives the same sum."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from examples.layers import cross_entropy, layer_norm, rms_norm
from tests.reference import FLOATS, INTEGERS, assert_matches_cpu, normal, operands, whole_numbers

SHAPES_AND_AXES = [
    ((1,), 0),
    ((37,), 0),
    ((300_007,), 0),
    ((5, 1), 1),
    ((67, 3), 1),
    ((33, 131), 1),
    ((32, 1024), 1),
    ((3, 40_009), 1),
    ((33, 131), 0),
    ((20_011, 5), 0),
    ((512, 256), 0),
    ((5, 37, 7), 1),
    ((5, 37, 7), (0, 2)),
    ((5, 37, 7), None),
    ((0, 7), 1),
]


@pytest.mark.parametrize("shape, axis", SHAPES_AND_AXES, ids=str)
def test_shapes(device, shape, axis):
    def function(x):
        positions = [] if isinstance(axis, tuple) else [x.argmax(axis)]
        return (x + 1).sum(axis), (x - 50).max(axis), positions

    assert_matches_cpu(device, function, whole_numbers(shape, "float32", limit=40))


@pytest.mark.parametrize("axis", (pytest.param(0, marks=pytest.mark.slow), 1))
@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param(x, marks=() if x in ("float32", "bfloat16", "int8", "uint64") else pytest.mark.slow_when_emulated)
        for x in (*FLOATS, "float64", *INTEGERS)
    ],
)
def test_types(device_for, dtype, axis):
    def function(small, edges):
        results = [small.sum(axis, dtype), (small % 2 + (small < 2)).prod(axis, dtype)]
        results += [edges.max(axis), edges.min(axis), edges.argmax(axis), edges.argmin(axis)]
        if dtype in INTEGERS:
            results += [op(edges, [axis]) for op in (lax.reduce_and, lax.reduce_or, lax.reduce_xor)]
            results.append(lax.reduce_sum(edges, [axis]))
        return results

    edges = np.random.default_rng(0).permutation(*operands(dtype, size=11 * 13)).reshape(11, 13)
    assert_matches_cpu(device_for(dtype), function, whole_numbers((11, 13), dtype), edges, signed_zeros=False)


def test_rows_too_long_to_hold(device):
    x = normal((3, 20_011))
    assert_matches_cpu(device, lambda x: (jax.nn.softmax(x), layer_norm(x, x[0], x[1])), x, ulps=64, atol=1e-5)


@pytest.mark.parametrize("axis", (0, 1, None))
def test_booleans(device, axis):
    def function(x):
        return x.any(axis), (~x).all(axis), x.sum(axis), x.argmax(axis), jnp.logical_xor.reduce(x, axis)

    assert_matches_cpu(device, function, normal((37, 45)) > 2)


@pytest.mark.parametrize("columns", (5, 40_009))
def test_nan_and_infinities(device, columns):
    x = np.zeros((7, columns), np.float32)
    x[0, 0] = x[1, -1] = x[2, 1] = x[2, 3] = np.nan
    x[0, 1] = x[3, 2] = x[3, 4] = x[4, 0] = np.inf
    x[4, -1] = x[5] = -np.inf

    def function(x):
        return x.sum(1), x.max(1), x.min(1), x.argmax(1), x.argmin(1)

    assert_matches_cpu(device, function, x)


def test_empty_axis_gives_the_initial_value(device):
    def function(x):
        return x.sum(1), x.prod(1), x.max(1, initial=-3), (x > 0).all(1), x.mean(1), x.sum()

    assert_matches_cpu(device, function, normal((5, 0)))


def test_initial_value_is_an_argument(device):
    def function(x, least):
        return lax.reduce(x, least, lambda a, b: jnp.maximum(a, b), [1])

    assert_matches_cpu(device, function, normal((9, 21)), np.float32(1.5))


@pytest.mark.parametrize("shape, axis", [((9, 77), 1), ((77, 9), 0), ((50_021,), 0)], ids=str)
def test_combiner_over_several_operands(device, shape, axis):
    def keep_least(a, b):
        first = (a[0] < b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
        return jnp.where(first, a[0], b[0]), jnp.where(first, a[1], b[1]), a[2] + b[2]

    def function(keys, ties):
        return lax.reduce((keys, ties, ties), (np.float32(np.inf), np.int32(1000), np.int32(0)), keep_least, [axis])

    assert_matches_cpu(device, function, whole_numbers(shape, "float32"), whole_numbers(shape, "int32", 1, 99))


FUSIONS = {
    "both_axes": lambda x: (x.sum(0), x.sum(1), x * 2),
    "nested": lambda x: x.max(1).sum(),
    "centred_rows": lambda x: x - x.max(1, keepdims=True),
    "centred_columns": lambda x: x - x.max(0),
    "centred_everything": lambda x: x - x.max(),
    "across": lambda x: x.sum(1)[:, None] * x.sum(0),
    "other_axis": lambda x: x[:, :37] - x.max(1),
    "transposed": lambda x: (x.T - x.max(1)).sum(1),
    "padded": lambda x: jnp.pad(x, 2, constant_values=1).sum(1),
    "broadcast": lambda x: jnp.broadcast_to(x[:, :1], x.shape).sum(1),
    "regrouped": lambda x: x.reshape(37, 9, 5).sum(2).max(1),
    "gathered": lambda x: jnp.take_along_axis(x, x.argmax(1)[:, None], 1),
}


@pytest.mark.parametrize("name", FUSIONS)
def test_with_neighbours(device, name):
    assert_matches_cpu(device, FUSIONS[name], whole_numbers((37, 45), "float32", limit=20), signed_zeros=False)


NORMALISATIONS = {
    "softmax": lambda x, w: jax.nn.softmax(x * w),
    "layer_norm": lambda x, w: layer_norm(x, w, w),
    "rms_norm": rms_norm,
    "cross_entropy": lambda x, w: cross_entropy(x * w, jnp.arange(x.shape[0])),
}


@pytest.mark.parametrize("shape", [(13, 77), pytest.param((3, 20_011), marks=pytest.mark.slow)], ids=str)
@pytest.mark.parametrize("name", NORMALISATIONS)
@pytest.mark.slow_when_emulated
def test_normalisations_and_their_gradients(device, name, shape):
    def function(x, w):
        y, pull_back = jax.vjp(NORMALISATIONS[name], x, w)
        return y, pull_back(jnp.cos(y))

    assert_matches_cpu(device, function, normal(shape), normal(shape[1:], seed=1), ulps=64, atol=1e-5)
