"""Meshes over the devices under test. By default they are two of different chips; test_more_devices.py gives more."""

import math

import jax
import numpy as np
import pytest
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jax_xpu._runtime import device_list


def mesh_of(axis_type=AxisType.Auto, **sizes):
    """By default, all devices along `x`."""
    devices = jax.devices("xpu")
    sizes = sizes or {"x": max(len(devices), 2)}
    if (count := math.prod(sizes.values())) > len(devices):
        pytest.skip(f"needs {count} devices")
    return Mesh(np.reshape(devices[:count], tuple(sizes.values())), tuple(sizes), (axis_type,) * len(sizes))


def put(array, mesh, *spec):
    sharding = NamedSharding(mesh, PartitionSpec(*spec))
    if sharding.is_fully_addressable:
        return jax.device_put(array, sharding)
    return jax.make_array_from_callback(array.shape, sharding, array.__getitem__)  # processes may differ in size


def on_each(function, mesh, *stacks):
    """Runs `function` on each device's row of the stacks, and stacks the results."""

    def on_one(*rows):
        return function(*(row[0] for row in rows))[None]

    spec = PartitionSpec(mesh.axis_names)
    mapped = jax.shard_map(on_one, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    return np.asarray(jax.jit(mapped)(*(put(stack, mesh, *spec) for stack in stacks)))


def bytes_received(action):
    """By the first device, from itself and the others."""
    queue = device_list.devices()[0].queue
    before = queue.bytes_received
    jax.block_until_ready(action())
    return queue.bytes_received - before


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)
