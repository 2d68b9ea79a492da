"""Numbers that are compiled into a user's kernel, though their parameter is no constexpr."""

import jax
import numpy as np
import pytest
import triton
import triton.language as tl
from jax import export

import jax_xpu
from jax_xpu import triton_call

X = np.arange(1, 65, dtype=np.float32)


@triton.jit
def scale(x_ptr, out_ptr, factor=3):
    tl.store(out_ptr, tl.load(x_ptr) * factor.to(tl.float32))


@triton.jit
def uses(n, out_ptr):
    tl.store(out_ptr, n.to(tl.int64) << 2)
    tl.store(out_ptr + 1, -n // 2)
    tl.store(out_ptr + 2, tl.full((), 127, tl.int8) + n)
    tl.store(out_ptr + 3 + tl.arange(0, 1), tl.zeros((1,), n.dtype) + n[None])
    for _ in range(n + 2):
        n += n
    tl.store(out_ptr + 4, n)


@pytest.mark.parametrize("n", [5, 1])
def test_an_argument_of_one_is_like_any_other(n, device):
    with jax.default_device(device):
        result = triton_call(n, kernel=uses, out_shape=np.zeros(5, np.int32), grid=1)
    assert result.tolist() == [4 * n, -(n // 2), 127 + n, n, n << n + 2]


@pytest.mark.parametrize("keywords", [{}, {"factor": 1}, {"factor": True}, {"factor": 0.5}], ids=str)
def test_keywords_defaults_and_booleans_are_tensors_where_they_must_be(keywords, on_xpu):
    result = jax.vmap(lambda x: triton_call(x, kernel=scale, out_shape=x, grid=1, **keywords))(X)
    np.testing.assert_array_equal(result, X * keywords.get("factor", 3))


def test_a_one_can_still_serve_as_a_constexpr(on_xpu):
    @triton.jit
    def kernel(x_ptr, n, out_ptr):
        tl.static_assert(n == 1)
        tl.store(out_ptr + tl.arange(0, n), tl.load(x_ptr + tl.arange(0, n)))

    np.testing.assert_array_equal(jax.vmap(lambda x: triton_call(x, 1, kernel=kernel, out_shape=x, grid=1))(X), X)


def test_a_stride_of_one_still_gives_wide_loads():
    @triton.jit
    def kernel(x_ptr, stride, out_ptr):
        offsets = tl.arange(0, 512)
        tl.store(out_ptr + offsets, tl.load(x_ptr + offsets * stride))

    def loads_vectors(stride):
        call = jax.jit(lambda x: triton_call(x, stride, kernel=kernel, out_shape=x, grid=1))
        exported = export.export(call, platforms=["xpu"])(np.tile(X, 16))
        return "load <4 x" in jax_xpu.compile(exported, target="bmg").kernels[0].asm["llir"]

    assert (loads_vectors(1), loads_vectors(2)) == (True, False)
