"""`triton_call`: its arguments, Triton's features and decorators, and JAX's transformations."""

import math
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import triton
import triton.language as tl
from jax import export
from triton.language import abs as magnitude

import jax_xpu
from jax_xpu import triton_call, xpu_kernel
from tests.kernel import triton_kernels as kernels
from tests.kernel.helpers import assert_close, normal, reference

X, Y = normal(150), normal(150, seed=1)
SCALE = tl.constexpr(-1.0)  # `kernels` has another


def add(x, y, **settings):
    def grid(meta):
        return triton.cdiv(meta["count"], meta["BLOCK"])

    return triton_call(x, y, x.size, **({"kernel": kernels.add, "out_shape": x, "grid": grid} | settings))


def increment(x, kernel=kernels.increment, **meta):
    def grid(meta):
        return (triton.cdiv(x.size, meta["BLOCK"]),)

    return triton_call(x, x.size, kernel=kernel, out_shape=x, grid=grid, input_output_aliases={0: 0}, **meta)


def typed(shape, dtype):
    return jax.ShapeDtypeStruct(shape, dtype)


def test_eager_and_jitted(platform):
    assert_close(add(X, Y), X + Y)
    assert_close(jax.jit(lambda x, y: add(x * 2, y) - 1)(X, Y), X * 2 + Y - 1)


def test_empty_arrays_launch_nothing(platform):
    assert add(X[:0], Y[:0]).shape == (0,)


def test_three_dimensional_grid(platform):
    result = triton_call(kernel=kernels.grid_position, out_shape=typed((2, 3, 4), np.int32), grid=(2, 3, 4))
    assert_close(result, np.einsum("i,ijkl", [100, 10, 1], np.indices((2, 3, 4))).astype(np.int32))


@pytest.mark.parametrize(("scale", "shift"), [(0.25, -3), (1, 2**33), (np.float16(1.5), np.uint8(200)), (True, 0.0)])
def test_scalars(scale, shift, on_xpu):
    result = triton_call(X[:64], scale, shift, kernel=kernels.affine, out_shape=X[:64], grid=1, BLOCK=64)
    assert_close(result, X[:64] * np.float32(scale) + np.float32(shift))


def test_negated_values_survive_an_exchange_between_warps(on_xpu):
    result = triton_call(X[:128], kernel=kernels.negated_but_for_the_largest, out_shape=X[:128], grid=1, BLOCK=128)
    assert_close(result, np.where(X[:128] == X[:128].min(), 0, -X[:128]))


def test_funnel_shifts_by_zero(on_xpu):
    n = np.arange(32, dtype=np.uint32)
    x, y = n + 0x12345600, n + 0x8ABCDE00
    left, right = triton_call(x, y, kernel=kernels.funnel_shifts, out_shape=[x, x], grid=1)
    both = x.astype(np.uint64) << 32 | y
    np.testing.assert_array_equal([left, right], np.array([both << n >> 32, both >> n]).astype(np.uint32))


def test_source_holds_all_that_the_kernel_refers_to(on_xpu):
    offset = tl.constexpr(0.5)

    @triton.jit
    def scaled(x, factor=2):
        return x * SCALE * factor

    @triton.jit
    def kernel(x_ptr, unused, out_ptr, FINISH: tl.constexpr, TYPE: tl.constexpr, FLOOR: tl.constexpr = -math.inf):
        block_offsets = kernels.block_offsets(64)
        x = tl.load(x_ptr + block_offsets)
        x = scaled(x) + kernels.scaled(magnitude(x)) + offset + math.pi
        tl.static_assert(unused is None)
        tl.store(out_ptr + block_offsets, FINISH(tl.maximum(x, FLOOR)).to(TYPE))

    x = X[:64]
    result = triton_call(x, None, kernel=kernel, out_shape=x, grid=1, FINISH=kernels.scaled, TYPE=tl.float32)
    assert_close(result, (-2 * x + 3 * abs(x) + 0.5 + math.pi) * 3)


def test_names_and_strings_stay_text(on_xpu):
    @triton.jit
    def größe(x_ptr, out_ptr, NOTE: tl.constexpr):
        tl.store(out_ptr, tl.load(x_ptr) + len(NOTE))

    text = '"""\nraise SystemExit # {0} \\'
    call = jax.vmap(lambda x: triton_call(x, kernel=größe, out_shape=x, grid=1, NOTE=text, name=text))
    assert_close(call(X), X + len(text))


def test_aliased_input_is_left_alone_unless_donated(platform):
    x = jnp.asarray(X)
    assert_close(increment(x, BLOCK=64), X + 1)
    assert_close(x, X)
    assert_close(jax.jit(lambda x: increment(increment(x, BLOCK=64), BLOCK=64) + x)(x), 2 * X + 2)


def test_donated_input_is_updated_in_place(on_xpu):
    x = jnp.asarray(X) + 0
    address = x.unsafe_buffer_pointer()
    result = jax.jit(lambda x: increment(x, BLOCK=64), donate_argnums=0)(x)
    assert_close(result, X + 1)
    assert result.unsafe_buffer_pointer() == address


def test_aliased_output_may_be_a_parameter_too(platform):
    assert_close(add(X, Y, grid=1, input_output_aliases={1: 0}), np.concatenate([X[:64] + Y[:64], Y[64:]]))


@pytest.mark.parametrize("zeroed", [(0, 1), lambda meta: range(meta["BLOCK"] // 32)])
def test_atomics_into_zeroed_outputs(zeroed, platform):
    x = np.arange(256, dtype=np.int32) % 37
    outputs = {"a_sum": typed((), np.int32), "b_max": typed((), np.int32)}
    for _ in range(2):
        result = triton_call(x, kernel=kernels.sum_and_max, out_shape=outputs, grid=4, zeroed_outputs=zeroed, BLOCK=64)
        assert (result["a_sum"], result["b_max"]) == (x.sum(), 36)


@pytest.mark.parametrize("lanes", [16, 32])
def test_block_pointers_and_dot(lanes, on_xpu):
    a, b = normal(21, 40), normal(40, 35)
    settings = {"grid": (2, 3), "threads_per_warp": lanes, "TILE": 16}
    result = triton_call(a, b, 21, 35, 40, kernel=kernels.matmul, out_shape=typed((21, 35), np.float32), **settings)
    assert_close(result, a @ b)


@pytest.mark.parametrize("stages", [1, 2, 3, 4])
def test_masked_loads_keep_their_other_in_a_pipelined_loop(stages, on_xpu):
    a, b = normal(16, 70), normal(70, 16)
    settings = {"grid": 1, "num_stages": stages, "TILE": 16}
    result = triton_call(a, b, 70, kernel=kernels.padded_matmul, out_shape=typed((16, 16), np.float32), **settings)
    assert_close(result, a @ b + 10 * 2 * 3)


@pytest.mark.parametrize("lanes", [16, 32])
def test_scans(lanes, on_xpu):
    x = X[:128]
    sums, decayed = triton_call(x, kernel=kernels.scans, out_shape=(x, x), grid=1, threads_per_warp=lanes, BLOCK=128)
    assert_close(sums, np.cumsum(x))
    assert_close(decayed, np.convolve(x, 0.5 ** np.arange(128))[:128].astype(np.float32))


def test_histogram(on_xpu):
    x = np.random.default_rng(0).integers(0, 32, 512, np.int32)
    settings = {"grid": 4, "zeroed_outputs": [0], "BLOCK": 128, "BINS": 32}
    result = triton_call(x, kernel=kernels.histogram, out_shape=typed((32,), np.int32), **settings)
    np.testing.assert_array_equal(result, np.bincount(x, minlength=32))


@pytest.mark.parametrize("rounding", ["rtne", "rtz"])
def test_rounding_modes(rounding, on_xpu):
    ties = 1 + np.array([1, 3, -0.5], np.float32) * 2**-11
    x = np.concatenate([ties, -ties, normal(58)])
    expected = x.astype(np.float16)
    if rounding == "rtz":
        expected = np.where(abs(expected) > abs(x), np.nextafter(expected, np.float16(0)), expected)
    result = triton_call(x, kernel=kernels.narrow, out_shape=expected, grid=1, BLOCK=64, ROUNDING=rounding)
    np.testing.assert_array_equal(result, expected)


def test_heuristics(on_xpu):
    kernel = triton.heuristics({"BLOCK": lambda args: triton.next_power_of_2(args["columns"])})(kernels.softmax)
    x = normal(3, 50)
    assert_close(triton_call(x, 50, kernel=kernel, out_shape=x, grid=3), reference(jax.nn.softmax, x))


def tuned_increment(**settings):
    configs = [triton.Config({"BLOCK": 32}, num_warps=1), triton.Config({"BLOCK": 64}, num_warps=2)]
    too_large = triton.Config({"BLOCK": 128}, num_warps=4096)
    return triton.autotune([*configs, too_large], key=["count"], **settings)(kernels.increment)


def test_autotuning_updates_in_place_once(platform):
    assert_close(jax.jit(lambda x: increment(x, tuned_increment()), donate_argnums=0)(jnp.asarray(X) + 0), X + 1)


def test_configs_are_pruned_by_keywords_and_by_the_users_function():
    def blocks(kernel, **meta):
        (equation,) = jax.make_jaxpr(lambda x: increment(x, kernel, **meta))(X).eqns
        return [dict(config.constexprs)["BLOCK"] for config in equation.params["kernel"].configs]

    def prune(configs, named, **_):
        return [config for config in configs if named["count"] // config.kwargs["BLOCK"] > 1]

    assert blocks(tuned_increment()) == ["32", "64", "128"]
    assert blocks(tuned_increment(), BLOCK=64) == ["64"]
    assert blocks(tuned_increment(prune_configs_by={"early_config_prune": prune})) == ["32", "64"]


@pytest.mark.parametrize("imports", ["jax_xpu, triton", "triton, jax_xpu"])
def test_autotune_decorates_whichever_is_imported_first(imports):
    script = f"""if True:
        import {imports}
        from tests.kernel.triton_kernels import add
        print(len(triton.autotune([triton.Config({{}})], key=[])(add).configs))"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout == "1\n"


def test_vmap_is_one_launch(on_xpu):
    xs, ys = jnp.asarray(normal(3, 150)), jnp.asarray(normal(2, 150))
    batched = jax.jit(jax.vmap(jax.vmap(add, (0, None)), (None, 0)))
    batched(xs, ys).block_until_ready()
    before = jax_xpu.stats().launches
    assert_close(batched(xs, ys), np.asarray(xs) + np.asarray(ys)[:, None])
    assert jax_xpu.stats().launches == before + 1


def test_vmap_with_an_unbatched_alias_and_another_axis(platform):
    xs = normal(150, 3)
    result = jax.vmap(lambda x: add(x, Y, grid=1, input_output_aliases={1: 0}), 1)(xs)
    assert_close(result, np.concatenate([xs.T[:, :64] + Y[:64], np.tile(Y[64:], (3, 1))], axis=1))


def test_vmap_of_a_kernel_that_uses_every_grid_axis(platform):
    @triton.jit
    def kernel(x_ptr, out_ptr):
        for axis in tl.static_range(3):
            tl.store(out_ptr + axis, tl.load(x_ptr + axis) + tl.num_programs(axis))

    xs = normal(4, 3)
    assert_close(jax.vmap(lambda x: triton_call(x, kernel=kernel, out_shape=x, grid=1))(xs), xs + 1)


def test_gradient_needs_custom_vjp(platform):
    with pytest.raises(NotImplementedError, match=r"add has no derivative.*jax\.custom_vjp"):
        jax.grad(lambda x: add(x, Y).sum())(X)
    double = jax.custom_vjp(lambda x: add(x, x))
    double.defvjp(lambda x: (double(x), None), lambda _, g: (add(g, g),))
    assert_close(jax.grad(lambda x: jnp.sum(double(x) * Y))(X), 2 * Y)


def test_inside_a_polymorphic_kernel(platform):
    @xpu_kernel(shapes=("n", "m"))
    def kernel(x, y):
        shifted = triton_call(y[:1], 2, y.size - x.size, kernel=kernels.affine, out_shape=y[:1], grid=1, BLOCK=1)
        return add(jnp.sin(x), x), shifted

    for n, m in [(150, 3), (1, 9), (64, 64)]:
        assert_close(kernel(X[:n], Y[:m]), (np.sin(X[:n]) + X[:n], Y[:1] * 2 + (m - n)))
    assert_close(jax.vmap(kernel)(X.reshape(2, 75), Y.reshape(2, 75))[0].ravel(), np.sin(X) + X)


def test_inside_a_symbolic_export(platform):
    exported = export.export(jax.jit(add), platforms=[platform])(*export.symbolic_args_specs((X, Y), "n"))
    assert_close(exported.call(X[:70], Y[:70]), X[:70] + Y[:70])
    if platform == "xpu":
        assert_close(jax_xpu.compile(exported)(X, Y), X + Y)


def test_a_fault_in_the_kernel_is_reported_with_its_line(platform):
    with pytest.raises(Exception, match=r"(?s)tl\.arange\(0, BLOCK\).*power of 2"):
        add(X, Y, BLOCK=48).block_until_ready()


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"kernel": np.add}, TypeError, "must be a function decorated with @triton.jit"),
        ({"out_shape": (X, X)}, TypeError, "got an array for the constexpr BLOCK"),
        ({"out_shape": (X, X, X)}, TypeError, "but got 3 arguments followed by 3 outputs"),
        ({"out_shape": ()}, TypeError, "got no value for out_ptr"),
        ({"out_shape": (150,)}, TypeError, "out_shape must hold arrays"),
        ({"out_shape": X.astype(np.complex64)}, TypeError, "Triton has no type for complex64"),
        ({"count": 3}, TypeError, "got count both as a keyword"),
        ({"BLOK": 3, "grid": 1}, TypeError, "got the keyword BLOK"),
        ({"BLOCK": {}, "grid": 1}, TypeError, "The argument BLOCK is a dict"),
        ({"grid": (1, 1, 1, 1)}, ValueError, "grid must have up to three sizes"),
        ({"grid": -1}, ValueError, "each from 0 to"),
        ({"grid": 1.5}, TypeError, "grid must hold integers"),
        ({"input_output_aliases": {2: 0}}, ValueError, "positions of array arguments ([0, 1])"),
        ({"input_output_aliases": {0: 0}, "out_shape": X[:3]}, ValueError, "(f32[150]) and output 0 (f32[3])"),
        ({"zeroed_outputs": [1]}, ValueError, "there are only 1 outputs"),
        ({"num_warps": 3}, ValueError, "num_warps must be a power of two"),
        ({"num_ctas": 2}, NotImplementedError, "no clusters"),
    ],
)
def test_misuse(settings, error, message):
    with pytest.raises(error, match=re.escape(message)):
        jax.eval_shape(lambda x, y: add(x, y, **settings), X, Y)


def test_a_constexpr_cannot_be_symbolic():
    with pytest.raises(TypeError, match="BLOCK is the symbolic size n"):
        xpu_kernel(lambda x: add(x, x, BLOCK=x.size), shapes="n")(X)


@triton.jit
def count_behind(steps, out_ptr):
    count = tl.full((), 0, tl.int32)
    last = count
    for _ in range(steps):
        last = count
        count += 1
    tl.store(out_ptr, last)


def test_a_loop_carries_a_copy_that_starts_equal_to_its_source(on_xpu):
    """Later Tritons than 3.3 would not, left to themselves."""
    assert triton_call(5, kernel=count_behind, out_shape=typed((), "int32"), grid=1) == 4
