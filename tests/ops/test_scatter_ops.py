"""Scatters. Updates are small whole numbers, so that any order gives the same sum."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax

from jax_xpu._runtime import device_list
from tests.reference import (
    FLOATS,
    INTEGERS,
    assert_gives,
    assert_matches_cpu,
    distinct,
    normal,
    operands,
    whole_numbers,
)
from tests.runtime.programs import load
from xpu_compiler.pipeline import compile_module
from xpu_compiler.program import Launch, walk

slow = pytest.mark.slow


def indices(shape, limit, seed=0):
    """With repeats, and some out of range on either side."""
    return np.random.default_rng(seed).integers(-limit - 2, limit + 2, shape).astype(np.int32)


@pytest.mark.parametrize("count", (pytest.param(1, marks=slow), pytest.param(9, marks=slow), 300))
def test_rows_are_added(device, count):
    arguments = whole_numbers((50, 37), "float32"), indices(count, 50), whole_numbers((count, 37), "float32", 1)
    assert_matches_cpu(device, lambda x, i, v: x.at[i].add(v), *arguments)


def test_the_last_update_of_an_element_wins(device):
    assert_matches_cpu(device, lambda x, i, v: x.at[i].set(v), -distinct((50, 3)), indices(300, 50), distinct((300, 3)))


@slow
@pytest.mark.parametrize("dtype", (*FLOATS, "float64", *INTEGERS))
def test_every_operation_and_type(device_for, dtype):
    def function(x, i, small, edges):
        at = x.at[i]
        return at.add(small), at.subtract(small), at.multiply(1 - 2 * (small % 2)), at.max(edges), at.min(edges)

    arguments = whole_numbers(400, dtype), indices(1031, 400), whole_numbers(1031, dtype, 1), *operands(dtype)
    assert_matches_cpu(device_for(dtype), function, *arguments, signed_zeros=False)


@slow
def test_bools_and_complex_numbers(device):
    def function(x, i, v):
        z, w = lax.complex(x, -x), lax.complex(v % 2, 1 - v % 2)
        results = z.at[i].add(w), z.at[i].multiply(w), z.at[i].set(w), z.at[i].max(w)
        return [(y.real, y.imag) for y in results], (x > 0).at[i].max(v > 2), (x > 0).at[i].min(v > -2)

    arguments = whole_numbers(40, "float32"), indices(100, 40), whole_numbers(100, "float32", 1)
    assert_matches_cpu(device, function, *arguments, signed_zeros=False)


@slow
def test_a_combiner_that_is_not_associative(device):
    assert_matches_cpu(
        device, lambda x, i: x.at[i].apply(lambda y: 3 * y + 1), distinct((20,), "int32"), indices(90, 20)
    )


@slow
@pytest.mark.parametrize("update", (lax.scatter, lax.scatter_add))
@pytest.mark.parametrize("count", (1, 4, 40))
def test_windows_that_overlap_or_stick_out(device, update, count):
    numbers = lax.ScatterDimensionNumbers((0, 2, 3), (), (2, 0))
    arguments = whole_numbers((9, 5, 11), "float32"), abs(indices((count, 2), 8)) - 1, distinct((3, count, 4, 2))
    assert_matches_cpu(device, lambda x, i, v: update(x, i, v, numbers, mode="drop"), *arguments)


@slow
@pytest.mark.parametrize("count", (3, 70))
def test_batching(device, count):
    function = jax.vmap(lambda x, i, v: (x.at[i].add(v), x.at[i].set(v), x.at[i].multiply(v % 2 + 1)), (1, 0, 2), 1)
    assert_matches_cpu(device, function, distinct((12, 5, 3)), indices((5, count), 12), distinct((count, 3, 5)))


@slow
@pytest.mark.parametrize("dtype", ("int8", "uint8", "uint32", "int64", "uint64"))
def test_indices_do_not_wrap(device, dtype):
    numbers = lax.ScatterDimensionNumbers((1,), (0,), (0,))
    i = np.array([0, 100, np.iinfo(dtype).max, np.iinfo(dtype).min, np.iinfo(dtype).max // 2 + 2], dtype)[:, None]
    expected = np.zeros((200, 4), np.float32)
    np.add.at(expected, i[(i >= 0) & (i.astype(float) < 200)].astype(int), 1)
    arguments = np.zeros((200, 4), np.float32), i, np.ones((5, 4), np.float32)
    assert_gives(device, lambda x, i, v: lax.scatter_add(x, i, v, numbers, mode="drop"), arguments, expected)


@slow
def test_a_narrow_target_much_larger_than_its_updates(device):
    arguments = whole_numbers((900, 5), "bfloat16"), indices(40, 10), whole_numbers((40, 5), "bfloat16", 1)
    assert_matches_cpu(device, lambda x, i, v: x.at[i].add(v), *arguments, signed_zeros=False)


@slow
def test_updates_made_from_the_target(device):
    order = np.random.default_rng(0).permutation(3000).astype(np.int32)
    assert_matches_cpu(device, lambda x, i: (x * 1).at[i].set(x[::-1], unique_indices=True), distinct((3000,)), order)
    assert_matches_cpu(device, lambda i: (i + 0).at[i].add(i), order)


@slow
def test_embedding_gradient(device):
    gradient = jax.grad(lambda table, i, weights: (table[i] * weights).sum())
    arguments = normal((100, 64)), abs(indices((4, 33), 90)), normal((4, 33, 64), seed=1)
    assert_matches_cpu(device, gradient, *arguments, atol=1e-5)


@slow
def test_many_updates_of_few_elements(device):
    assert_matches_cpu(device, lambda i: jnp.bincount(i, length=7), abs(indices(40_000, 7)))
    arguments = normal(40_000), abs(indices(40_000, 7))
    assert_matches_cpu(device, lambda x, i: jax.ops.segment_max(x, i, 7), *arguments)


@slow
def test_the_deterministic_setting_adds_floats_in_a_fixed_order(device):
    arguments = normal((9, 5)), indices(3000, 6), normal((3000, 5), seed=1)
    module = export.export(jax.jit(lambda x, i, v: x.at[i].add(v)))(*arguments).mlir_module_serialized
    program = compile_module(module, replace(device_list.devices()[device.id].target, deterministic=True))
    assert not any(
        "atomic" in command.kernel.source for command in walk(program.commands) if isinstance(command, Launch)
    )
    scatter_add, expected = load(program, device), arguments[0].astype(np.float64)
    np.add.at(expected, *arguments[1:])
    np.testing.assert_allclose(scatter_add(*arguments), expected, atol=1e-4)
    assert len({scatter_add(*arguments).tobytes() for _ in range(5)}) == 1


@slow
@pytest.mark.parametrize("seed", range(20))
def test_random_dimension_numbers(device, seed):
    rng = np.random.default_rng(seed)
    shape, (batch, *others) = rng.integers(2, 6, 4).tolist(), rng.permutation(4).tolist()
    indexed, inserted = others[: rng.integers(1, 4)], sorted(d for d in others if rng.random() < 0.4)
    window = [int(rng.integers(1, shape[d] + 1)) for d in sorted(others) if d not in inserted]
    vectors, batch_axis = [int(rng.choice([1, 3, 20]))], seed % 2
    vectors.insert(batch_axis, shape[batch])
    window_axes = sorted(rng.choice(2 + len(window), len(window), replace=False).tolist())
    update_shape = list(vectors)
    for axis, length in zip(window_axes, window):
        update_shape.insert(axis, length)
    numbers = lax.ScatterDimensionNumbers(*map(tuple, (window_axes, inserted, indexed, [batch], [batch_axis])))

    def function(x, i, v):
        return [update(x, i, v, numbers, mode="drop") for update in (lax.scatter_add, lax.scatter)]

    starts = rng.integers(-1, 3, (*vectors, len(indexed))).astype(np.int32)
    assert_matches_cpu(device, function, distinct(shape), starts, distinct(update_shape))


def test_copies_of_a_small_target_add_up(device):
    def function(x, i, v):
        return x.at[i].add(v), x.at[i].max(v)

    x = np.concatenate([whole_numbers((9, 3), "float32"), np.full((1, 3), -0.0, np.float32)])
    i = indices(9001, 9)
    assert_matches_cpu(
        device, function, x, np.where((i == 9) | (i == -1), 12, i), whole_numbers((9001, 3), "float32", 1)
    )


def test_extremes_of_floats_keep_nan_and_the_sign_of_zero(device):
    (updates,) = operands("float32")
    arguments = np.resize(updates[:23], 400), indices(len(updates), 400), updates
    assert_matches_cpu(device, lambda x, i, v: (x.at[i].max(v), x.at[i].min(v)), *arguments)
