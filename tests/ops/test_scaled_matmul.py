"""Products in the block-scaled formats: MXFP8, MXFP4 and NVFP4."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.fusion.kernels import launches
from tests.fusion.quantised import codes
from tests.reference import assert_gives, normal, run
from tests.xe.emulated import array_type, slow
from tests.xe.emulated import run as run_emulated

FORMATS = {
    "mxfp8": ("float8_e4m3fn", "float8_e8m0fnu", 32),
    "mxfp4": ("float4_e2m1fn", "float8_e8m0fnu", 32),
    "nvfp4": ("float4_e2m1fn", "float8_e4m3fn", 16),
    "float32": ("bfloat16", "float32", 64),
}


def case(name, batch, rows, columns, depth):
    """The arguments, and their product, which is exact in any order."""
    element, scale, block = FORMATS[name]
    choices = [0.5, 1, 2] if scale == "float8_e8m0fnu" else [0.5, 1, 3] if name == "nvfp4" else [1, 1 + 2**-8]
    values = [codes((batch, count, depth), element, count) for count in (rows, columns)]
    shapes = [(batch, count, depth // block) for count in (rows, columns)]
    scales = [np.random.default_rng(0).choice(choices, shape).astype(jnp.dtype(scale)) for shape in shapes]
    scales[0][:] = scales[0] if name != "float32" else 1
    a, b = (x.astype(float) * np.repeat(factors.astype(float), block, -1) for x, factors in zip(values, scales))
    return (*values, *scales), (a @ b.swapaxes(1, 2)).astype(np.float32)


@pytest.mark.parametrize("name", [x if x == "mxfp4" else slow(x) for x in FORMATS])
def test_values(device, name):
    assert_gives(device, jax.nn.scaled_matmul, *case(name, 2, 19, 24, 128), signed_zeros=False)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mxfp8", "mxfp4", "nvfp4"])
def test_few_rows_stream_the_weights(name):
    arguments, expected = case(name, 1, 3, 272, 512)
    (result,), built_ins = run_emulated("bmg", jax.nn.scaled_matmul, *arguments)
    assert "bf16_bf16_matrix_mad" in built_ins
    np.testing.assert_array_equal(result, expected)
    assert any(x.kernel.name.startswith("streamed_gemm") for x in launches(jax.nn.scaled_matmul, *arguments))


@pytest.mark.slow
def test_scaled_dot_general_and_its_gradients_are_near_the_plain_ones(device):
    def results(product, a, b):
        return jax.value_and_grad(lambda a, b: jnp.square(product(a, b)).sum(), (0, 1))(a, b)

    numbers, configs = (((2,), (2,)), ((0,), (0,))), [jax.nn.get_scaled_dot_general_config("mxfp8")] * 3
    a, b = normal((1, 32, 64)), normal((1, 32, 64), seed=1)
    scaled = run(
        lambda *x: results(lambda a, b: jax.nn.scaled_dot_general(a, b, numbers, configs=configs), *x), (a, b), device
    )
    plain = run(lambda *x: results(lambda a, b: a @ b.mT, *x), (a, b), device)
    for ours, wanted in zip(*map(jax.tree.leaves, (scaled, plain))):
        assert 0 < np.linalg.norm(ours - wanted) < 0.1 * np.linalg.norm(wanted)  # three digits of mantissa


def test_blocks_must_be_equal():
    types = [array_type(1, 4, length) for length in (100, 100, 3, 3)]
    with pytest.raises(ValueError, match="3 scales for rows of 100 elements"):
        jax.export.export(jax.jit(jax.nn.scaled_matmul), platforms=["xpu"])(*types)
