"""Integers from data that steer loops and branches are computed on the host. They must act as on the device."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

DTYPES = ["int64", "uint64", "int32", "uint32", "int8"]


def edges(dtype):
    low, high = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
    return sorted({low, low + 2, max(low, -5), max(low, -1), 0, 3, high // 2 + 1, high - 2, high})


def assert_same(device, function, cases):
    with jax.enable_x64():
        function = jax.jit(function)
        for case in cases:
            ours, theirs = (function(*jax.device_put(case, each)) for each in (device, jax.devices("cpu")[0]))
            assert jax.tree.all(jax.tree.map(np.array_equal, ours, theirs)), (case, ours, theirs)


def pairs(dtype, keep=lambda a, b: True):
    return [tuple(np.array(pair, dtype)) for pair in itertools.product(edges(dtype), repeat=2) if keep(*pair)]


@pytest.mark.parametrize("dtype", DTYPES)
def test_short_and_empty_loops_with_far_bounds(device, dtype):
    def function(a, b):
        start = a, np.array(edges(dtype)[-2], dtype), a * 0
        return lax.while_loop(lambda s: s[0] < b, lambda s: (s[0] + 1, s[1] + 100, s[2] * 3 + s[0] + s[1]), start)

    assert_same(device, function, pairs(dtype, lambda a, b: b - a < 10))


@pytest.mark.parametrize("first, last", [(2**63 - 1, -5), (2**63 - 3, 2**63 - 1), (-(2**63), 2 - 2**63)])
def test_far_bounds_that_are_constants(device, first, last):
    def function(x):
        start = np.int64(first), np.int64(2**63 - 1), x
        return lax.while_loop(lambda s: s[0] < last, lambda s: (s[0] + 1, s[1] + 7, s[2] + s[1]), start)

    assert_same(device, function, [(np.int64(1),)])


def conditions(a, b):
    high = np.array(np.iinfo(a.dtype).max, a.dtype)
    yield from (a < b, a == b, a >= high, a + b < a, a - b > 0, a * b > 0, a * a * b * b * a == 0, -a == a)
    yield from (abs(a) < b, lax.div(a, b) > 1, lax.rem(a, b) > 1, a // 3 > b, a % 7 == 1, jnp.maximum(a, b) + 1 > b)
    yield from (a.astype("int32") > 0, a.astype("int64") * 2**62 > 0, jnp.where(a < b, a, b) < 3)


@pytest.mark.parametrize("dtype", DTYPES)
def test_conditions_on_loop_bounds(device, dtype):
    def function(a, b, x):
        # These loops never run, but they make the host read both numbers.
        for bound in (a, b):
            x = lax.fori_loop(np.array(np.iinfo(dtype).max, dtype), bound, lambda _, y: y + 1, x)
        return [lax.cond(condition, lambda: x + 1, lambda: x) for condition in conditions(a, b)]

    assert_same(device, function, [(*pair, np.int32(0)) for pair in pairs(dtype)])
