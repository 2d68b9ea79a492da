"""Gives a random program random shardings: of its arguments, of values inside it, and of its results."""

import math
import random

import jax
import numpy as np
from jax.extend.core import Literal
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_CONSTRAINED_SHARE = 0.15


def _mesh(rng, devices):
    """Of one or two axes, with the devices in any order."""
    rows = rng.choice([count for count in range(1, len(devices)) if len(devices) % count == 0])
    return Mesh(np.reshape(rng.sample(devices, len(devices)), (rows, -1)), ("x", "y"))


def _sharding(rng, mesh, shape, is_even):
    """Only values inside a program may be split unevenly."""
    axes = [[] for _ in shape]
    for name in rng.sample(mesh.axis_names, 2):
        counts = [math.prod(mesh.shape[each] for each in [*names, name]) for names in axes]
        fitting = [names for names, size, count in zip(axes, shape, counts) if size and not (is_even and size % count)]
        if fitting and rng.random() < 0.85:
            rng.choice(fitting).append(name)
    return NamedSharding(mesh, PartitionSpec(*(tuple(names) or None for names in axes)))


def _constrained(traced, rng, mesh, *arguments):
    values = dict(zip([*traced.jaxpr.constvars, *traced.jaxpr.invars], [*traced.consts, *arguments], strict=True))

    def read(variable):
        return variable.val if isinstance(variable, Literal) else values[variable]

    def split(x):
        return jax.lax.with_sharding_constraint(x, _sharding(rng, mesh, x.shape, is_even=False))

    values.update((variable, split(values[variable])) for variable in traced.jaxpr.invars if rng.random() < 0.7)
    for equation in traced.eqns:
        results = equation.primitive.bind(
            *map(read, equation.invars), **equation.primitive.get_bind_params(equation.params)
        )
        for variable, x in zip(equation.outvars, results if equation.primitive.multiple_results else [results]):
            values[variable] = split(x) if x.dtype != jax.dtypes.float0 and rng.random() < _CONSTRAINED_SHARE else x
    return list(map(read, traced.jaxpr.outvars))


def run_sharded(traced, arguments, devices, seed, donated=()):
    """The results of each device that holds a part of them must agree with the others that hold that part."""
    rng = random.Random(seed)
    mesh = _mesh(rng, list(devices))
    placed = [jax.device_put(x, _sharding(rng, mesh, x.shape, is_even=True)) for x in arguments]
    wanted = [rng.choice([None, _sharding(rng, mesh, x.shape, is_even=True)]) for x in traced.out_avals]
    function = jax.jit(lambda *xs: _constrained(traced, rng, mesh, *xs), out_shardings=wanted, donate_argnums=donated)
    results = function(*placed)
    wholes = [np.asarray(result) for result in results]
    for result, whole in zip(results, wholes, strict=True):
        for shard in result.addressable_shards:
            assert np.asarray(shard.data).tobytes() == whole[shard.index].tobytes(), "two replicas of a result differ"
    return wholes
