"""The custom call as a stored format: old exports run, bad ones fail clearly, and source needs an opt-in."""

import json
import os
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export

import jax_xpu
from jax_xpu import Options, xpu_kernel
from tests.kernel import make_samples, triton_kernels
from tests.kernel.helpers import assert_close, mostly_slow, normal
from xpu_compiler import trust
from xpu_compiler.errors import CompileError
from xpu_compiler.pipeline import compile_payload
from xpu_compiler.program import ArrayType
from xpu_compiler.target import TARGETS

X = normal(3, 50)
VECTOR = ArrayType("float32", (150,))

LOAD_AND_RUN = """
import sys, jax, numpy as np
x = np.arange(6, dtype=np.float32).reshape(2, 3)
for path in sys.argv[1:]:
    for platform in ("xpu", "cpu"):
        try:
            loaded = jax.export.deserialize(open(path, "rb").read())
            print(loaded.call(jax.device_put(x, jax.devices(platform)[0])).tolist())
        except Exception as error:
            print(str(error).replace("\\n", " "))
"""


def run_in_new_process(paths, **environment):
    """The script imports no jax_xpu."""
    command = [sys.executable, "-c", LOAD_AND_RUN, *paths]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True).stdout


def test_a_new_process_runs_functions_but_not_source(tmp_path):
    fresh = tmp_path / "fresh"
    fresh.write_bytes(make_samples.serialize(make_samples.function))
    paths = [fresh, make_samples.SAMPLES / "function_v1.jaxexport", make_samples.SAMPLES / "kernel_v1.jaxexport"]
    lines = run_in_new_process(paths).splitlines()
    assert lines[:4] == ["[[-1.0, 0.0, 1.0], [-1.0, 0.0, 1.0]]"] * 4
    assert ["set JAX_XPU_ALLOW_KERNEL_SOURCE=1" in line for line in lines[4:]] == [True, True]


def test_the_opt_in_lets_stored_source_run():
    output = run_in_new_process([make_samples.SAMPLES / "kernel_v1.jaxexport"], JAX_XPU_ALLOW_KERNEL_SOURCE="1")
    assert output.splitlines() == ["[[1.0, 3.0, 5.0], [7.0, 9.0, 11.0]]"] * 2


def test_the_process_that_made_an_export_needs_no_opt_in():
    loaded = export.deserialize(make_samples.serialize(make_samples.kernel))
    assert_close(jax_xpu.compile(loaded)(X), 2 * X + 1)


def payload_of(function, *arguments):
    text = jax.jit(function).lower(*arguments).as_text()
    return re.search(r'payload = "(.*?)"}', text)[1].replace("\\22", '"').replace("\\\\", "\\")


def add(x):
    return jax_xpu.triton_call(x, x, x.size, kernel=triton_kernels.add, out_shape=x, grid=3)


def test_edited_source_is_not_trusted():
    payload = payload_of(add, X.ravel())
    compile_payload(payload, TARGETS["bmg"], [VECTOR] * 2)
    for edited in (payload.replace("offsets < count", "offsets <= count"), payload.replace('"64"', '"32 * 2"')):
        with pytest.raises(CompileError, match="not made in this process"):
            compile_payload(edited, TARGETS["bmg"], [VECTOR] * 2)


def edit(payload, path, value):
    stored = parent = json.loads(payload)
    *parents, last = (int(key) if key.isdigit() else key for key in path.split("."))
    for key in parents:
        parent = parent[key]
    parent[last] = value
    return json.dumps(stored)


@pytest.mark.parametrize("payload", ["", "{", "[]", "{}", '{"version": 1}', b"\xff\xfe\xfd", "[" * 100_000])
def test_text_that_is_no_payload(payload):
    with pytest.raises(CompileError, match=r"payload of a jax_xpu\.kernel call is malformed"):
        compile_payload(payload, TARGETS["bmg"], [])


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("version", 2, "of version 2, and this jax-xpu reads version 1. Upgrade"),
        ("kind", "pickle", "kind cannot be 'pickle'"),
        ("call.extra", 1, "call must have the keys name, module, options"),
        ("call.module", "no base64!", "malformed"),
        ("call.module", "TUzvUg==", "call.module does not match its checksum"),
        ("call.module", "AAAAAA==", "no function named `main`"),
        ("call.options.num_warps", 3, "num_warps must be a power of two"),
        ("call.options.num_warps", True, "call.options.num_warps cannot be True"),
    ],
)
def test_malformed_function(path, value, message):
    with pytest.raises(CompileError, match=re.escape(message)):
        compile_payload(edit(payload_of(xpu_kernel(jnp.sin), X.ravel()), path, value), TARGETS["bmg"], [VECTOR])


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("call.values", [], "refers to value"),
        ("call.values.0", 1 << 70, "more than 64 bits"),
        ("call.values.0", 1 << 40, "does not fit in int32"),
        ("call.values.0", {"plus": 5, "minus": 0}, "a size that its first operand does not carry"),
        ("call.kernel.arguments.0.index", -1, "refers to input -1 of 2"),
        ("call.kernel.arguments.0.type", "*fp16", "x_ptr is *fp16, but its array holds float32"),
        ("call.kernel.arguments.0.type", "fp32", "x_ptr has the type 'fp32'"),
        ("call.kernel.outputs.0.dtype", "object", "an output has the type 'object'"),
        ("call.kernel.outputs.0.alias", 2, "refers to input 2 of 2"),
        ("call.kernel.configs", [], "it has no config"),
        ("call.kernel.configs.0.grid", [0, 0], "grid cannot be [0, 0]"),
        ("call.kernel.configs.0.zeroed", [1], "refers to output 1 of 1"),
    ],
)
def test_malformed_launch(path, value, message):
    payload = edit(payload_of(add, X.ravel()), path, value)
    trust.remember(payload.encode())
    with pytest.raises(CompileError, match=re.escape(message)):
        compile_payload(payload, TARGETS["bmg"], [VECTOR] * 2)


@pytest.mark.parametrize(
    ("operand", "result"),
    [(X.ravel()[:9], X.ravel()), (X.ravel(), X.ravel()[:9]), (X, X), (X.ravel().view(np.int32), X.ravel())],
    ids=["operand size", "result size", "rank", "dtype"],
)
def test_a_call_that_disagrees_with_its_payload(operand, result, platform):
    payload = payload_of(xpu_kernel(jnp.sin), X.ravel())
    call = jax.ffi.ffi_call("jax_xpu.kernel", jax.ShapeDtypeStruct(result.shape, result.dtype))
    with pytest.raises(Exception, match=r"f32\[150\]"):
        jax.jit(lambda x: call(x, payload=payload))(operand).block_until_ready()


def compiled_for(target, options):
    kernel = xpu_kernel(jax.nn.softmax, options=options)
    return jax_xpu.compile(export.export(jax.jit(kernel), platforms=["xpu"])(normal(64, 512)), target=target)


def test_options_reach_the_kernel():
    (kernel,) = compiled_for("bmg", Options(num_warps=2, threads_per_warp=16, grf_mode="large")).kernels
    assert '"ttg.num-warps" = 2' in kernel.asm["ttgir"]
    assert '"ttg.threads-per-warp" = 16' in kernel.asm["ttgir"]


@pytest.mark.parametrize(
    "options", mostly_slow([Options(8, 2, 16), Options(1, 1, 32, "small"), Options(2)], [Options(8, 2, 16)])
)
def test_options_change_no_value(options, device):
    def function(x, w):
        return jax.nn.softmax(jnp.tanh(x @ w)), x * 2

    x, w = jax.device_put((X, normal(50, 40)), device)
    assert_close(xpu_kernel(function, options=options)(x, w), jax.jit(function)(x, w))


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        (
            "bmg",
            Options(threads_per_warp=8),
            "threads_per_warp=8 is not a sub-group size of bmg. Choose one of: 16, 32",
        ),
        ("bmg", Options(num_warps=128), "more than a work-group of bmg holds. Use at most 64"),
        ("bmg", Options(num_warps=64, threads_per_warp=32), "with threads_per_warp=32. Use at most 32"),
        ("pvc", Options(num_warps=64, grf_mode="large"), "with grf_mode='large'. Use at most 32"),
        ("generic", Options(grf_mode="large"), "generic has no large register file"),
    ],
)
def test_options_are_checked_against_the_device(target, options, message):
    with pytest.raises(Exception, match=re.escape(message)):
        compiled_for(target, options)
