"""The CPU family at sizes that take its blocks, parts and tiles."""

import os
import re
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_xpu
from jax_xpu._runtime import transfers
from jax_xpu._runtime.drivers import cpu_name
from tests.reference import assert_gives, assert_matches_cpu, distinct, normal, whole_numbers
from xpu_compiler.codegen import job


@pytest.fixture
def cpu_device():
    found = [device for device in jax.devices("xpu") if device.device_kind == cpu_name()]
    return found[0] if found else pytest.skip("JAX_XPU_DEVICES leaves out opencl:cpu")


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    "equation, lhs, rhs, dtype",
    [
        ("mk,kn->mn", (401, 263), (263, 530), "float32"),
        ("km,nk->mn", (263, 201), (275, 263), "float32"),
        ("km,kn->nm", (144, 208), (144, 272), "float32"),
        ("mk,kn->mn", (700, 150), (150, 3), "float32"),
        ("bmhk,bnhk->bhmn", (3, 37, 5, 24), (3, 41, 5, 24), "bfloat16"),
        ("mij,jin->mn", (50, 7, 20), (20, 7, 33), "float32"),
        slow("mk,nk->mn", (70, 140), (90, 140), "int32"),
        slow("mk,nk->mn", (70, 140), (90, 140), "float64"),
        slow("mk,kij->imj", (70, 140), (140, 9, 12), "int8"),
    ],
)
def test_products_of_many_blocks(cpu_device, equation, lhs, rhs, dtype):
    arguments = whole_numbers(lhs, dtype), whole_numbers(rhs, dtype, seed=1)
    assert_matches_cpu(cpu_device, lambda x, y: jnp.einsum(equation, x, y) * 2, *arguments)


def test_tiles_for_narrower_registers(cpu_device, monkeypatch):
    device = transfers.device_of(jax.device_put(0, cpu_device))
    monkeypatch.setitem(vars(device.target), "vector_bytes", 32)
    x, y = whole_numbers((201, 140), "float32"), whole_numbers((275, 140), "float32", seed=1)
    assert_matches_cpu(cpu_device, lambda x, y: (x @ y.T, y.T + 1), x, y)


@pytest.mark.slow
def test_offsets_of_64_bits(cpu_device, monkeypatch):
    def function(x, y, row):
        return x @ y.T, y.T + 1, x.sum(0), x.max(1), (x * row)[:, ::-1], jnp.stack([y, y * 2], axis=-1)

    monkeypatch.setattr(job, "_MAX_NARROW_COUNT", 0)
    x, y = whole_numbers((201, 140), "float32"), whole_numbers((275, 140), "float32", seed=1)
    assert_matches_cpu(cpu_device, function, x, y, distinct((140,)))


def test_a_nan_stays_in_its_row_and_column_of_a_product(cpu_device):
    x, y = whole_numbers((401, 263), "float32"), whole_numbers((263, 530), "float32", seed=1)
    x[191, 127], y[128, 255] = np.nan, np.inf
    assert_matches_cpu(cpu_device, lambda x, y: x @ y * 2, x, y)


@pytest.mark.parametrize(
    "shape, order, dtype",
    [
        ((301, 523), (1, 0), "float32"),
        ((3, 272, 48), (0, 2, 1), "bfloat16"),
        ((20, 9, 31), (2, 0, 1), "int8"),
        slow((70, 90), (1, 0), "float64"),
        slow((70, 90), (1, 0), "bool"),
    ],
)
def test_transposed_tiles(cpu_device, shape, order, dtype):
    x = distinct(shape, dtype)
    y = whole_numbers(x.transpose(order).shape, dtype)
    assert_matches_cpu(cpu_device, lambda x, y: jnp.maximum(x.transpose(order), y), x, y)


NARROW_STEPS = {
    "reversed": lambda x: x[:, ::-1] + x,
    "spaced": lambda x: x[:, 1::3] - x[:, 2::3],
    "spaced_and_padded": lambda x: jnp.pad(x[:, ::2], ((1, 0), (5, 2)), constant_values=7),
    "interleaved": lambda x: jnp.stack([x, x * 2], axis=-1),
    "pixels": lambda x: x.reshape(37, -1, 3)[..., ::-1] * jnp.array([1, 2, 3], x.dtype) + x[:, :1, None],
    "planes": lambda x: x.reshape(-1, 3).T,
    "short_rows": lambda x: x.reshape(-1, 3) * (x.reshape(-1, 3).max(1, keepdims=True) > 100),
    "update": lambda x: jax.lax.dynamic_update_slice(x.reshape(-1, 3), x.reshape(-1, 3)[9:, 1:] + 1, (4, 1)),
}


@pytest.mark.parametrize("dtype", ("float32", slow("int8"), slow("bfloat16"), slow("float64")))
@pytest.mark.parametrize("name", NARROW_STEPS)
def test_narrow_steps(cpu_device, name, dtype):
    assert_matches_cpu(cpu_device, NARROW_STEPS[name], distinct((37, 501), dtype))


def test_runs_that_straddle_programs(cpu_device):
    x, row, column = distinct((37, 1003)), whole_numbers((1003,), "float32"), whole_numbers((37, 1), "float32")
    assert_matches_cpu(cpu_device, lambda x, row, column: x[::-1] * column + row, x, row, column)


@pytest.mark.parametrize("shape, axis", [((3, 140_001), 1), ((70, 4100), 1), ((2500, 531), 0), ((40_000, 5), 0)])
def test_long_reductions(cpu_device, shape, axis):
    x = whole_numbers(shape, "float32", limit=100)
    assert_matches_cpu(cpu_device, lambda x: (x.sum(axis), x.max(axis), x.argmin(axis)), x)


@pytest.mark.parametrize("shape, axis", [((1 << 22,), 0), ((1 << 16, 32), 0)])
def test_long_sums_lose_little(cpu_device, shape, axis):
    x = np.full(shape, 0.1, np.float32)
    expected = x.sum(axis, dtype=np.float64).astype(np.float32)
    assert_gives(cpu_device, lambda x: x.sum(axis), (x,), expected, ulps=100)


@pytest.mark.parametrize("dtype", ("float32", "bfloat16", slow("float64")))
def test_extrema_order_every_float(cpu_device, dtype):
    rows = [[-0.0, 0.0], [-0.0, -0.0], [-np.inf, -np.inf], [np.inf, -2], [-np.nan, 1], [-3, np.nan], [-3, -2]]
    x = np.tile(np.array(rows).astype(jnp.dtype(dtype)), 10)
    most = np.array([0.0, -0.0, -np.inf, np.inf, np.nan, np.nan, -2]).astype(x.dtype)
    least = np.array([-0.0, -0.0, -np.inf, -2, np.nan, np.nan, -3]).astype(x.dtype)
    assert_gives(cpu_device, lambda x: (x.max(1), x.min(1)), (x,), (most, least))


def test_symbolic_product_with_nothing_to_sum(cpu_device):
    m, k = jax.export.symbolic_shape("m, k")
    types = jax.ShapeDtypeStruct((m, k), "float32"), jax.ShapeDtypeStruct((k, 40), "float32")
    executable = jax_xpu.compile(jax.export.export(jax.jit(lambda x, y: x[:, 1:] @ y[1:]))(*types))
    for depth in (200, 1):
        x, y = whole_numbers((50, depth), "float32"), whole_numbers((depth, 40), "float32", seed=1)
        np.testing.assert_array_equal(executable(*jax.device_put((x, y), cpu_device)), x[:, 1:] @ y[1:])


@pytest.mark.skipif(not shutil.which("objdump"), reason="needs a disassembler")
def test_machine_code_loads_whole_vectors_and_prefetches(tmp_path):
    script = (
        "import jax, numpy\n"
        "x = jax.device_put(numpy.ones((70, 1001), 'float32'), jax.devices('xpu')[0])\n"
        "jax.jit(lambda x, row: x * row)(x, numpy.ones(1001, 'float32'))"
    )
    settings = {"JAX_XPU_DEVICES": "opencl:cpu", "JAX_XPU_CACHE_DIR": str(tmp_path), "CL_CONFIG_DUMP_BIN": "True"}
    subprocess.run([sys.executable, "-c", script], env=os.environ | settings, cwd=tmp_path, check=True)
    code = subprocess.check_output(["objdump", "-d", *tmp_path.glob("*.bin")], text=True)
    assert re.search(r"vmulps .*[yz]mm", code)
    assert "prefetcht0" in code
    assert "gather" not in code


def test_tiny_programs_share_a_kernel_whatever_their_shape():
    def sources(*shapes):
        exports = (jax.export.export(jax.jit(lambda x: x * 3))(normal(shape)) for shape in shapes)
        return {kernel.source for exported in exports for kernel in jax_xpu.compile(exported, target="cpu").kernels}

    assert len(sources((3,), (16,), (7, 9), (4, 8, 32))) == 1
