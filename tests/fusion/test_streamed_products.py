"""Products with few rows or with quantised weights."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.drivers.conformance import intel_release
from tests.fusion.kernels import launches
from tests.fusion.quantised import BF16, FORMS, codes, grouped, scales
from tests.reference import assert_matches_cpu, whole_numbers
from tests.xe.emulated import array_type, assert_exact, product, program_for, slow
from tools import xe_report
from xpu_compiler.program import Allocate, Launch, walk
from xpu_compiler.target import named_target

DEPTH, COLUMNS = 512, 288


def applied(form, rows, depth=DEPTH, columns=COLUMNS):
    matrix, stored = FORMS[form](depth, columns)
    return lambda x, *stored: product(x, matrix(*stored)), whole_numbers((rows, depth), BF16), *stored


@pytest.mark.parametrize("form", FORMS)
def test_weights_are_read_once_and_never_written(form):
    function, _, *stored = applied(form, 1, 2048, 1024)
    for chip, rows in (("bmg", 1), ("bmg", 37), ("lnl", 8), ("dg2", 2), ("mtl", 1)):
        commands = list(walk(program_for(chip, function, array_type(rows, 2048), *stored).commands))
        assert max(x.nbytes for x in commands if isinstance(x, Allocate)) < 2048 * 1024 * 2
        assert sum(isinstance(x, Launch) and x.kernel.source.count("for k_start") for x in commands) == 1


def test_very_many_rows_decode_their_weights_first():
    names = [launch.kernel.name for launch in launches(*applied("int4", 4096, 2048, 1024))]
    assert [name.partition("_")[0] for name in names] == ["elementwise", "gemm"]


@pytest.mark.parametrize("form", [x if x in ("int4", "nibbles down") else slow(x) for x in FORMS])
def test_one_row(device, form):
    assert_matches_cpu(device, *applied(form, 1), signed_zeros=False)


@pytest.mark.parametrize(
    ("chip", "form", "rows"),
    [
        ("bmg", "int4 by output", 3),
        *(slow("bmg", form, 1) for form in FORMS),
        *(slow("bmg", form, 41) for form in ("int4", "int8 by output", "bf16")),
        *(slow(chip, form, rows) for chip in ("lnl", "dg2") for form in ("int4", "int4 by output") for rows in (1, 9)),
    ],
)
def test_on_the_matrix_unit(chip, form, rows):
    built_ins = assert_exact(chip, *applied(form, rows))
    assert "bf16_bf16_matrix_mad" in built_ins or (rows == 1 and (chip == "dg2" or form.startswith("bf16")))
    if chip != "dg2" and form == "int4 by output":
        assert "2d_block_read_transpose" in built_ins


def layer(form):
    """Three products of one input, and a gated pair."""
    sizes = [(DEPTH, 512), (DEPTH, 256), (DEPTH, 256), (512, 272), (512, 272)]
    matrices, stored = zip(*(FORMS[form](*size, seed) for seed, size in enumerate(sizes)))

    def function(x, stored):
        q, k, v, gate, up = (matrix(*each) for matrix, each in zip(matrices, stored))
        h = jnp.sign(x @ q)
        return x @ k, x @ v, jnp.maximum(h @ gate, 0) * (h @ up)

    return function, stored


@pytest.mark.parametrize("form", ["bf16", "int4", "int8 by output"])
def test_products_of_one_input_share_a_launch(form):
    function, stored = layer(form)
    kernels = [launch.kernel for launch in launches(function, array_type(4, DEPTH), stored)]
    assert sum("for k_start" in kernel.source for kernel in kernels) == 2


@pytest.mark.slow
@pytest.mark.parametrize("form", ["int4", "int4 by output", "bf16", "bf16 by output"])
def test_products_that_share_a_launch_keep_their_block_loads(form):
    intel_release("newest")
    function, stored = layer(form)
    shared = next(x.kernel for x in launches(function, array_type(4, DEPTH), stored) if "first_2" in x.kernel.source)
    assert not list(xe_report.faults(shared, named_target("bmg")))


@pytest.mark.parametrize(("chip", "form"), [("generic", "int8"), slow("bmg", "int4"), slow("bmg", "bf16 by output")])
def test_values_of_products_that_share_a_launch(chip, form):
    function, stored = layer(form)
    assert_exact(chip, function, whole_numbers((1 if chip == "generic" else 5, DEPTH), BF16), stored)


def test_updates_share_a_launch_with_the_work_beside_them(device):
    def function(keys, values, k, v, q, position):
        keys = lax.dynamic_update_slice_in_dim(keys, jnp.roll(k, 3, -1) * 2, position, 0)
        return keys, lax.dynamic_update_slice_in_dim(values, v, position, 0), q * q - 1

    shapes = [(9, 300), (9, 200), (1, 300), (2, 200), (7, 150)]
    arguments = [*(whole_numbers(shape, BF16, seed) for seed, shape in enumerate(shapes)), np.int32(4)]
    assert len(launches(function, *arguments)) == 1
    assert_matches_cpu(device, function, *arguments)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w, s: product(grouped(w[0], s[0]).T, x.T),
        slow(lambda x, w, s: lax.scan(lambda _, each: (_, product(x, grouped(*each))), 0, (w, s))[1]),
        slow(lambda x, w, s: jax.vmap(lambda w, s: product(x, grouped(w, s)))(w, s)),
        slow(lambda x, w, s: lax.dot(x, w[1].astype("int8"), preferred_element_type="float32") * s[0, 0]),
        slow(lambda x, w, s: product(x, (w[1].astype("int8").astype("uint8") - 3).astype(BF16))),
        slow(lambda x, w, s: product(x, w[1].astype(BF16) + 255)),
        slow(lambda x, w, s: product(x, grouped(w[1], s[1])[:, 3:-7])),
        slow(lambda x, w, s: product(x, jnp.tril(grouped(w[1], s[1])))),
        slow(lambda x, w, s: x.astype("float32") @ (w[0].astype("float32") * s[0, 0])),
    ],
    ids=["on the left", "scanned", "batched", "mixed", "wrapping", "rounding", "odd slice", "masked", "float32"],
)
@pytest.mark.parametrize(("chip", "rows"), [("generic", 1), slow("bmg", 2)])
def test_other_spellings(chip, rows, function):
    stored = codes((2, DEPTH, COLUMNS), "int4", 0), scales((2, DEPTH // 128, COLUMNS), 0)
    assert_exact(chip, function, whole_numbers((rows, DEPTH), BF16), *stored)


@pytest.mark.slow
def test_an_infinity_or_a_nan_stays_in_its_row_or_column():
    function, x, values, factors = applied("fp8", 3)
    x[1, 5], values[7, 9], factors[2, 30] = np.inf, np.nan, np.inf
    assert_exact("bmg", function, x, values, factors)
