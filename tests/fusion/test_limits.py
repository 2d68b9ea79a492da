"""Programs at and beyond the limits on a kernel's size."""

import jax
import jax.numpy as jnp
import pytest

from tests.fusion.kernels import launches
from tests.reference import assert_gives, distinct, normal, run_on_cpu

ENDINGS = {
    "scan": lambda x: jnp.cumsum((-x).reshape(6, 35), 1),
    "sum": lambda x: (-x)[None].reshape(6, 1, 35).sum(2),
    "product": lambda x: (y := (-x).reshape(6, 35)) @ y.T,
    "result": lambda x: ((-x).reshape(6, 35), x[None]),
}
SHUFFLES = {
    "transpose": lambda x: x.reshape(6, 35).T.reshape(-1),
    "with_arithmetic": lambda x: x.reshape(2, 3, 5, 7).transpose(2, 0, 3, 1).reshape(-1) + 1,
    "reverse": lambda x: x.reshape(14, 15)[:, ::-1].T.reshape(-1),
    "roll": lambda x: jnp.roll(x.reshape(6, 35), 1, 1).T.reshape(-1),
}


def chain(length, ending):
    def function(x):
        for _ in range(length):
            x = x * 0.9 + 1
        return ending(x)

    return function


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_chain_of_any_length_may_end_in_a_reshape(ending):
    for length in (*range(26, 33), *range(55, 63)):
        assert launches(chain(length, ENDINGS[ending]), normal(210))


def shuffled(form, rounds=24):
    def function(x):
        for _ in range(rounds):
            x = SHUFFLES[form](x)
        return x

    return function


@pytest.mark.parametrize("target", ["bmg", "cpu"])
@pytest.mark.parametrize("form", SHUFFLES)
def test_shuffles_give_short_kernels(form, target):
    """A compile that walks index expressions as trees would not end."""

    def function(x, places):
        return shuffled(form)(x), x[shuffled(form)(places)]

    found = launches(function, normal(210), distinct((210,), "int32"), target=target)
    assert sum(launch.kernel.source.count("\n") for launch in found) < 5000


@pytest.mark.parametrize("form", [x if x == "transpose" else pytest.param(x, marks=pytest.mark.slow) for x in SHUFFLES])
def test_shuffles(device, form):
    function, arguments = shuffled(form, 16), [distinct((210,))]
    with jax.disable_jit():  # XLA's own compile of them takes exponential time
        expected = run_on_cpu(function, arguments)
    assert_gives(device, function, arguments, expected)
