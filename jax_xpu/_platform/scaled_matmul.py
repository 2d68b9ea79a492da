"""`jax.nn.scaled_matmul`, which JAX lowers only for other makers' GPUs, as a product of operands times their scales."""

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from jax_xpu import _jax_internals

_BF16_DIGITS = 8


def _digits(x: jax.Array) -> int:
    """Those that it adds to a product. A power of two adds none."""
    if jnp.issubdtype(x.dtype, jnp.floating):
        return int(jnp.finfo(x.dtype).nmant and jnp.finfo(x.dtype).nmant + 1)
    return jax.dtypes.itemsize_bits(x.dtype)


def _scaled(x: jax.Array, scales: jax.Array, dtype: DTypeLike) -> jax.Array:
    if scales.shape[-1] == 0 or x.shape[-1] % scales.shape[-1]:
        raise ValueError(
            f"scaled_matmul got {scales.shape[-1]} scales for rows of {x.shape[-1]} elements. "
            "Give one scale for each block, with blocks of equal length."
        )
    blocks = x.astype(dtype).reshape(*scales.shape, x.shape[-1] // scales.shape[-1])
    return (blocks * scales.astype(dtype)[..., None]).reshape(x.shape)


def _product(
    a: jax.Array, b: jax.Array, a_scales: jax.Array, b_scales: jax.Array, *, preferred_element_type: DTypeLike
) -> list[jax.Array]:
    # In the MX and NVFP4 formats, bf16 holds an element times its scale exactly.
    is_short = max(_digits(a) + _digits(a_scales), _digits(b) + _digits(b_scales)) <= _BF16_DIGITS
    wide = jnp.float64 if jnp.float64 in (a.dtype, b.dtype) else jnp.float32
    lhs, rhs = (_scaled(*pair, jnp.bfloat16 if is_short else wide) for pair in ((a, a_scales), (b, b_scales)))
    return [jnp.einsum("bmk,bnk->bmn", lhs, rhs, preferred_element_type=wide).astype(preferred_element_type)]


lower_scaled_matmul = _jax_internals.lowering_of(_product, multiple_results=True)
