"""Arrays with a very short or a very long axis. Whole numbers make sums exact in any order."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_xpu
from jax_xpu._tools.explain.outline import outline
from tests.fusion.kernels import launches
from tests.reference import assert_matches_cpu, distinct, normal, run_on_cpu, whole_numbers
from xpu_compiler.pipeline import compile_module
from xpu_compiler.target import named_target

slow = pytest.mark.slow


def exported(function, *shapes):
    scope = jax.export.SymbolicScope()
    types = [jax.ShapeDtypeStruct(jax.export.symbolic_shape(shape, scope=scope), jnp.float32) for shape in shapes]
    return jax.export.export(jax.jit(function), platforms=["xpu"])(*types)


def centred(x, axis):
    gaps = x - x.max(axis, keepdims=True)
    return gaps + gaps.sum(axis, keepdims=True), gaps.argmin(axis)


SYMBOLIC = {
    "long_rows": (lambda x: centred(x, 1), ["m, n"], [(3, 200_003)]),
    "short_rows": (lambda x: centred(x, 1), ["m, n"], [(70_001, 3)]),
    "long_columns": (lambda x: centred(x, 0), ["m, n"], [(100_003, 6)]),
    "short_columns": (lambda x: centred(x, 0), ["m, n"], [(9, 70_001)]),
    "deep_product": (lambda a, b: a.T @ b, ["k, m", "k, n"], [(40_003, 20), (40_003, 24)]),
}


@pytest.mark.parametrize("form", [x if x == "long_rows" else pytest.param(x, marks=slow) for x in SYMBOLIC])
def test_symbolic_sizes(device, form):
    function, specs, shapes = SYMBOLIC[form]
    arguments = [whole_numbers(shape, "float32", seed) for seed, shape in enumerate(shapes)]
    results = jax_xpu.compile(exported(function, *specs))(*jax.device_put(arguments, device))
    jax.tree.map(np.testing.assert_array_equal, results, run_on_cpu(function, arguments))


@pytest.mark.parametrize("form", SYMBOLIC)
def test_symbolic_sizes_fill_the_chip(form):
    (function, specs, shapes), target = SYMBOLIC[form], named_target("bmg")
    program = compile_module(exported(function, *specs).mlir_module_serialized, target)
    larger = [[size * 10 if size > 1000 else size for size in shape] for shape in shapes]
    estimates = [step.estimate for step in outline(program, larger, target).steps if step.launch]
    assert max(estimates, key=lambda estimate: estimate.seconds).fill == 1


def pulls(positions):
    apart = positions[None] - positions[:, None]
    return jnp.sum(apart * (jnp.sum(apart**2, -1) % 5)[..., None], axis=1)


def test_pairs_of_particles_are_never_stored():
    assert max(launch.note.nbytes for launch in launches(pulls, normal((4001, 3)))) < 200_000


def test_pairs_of_particles(device):
    assert_matches_cpu(device, pulls, whole_numbers((301, 3), "float32"), signed_zeros=False)


@pytest.mark.parametrize(
    "shapes",
    [
        ((5003, 3), (3, 3)),
        pytest.param(((3, 700), (700, 301)), marks=slow),
        pytest.param(((701, 300), (300, 2)), marks=slow),
        pytest.param(((1001, 4, 5), (1001, 5, 3)), marks=slow),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", pytest.param("bfloat16", marks=slow), pytest.param("int32", marks=slow)])
def test_thin_products(device, shapes, dtype):
    arguments = (whole_numbers(shape, dtype, seed, limit=1) for seed, shape in enumerate(shapes))
    assert_matches_cpu(device, jnp.matmul, *arguments, signed_zeros=False)


@slow
def test_a_depthwise_convolution_and_its_gradients(device):
    def function(x, w):
        def convolve(x, w):
            numbers = ("NHWC", "HWIO", "NHWC")
            return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=numbers, feature_group_count=24)

        y, pull_back = jax.vjp(convolve, x, w)
        return y, pull_back(x)

    x, w = whole_numbers((13, 45, 47, 24), "float32"), whole_numbers((5, 3, 1, 24), "float32", 1)
    assert_matches_cpu(device, function, x, w, signed_zeros=False)


def test_a_stack_of_costly_pieces(device):
    def function(x):
        return jnp.stack([jnp.roll(x, shift, 0) % (shift + 2) for shift in range(5)], axis=-1) + x[..., None]

    assert_matches_cpu(device, function, distinct((61, 67)))


def test_odd_divisors_of_an_index(device):
    assert_matches_cpu(device, lambda x: x.transpose(2, 0, 3, 1)[::-1] + 1, distinct((7, 3, 65, 37)))
