"""Compares programs on an `xpu` device with JAX's CPU backend, and makes their inputs."""

import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jax_xpu._runtime import device_list

FLOATS = ("float32", "float16", "bfloat16")
INTEGERS = ("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64")


def is_float(dtype):
    return jnp.issubdtype(dtype, jnp.floating)


def has_float64(device):
    return device_list.devices()[device.id].target.has_fp64


def run(function, arguments, device, **jit_options):
    """The results as NumPy arrays. Arguments are copied, so they may be donated."""
    with jax.default_device(device):
        results = jax.jit(function, **jit_options)(*jax.device_put(jax.tree.map(np.array, arguments), device))
    assert all(leaf.devices() == {device} for leaf in jax.tree.leaves(results))
    return jax.tree.map(np.asarray, results)


def run_on_cpu(function, arguments, **xla_options):
    # By default XLA may skip the rounding that a 16-bit program asks for.
    options = {"xla_allow_excess_precision": False, **xla_options}
    return run(function, arguments, jax.devices("cpu")[0], compiler_options=options)


def mismatches(actual, expected, ulps=0, atol=0.0, signed_zeros=True):
    """Which elements differ. NaN equals NaN, and since XLA:CPU flushes subnormals, they equal zero."""
    if not is_float(expected.dtype):
        return actual != expected
    info = jnp.finfo(expected.dtype)
    tiny = float(info.smallest_subnormal * ulps if expected.dtype == np.float16 else info.tiny)
    with np.errstate(all="ignore"):
        a, e = actual.astype(np.float64), expected.astype(np.float64)
        close = np.isfinite(e) & (abs(a - e) <= ulps * float(info.eps) * abs(e) + atol + tiny)
    wrong_sign = signed_zeros & (a == 0) & (e == 0) & (np.signbit(a) != np.signbit(e))
    return ~((a == e) | close | (np.isnan(a) & np.isnan(e))) | wrong_sign


def differences(actual, expected, arguments=(), **tolerance):
    """A line for each result that differs."""
    lines = []
    for (path, want), got in zip(jax.tree.leaves_with_path(expected), jax.tree.leaves(actual), strict=True):
        name, want = f"result{jax.tree_util.keystr(path)}", np.asarray(want)
        if (got.shape, got.dtype) != (want.shape, want.dtype):
            lines.append(f"{name}: {got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}")
            continue
        wrong = np.argwhere(mismatches(got, want, **tolerance)).tolist()
        examples = []
        for index in map(tuple, wrong[:3]):
            inputs = [str(x[index]) for x in jax.tree.leaves(arguments) if np.shape(x) == want.shape != ()]
            examples.append(f"at {list(index)} {got[index]}, not {want[index]} (inputs there: {', '.join(inputs)})")
        if wrong:
            lines.append(f"{name}: {len(wrong)} of {want.size} differ: {'; '.join(examples)}")
    return lines


def assert_gives(device, function, arguments, expected, **tolerance):
    with jax.enable_x64(_needs_64_bits((arguments, expected))):
        lines = differences(run(function, arguments, device), expected, arguments, **tolerance)
    assert not lines, "\n".join(lines)


def assert_matches_cpu(device, function, *arguments, **tolerance):
    """With no tolerance given, the results must be equal."""
    with jax.enable_x64(_needs_64_bits(arguments)):
        expected = run_on_cpu(function, arguments)
    assert_gives(device, function, arguments, expected, **tolerance)


def _needs_64_bits(arrays):
    return any(np.asarray(x).dtype.name in ("int64", "uint64", "float64") for x in jax.tree.leaves(arrays))


def whole_numbers(shape, dtype, seed=0, limit=3):
    """Small integers: their sums and products are exact in any order, so results can be compared for equality."""
    dtype = jnp.dtype(dtype)
    low, high = (0, 1) if dtype == np.bool_ else (0 if dtype.kind == "u" else -limit, limit)
    return np.random.default_rng(seed).integers(low, high, shape, endpoint=True).astype(dtype)


def distinct(shape, dtype="float32"):
    """Values that tell which element went where, as far as the type allows."""
    if dtype == "bool":
        return whole_numbers(shape, dtype)
    values = np.arange(1, math.prod(shape) + 1).reshape(shape)
    return (values if jnp.dtype(dtype).itemsize >= 4 else values % 251).astype(jnp.dtype(dtype))


def normal(shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(jnp.dtype(dtype))


def edge_values(dtype):
    dtype = jnp.dtype(dtype)
    if dtype == np.bool_:
        return np.array([False, True])
    if is_float(dtype):
        info = jnp.finfo(dtype)
        magnitudes = [0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 1e-3, 100.0, float(info.tiny), float(info.max), np.inf]
        return np.array([*magnitudes, *(-m for m in magnitudes), np.nan]).astype(dtype)
    info = np.iinfo(dtype)
    values = (info.min, info.min + 1, -7, -2, -1, 0, 1, 2, 3, 7, info.bits - 1, info.bits, info.max - 1, info.max)
    return np.array([value for value in values if value >= info.min], dtype)


def operands(dtype, count=1, size=1031):
    """`count` vectors that hold every combination of edge values, and then random ones up to an odd size."""
    dtype = jnp.dtype(dtype)
    edges = np.array(list(itertools.product(edge_values(dtype), repeat=count)), dtype).T
    rng, shape = np.random.default_rng(count), (count, size - edges.shape[1])
    if is_float(dtype):
        rest = (rng.standard_normal(shape) * rng.choice([0.1, 1, 10], shape)).astype(dtype)
    elif dtype == np.bool_:
        rest = whole_numbers(shape, dtype)
    else:
        info = np.iinfo(dtype)
        rest = rng.integers(info.min, info.max, shape, dtype) >> rng.integers(0, info.bits, shape, dtype)
    return tuple(np.concatenate([edges, rest], axis=1))
