"""Each chip's own attention kernels, emulated, and a whole transformer block."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from benchmarks.attention import plain_attention
from benchmarks.kernels import backward
from examples.layers import layer_norm
from tests.reference import differences, normal, run_on_cpu
from tests.runtime import process
from tests.xe.emulated import CHIPS, SLOW_CHIPS, array_type, assert_as_close_as_xla, launches_of, program_for, run, slow
from xpu_compiler.passes import score_means, split_dots
from xpu_compiler.schedules.xe import tiles as xe_tiles


def operands(queries=72, keys=72, depth=64, shared_heads=2, dtype="bfloat16"):
    shapes = [(2, queries, 2, depth), *[(2, keys, shared_heads, depth)] * 2]
    return [normal(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def assert_fused(chip, function, *arguments):
    workloads = {launch.kernel.workload for launch in launches_of(program_for(chip, function, *arguments))}
    assert "attention" in workloads and "gemm" not in workloads
    built_ins = assert_as_close_as_xla(chip, function, *arguments)
    assert any(name.endswith("matrix_mad") for name in built_ins)
    return built_ins


@pytest.mark.parametrize("chip", CHIPS)
def test_causal(chip):
    built_ins = assert_fused(chip, partial(plain_attention, is_causal=True), *operands(150, 150))
    assert chip == "dg2" or built_ins >= {"2d_block_read_transpose", "2d_block_prefetch", "2d_block_write"}


@pytest.mark.parametrize("chip", [slow("bmg"), slow("dg2")])
@pytest.mark.parametrize(
    "shape",
    [{"keys": 200}, {"queries": 1}, {"queries": 5}, {"shared_heads": 1}, {"dtype": "float16"}]
    + [{"depth": depth} for depth in (16, 36, 80, 128)],
    ids=str,
)
def test_other_shapes(chip, shape):
    assert_as_close_as_xla(chip, partial(plain_attention, is_causal=False), *operands(**shape))


@pytest.mark.parametrize("chip", SLOW_CHIPS)
def test_with_a_bias(chip):
    assert_fused(chip, jax.nn.dot_product_attention, *operands(), normal((1, 2, 72, 72), "bfloat16"))


@pytest.mark.parametrize("chip", SLOW_CHIPS)
@pytest.mark.parametrize("attention", [plain_attention, jax.nn.dot_product_attention], ids=["plain", "nn"])
def test_gradients(chip, attention):
    q, k, v = operands(150, 150)
    assert_fused(chip, backward(partial(attention, is_causal=True)), normal(q.shape, q.dtype, 3), q, k, v)


@pytest.mark.parametrize("chip", SLOW_CHIPS)
def test_gradients_with_the_mean_of_the_forward_pass(monkeypatch, chip):
    monkeypatch.setattr(score_means, "_gains", lambda *_: True)
    q, k, v = operands(150, 150)
    assert_fused(chip, backward(partial(plain_attention, is_causal=True)), normal(q.shape, q.dtype, 3), q, k, v)


@pytest.mark.slow
@pytest.mark.parametrize("depth", [64, 128])
def test_the_spare_tile_of_a_gradient(monkeypatch, depth):
    choices = xe_tiles._for_gradient
    monkeypatch.setattr(xe_tiles, "_for_gradient", lambda *arguments: choices(*arguments)[-1:])
    q, k, v = operands(150, 150, depth)
    assert_fused("bmg", backward(partial(plain_attention, is_causal=True)), normal(q.shape, q.dtype, 3), q, k, v)


@pytest.mark.slow
@pytest.mark.parametrize(("chip", "precision", "tolerance"), [("bmg", "tensorfloat32", 1e-2), ("dg2", None, 1e-5)])
def test_float32_gradients_in_slices(chip, precision, tolerance):
    function, arguments = backward(partial(plain_attention, is_causal=True)), operands(depth=80, dtype="float32")
    arguments = [normal(arguments[0].shape, seed=3), *arguments]
    with jax.default_matmul_precision(precision):
        results, _ = run(chip, function, *arguments)
    assert not differences(results, run_on_cpu(function, arguments), atol=tolerance)


@pytest.mark.parametrize("chip", [slow("bmg"), slow("dg2"), slow("mtl")])
def test_float32(chip):
    function, arguments = partial(plain_attention, is_causal=True), operands(dtype="float32")
    results, built_ins = run(chip, function, *arguments)
    assert not built_ins and not differences(results, run_on_cpu(function, arguments), atol=1e-5)


@pytest.mark.parametrize(
    ("depth", "has_gradient"), [(64, False), slow(64, True), slow(128, False), slow(40, True)], ids=str
)
def test_float32_in_parts_is_as_exact(monkeypatch, depth, has_gradient):
    monkeypatch.setattr(split_dots, "_attention_gains", lambda *_: True)
    function, arguments = partial(plain_attention, is_causal=True), operands(depth=depth, dtype="float32")
    if has_gradient:
        function, arguments = backward(function), [normal(arguments[0].shape, seed=3), *arguments]
    results, built_ins = run("bmg", function, *arguments)
    assert any(name.endswith("matrix_mad") for name in built_ins)
    with jax.enable_x64():
        exact = jax.tree.leaves(run_on_cpu(function, [x.astype("float64") for x in arguments]))
    for ours, theirs, wanted in zip(results, jax.tree.leaves(run_on_cpu(function, arguments)), exact, strict=True):
        assert np.linalg.norm(ours - wanted) <= 1.5 * np.linalg.norm(theirs - wanted)


@pytest.mark.parametrize(("queries", "wanted"), [(1024, "*bf16"), (8, "*fp32")])
def test_float32_keys_are_split_only_if_many_queries_read_them(queries, wanted):
    q, k = array_type(4, queries, 8, 64, dtype="float32"), array_type(4, 1024, 8, 64, dtype="float32")
    launches = launches_of(program_for("bmg", partial(plain_attention, is_causal=False), q, k, k))
    assert {x.type for x in launches[-1].kernel.parameters if x.name.startswith("x")} == {wanted}


def transformer_block(x, qkv, out, up, down, scale, bias):
    q, k, v = jnp.split((layer_norm(x, scale, bias) @ qkv).reshape(*x.shape[:2], -1, 64), 3, axis=2)
    x += plain_attention(q, k, v, is_causal=True).reshape(x.shape) @ out
    return x + jax.nn.gelu(layer_norm(x, scale, bias) @ up) @ down


def block_arguments(width=128):
    shapes = [(width, 3 * width), (width, width), (width, 4 * width), (4 * width, width)]
    weights = [(normal(shape, seed=seed) * shape[0] ** -0.5).astype(jnp.bfloat16) for seed, shape in enumerate(shapes)]
    return normal((2, 72, width), "bfloat16"), *weights, *(normal((width,), "bfloat16", seed) for seed in (5, 6))


@pytest.mark.parametrize("chip", SLOW_CHIPS)
def test_a_transformer_block_and_its_gradients(chip):
    x, *weights = block_arguments()
    assert_as_close_as_xla(chip, transformer_block, x, *weights)
    assert_as_close_as_xla(chip, backward(transformer_block), normal(x.shape, x.dtype, 7), x, *weights)


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["bmg", "pvc", "dg2"])
def test_a_transformer_block_under_jit(chip):
    script = """
        from tests.reference import run, run_on_cpu
        from tests.xe.test_attention import block_arguments, transformer_block
        arguments = block_arguments()
        exact = run_on_cpu(transformer_block, [x.astype("float32") for x in arguments])
        for result in run(transformer_block, arguments, jax.devices()[0]), run_on_cpu(transformer_block, arguments):
            print(np.abs(result.astype("float32") - exact).max())
    """
    ours, theirs = map(float, process.run(script, JAX_XPU_DEVICES=f"emulate:{chip}").split())
    assert ours <= 2 * theirs


def decode(q, k, v, table, lengths):
    k, v = (x[table].reshape(len(q), -1, *x.shape[2:]) for x in (k, v))
    return jax.nn.dot_product_attention(q, k, v, key_value_seq_lengths=lengths)


def decode_repeating(q, k, v, position):
    k, v = (jnp.repeat(x, q.shape[2] // x.shape[2], axis=2) for x in (k, v))
    is_live = jnp.arange(k.shape[1]) <= position + jnp.arange(q.shape[1])[:, None]
    scores = jnp.where(is_live, jnp.einsum("bqhd,bkhd->bhqk", q, k) / 8, -jnp.inf)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), v)


@pytest.mark.parametrize("chip", [slow("bmg"), slow("dg2")])
@pytest.mark.parametrize(("queries", "heads", "position"), [(1, 2, 0), (1, 6, 650), (3, 6, 318)])
def test_decoding(chip, queries, heads, position):
    _, k, v = operands(keys=701)
    assert_fused(chip, decode_repeating, normal((2, queries, heads, 64), "bfloat16"), k, v, np.int32(position))


@pytest.mark.parametrize("chip", [slow("bmg"), slow("dg2")])
@pytest.mark.parametrize("page", [16, 64, 24])
def test_a_paged_cache(chip, page):
    k, v = normal((2, 50, page, 2, 64), "bfloat16")
    table = np.random.default_rng(0).integers(-50, 50, (3, 600 // page), "int32")
    assert_fused(chip, decode, normal((3, 1, 4, 64), "bfloat16"), k, v, table, np.int32([1, 0, 555]))


@pytest.mark.slow
@pytest.mark.parametrize("window", [None, (200, 0)])
def test_tiles_with_and_without_a_mask(window):
    def function(cotangent, q, k, v, lengths):
        attention = partial(jax.nn.dot_product_attention, is_causal=True, local_window_size=window)
        return attention(q, k, v, key_value_seq_lengths=lengths), backward(attention)(cotangent, q, k, v)

    assert_fused("bmg", function, *normal((4, 2, 530, 2, 32), "bfloat16"), np.int32([530, 290]))


@pytest.mark.parametrize("chip", [slow("bmg"), slow("dg2")])
def test_long_packed_sequences_and_their_gradients(chip):
    def function(cotangent, q, k, v, ids):
        attention = partial(jax.nn.dot_product_attention, mask=ids[:, None] == ids, is_causal=True)
        return attention(q, k, v), backward(attention)(cotangent, q, k, v)

    assert_fused(chip, function, *normal((4, 1, 530, 2, 32), "bfloat16"), np.arange(530, dtype="int32") // 300)
