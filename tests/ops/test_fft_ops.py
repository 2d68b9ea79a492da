"""Fourier transforms, one length for each method."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax

import jax_xpu
from tests.reference import assert_matches_cpu, normal, run_on_cpu
from tests.xe.emulated import array_type, launches_of, program_for

slow = pytest.mark.slow
LENGTHS = (1, 2, 16, 17, 64, 131, 243, 343, 400, 512, 11 * 13, 3072, 4096, 1 << 15, 2 * 1031, 19 * 23)


def parts(*arrays):
    return [(z.real, z.imag) for z in arrays]


@pytest.mark.parametrize("length", (60, *(pytest.param(n, marks=slow) for n in LENGTHS)))
def test_lengths(device, length):
    def function(x, y):
        return parts(jnp.fft.fft(lax.complex(x, y), norm="ortho"), jnp.fft.ifft(lax.complex(x, y), norm="ortho"))

    assert_matches_cpu(
        device, function, normal((3, length)), normal((3, length), seed=1), atol=4e-6, signed_zeros=False
    )


@pytest.mark.parametrize(
    "length", (60, *(pytest.param(n, marks=slow) for n in (1, 2, 4, 10, 15, 34, 105, 131, 270, 512, 768, 2 * 4608)))
)
def test_real_lengths(device, length):
    def function(x, y):
        return parts(jnp.fft.rfft(x, norm="ortho")), jnp.fft.irfft(lax.complex(x, y), length, norm="ortho")

    assert_matches_cpu(
        device, function, normal((5, length)), normal((5, length), seed=1), atol=4e-6, signed_zeros=False
    )


@slow
@pytest.mark.parametrize("shape", [(90, 21), (1100, 3)], ids=str)
def test_along_the_first_axis(device, shape):
    def function(x, y):
        return parts(jnp.fft.fft(lax.complex(x, y), axis=0, norm="ortho"), jnp.fft.rfft(x, axis=0, norm="ortho"))

    assert_matches_cpu(device, function, normal(shape), normal(shape, seed=1), atol=4e-6, signed_zeros=False)


@slow
def test_an_export_serves_every_batch(device):
    def function(x):
        return jnp.fft.irfft2(jnp.fft.rfft2(x) ** 2, x.shape[1:]) / 360

    argument = array_type(*export.symbolic_shape("b, 18, 20"), dtype="float32")
    executable = jax_xpu.compile(export.export(jax.jit(function), platforms=["xpu"])(argument))
    for x in (normal((count, 18, 20)) for count in (1, 7)):
        np.testing.assert_allclose(executable(jax.device_put(x, device)), run_on_cpu(function, [x]), atol=1e-6)


@pytest.mark.parametrize("chip", ["bmg", "cpu"])
@pytest.mark.parametrize(
    ("function", "shape", "dtype"),
    [
        (jnp.fft.fftn, (768, 375), "complex64"),
        (jnp.fft.rfftn, (240, 180, 210), "float32"),
        (jnp.fft.irfftn, (343, 385), "complex64"),
    ],
)
def test_smooth_sizes_take_one_pass_for_each_axis(chip, function, shape, dtype):
    launches = launches_of(program_for(chip, function, array_type(*shape, dtype=dtype)))
    assert [launch.kernel.workload for launch in launches] == ["fft"] * len(shape)


@slow
@pytest.mark.parametrize("shape", [(2, 5, 6, 7), (32, 16), (2,), (3, 0, 4)], ids=str)
def test_real_transforms_of_several_axes(device, shape):
    axes = tuple(range(len(shape)))[-3:] if 0 not in shape else (2,)

    def function(x, y):
        not_hermitian = lax.complex(x, y)
        return parts(jnp.fft.rfftn(x, axes=axes)), jnp.fft.irfftn(not_hermitian, [shape[i] for i in axes], axes)

    assert_matches_cpu(device, function, normal(shape), normal(shape, seed=1), atol=3e-5, signed_zeros=False)


@slow
@pytest.mark.parametrize("length", (12, 256, 4096, 200))
def test_double_precision(device_for, length):
    x = normal(length, np.float64)
    assert_matches_cpu(
        device_for("float64"), lambda x: parts(jnp.fft.fft(x), jnp.fft.rfft(x)), x, atol=1e-12, signed_zeros=False
    )
