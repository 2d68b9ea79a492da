"""What JAX offers around a computation: transfers, donation, serialization and maps over devices."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import serialize_executable
from jax.sharding import Mesh, PartitionSpec
from numpy.testing import assert_array_equal

import jax_xpu
from tests.runtime import process

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
VIEWS = {
    "dense": X,
    "transposed": X.transpose(2, 0, 1),
    "reversed": X[:, ::-1, ::2],
    "broadcast": np.broadcast_to(X[0, 0], (5, 4)),
    "scalar": X[1, 2, 3, ...],
    "empty": X[:, :0],
}


@pytest.mark.parametrize("view", VIEWS)
def test_transfers(device, view):
    assert_array_equal(jax.device_put(VIEWS[view], device), VIEWS[view], strict=True)


def test_an_upload_is_a_copy(device):
    host = X.copy()
    array = jax.device_put(host, device)
    host += 1
    assert_array_equal(array, X)


def test_copies_between_devices():
    array = X
    for device in [*jax.devices("xpu"), jax.devices("cpu")[0], jax.devices("xpu")[0]]:
        array = jax.device_put(array, device)
        assert array.devices() == {device}
    assert_array_equal(array, X)


def test_donation_reuses_the_memory(device):
    array = jax.device_put(X, device)
    address = array.unsafe_buffer_pointer()
    result = jax.jit(lambda x: x + 1, donate_argnums=0)(array)
    assert array.is_deleted() and result.unsafe_buffer_pointer() == address
    assert_array_equal(result, X + 1)


def test_pickling(device):
    assert_array_equal(pickle.loads(pickle.dumps(jax.device_put(X, device))), X)


def test_a_serialized_executable(device):
    x = jax.device_put(X, device)
    serialized = serialize_executable.serialize(jax.jit(lambda x: x + 1).lower(x).compile())
    loaded = serialize_executable.deserialize_and_load(*serialized, backend="xpu", execution_devices=[device])
    assert_array_equal(loaded(x), X + 1)


def test_the_persistent_cache(tmp_path):
    script = """
    events = []
    jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
    print(jax.jit(lambda x: x + 1)(np.float32([1, 2])), "/jax/compilation_cache/cache_hits" in events)
    """
    variables = {"JAX_COMPILATION_CACHE_DIR": tmp_path, "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": 0}
    assert [process.run(script, **variables) for _ in range(2)] == ["[2. 3.] False\n", "[2. 3.] True\n"]


@pytest.mark.parametrize("view", VIEWS)
def test_dlpack_both_ways(device, view):
    array = jax_xpu.from_dlpack(VIEWS[view], device)
    assert array.devices() == {device}
    assert_array_equal(np.from_dlpack(jax_xpu.to_dlpack(array)), VIEWS[view], strict=True)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int32", "float16", "bfloat16", "complex64"])
def test_dlpack_types(device, dtype):
    on_cpu = jax.device_put(X.astype(jnp.dtype(dtype)), jax.devices("cpu")[0])
    back = jax.dlpack.from_dlpack(jax_xpu.to_dlpack(jax_xpu.from_dlpack(on_cpu, device)))
    assert_array_equal(back, on_cpu, strict=True)


def test_dlpack_narrows_64_bits_as_jax_does(device):
    assert_array_equal(jax_xpu.from_dlpack(X.astype(np.float64), device), X, strict=True)


def test_an_export_outlives_its_array_and_is_not_donated(device):
    array = jax.device_put(X, device)
    exported = np.from_dlpack(jax_xpu.to_dlpack(array))
    assert_array_equal(jax.jit(lambda x: x + 1, donate_argnums=0)(array), X + 1)
    assert_array_equal(exported, X)


def test_dlpack_refusals(device):
    with pytest.raises(BufferError, match="int4"):
        jax_xpu.to_dlpack(jax.device_put(np.zeros(2, jnp.int4), device))
    with pytest.raises(TypeError, match="on one xpu device"):
        jax_xpu.to_dlpack(X)
    with pytest.raises(TypeError, match="not list"):
        jax_xpu.from_dlpack([1])


COLLECTIVES = {
    "all_reduce": lambda x: lax.psum(x, "i") + lax.pmax(x, "i") + lax.axis_index("i"),
    "all_gather": lambda x: lax.all_gather(x, "i"),
    "all_to_all": lambda x: lax.all_to_all(x, "i", 0, 1, tiled=True),
    "reduce_scatter": lambda x: lax.psum_scatter(x, "i", tiled=True),
    "collective_permute": lambda x: lax.ppermute(x, "i", [(0, 0)]),
    "permute_to_nobody": lambda x: lax.ppermute(x, "i", []),
}


@pytest.mark.parametrize("name", COLLECTIVES)
def test_maps_over_one_device(device, name):
    def both_maps(device):
        spec = PartitionSpec("i")
        sharded = jax.shard_map(COLLECTIVES[name], mesh=Mesh([device], ("i",)), in_specs=spec, out_specs=spec)
        return jax.pmap(COLLECTIVES[name], "i", devices=[device])(X[:1]), jax.jit(sharded)(X)

    for ours, expected in zip(both_maps(device), both_maps(jax.devices("cpu")[0]), strict=True):
        assert ours.devices() == {device}
        assert_array_equal(ours, expected, strict=True)
