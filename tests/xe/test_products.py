"""Each chip's own gemm kernels, emulated. The inputs are whole numbers, so results must be exact."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.reference import differences, normal, run_on_cpu, whole_numbers
from tests.xe.emulated import (
    CHIPS,
    SLOW_CHIPS,
    array_type,
    assert_exact,
    device_of,
    execute,
    launches_of,
    module_of,
    product,
    program_for,
    run,
    slow,
)
from xpu_compiler.pipeline import compile_module
from xpu_compiler.program import Dispatch, walk

MATRIX_BUILT_INS = {"bfloat16": "bf16_bf16_matrix_mad", "float16": "f16_f16_matrix_mad", "int8": "i8_i8_matrix_mad"}
READS = {"2d_block_read", "2d_block_read_transform", "2d_block_read_transpose"}


def inputs(*shapes, dtype="bfloat16"):
    return [whole_numbers(shape, dtype, seed) for seed, shape in enumerate(shapes)]


def assert_product(chip, transposed, m, n, k, dtype="bfloat16", **options):
    """`transposed` is as BLAS spells it."""
    flips = [letter == "T" for letter in transposed]
    shapes = [shape[::-1] if flip else shape for shape, flip in zip(((m, k), (k, n)), flips)]

    def function(*operands):
        return product(*(x.T if flip else x for x, flip in zip(operands, flips)), **options)

    return assert_exact(chip, function, *inputs(*shapes, dtype=dtype))


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("transposed", ["NN", slow("NT"), slow("TN"), "TT"])
def test_all_transpositions_with_ragged_edges(chip, transposed):
    built_ins = assert_product(chip, transposed, 72, 88, 104)
    assert "bf16_bf16_matrix_mad" in built_ins
    if chip != "dg2":
        reads = {"2d_block_read_transpose" if transposed[0] == "T" else "2d_block_read"}
        reads.add("2d_block_read_transpose" if transposed[1] == "T" else "2d_block_read_transform")
        assert built_ins >= {*reads, "2d_block_prefetch", "2d_block_write"}


@pytest.mark.parametrize("chip", SLOW_CHIPS)
@pytest.mark.parametrize("transposed", ["NN", "NT", "TN", "TT"])
@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_other_operand_types(chip, transposed, dtype):
    assert MATRIX_BUILT_INS[dtype] in assert_product(chip, transposed, 80, 112, 144, dtype)


@pytest.mark.parametrize("chip", ["bmg", slow("pvc"), slow("dg2")])
@pytest.mark.parametrize(
    ("transposed", "m", "n", "k"),
    [("NN", 71, 87, 103), slow("TT", 71, 87, 103), slow("NN", 72, 24, 24), slow("NT", 3, 70, 100), slow("TN", 9, 5, 7)],
)
def test_shapes_that_break_the_block_rules_take_plain_loads(chip, transposed, m, n, k):
    built_ins = assert_product(chip, transposed, m, n, k)
    assert "bf16_bf16_matrix_mad" in built_ins and not built_ins & READS


@pytest.mark.parametrize("chip", ["dg2", slow("bmg")])
@pytest.mark.parametrize(
    ("transposed", "dtype"), [("NN", "bfloat16"), slow("TT", "float16"), slow("TN", "int8"), slow("NT", "int8")]
)
def test_operands_that_are_read_often_are_copied_first(chip, transposed, dtype):
    m, n, k = (515, 523, 35) if chip == "bmg" else (203, 213, 197)
    built_ins = assert_product(chip, transposed, m, n, k, dtype)
    assert MATRIX_BUILT_INS[dtype] in built_ins
    assert built_ins >= {"2d_block_read", "2d_block_read_transform"} or chip == "dg2"
    types = array_type(m, k, dtype=dtype), array_type(k, n, dtype=dtype)
    assert [launch.kernel.name for launch in launches_of(program_for(chip, product, *types))] == [
        "gemm_left",
        "gemm_right",
        "gemm",
    ]


@pytest.mark.parametrize("chip", SLOW_CHIPS)
@pytest.mark.parametrize("transposed", ["NN", "NT", "TN"])
def test_tf32_only_where_precision_allows(chip, transposed):
    allowed = assert_product(chip, transposed, 72, 88, 104, "float32", precision="high")
    assert ("tf32_tf32_matrix_mad" in allowed) == (chip != "dg2")


@pytest.mark.parametrize("chip", [slow("bmg"), slow("dg2"), slow("mtl")])
def test_float32_keeps_every_bit_by_default(chip):
    x = normal((72, 104))
    [result], built_ins = run(chip, jnp.matmul, x, np.eye(104, dtype=np.float32))
    assert (result == x).all() and not built_ins


def epilogue(a, b, bias, residual, keep):
    y = product(a, b).astype(a.dtype) + bias + residual
    return y, jnp.where(keep > 0, y, 0).astype(jnp.float32), y > 0, y.T


def convolution(x, kernel):
    numbers = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, kernel, (1, 1), "SAME", None, None, numbers, preferred_element_type="float32")


def layers(x, stack):
    return lax.scan(lambda x, layer: (-x, product(x, layer)), x, stack)[1]


FUSED = {
    "epilogue": (epilogue, (72, 40), (40, 96), (96,), (72, 96), (72, 96)),
    "prologue": (lambda a, b: product(-a, b * 2), (72, 104), (104, 88)),
    "batches": (product, (3, 40, 64), (3, 64, 48)),
    "batches off the alignment": (product, (3, 41, 40), (3, 40, 56)),
    "copied batches": (product, (2, 520, 35), (2, 35, 515)),
    "heads off the alignment": (partial(jnp.einsum, "qhd,khd->hqk"), (40, 3, 40), (48, 3, 40)),
    "slices": (lambda a, b: product(a[3:75, 8:112], b[5:109, 16:104]), (80, 160), (112, 160)),
    "odd slices": (lambda a, b: product(a[:, 1:101], b[:100, 2:90]), (72, 128), (112, 128)),
    "reversed": (lambda a, b: product(a[::-1], b[:, ::-1]), (72, 104), (104, 88)),
    "one row repeated": (lambda a, b: product(jnp.broadcast_to(a, (72, 104)), b), (104,), (104, 88)),
    "padded": (lambda a, b: product(jnp.pad(a, ((1, 7), (8, 0))), b), (64, 96), (104, 88)),
    "layers of a scan": (layers, (136, 640), (3, 640, 144)),
    "split depth": (product, (32, 16392), (16392, 40)),
    "split depth, transposed result": (lambda a, b: (a @ b).T, (32, 16392), (16392, 40)),
    "convolution": (convolution, (2, 20, 20, 32), (3, 3, 32, 64)),
}


@pytest.mark.parametrize("chip", ["bmg", slow("dg2")])
@pytest.mark.parametrize("name", [name if name == "heads off the alignment" else slow(name) for name in FUSED])
def test_fused_work_and_views(chip, name):
    function, *shapes = FUSED[name]
    assert "bf16_bf16_matrix_mad" in assert_exact(chip, function, *inputs(*shapes))


@pytest.mark.parametrize("chip", SLOW_CHIPS)
def test_what_lies_beyond_a_view_is_not_read(chip):
    a, b = (np.full((128, 160), np.nan, jnp.bfloat16) for _ in range(2))
    a[:72, 8:112], b[:104, 8:96] = inputs((72, 104), (104, 88))
    assert_exact(chip, lambda a, b: product(a[:72, 8:112], b[:104, 8:96]), a, b)


@pytest.mark.parametrize("chip", [slow("bmg"), slow("dg2")])
@pytest.mark.parametrize("options", [{"num_warps": 32}, {"threads_per_warp": 32}, {"num_stages": 1}], ids=str)
def test_options_change_no_value(chip, options):
    assert_exact(chip, lambda a, b: product(a.T, b), *inputs((104, 72), (104, 88)), **options)


def symbolic_product():
    m, n, k = jax.export.symbolic_shape("m, n, k")
    return module_of(product, array_type(m, k), array_type(k, n))


@pytest.mark.parametrize("chip", [slow("bmg"), slow("dg2")])
def test_symbolic_sizes_take_the_variant_that_they_may(chip):
    program = compile_module(symbolic_product(), device_of(chip).target)
    for m, n, k in [(5, 48, 64), (77, 32, 32), (40, 48, 16), (33, 47, 65), (1, 1, 1), (260, 272, 32), (257, 259, 5)]:
        operands = inputs((m, k), (k, n))
        assert not differences(execute(chip, program, *operands), run_on_cpu(product, operands), signed_zeros=False)


@pytest.mark.parametrize("chip", ["bmg", "dg2"])
def test_symbolic_sizes_make_few_variants(chip):
    program = compile_module(symbolic_product(), device_of(chip).target)
    [dispatch] = [command for command in walk(program.commands) if isinstance(command, Dispatch)]
    sides = (1, 16, 32, 77, 1024, 1 << 17, 1 << 25)
    rng = np.random.default_rng(0)
    calls = rng.choice(sides, (100, program.symbol_count)).tolist()
    variants = list(map(dispatch.specialize, calls))
    is_deep = [any("_parts" in x.kernel.name or "settled" in x.kernel.source for x in launches_of(y)) for y in variants]
    # A deep product is split, or its sum is compensated.
    assert len({variant.guard for variant, deep in zip(variants, is_deep) if not deep}) <= 8
    assert len({variant.guard for variant in variants}) <= 3 * 8
    uses_blocks = {any("xe.window" in launch.kernel.source for launch in launches_of(x)) for x in variants}
    assert uses_blocks == {False, chip == "bmg"}
