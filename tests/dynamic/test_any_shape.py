"""One compile serves every shape, with few variants of each kernel."""

import collections
import math
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export

import jax_xpu
from benchmarks.dynamic_shapes import block, block_params
from jax_xpu._runtime.loader import Linker
from tests.kernel.helpers import assert_close, normal
from xpu_compiler import sizes
from xpu_compiler.pipeline import compile_module
from xpu_compiler.program import Dispatch, walk
from xpu_compiler.target import TARGETS

MAX_VARIANTS = 8
WIDTH = 64


@pytest.fixture
def variants(monkeypatch):
    """For each kernel of a program, how many variants were made."""
    counts = collections.Counter()
    specializer = Linker.specializer

    def counting(linker, misses):
        counts.update(dispatch for dispatch, _ in misses)
        return specializer(linker, misses)

    monkeypatch.setattr(Linker, "specializer", counting)
    return counts


def with_gradient(function):
    def run(params, x, cotangent):
        y, pull_back = jax.vjp(function, params, x)
        return y, *pull_back(cotangent)

    return jax.jit(run)


def on_the_cpu_backend(params, x, cotangent, run=with_gradient(block)):  # noqa: B008
    """XLA compiles for each shape, so it gets few. The block is causal: padding with no cotangent changes nothing."""
    batch, length, _ = x.shape
    padding = [(0, 4 ** math.ceil(math.log(size, 4)) - size if size < 1024 else 0) for size in (batch, length)]
    padded = (np.pad(array, [*padding, (0, 0)]) for array in (x, cotangent))
    y, params_gradient, x_gradient = jax.device_get(run(*jax.device_put((params, *padded), jax.devices("cpu")[0])))
    return y[:batch, :length], params_gradient, x_gradient[:batch, :length]


def hundred_shapes():
    shapes = {(1, 1), (1, 2), (2, 1), (97, 1), (1, 1021), (1, 2048), (509, 3), (256, 16), (8, 512), (13, 257)}
    draw = random.Random(0)
    while len(shapes) < 100:
        shapes.add((draw.choice([1, 2, 3, 4, 5, 7, 11, 16, 32]), round(2 ** draw.uniform(0, 8.3))))
    return sorted(shapes)


@pytest.mark.parametrize(
    "shapes", [[(3, 37), (2, 41), (4, 33)], pytest.param(hundred_shapes(), marks=pytest.mark.slow)], ids=len
)
def test_a_transformer_block_and_its_gradient(shapes, variants):
    params = block_params(WIDTH)
    ours = with_gradient(jax_xpu.xpu_kernel(block, shapes=(None, "b, n, _")))
    for shape in shapes:
        arguments = params, normal(*shape, WIDTH), normal(*shape, WIDTH, seed=1)
        actual, expected = ours(*jax.device_put(arguments, jax.devices("xpu")[0])), on_the_cpu_backend(*arguments)
        for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
            # A weight's gradient is a sum over all tokens, so its rounding scales with its largest element.
            np.testing.assert_allclose(
                got, wanted, rtol=0, atol=2e-5 * max(np.abs(wanted).max(), 1), err_msg=str(shape)
            )
    assert 0 < max(variants.values()) <= MAX_VARIANTS


@pytest.mark.parametrize(
    "target", ["bmg", pytest.param("dg2", marks=pytest.mark.slow), pytest.param("generic", marks=pytest.mark.slow)]
)
def test_a_gpu_needs_few_variants_too(target):
    """Asks for each variant's source as the executor would, and builds none."""
    x = jax.ShapeDtypeStruct(export.symbolic_shape(f"b, n, {WIDTH}"), np.float32)
    module = export.export(with_gradient(block), platforms=["xpu"])(block_params(WIDTH), x, x).mlir_module_serialized
    program = compile_module(module, TARGETS[target])
    dispatches = [command for command in walk(program.commands) if isinstance(command, Dispatch)]
    assert len(dispatches) > 10
    for dispatch in dispatches:
        guards = []
        for shape in [*hundred_shapes(), (64, 8192), (1 << 16, 1024)]:
            symbols = [*shape, *shape, *[0] * program.symbol_count]
            if not any(sizes.evaluate(guard, symbols.__getitem__) for guard in guards):
                guards.append(sizes.from_formula(dispatch.specialize(symbols).guard))
        assert len(guards) <= MAX_VARIANTS


ALL_LENGTHS = sorted({2**power + step for power in range(21) for step in (0, 1)} | {3, 97, 1021, 1_000_003})


@pytest.mark.parametrize("lengths", [[1, 1_000_003], pytest.param(ALL_LENGTHS, marks=pytest.mark.slow)], ids=len)
def test_a_reduced_axis_of_any_length(lengths, variants, device):
    def function(x):
        return x - x.max(1, keepdims=True), x.sum(1), jnp.argmax(x, 1)

    symbolic = jax.ShapeDtypeStruct(export.symbolic_shape("b, n"), np.float32)
    with jax.default_device(device):
        executable = jax_xpu.compile(export.export(jax.jit(function), platforms=["xpu"])(symbolic))
        for length in lengths:
            for rows in (1, 3, 16)[: len(lengths) - 1]:
                x = np.round(normal(rows, length) * 4)
                assert_close(executable(x), (x - x.max(1, keepdims=True), x.sum(1), x.argmax(1).astype(np.int32)), 0)
    assert 0 < max(variants.values()) <= MAX_VARIANTS
