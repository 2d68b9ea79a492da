"""Weights in the forms that checkpoints have. Each form gives a function for the bf16 matrix, and its arguments."""

import jax.numpy as jnp
import numpy as np
from jax import lax

BF16 = jnp.bfloat16
FP4_VALUES = np.arange(16, dtype=np.uint8).view(jnp.float4_e2m1fn).astype(BF16)


def codes(shape, dtype, seed):
    dtype = jnp.dtype(dtype)
    if dtype.name.startswith("float8") or dtype == BF16:
        return (np.random.default_rng(seed).integers(-8, 8, shape) / 2).astype(dtype)
    bits = 4 if dtype == jnp.float4_e2m1fn else jnp.iinfo(dtype).bits
    return np.random.default_rng(seed).integers(0, 1 << bits, shape, f"u{dtype.itemsize}").view(dtype)


def scales(shape, seed):
    """With small whole numbers for rows every sum is exact, and yet a product with a code may need rounding."""
    return np.random.default_rng(seed + 1).choice([0.5, 1, 3, -37], shape).astype(BF16)


def grouped(values, factors):
    columns = values.shape[-1]
    return (values.astype(BF16).reshape(len(factors), -1, columns) * factors[:, None]).reshape(-1, columns)


def by_input(dtype, group=128):
    """As Flax holds a layer: (inputs, outputs)."""
    return lambda k, n, seed=0: (grouped, (codes((k, n), dtype, seed), scales((k // group, n), seed)))


def by_output(dtype, group=128):
    """As Hugging Face holds one: (outputs, inputs)."""

    def matrix(values, factors):
        return (values.astype(BF16).reshape(*factors.shape, -1) * factors[..., None]).reshape(values.shape).T

    return lambda k, n, seed=0: (matrix, (codes((n, k), dtype, seed), scales((n, k // group), seed)))


def by_hand(unpack, dtype="uint8", rows=1, columns=1, group=128):
    def matrix(packed, factors):
        return grouped(unpack(packed), factors)

    return lambda k, n, seed=0: (matrix, (codes((k // rows, n // columns), dtype, seed), scales((k // group, n), seed)))


def pairs(x, axis):
    return jnp.stack([x & 15, x >> 4], axis + 1).reshape((-1, x.shape[1]) if axis == 0 else (len(x), -1))


def eights(x):
    return (x[:, None] >> jnp.arange(0, 32, 4)[:, None] & 15).reshape(-1, x.shape[1]) - 8


def blocks(x):
    x = x.reshape(-1, 16, x.shape[1])
    return jnp.concatenate([x & 15, x >> 4], 1).reshape(-1, x.shape[2])


FORMS = {
    "bf16": lambda k, n, seed=0: (lambda w: w, (codes((k, n), BF16, seed),)),
    "bf16 by output": lambda k, n, seed=0: (lambda w: w.T, (codes((n, k), BF16, seed),)),
    "int8": by_input("int8"),
    "int8 by output": by_output("int8"),
    "int4": by_input("int4"),
    "int4 by output": by_output("int4"),
    "int4 in 32s": by_output("int4", 32),
    "uint2": by_input("uint2"),
    "fp8": by_input("float8_e4m3fn"),
    "fp4": by_input("float4_e2m1fn", 32),
    "nibbles down": by_hand(lambda x: pairs(x, 0).astype(BF16) - 7.5, rows=2),
    "nibbles across": by_hand(lambda x: pairs(x, 1), columns=2),
    "halves": by_hand(lambda x: jnp.concatenate([x & 15, x >> 4]), rows=2),
    "blocks": by_hand(blocks, rows=2, group=32),
    "eights": by_hand(eights, "int32", rows=8),
    "bitcast": by_hand(lambda x: lax.bitcast_convert_type(x, jnp.int4).reshape(len(x), -1), columns=2),
    "table": by_hand(lambda x: jnp.asarray(FP4_VALUES)[pairs(x, 0)], rows=2, group=32),
}
