"""Each collective against NumPy."""

import functools

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from jax import lax

from tests.sharded.meshes import bytes_received, mesh_of, normal, on_each, put


@pytest.mark.parametrize("length", [0, 5, 300_001], ids=["empty", "gathered whole", "reduced in parts"])
def test_a_sum_is_in_the_order_of_the_devices_and_the_same_on_all(length):
    mesh = mesh_of()
    x = normal(mesh.size, length)
    expected = functools.reduce(np.add, x)
    np.testing.assert_array_equal(on_each(lambda x: lax.psum(x, "x"), mesh, x), np.broadcast_to(expected, x.shape))


def test_a_large_sum_moves_each_element_twice_however_many_devices_there_are():
    mesh = mesh_of(x=4)
    x = normal(4, 1 << 18)
    assert bytes_received(lambda: on_each(lambda x: lax.psum(x, "x"), mesh, x)) == 2 * x[0].nbytes


def test_a_short_sum_is_rounded_once():
    mesh = mesh_of(x=4)
    x = np.array([[256], [1], [1], [2]], ml_dtypes.bfloat16)
    assert (on_each(lambda x: lax.psum(x, "x"), mesh, x) == 260).all()


def test_extremes():
    mesh = mesh_of()
    x = normal(mesh.size, 7)
    x[1, 0] = np.nan
    found = on_each(lambda x: jnp.stack([lax.pmax(x, "x"), lax.pmin(x, "x")]), mesh, x)
    np.testing.assert_array_equal(found, np.broadcast_to([x.max(0), x.min(0)], found.shape))


@pytest.mark.parametrize(
    "dtype",
    [
        "complex64",
        "int4",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("bool", "int8", "float8_e4m3fn", "float4_e2m1fn")),
    ],
)
def test_any_type(dtype):
    mesh = mesh_of()
    n = mesh.size
    x = (np.arange(n * n * 3).reshape(n, n, 3) % 5 < 2).astype(np.float32).astype(dtype)
    x = x * np.complex64(1 + 2j) if dtype == "complex64" else x
    swapped = on_each(lambda x: lax.all_to_all(x, "x", 0, 0), mesh, x)
    assert swapped.tobytes() == x.swapaxes(0, 1).tobytes()
    if dtype != "bool":
        wide = x.astype(np.complex64 if dtype == "complex64" else np.float32)
        assert (on_each(lambda x: lax.psum(x, "x"), mesh, x)[-1] == wide.sum(0).astype(dtype)).all()


def test_gather_scatter_and_swap_along_inner_axes():
    mesh = mesh_of()
    n = mesh.size
    x = np.arange(n * 3 * 2 * n, dtype=np.int32).reshape(n, 3, 2 * n)
    gathered = on_each(lambda x: lax.all_gather(x, "x", axis=1, tiled=True), mesh, x)
    np.testing.assert_array_equal(gathered, [np.concatenate(x, 1)] * n)
    scattered = on_each(lambda x: lax.psum_scatter(x, "x", scatter_dimension=1, tiled=True), mesh, x)
    np.testing.assert_array_equal(scattered, np.split(x.sum(0), n, 1))
    swapped = on_each(lambda x: lax.all_to_all(x, "x", 1, 0, tiled=True), mesh, x)
    np.testing.assert_array_equal(swapped, np.split(np.concatenate(x, 0), n, 1))


def test_permute_and_broadcast():
    mesh = mesh_of()
    n = mesh.size
    x = normal(n, 5)

    def moves(x):
        ring = lax.ppermute(x, "x", [(i, (i + 1) % n) for i in range(n)])
        return jnp.stack([ring, lax.ppermute(x, "x", [(n - 1, 0)]), lax.pbroadcast(x, "x", 1)])

    lone = np.zeros_like(x)
    lone[0] = x[-1]
    np.testing.assert_array_equal(on_each(moves, mesh, x), np.stack([np.roll(x, 1, 0), lone, [x[1]] * n], 1))


@pytest.mark.parametrize("groups", [[[3, 0], [2, 1]], [[0, 2, 3], [1]]], ids=["out of order", "uneven"])
def test_groups(groups):
    x = np.arange(20, dtype=np.int32).reshape(4, 5) ** 2
    found = on_each(lambda x: lax.psum(x, "x", axis_index_groups=groups), mesh_of(x=4), x)
    for group in groups:
        np.testing.assert_array_equal(found[group], [x[group].sum(0)] * len(group))


def test_one_axis_of_two():
    x = np.arange(12, dtype=np.int32).reshape(4, 3)
    found = on_each(lambda x: lax.all_gather(x + 100 * lax.axis_index("y"), "x"), mesh_of(x=2, y=2), x)
    np.testing.assert_array_equal(found, [x[::2], x[1::2] + 100] * 2)


def test_a_sum_over_two_axes_that_is_split_along_one_is_scattered_first():
    mesh, x = mesh_of(x=2, y=2), np.arange(4 * 64, dtype=np.int32).reshape(4, 64) ** 2
    total = jax.jit(lambda x: x.sum(0), out_shardings=jax.NamedSharding(mesh, jax.P("y")))
    rows = put(x, mesh, ("x", "y"))
    assert "reduce-scatter" in total.lower(rows).compile().as_text()
    for shard in total(rows).addressable_shards:
        np.testing.assert_array_equal(shard.data, x.sum(0)[shard.index])


def test_in_a_loop_whose_end_the_devices_agree_on():
    mesh = mesh_of()
    x = np.arange(mesh.size, dtype=np.int32)[:, None]
    found = on_each(lambda x: lax.while_loop(lambda x: lax.psum(x[0], "x") < 1000, lambda x: 2 * x + 1, x), mesh, x)
    while x.sum() < 1000:
        x = 2 * x + 1
    np.testing.assert_array_equal(found, x)


def ragged_case(n):
    sent = np.random.default_rng(1).integers(0, 3, (n, n)).astype(np.int32)
    sent[0, 0] = 2
    starts, targets = (np.cumsum(sent, axis, dtype=np.int32) - sent for axis in (1, 0))
    return normal(n, 2 * n, 3), np.full((n, 2 * n, 3), -1, np.float32), starts, sent, targets, sent.T.copy()


RAGGED = functools.partial(lax.ragged_all_to_all, axis_name="x")


@pytest.mark.parametrize("alone", [False, True], ids=["all devices", "one device"])
def test_ragged(alone):
    mesh = mesh_of(x=1) if alone else mesh_of()
    x, initial, starts, sent, targets, _ = case = ragged_case(mesh.size)
    expected = initial.copy()
    for (sender, receiver), count in np.ndenumerate(sent):
        expected[receiver, targets[sender, receiver] :][:count] = x[sender, starts[sender, receiver] :][:count]
    np.testing.assert_array_equal(on_each(RAGGED, mesh, *case), expected)


@pytest.mark.parametrize(("table", "words"), [(2, "it moves 2 rows at row 100"), (5, "sends 24 bytes where")])
def test_ragged_sizes_that_do_not_fit_are_an_error(table, words):
    mesh = mesh_of()
    case = ragged_case(mesh.size)
    case[table][0, 0] = 100 if table == 2 else 1
    with pytest.raises(jax.errors.JaxRuntimeError, match=words):
        on_each(RAGGED, mesh, *case)
