"""A long row's maximum and its sum of exponentials take one pass."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.fusion.kernels import launches
from tests.reference import assert_matches_cpu, normal
from tests.xe.emulated import array_type, slow

FUNCTIONS = {
    "logsumexp": lambda x: jax.nn.logsumexp(x.astype("float32"), -1),
    "cross_entropy": lambda x: jax.nn.log_softmax(x.astype("float32"))[jnp.arange(len(x)), jnp.arange(len(x)) * 7],
    "softmax": lambda x: jax.nn.softmax(x.astype("float32")),
}


@pytest.mark.parametrize(("name", "passes"), [("logsumexp", 1), ("cross_entropy", 1), ("softmax", 2)])
def test_passes(name, passes):
    sources = [launch.kernel.source for launch in launches(FUNCTIONS[name], array_type(512, 128_256))]
    assert sum(source.count("for column_start") for source in sources) == passes


def test_the_maximum_of_another_array_takes_its_own_pass():
    def function(x):
        return jnp.exp(x - (x * 2).max(1, keepdims=True)).sum(1)

    (launch,) = launches(function, array_type(512, 128_256, dtype="float32"))
    assert launch.kernel.source.count("for column_start") == 2


@pytest.mark.parametrize(
    ("name", "rows", "length", "dtype"),
    [
        ("logsumexp", 9, 9008, "bfloat16"),
        *(slow(name, *case) for name in FUNCTIONS for case in ((70, 20_011, "float32"), (9, 32_000, "bfloat16"))),
    ],
)
def test_values(device, name, rows, length, dtype):
    x = normal((rows, length)) * 3
    x[0], x[1], x[2, 5000:], x[3, :-1] = np.linspace(-9, 9, length), -np.inf, -np.inf, -np.inf
    x[4, 77], x[5, -1], x[6, 4000:4002], x[7] = np.nan, np.inf, (np.inf, np.inf), x[7] - 1e4
    assert_matches_cpu(device, FUNCTIONS[name], x.astype(jnp.dtype(dtype)), ulps=16, atol=1e-9, signed_zeros=False)
