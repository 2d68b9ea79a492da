import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_xpu
from tests.reference import normal, run, run_on_cpu, whole_numbers

PARTS = [0.0, -0.0, 1.0, -1.0, 0.5, -2.0, 1e-3, 50.0, np.inf, -np.inf, np.nan]


def complex_array(re, im, dtype="complex64"):
    return np.stack([re, im], -1).astype(np.finfo(dtype).dtype).view(dtype)[..., 0]


def grid(parts, dtype="complex64"):
    return complex_array(*zip(*itertools.product(parts, parts)), dtype)


def gaussian_integers(shape, seed=0):
    return complex_array(whole_numbers(shape, "float32", seed), whole_numbers(shape, "float32", seed + 100))


def assert_close(actual, expected, rtol):
    """Each part is right relative to the whole number, and infinities and NaN are in the same parts."""
    for got, want in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        want = want.astype(np.complex128)
        scale = np.maximum(*(np.nan_to_num(abs(part), posinf=0) for part in (want.real, want.imag)))
        with np.errstate(invalid="ignore"):
            for a, b in (got.real, want.real), (got.imag, want.imag):
                right = (a == b) | (np.isnan(a) & np.isnan(b)) | (abs(a - b) <= rtol * scale)
                assert right.all(), f"at {np.argwhere(~right)[:3].tolist()}: {got[~right][:3]}, not {want[~right][:3]}"


def assert_like_cpu(device, function, *arguments, rtol=0.0):
    with jax.enable_x64(arguments[0].dtype == np.complex128):
        assert_close(run(function, arguments, device), run_on_cpu(function, arguments), rtol)


def cases(quick, slow):
    return [*quick.split(), *(pytest.param(name, marks=pytest.mark.slow) for name in slow.split())]


@pytest.mark.parametrize("dtype", cases("complex64", "complex128"))
@pytest.mark.parametrize("name", cases("abs sqrt exp log", "neg sign rsqrt expm1 log1p sin cos tan tanh logistic asin"))
def test_unary_function(device_for, name, dtype):
    z = np.concatenate([grid(PARTS, dtype), complex_array(normal(200), normal(200, seed=1), dtype)])
    if (name, dtype) == ("log1p", "complex128"):  # XLA's own is off by tens of ULP in places
        z = z[-200:]
        with jax.enable_x64():
            actual = run(lax.log1p, [z], device_for(dtype))
        assert_close(actual, np.log(1 + z.astype(np.clongdouble)).astype(dtype), 32 * np.finfo(dtype).eps)
    else:
        assert_like_cpu(device_for(dtype), getattr(lax, name), z, rtol=32 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", cases("mul div", "add sub pow max min eq ne"))
def test_binary_function(device, name):
    z, w = np.meshgrid(*[grid([0.0, 1.0, -2.0, np.inf, np.nan])] * 2)
    assert_like_cpu(device, getattr(lax, name), z, w, rtol=4e-6)


def test_a_real_divisor_gives_the_bits_of_a_complex_one(device):
    z, w = np.meshgrid(grid(PARTS), complex_array(PARTS, np.zeros(len(PARTS))))
    real, general = (x.view(np.float32) for x in run(lambda z, w: (z / w.real.astype(z.dtype), z / w), [z, w], device))
    np.testing.assert_array_equal(real, general)
    np.testing.assert_array_equal(np.signbit(real[real == 0]), np.signbit(general[real == 0]))


@pytest.mark.slow
def test_atan2(device):
    assert_like_cpu(device, lax.atan2, *complex_array(normal((2, 99)), normal((2, 99), seed=1)), rtol=2e-5)


def test_large_and_small_parts_neither_overflow_nor_cancel(device):
    z = np.complex64([3e30 + 4e30j, 3e-30 - 4e-30j, 1e-6 + 1e-7j, 89 + 1j])
    wide = z.astype(np.complex128)
    actual = run(lambda z: (abs(z), z / z.conj(), jnp.log1p(z), jnp.exp(z[3]).real), [z], device)
    # NumPy's own log1p cancels for complex numbers.
    log1p = 0.5 * np.log1p(wide.real * (2 + wide.real) + wide.imag**2) + 1j * np.angle(1 + wide)
    expected = abs(wide), wide / wide.conj(), log1p, np.exp(wide[3]).real
    for got, want in zip(actual, expected):
        np.testing.assert_allclose(got, want, rtol=2e-6)


def test_layout_ops_and_conversions(device):
    def function(z, i):
        moved = jnp.concatenate([z.T, lax.pad(z, jnp.complex64(2 - 1j), [(0, 0, 0), (-1, 1, 0)]).reshape(5, 3)])
        table = jnp.array([1 + 2j, 3, -4j]) + lax.iota(jnp.complex64, 3)
        updated = lax.dynamic_update_slice(z, z[:1, :2].conj(), i[:2])
        return jnp.where(moved.real > 0, moved, table)[::-1][i], updated, z.astype(bool), i.astype(jnp.complex64)

    assert_like_cpu(device, function, gaussian_integers((3, 5)), np.int32([2, 1, 7]))


def test_reductions_and_products(device):
    def function(z, w):
        return z.sum(0), z[:, :4].prod(1), z.max(), z @ w, z[0] @ w

    assert_like_cpu(device, function, gaussian_integers((5, 19)), gaussian_integers((19, 3), seed=1))


def test_control_flow(device):
    def function(z, flag):
        total, steps = lax.scan(lambda total, row: (total * 1j + row, total), z[0], z)
        grown = lax.while_loop(lambda x: x.real**2 + x.imag**2 < 100, lambda x: x * (1 + 1j), z[0, 0] + 9j)
        return steps, grown, lax.cond(flag, lambda: total * grown, lambda: lax.optimization_barrier(-total))

    for flag in True, False:
        assert_like_cpu(device, function, gaussian_integers((4, 3)), np.bool_(flag))


@pytest.mark.slow
def test_scatter_sort_and_scan(device):
    def function(z, i):
        return z.at[i].mul(z[:4]), jnp.sort(z), jnp.cumsum(z), jnp.convolve(z, z[:3])

    assert_like_cpu(device, function, gaussian_integers(21), np.int32([3, 3, 20, 0]))


def test_reshape_launches_nothing(device):
    z = jax.device_put(gaussian_integers((4, 6)), device)
    before = jax_xpu.stats().launches
    np.testing.assert_array_equal(z.reshape(3, 8), np.asarray(z).reshape(3, 8))
    assert jax_xpu.stats().launches == before


def test_symbolic_sizes():
    def function(z):
        return jnp.concatenate([z, z * 1j]).reshape(-1)[1:]

    array = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, n"), np.complex64)
    executable = jax_xpu.compile(jax.export.export(jax.jit(function), platforms=["xpu"])(array))
    for z in gaussian_integers((1, 1)), gaussian_integers((3, 5)):
        np.testing.assert_array_equal(executable(z), np.concatenate([z, z * 1j]).reshape(-1)[1:])


def test_call_of_a_polymorphic_kernel(device):
    rotate = jax_xpu.xpu_kernel(lambda z: z * 1j, shapes=("n",))
    z = gaussian_integers(7)
    np.testing.assert_array_equal(run(lambda z: rotate(z + 1) - 1, [z], device), (z + 1) * 1j - 1)
