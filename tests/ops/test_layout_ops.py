"""Ops that only move elements. Results must be equal."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.reference import FLOATS, INTEGERS, assert_matches_cpu, differences, distinct, operands, run, run_on_cpu

PROGRAMS = {
    "transposes": lambda x: [x.transpose(order) for order in itertools.permutations(range(3))],
    "reverses": lambda x: [lax.rev(x, axes) for axes in ([0], [2], [0, 1, 2])],
    "slices": lambda x: [x[1:, :, :], x[:, 1::2, ::3], x[-1:, -1:, -1:], x[:, :0]],
    "pads": lambda x: [
        lax.pad(x, jnp.full((), 9, x.dtype), [(1, 2, 0), (0, 0, 0), (3, 0, 0)]),
        lax.pad(x, jnp.full((), 9, x.dtype), [(0, 0, 0), (2, -1, 1), (-1, 3, 2)]),
    ],
    "concatenations": lambda x: [jnp.concatenate([x, x[::-1], x * 2], axis) for axis in range(3)],
    "broadcasts": lambda x: [
        lax.broadcast_in_dim(x, (x.shape[0], 2, *x.shape[1:], 3), (0, 2, 3)),
        jnp.broadcast_to(x[:, -1:], x.shape),
    ],
    "iotas": lambda x: [x + lax.broadcasted_iota(x.dtype, x.shape, axis) for axis in range(3)],
    "reshapes": lambda x: [
        x.transpose(2, 0, 1).reshape(x.shape[::-1]) + 1,
        x.reshape(x.shape[::-1])[::-1, :, 1:].ravel(),
        lax.reshape(x, (x.size,), dimensions=(1, 2, 0)),
    ],
}


@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 48, 64), (1, 67, 1), (0, 5, 7)], ids=str)
@pytest.mark.parametrize("name", PROGRAMS)
def test_layout(device, name, shape):
    assert_matches_cpu(device, PROGRAMS[name], distinct(shape))


@pytest.mark.parametrize("dtype", (*FLOATS, *INTEGERS, "bool"))
@pytest.mark.slow_when_emulated
def test_every_type_moves_unchanged(device, dtype):
    def function(x, index):
        y = jnp.concatenate([x.reshape(37, 29).T[::-1, 1:], x[:72].reshape(2, 36)])
        y = lax.pad(y, x[1], [(1, 0, 0), (0, 1, 0)])
        return lax.dynamic_update_slice(y, lax.dynamic_slice(y, (index[0], index[1]), (3, 5)), (index[2],) * 2)[index]

    assert_matches_cpu(device, function, *operands(dtype, size=37 * 29), np.int32([1, 30, 2, 0, 3, 31, 4]))


@pytest.mark.parametrize("dtype", ("float16", "bfloat16", "int8", "uint32"))
def test_iota_types(device, dtype):
    assert_matches_cpu(device, lambda: lax.iota(dtype, 127))


@pytest.mark.parametrize("shape", [(257, 129), (128, 512), (3, 1001)], ids=str)
def test_transposed_and_plain_reads_together(device, shape):
    assert_matches_cpu(device, lambda x, y: x.T * 2 + y, distinct(shape), distinct(shape[::-1]))


def test_transposed_read_beside_a_broadcast_of_its_inner_axis(device):
    assert_matches_cpu(device, lambda x, y: x.transpose(2, 0, 1) + y, distinct((5, 37, 67)), distinct((37,)))


def test_empty_operands_of_full_results(device):
    def function(x, empty):
        return jnp.concatenate([empty, x, empty]), lax.pad(empty, 7.0, [(2, 1, 1), (0, 0, 0)])

    assert_matches_cpu(device, function, distinct((3, 5)), distinct((0, 5)))


def test_concatenation_of_many(device):
    assert_matches_cpu(device, lambda *xs: jnp.concatenate(xs), *(distinct((n % 5 + 1,)) * n for n in range(70)))


@pytest.mark.parametrize("index_type", ("int32", "uint8", "int64"))
def test_dynamic_starts_are_clamped(device, index_type):
    def function(x, update, i, j):
        return (
            lax.dynamic_slice(x, (i, j), (3, 5), allow_negative_indices=False),
            lax.dynamic_update_slice(x, update, (i, j), allow_negative_indices=False),
        )

    info = np.iinfo(index_type)
    for i, j in [(0, 0), (2, 7), (4, 8), (5, 100), (info.max, info.min)]:
        starts = np.array(i, index_type), np.array(j, index_type)
        assert_matches_cpu(device, function, distinct((7, 13)), -distinct((3, 5)), *starts)


@pytest.mark.parametrize("size", [(0, 5), (7, 13), (1, 1)], ids=str)
def test_dynamic_slices_of_nothing_and_everything(device, size):
    def function(x, update, i):
        return lax.dynamic_slice(x, (i, i), size), lax.dynamic_update_slice(x, update, (i, i))

    assert_matches_cpu(device, function, distinct((7, 13)), -distinct(size), np.int32(2))


UPDATES = {
    "shift": lambda x, i: lax.dynamic_update_slice(x, x[:-1] + 1, (i, 0)),
    "old_value_lives": lambda x, i: (lax.dynamic_update_slice(x, x[:2] * 0, (i, 0)), x.sum(0)),
    "twice": lambda x, i: [lax.dynamic_update_slice(x, x[k : k + 1], (i, 0)) for k in (5, 9)],
    "transpose": lambda x, i: x.T + x[::-1],
    "row_broadcast": lambda x, i: x - x[i],
}


@pytest.mark.parametrize("name", UPDATES)
def test_donated_argument_is_read_before_it_is_written(device, name):
    arguments = distinct((300, 300)) % 64, np.int32(1)
    actual = run(UPDATES[name], arguments, device, donate_argnums=0)
    assert not differences(actual, run_on_cpu(UPDATES[name], arguments))


def test_update_leaves_its_argument_alone(device):
    x = jax.device_put(distinct((9, 4)), device)
    y = jax.jit(lambda x: lax.dynamic_update_slice(x, jnp.zeros((2, 4)), (3, 0)))(x)
    assert not np.asarray(y)[3:5].any()
    np.testing.assert_array_equal(x, distinct((9, 4)))


INDICES = np.int32([[0, 6, 3], [-1, 7, 2], [100, -100, 5], [1, 1, 4], [2, 0, 6]])
GATHERS = {
    "rows": lambda x, i, mode: x.at[i].get(mode=mode),
    "middle": lambda x, i, mode: x.at[:, i[1]].get(mode=mode),
    "points": lambda x, i, mode: x.at[i[:, 0], i[:, 1], i[:, 2]].get(mode=mode),
    "apart": lambda x, i, mode: x.at[i[:, 0], 1:4, i[:, 2]].get(mode=mode),
    "along_axis": lambda x, i, mode: jnp.take_along_axis(x[0], i, axis=1, mode=mode),
    "no_indices": lambda x, i, mode: x.at[i[:0]].get(mode=mode),
    "windows": lambda x, i, mode: lax.gather(
        x, i[:, :2], lax.GatherDimensionNumbers((0, 2), (1,), (2, 0)), (2, 1, 3), mode=mode
    ),
    "batched_slices": lambda x, i, mode: jax.vmap(lambda m, k: lax.dynamic_slice(m, k, (2, 3)))(x[:5], i[:, :2]),
}


@pytest.mark.parametrize("name", GATHERS)
def test_gather(device, name):
    def function(x, indices):
        return [GATHERS[name](x, indices, mode) for mode in ("clip", "fill")]

    assert_matches_cpu(device, function, distinct((7, 5, 11)), INDICES)


@pytest.mark.parametrize("index_type", ("int8", "uint8", "uint32", "int64"))
def test_gather_index_types(device, index_type):
    numbers = lax.GatherDimensionNumbers((1,), (0,), (0,))
    (indices,) = operands(index_type, size=33)
    assert_matches_cpu(
        device, lambda x, i: lax.gather(x, i[:, None], numbers, (1, 48), mode="clip"), distinct((100, 48)), indices
    )
