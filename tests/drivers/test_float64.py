"""No kernel holds fp64 unless the user's program does: Arc A would refuse it, and other chips are slow at it."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import pytest
from jax import export, lax
from jax.scipy import special

import jax_xpu
from jax_xpu._runtime import kernel_loading
from tests.runtime.programs import SHIFT
from xpu_compiler.errors import UnsupportedError
from xpu_compiler.target import TARGETS
from xpu_compiler.toolchain.build import Builder, uses_float64

MATH = (jnp.exp, jnp.expm1, jnp.log1p, jnp.tanh, jnp.sin, jnp.tan, jnp.cbrt, jnp.round, special.erf, lax.rsqrt)

PROGRAMS = {
    "math": lambda x: sum(f(x) for f in MATH) + x**x + x % 0.1 + jnp.arctan2(x, 1e-40) / 3,
    "conversions": lambda x: [(x.astype(t) // 3).astype(x.dtype) for t in ("int64", "uint64", "uint32", "bfloat16")],
    "softmax": lambda x: jax.nn.softmax(x / x.var()),
    "special": lambda x: special.gammaln(x) + special.digamma(x) + special.erfinv(x) + jnp.arcsinh(x),
    "complex": lambda x: jnp.abs(jnp.log(jnp.sqrt(lax.complex(x, x)) / lax.complex(x, -x))),
    "small floats": lambda x: x.astype(jnp.float8_e4m3fn).astype(jnp.float16),
    "matmul": lambda x: jnp.matmul(x, x.T, precision="highest"),
    "scan and sort": lambda x: jnp.sort(jnp.cumsum(x, axis=1)),
    "scatter": lambda x: x.at[x[0].astype(jnp.int32)].add(0.1),
    "random": lambda x: x + jax.random.normal(jax.random.key(x[0, 0].astype(jnp.uint32)), x.shape, x.dtype),
    "fft": lambda x: jnp.fft.irfft(jnp.fft.rfft(x, n=60) * 2),
    "linear algebra": lambda x: jnp.linalg.cholesky(x) + jnp.linalg.qr(x)[0],
}
QUICK = ("math", "conversions")


def has_float64(function, dtype, chip):
    with jax.enable_x64():
        exported = export.export(jax.jit(function), platforms=["xpu"])(jax.ShapeDtypeStruct((32, 32), dtype))
    kernels = [kernel._kernel for kernel in jax_xpu.compile(exported, target=chip).kernels]
    assert kernels
    return any(uses_float64(binary.code) for binary in kernel_loading.builder().build(kernels, TARGETS[chip]))


@pytest.mark.parametrize(
    ("name", "chip"),
    [
        pytest.param(name, chip, marks=[] if name in QUICK and chip == "dg2" else [pytest.mark.slow])
        for name in PROGRAMS
        for chip in ("dg2", "bmg")
    ],
)
def test_a_float32_program_has_none(name, chip):
    assert not has_float64(PROGRAMS[name], jnp.float32, chip)


def test_a_float64_program_has_it():
    assert has_float64(lambda x: x + x, jnp.float64, "bmg")


def test_a_chip_without_it_names_the_op_the_line_and_the_fix():
    with pytest.raises(UnsupportedError, match=r"add\(f64\[32,32\].*test_float64.py:\d+: dg2 has no float64. Use"):
        has_float64(lambda x: x + x, jnp.float64, "dg2")


def test_a_users_triton_kernel_gets_a_clear_error_too():
    widened = replace(SHIFT, source=SHIFT.source.replace("+ amount", ".to(tl.float64) * 0.1 + amount"))
    with pytest.raises(UnsupportedError, match="kernel 'shift' for dg2, which has no float64"):
        Builder(None).build([widened], TARGETS["dg2"])
