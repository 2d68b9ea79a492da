"""Assertions and printing in a user's kernel."""

import ctypes
import os

import jax
import numpy as np
import pytest
import triton
import triton.language as tl
from jax import export, lax

import jax_xpu
from jax_xpu import triton_call

pytestmark = pytest.mark.skipif("cuda" in os.environ["JAX_XPU_DEVICES"], reason="the rig refuses assertions")

X = np.arange(256, dtype=np.float32)


@pytest.fixture
def on_each_device(device):
    with jax.default_device(device):
        yield


@triton.jit(noinline=True)
def check_limit(x, LIMIT: tl.constexpr):
    tl.device_assert(x < LIMIT, f"over {LIMIT}: größe {{0}}")


@triton.jit(debug=True)
def gather(x_ptr, count, out_ptr, BLOCK: tl.constexpr):
    for start in range(0, 128, BLOCK):
        offsets = tl.program_id(0) * 128 + start + tl.arange(0, BLOCK)
        x = tl.load(x_ptr + offsets)
        tl.device_assert(x >= 0, "negative", mask=offsets < count)
        assert x[:, None] != 0.5, "a half"
        check_limit(tl.max(x), 256)
        tl.store(out_ptr + offsets, tl.load(x_ptr + x.to(tl.int64), offsets < count, 0))


def call(x, count=250, kernel=gather):
    return triton_call(x, count, kernel=kernel, out_shape=x, grid=2, **({"BLOCK": 64} if kernel is gather else {}))


def planted(position, value):
    return np.where(position == X, np.float32(value), X)


EXPECTED = np.where(X < 250, X, 0)


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, -1, r"program \(0, 0, 0\) of gather: negative"),
        (249, -1e13, r"program \(1, 0, 0\) of gather: negative"),  # The load that follows would end the process.
        (100, 0.5, "of gather: a half"),
        (131, 1e13, r"of gather: over 256: größe \{0\}"),
    ],
)
def test_a_failure_raises_with_its_message_and_stops_its_program(position, value, message, on_each_device):
    with pytest.raises(Exception, match=message):
        call(planted(position, value)).block_until_ready()
    np.testing.assert_array_equal(call(X), EXPECTED)


def test_a_masked_element_does_not_fail(on_each_device):
    np.testing.assert_array_equal(call(planted(250, -1)), EXPECTED)


def in_a_loop(x):
    return lax.fori_loop(0, 3, lambda _, x: call(x) - 1, x)


def batched(x):
    return jax.vmap(call)(jax.numpy.stack([X, x - 1]))


def of_any_size(x):
    return export.export(jax.jit(call), platforms=["xpu", "cpu"])(*export.symbolic_args_specs([x], "n")).call(x - 1)


@pytest.mark.parametrize("function", [in_a_loop, batched, of_any_size])
def test_under_transformations(function, platform):
    with pytest.raises(Exception, match="of gather: negative"):
        jax.jit(function)(X).block_until_ready()


def test_autotuning_reports_only_the_real_launch(on_xpu):
    tuned = triton.autotune([triton.Config({"BLOCK": block}) for block in (32, 64)], key=[])(gather)
    np.testing.assert_array_equal(call(X, kernel=tuned), EXPECTED)
    with pytest.raises(Exception, match="of gather: negative"):
        call(X - 1, kernel=tuned).block_until_ready()


def test_in_a_graph(on_xpu):
    graph = jax_xpu.Graph()
    x = graph.input(X.shape, X.dtype)
    run = graph.finalize(graph.add_kernel(x, 250, kernel=gather, out_shape=x, grid=2, BLOCK=64))
    for _ in range(3):
        np.testing.assert_array_equal(run(X), EXPECTED)
    with pytest.raises(Exception, match="of gather: negative"):
        run(X - 1).block_until_ready()


@triton.jit
def small(x_ptr, out_ptr):
    tl.device_assert(tl.load(x_ptr) > 5, "too small", mask=True)
    tl.store(out_ptr, 1.0)


def test_assertions_need_debug(on_each_device, monkeypatch):
    def launch(**settings):
        return triton_call(X, kernel=small, out_shape=X[0], grid=1, **settings).item()

    assert launch() == 1
    with pytest.raises(Exception, match="of small: too small"):
        launch(debug=True)
    monkeypatch.setenv("TRITON_DEBUG", "1")
    with pytest.raises(Exception, match="of small: too small"):
        launch()


def test_a_constant_condition_with_a_message_that_is_too_long(on_xpu):
    @triton.jit(debug=True)
    def kernel(out_ptr, MESSAGE: tl.constexpr):
        tl.device_assert(True)
        tl.device_assert(False, MESSAGE)

    with pytest.raises(Exception, match=r"kernel: aö{503}(?!ö)"):
        triton_call(kernel=kernel, out_shape=X, grid=1, MESSAGE="a" + "ö" * 1000).block_until_ready()


@triton.jit
def checked_sum(a, b):
    if a < -5:
        return a
    assert a >= 0, "negative"
    return a + b


@triton.jit
def checked_product(a, b):
    assert a >= 0, "negative"
    return a * b


@triton.jit(debug=True)
def in_a_combiner(x_ptr, out_ptr):
    tl.store(out_ptr, tl.reduce(tl.load(x_ptr + tl.arange(0, 64)), 0, checked_product))


@triton.jit(debug=True)
def returning_early(x_ptr, out_ptr):
    for i in range(tl.load(x_ptr).to(tl.int32)):
        tl.store(out_ptr, checked_sum(tl.load(x_ptr + i), 2.0 * i))


def test_an_assertion_in_a_combining_function_is_refused(on_xpu):
    with pytest.raises(Exception, match="combining function cannot hold"):
        triton_call(X, kernel=in_a_combiner, out_shape=X[0], grid=1).block_until_ready()


def test_in_a_function_that_returns_early_inside_a_loop(on_each_device):
    def launch(*values):
        return triton_call(np.float32(values), kernel=returning_early, out_shape=X[0], grid=1).item()

    assert (launch(2, 7), launch(2, -9)) == (9, -9)
    with pytest.raises(Exception, match="of returning_early: negative"):
        launch(2, -1)


def test_device_print_reaches_standard_output(on_each_device, capfd):
    @triton.jit
    def kernel(x_ptr, out_ptr):
        tl.device_print("seen", tl.load(x_ptr + tl.arange(0, 4)))

    triton_call(X, kernel=kernel, out_shape=X, grid=1).block_until_ready()
    ctypes.CDLL(None).fflush(None)
    assert "idx (3) seen: 3.0" in capfd.readouterr().out
