"""What users can count on: how many kernels a program takes, and when none is compiled."""

import os
import subprocess
import sys
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_xpu
from examples import gpt2
from examples.layers import layer_norm
from tests.reference import normal, run

ONE_KERNEL = {
    "bias_gelu": ("elementwise", lambda x, w, b: jax.nn.gelu(x + b)),
    "softmax": ("reduction", lambda x, w, b: jax.nn.softmax(x)),
    "layer_norm": ("reduction", lambda x, w, b: layer_norm(x, b, b)),
    "matmul_bias_gelu": ("gemm", lambda x, w, b: jax.nn.gelu(x @ w + b)),
}


def kernels(function, target, *types):
    exported = jax.export.export(jax.jit(function))(*types)
    return jax_xpu.compile(exported, target=target).kernels


def types(dtype, *shapes):
    return [jax.ShapeDtypeStruct(shape, dtype) for shape in shapes]


def growth(counter, action):
    before = getattr(jax_xpu.stats(), counter)
    action()
    return getattr(jax_xpu.stats(), counter) - before


@pytest.mark.parametrize("target", ("cpu", "generic", "bmg"))
@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel_of_the_right_workload(name, target):
    workload, function = ONE_KERNEL[name]
    found = kernels(function, target, *types("bfloat16", (2048, 768), (768, 768), (768,)))
    assert [kernel.workload for kernel in found] == [workload]


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_launch(device, name):
    arguments = normal((96, 64)), normal((64, 64)), normal((64,))
    assert growth("launches", lambda: run(ONE_KERNEL[name][1], arguments, device)) == 1


def test_reshape_launches_nothing(device):
    assert growth("launches", lambda: run(lambda x: x.reshape(3, 8), (normal((6, 4)),), device)) == 0


@pytest.mark.parametrize("target, has_dpas", [("bmg", True), ("pvc", True), ("generic", False)])
def test_bfloat16_matmul_uses_dpas(target, has_dpas):
    (kernel,) = kernels(jnp.matmul, target, *types("bfloat16", (2048, 512), (512, 2048)))
    assert ("matrix_mad" in kernel.asm["llir"]) == has_dpas


@pytest.mark.slow_when_emulated
def test_twelve_layers_compile_no_more_kernels_than_two(device):
    def forward(layers):
        config = gpt2.Config(layers, heads=2, width=32, vocabulary=101, positions=16)
        params = {name: normal(shape) for name, shape in gpt2.parameter_shapes(config).items()}
        run(partial(gpt2.forward, config), (params, np.zeros((1, 16), np.int32)), device)

    forward(layers=2)
    assert growth("kernels_compiled", lambda: forward(layers=12)) == 0


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_new_size_of_a_known_class_compiles_nothing(device, name):
    def call(rows, width):
        run(ONE_KERNEL[name][1], (normal((rows, width)), normal((width, width)), normal((width,))), device)

    call(208, 112)
    assert growth("kernels_compiled", lambda: call(240, 96)) == 0


def test_second_process_compiles_nothing(tmp_path):
    script = (
        "import jax, jax_xpu, numpy\n"
        "x = jax.device_put(numpy.ones((5, 7), 'float32'), jax.devices('xpu')[0])\n"
        "print(numpy.asarray(jax.jit(jax.nn.softmax)(x)).sum().round(), jax_xpu.stats().kernels_compiled)"
    )
    environment = os.environ | {"JAX_XPU_CACHE_DIR": str(tmp_path / "cache")}
    outputs = [subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) for _ in range(2)]
    assert outputs == ["5.0 1\n", "5.0 0\n"]
