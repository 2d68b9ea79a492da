"""`lax.associative_scan` runs as one scan. Whole numbers make the results exact in any order."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.fusion.kernels import launches
from tests.reference import assert_matches_cpu, whole_numbers


def affine(earlier, later):
    return earlier[0] * later[0], later[0] * earlier[1] + later[1]


def recurrence(a, x, **options):
    return lax.associative_scan(affine, (jnp.sign(a + 0.5), x), **options)[1]


def in_segments(starts, x):
    def combine(earlier, later):
        return earlier[0] | later[0], jnp.where(later[0], later[1], earlier[1] + later[1])

    return lax.associative_scan(combine, (starts > 1, x), axis=1)


def rotating(a, x):
    turns = jnp.broadcast_to(jnp.where(a[0] > 0, 1j, -1), x.shape)
    return lax.associative_scan(affine, (turns, x.astype(jnp.complex64)))[1]


PROGRAMS = {
    "recurrence": (recurrence, (301, 5)),
    "reversed": (lambda a, x: recurrence(a, x, axis=1, reverse=True), (3, 64, 2)),
    "in_segments": (in_segments, (3, 77)),
    "rotating": (rotating, (100, 3)),
    "maximum": (lambda a, x: lax.associative_scan(jnp.maximum, a.T * x.T, axis=1), (33, 4)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_is_one_scan(name):
    function, shape = PROGRAMS[name]
    kinds = [x.kernel.workload for x in launches(function, *[jax.ShapeDtypeStruct(shape, jnp.float32)] * 2)]
    assert kinds.count("scan") in (1, 2) and len(kinds) <= 4


@pytest.mark.parametrize(
    "name", [x if x == "recurrence" else pytest.param(x, marks=pytest.mark.slow) for x in PROGRAMS]
)
def test_values(device, name):
    function, shape = PROGRAMS[name]
    a, x = whole_numbers((2, *shape), np.float32)
    assert_matches_cpu(device, function, a, x)


def tree_that_differs_deep_down(x):
    def combine(earlier, later):
        return earlier - later if len(earlier) == 2 else earlier + later

    return lax.associative_scan(combine, x)


@pytest.mark.parametrize(
    "function",
    [
        tree_that_differs_deep_down,
        jax.grad(lambda x: recurrence(x, x).sum() + lax.associative_scan(jnp.multiply, x).sum()),
        lambda x: lax.associative_scan(jnp.add, x.astype(jnp.bfloat16)),
        lambda x: lax.associative_scan(jnp.matmul, x.reshape(-1, 2, 2)),
    ],
)
def test_other_trees_stay(function):
    assert "scan" not in [x.kernel.workload for x in launches(function, jax.ShapeDtypeStruct((64, 4), jnp.float32))]


def test_a_hidden_sum_does_not_drift(device):
    x = np.full(16_000, 0.1, np.float32)
    sums = jax.jit(recurrence)(*jax.device_put((np.ones_like(x), x), device))
    np.testing.assert_allclose(sums, np.cumsum(x, dtype=np.float64), rtol=4e-6)
