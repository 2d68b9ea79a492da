"""Programs whose arrays disagree on the contiguous axis. Whole numbers make sums exact in any order."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.fusion.kernels import compiled, launches, with_gradients
from tests.reference import assert_matches_cpu, whole_numbers
from xpu_compiler.program import Candidates
from xpu_compiler.schedules.gpu import reduction_tiles

slow = pytest.mark.slow


def channels_first(x, w):
    y = lax.conv(x, w, (1, 1), "SAME")
    return y - y.max((2, 3), keepdims=True)


def both_ways(x):
    return x - x.max(0), x.sum(1)


def distances(a, b):
    return jnp.sum((a[:, None] - b[None]) ** 2, -1)


def overlaps(a, b):
    return jnp.prod(jnp.minimum(a[:, None, 2:], b[:, 2:]) - jnp.maximum(a[:, None, :2], b[:, :2]), -1)


def streamed(f):
    g = jnp.exp2(jnp.abs(f)) * f.sum(-1, keepdims=True)
    return jnp.stack([jnp.roll(g[..., q], (q - 4, 1), (0, 1)) for q in range(9)], axis=-1)


def mixed_sum(a, b):
    return (a * b.T).sum(1)


def batch_last(a, b):
    return jnp.einsum("ikc,kjc->cij", a, b)


PROGRAMS = {
    "channels_first": (channels_first, [(8, 32, 56, 56), (64, 32, 3, 3)], [(2, 3, 9, 11), (5, 3, 3, 3)]),
    "both_ways": (both_ways, [(2048, 2048)], [(259, 259)]),
    "distances": (distances, [(30_000, 24), (500, 24)], [(517, 6), (131, 6)]),
    "overlaps": (overlaps, [(3000, 4), (40_000, 4)], [(517, 4), (131, 4)]),
    "mixed_sum": (mixed_sum, [(3000, 2000), (2000, 3000)], [(259, 301), (301, 259)]),
    "batch_last": (batch_last, [(128, 128, 64), (128, 128, 64)], [(48, 40, 37), (40, 48, 37)]),
}


def types(shapes):
    return [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes]


@pytest.mark.parametrize("name", PROGRAMS)
def test_few_bytes_move_in_vain(name):
    function, shapes, _ = PROGRAMS[name]
    notes = [launch.note for launch in launches(function, *types(shapes))]
    assert sum(note.wasted_bytes for note in notes) <= sum(note.nbytes for note in notes) / 4


def test_one_part_of_transposed_complex_numbers_is_read_in_tiles():
    (launch,) = launches(lambda z: z.real.T * 2, jax.ShapeDtypeStruct((3000, 201), jnp.complex64))
    assert min(length for _, length in launch.note.tiles) >= 16 and len(launch.note.tiles) == 2


def test_the_estimate_counts_scattered_elements():
    (launch,) = launches(lambda x: x[:, 0] + 1, *types([(100_000, 64)]))
    assert launch.note.wasted_bytes == 100_000 * (32 - 4)


@pytest.mark.parametrize("name", [x if x != "batch_last" else pytest.param(x, marks=slow) for x in PROGRAMS])
def test_values(device, name):
    function, _, shapes = PROGRAMS[name]
    arguments = (whole_numbers(shape, "float32", seed) for seed, shape in enumerate(shapes))
    assert_matches_cpu(device, function, *arguments, signed_zeros=False)


@slow
@pytest.mark.parametrize("options", [{}, {"lhs_dilation": (2, 2)}, {"feature_group_count": 2}], ids=str)
def test_gradients_of_a_convolution_with_channels_first(device, options):
    def convolve(x, w):
        return lax.conv_general_dilated(x, w, (1, 1), [(1, 1)] * 2, **options)

    x, w = whole_numbers((2, 4, 9, 11), "float32"), whole_numbers((6, 4, 3, 3), "float32", 1)
    w = w[:, : 4 // options.get("feature_group_count", 1)]
    cotangent = whole_numbers(jax.eval_shape(convolve, x, w).shape, "float32", 2)
    assert_matches_cpu(device, with_gradients(convolve), cotangent, x, w, signed_zeros=False)


def test_each_lane_takes_a_pair_of_points():
    *_, last = launches(distances, *types(PROGRAMS["distances"][1]))
    assert dict(last.note.tiles)["column"] == 1


@pytest.mark.parametrize("count", [70_001, 300_000, 5_000_000])
def test_a_whole_sum_fills_the_chip(count):
    first, _ = launches(lambda x: jnp.tanh(x).sum(), *types([(count,)]), target="pvc")
    assert np.prod(first.grid) >= 56


def test_a_product_stores_no_transposed_terms_for_sums_down_its_columns():
    def sums(x, w, y):
        result = jnp.tanh(x @ w)
        return result, (result * y).sum(0), (result * result).sum(0)

    product, *_ = launches(sums, *types([(50_000, 64), (64, 64), (50_000, 64)]))
    assert product.kernel.workload == "gemm" and len(product.note.fusion_ends) == 1


def pair_energy(x, weights):
    return (weights * (x[:, None] - x) ** 2).sum()


def test_a_sum_over_all_pairs_divides_no_index(device):
    first, *_ = launches(pair_energy, *types([(3000,), (3000, 3000)]))
    assert "divisor" not in first.kernel.source
    x, weights = np.arange(3000, dtype="float32") % 3, whole_numbers((3000, 3000), "float32")
    assert_matches_cpu(device, pair_energy, x, weights)


def test_a_tile_is_no_wider_than_the_channels():
    (launch,) = launches(lambda x: x.transpose(0, 2, 3, 1) + 1, *types([(64, 3, 84, 84)]))
    assert dict(launch.note.tiles)["column"] == 4


def test_what_many_rolled_pieces_share_is_computed_once():
    *_, stacking = launches(streamed, *types([(256, 128, 9)]), target="cpu")
    assert "exponential" not in stacking.note.ops


def test_nine_values_a_cell(device):
    assert_matches_cpu(device, streamed, whole_numbers((41, 47, 9), "float32"), ulps=4)


@slow
@pytest.mark.parametrize(("shape", "axis"), [((37, 4099), 0), ((3001, 70), 0), ((3, 40_009), 1), ((70, 1300), 1)])
def test_a_reductions_rival(device, monkeypatch, shape, axis):
    best_guess = reduction_tiles._best_guess
    monkeypatch.setattr(reduction_tiles, "_PLAIN_COST", 0)
    monkeypatch.setattr(reduction_tiles, "_best_guess", lambda job: reduction_tiles._rivals(job, best_guess(job))[0])
    assert_matches_cpu(device, lambda x: (x * x).sum(axis), whole_numbers(shape, "float32"))


@pytest.mark.parametrize(("rows", "is_raced"), [(6, False), (600, True)])
def test_only_large_reductions_have_a_rival(rows, is_raced):
    program = compiled(lambda x: jnp.tanh(x).sum(1), *types([(rows, 100_000)]))
    assert any(isinstance(command, Candidates) for command in program.commands) == is_raced


@slow
def test_a_batch_norms_running_statistics_need_no_plain_kernel(device):
    """NVIDIA's Triton 3.6 could not lay out the kernel that adds the parts. A plain one would warn, which fails."""

    def statistics(x, mean, variance):
        own = x.mean(0)
        return 0.5 * mean + 0.5 * own, 0.5 * variance + 0.5 * jnp.maximum((x * x).mean(0) - own * own, 0)

    shapes = (1 << 15, 64), (64,), (64,)
    assert_matches_cpu(device, statistics, *(whole_numbers(shape, "float32") for shape in shapes))
