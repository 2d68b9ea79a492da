"""`triton_call` on kernels and calls as they are written for Triton 3.6 and jax-triton 0.4."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import triton
import triton.language as tl

from jax_xpu import triton_call
from jax_xpu._runtime.kernel_loading import builder
from tests.reference import assert_gives, differences, distinct, whole_numbers
from tests.xe.emulated import array_type, launches_of, program_for, run
from xpu_compiler.target import named_target

X = distinct((8,))
HAS_DESCRIPTORS = hasattr(tl, "make_tensor_descriptor")


@triton.jit
def _matrix(pointer, rows, columns, BLOCK: tl.constexpr):
    if isinstance(pointer, tl.tensor_descriptor):
        return pointer
    else:
        return tl.make_tensor_descriptor(
            pointer, shape=[rows, columns], strides=[columns, 1], block_shape=[BLOCK, BLOCK]
        )


@triton.jit
def product_kernel(a_ptr, b_ptr, m, n, k, c_ptr, BLOCK: tl.constexpr):
    a, b = _matrix(a_ptr, m, k, BLOCK), _matrix(_matrix(b_ptr, n, k, BLOCK), 0, 0, BLOCK)
    row, column = tl.program_id(0) * BLOCK, tl.program_id(1) * BLOCK
    total = tl.zeros(a.block_shape, tl.float32)
    for step in tl.range(0, tl.cdiv(a.shape[1], BLOCK), warp_specialize=True, disable_licm=True):
        depth = step * BLOCK  # 3.7 gives block loads only to a column that is spelt as a product
        total = tl.dot(a.load([row, depth]), tl.load_tensor_descriptor(b, [column, depth]).T, total)
    _matrix(c_ptr, m, n, BLOCK).store([row, column], total)


def product(a, b, block=32):
    (m, k), n = a.shape, b.shape[0]
    result, grid = jax.ShapeDtypeStruct((m, n), "float32"), (triton.cdiv(m, block), triton.cdiv(n, block))
    return triton_call(a, b, m, n, k, kernel=product_kernel, out_type=result, grid=grid, BLOCK=block, waves_per_eu=2)


A, B = whole_numbers((40, 80), "float16"), whole_numbers((48, 80), "float16", seed=1)
C = A.astype("float32") @ B.T.astype("float32")


@pytest.mark.slow_when_emulated
def test_a_ragged_product_through_descriptors(device):
    assert_gives(device, lambda a, b: product(a, b, block=16), (A, B), C, signed_zeros=False)


@pytest.mark.slow
def test_a_product_through_descriptors_on_arc_b():
    results, built_ins = run("bmg", product, A, B)
    assert not differences(results, [C], signed_zeros=False)
    assert "f16_f16_matrix_mad" in built_ins
    assert ("2d_block_read" in built_ins) == HAS_DESCRIPTORS


@triton.jit
def window_kernel(x_ptr, first, out_ptr):
    x = tl.make_tensor_descriptor(x_ptr + first, [2, 3, 20], [96, 32, 1], [2, 4, 32], padding_option="nan")
    rows = tl.make_tensor_descriptor(x_ptr + first, [8, 20], [24, 1], [16, 32])
    tl.make_tensor_descriptor(out_ptr, [2, 4, 32], [128, 32, 1], [2, 4, 32]).store([0, 0, 0], x.load([1, -1, 4]))
    identity = (tl.arange(0, 16)[:, None] == tl.arange(0, 16)[None, :]).to(tl.float16)
    out = tl.make_tensor_descriptor(out_ptr + 264, [16, 32], [32, 1], [16, 32])
    out.store([0, 0], tl.dot(identity, rows.load([-2, -8])).to(out.dtype))


def windows(x):
    return triton_call(
        x, 8, kernel=window_kernel, out_type=array_type(776, dtype="float16"), grid=1, zeroed_outputs=[0]
    )


def expected_windows(x):
    cube, matrix = np.full((2, 4, 32), np.nan, x.dtype), np.zeros((16, 32), x.dtype)
    cube[0, 1:, :16], matrix[2:10, 8:28] = x[8:].reshape(2, 3, 32)[1, :, 4:20], x[8:].reshape(8, 24)[:, :20]
    return np.concatenate([cube.ravel(), np.zeros(8, x.dtype), matrix.ravel()])


@pytest.mark.slow
def test_descriptors_pad_what_lies_outside(device):
    x = distinct((200,), "float16")
    assert_gives(device, windows, [x], expected_windows(x))


@pytest.mark.slow
@pytest.mark.skipif(HAS_DESCRIPTORS, reason="Triton's own widen such a matrix past its pitch, and the emulator says so")
def test_descriptors_need_less_alignment_than_block_loads():
    x = distinct((200,), "float16")
    assert not differences(run("bmg", windows, x)[0], [expected_windows(x)])


def test_a_product_is_a_loop_on_the_cpu_device():
    (launch,) = launches_of(program_for("cpu", lambda a: product(a, a, block=64), array_type(64, 64, dtype="float16")))
    llir = builder().stages(launch.kernel, named_target("cpu"))["llir"]
    assert 0 < llir.count("call float @llvm.fmuladd") <= 64


@triton.jit
def affine_kernel(x_ptr, scale_ptr, out_ptr, bias_ptr, ORDER: tl.constexpr = ((0, 1), (8,))):
    lanes = tl.arange(ORDER[0][0], ORDER[1][0])
    x = tl.load(x_ptr + lanes) * ORDER[0][1]
    if scale_ptr is not None:
        x *= tl.load(scale_ptr + lanes)
    if bias_ptr is not None:
        x += tl.load(bias_ptr + lanes)
    tl.store(out_ptr + lanes, x)


def test_arrays_absent_pointers_and_nested_tuples_by_keyword(device):
    def function(x, bias):
        call = {"kernel": affine_kernel, "out_type": jax.typeof(x), "grid": 1, "backend_options": {"num_warps": 1}}
        return triton_call(bias_ptr=bias, x_ptr=x, scale_ptr=None, ORDER=((0, 3), (8,)), **call)

    assert_gives(device, function, (X, X[::-1]), 3 * X + X[::-1])


@triton.jit
def tuple_kernel(SHAPE: tl.constexpr, arrays, out_ptr):
    count, _ = SHAPE
    lanes = tl.arange(0, SHAPE[0]) % count + tl.zeros(SHAPE[:1], tl.int32)
    tl.store(out_ptr + lanes, tl.load(arrays[0] + lanes) + tl.load(arrays[1][0] + lanes) * arrays[1][1])


@pytest.mark.slow_when_emulated
def test_tuples_stay_whole_with_out_type(device):
    def function(x, y):
        return triton_call((8, 2), (x, (y, 0.5)), kernel=tuple_kernel, out_type=x, grid=1)

    xs = distinct((3, 8))
    assert_gives(device, jax.vmap(function, (0, None)), (xs, X), xs + X / 2)


class Scaled(NamedTuple):
    pointer: object
    scale: object


@triton.jit
def fields_kernel(x, out_ptr):
    lanes = tl.arange(0, 8)
    tl.store(out_ptr + lanes, tl.load(x.pointer + lanes) * x.scale)


@pytest.mark.slow_when_emulated
def test_named_tuples_keep_their_fields(device):
    def function(x):
        return triton_call(Scaled(x, 0.5), kernel=fields_kernel, out_type=x, grid=1)

    assert_gives(device, function, [X], X / 2)


@triton.jit
def annotated_kernel(wide: tl.float64, whole: tl.float32, out_ptr):
    tl.store(out_ptr, wide)
    tl.store(out_ptr + 1, whole.to(tl.int32, bitcast=True))


@pytest.mark.slow_when_emulated
def test_a_scalar_takes_the_float_type_of_its_annotation(device_for):
    with jax.enable_x64(True), jax.default_device(device_for("float64")):
        result = triton_call(0.1, 2, kernel=annotated_kernel, out_type=array_type(2, dtype="float64"), grid=1)
        np.testing.assert_array_equal(result, [0.1, np.float32(2).view("int32")])


def test_results_vary_in_shard_map_as_the_arguments_do():
    def local(shared, own):
        return triton_call(shared, own, kernel=affine_kernel, out_type=own, grid=1, bias_ptr=None)

    def trace(out_specs):
        mesh, specs = (
            jax.sharding.AbstractMesh((2,), ("rows",), (jax.sharding.AxisType.Auto,)),
            (jax.P(), jax.P("rows")),
        )
        return jax.eval_shape(jax.shard_map(local, mesh=mesh, in_specs=specs, out_specs=out_specs), X, np.tile(X, 2))

    assert trace(jax.P("rows")).shape == (16,)
    with pytest.raises(ValueError, match="replication"):
        trace(jax.P())


@triton.jit
def exchange_kernel(total_ptr, x_ptr, old_ptr):
    lanes = tl.arange(0, 8)
    old = tl.load(total_ptr + lanes)
    tl.store(old_ptr + lanes, old)
    tl.debug_barrier()
    tl.store(total_ptr + lanes, old + tl.load(x_ptr + lanes))


@pytest.mark.slow_when_emulated
def test_refs_are_written_in_place(device):
    def add(total, x):
        return triton_call(total, x, kernel=exchange_kernel, out_type=x, grid=1)

    with jax.default_device(device):
        total = jax.new_ref(jnp.ones(8))
        np.testing.assert_array_equal(add(total, X), np.ones(8))
        np.testing.assert_array_equal(jax.jit(add)(total, X), X + 1)
        np.testing.assert_array_equal(total[...], 2 * X + 1)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda ref: {"out_shape": X}, TypeError, "either out_type or"),
        (lambda ref: {"out_type": None}, TypeError, "either out_type or"),
        (lambda ref: {"x_ptr": ref}, ValueError, "one ref for two"),
        (lambda ref: {"x_ptr": ref.at[:4]}, NotImplementedError, "view of a ref"),
        (lambda ref: {"input_output_aliases": {0: 0}}, ValueError, "names a ref"),
        (lambda ref: {"has_side_effect": True}, NotImplementedError, "jax.Ref"),
        (lambda ref: {"backend_options": {"num_warp": 2}}, ValueError, "num_warp"),
        (lambda ref: {"backend_options": {"num_warps": 2}, "num_warps": 2}, ValueError, "both"),
        (lambda ref: {"zeroed_outputs": [1]}, ValueError, "only 1 outputs"),
        (lambda ref: {"x_ptr": (X, {"x); (": X})}, TypeError, "x_ptr holds a dict"),
        (lambda ref: {"y_ptr": X}, TypeError, "y_ptr"),
    ],
)
def test_bad_calls(change, error, message):
    def function():
        ref = jax.new_ref(jnp.ones(8))
        triton_call(ref, **{"kernel": exchange_kernel, "x_ptr": X, "out_type": X, "grid": 1} | change(ref))

    with pytest.raises(error, match=message):
        jax.eval_shape(function)
