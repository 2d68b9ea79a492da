"""What Intel's own compiler makes of the Xe schedules, and what the loader does about a spill."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest

from benchmarks.attention import plain_attention
from benchmarks.kernels import backward
from tests.drivers.conformance import Subject, intel_release
from tests.reference import whole_numbers
from tests.xe.emulated import array_type, assert_exact, launches_of, module_of, product, program_for
from tools import xe_report
from xpu_compiler.program import Candidates, Dispatch, walk
from xpu_compiler.schedules.gpu import gemm, reduction_tiles
from xpu_compiler.schedules.xe import tiles as xe_tiles
from xpu_compiler.target import named_target

# A table, a chip that takes it, and the type and m, n and k of a product that does.
TABLES = [
    (xe_tiles._BLOCK_LOADS, "bmg", "bfloat16", (264, 272, 72)),
    (xe_tiles._PLAIN_LOADS, "bmg", "bfloat16", (131, 133, 35)),
    (xe_tiles._WIDE_FMA, "bmg", "float32", (131, 133, 35)),
    (xe_tiles._TILED, "dg2", "bfloat16", (264, 272, 136)),
    (xe_tiles._PACKED, "dg2", "bfloat16", (131, 133, 35)),
    (xe_tiles._NARROW_FMA, "mtl", "float32", (72, 80, 32)),
]
EACH_TILE = [
    pytest.param(chip, dtype, sides, number, id=f"{chip}-{dtype}-{sides[0]}-{tiles.m}x{tiles.n}")
    for table, chip, dtype, sides in TABLES
    for number, tiles in enumerate(table)
]


def assert_fits(chip, program, **rules):
    intel_release("newest")
    target = named_target(chip)
    for launch in launches_of(program):
        assert not list(xe_report.faults(launch.kernel, target, **rules)), launch.kernel.name


@pytest.mark.slow
@pytest.mark.parametrize(("chip", "dtype", "sides", "number"), EACH_TILE)
def test_each_gemm_tile_gives_right_values_and_fits(chip, dtype, sides, number, monkeypatch):
    monkeypatch.setattr(gemm, "gemm_tiles", lambda job: [list(xe_tiles.gemm_table(job))[number]])
    m, n, k = sides
    a, b = whole_numbers((k, m), dtype), whole_numbers((k, n), dtype, seed=1)

    def function(a, b):
        return product(a.T, b)

    assert_exact(chip, function, a, b)
    assert_fits(chip, program_for(chip, function, a, b), has_matrices=m % 8 == 0)


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["bmg", "pvc", "dg2"])
@pytest.mark.parametrize(
    ("dtype", "precision", "length", "depth"),
    [
        ("bfloat16", None, 1024, 64),
        ("bfloat16", None, 1000, 64),
        ("float16", None, 1000, 128),
        ("float32", None, 1024, 64),
        ("float32", "tensorfloat32", 1000, 128),
    ],
)
def test_attention_fits(chip, dtype, precision, length, depth):
    """Of a gradient's tiles, the one that the loader takes."""
    x, attention = array_type(2, length, 8, depth, dtype=dtype), partial(plain_attention, is_causal=True)
    with jax.default_matmul_precision(precision):
        assert_fits(chip, program_for(chip, attention, x, x, x))
        gradient, target = module_of(backward(attention), x, x, x, x), named_target(chip)
    for kernel in xe_report.kernels_of(gradient, target):
        assert not list(xe_report.faults(kernel, target)), kernel.name


@pytest.mark.slow
def test_the_report_shows_a_kernel_and_fails_on_a_spill(capsys, monkeypatch):
    intel_release("newest")
    monkeypatch.setattr("sys.argv", ["xe_report", "matmul_transposed_lhs", "--targets", "bmg"])
    with pytest.raises(SystemExit, match="0"):
        xe_report.main()
    *_, dpas, block_loads, prefetches, registers, spills, _ = capsys.readouterr().out.splitlines()[1].split()
    assert min(map(int, (dpas, block_loads, prefetches))) > 0 and (registers, spills) == ("256", "0")

    too_large = next(iter(xe_tiles._BLOCK_LOADS))._replace(warps=16)
    monkeypatch.setattr(gemm, "gemm_tiles", lambda job: [too_large])
    with pytest.raises(SystemExit, match="1"):
        xe_report.main()
    assert "FAULT: spills" in capsys.readouterr().out


@pytest.mark.parametrize("rows", [4096, "rows"])
def test_a_large_product_has_a_smaller_tile_to_fall_back_on(rows):
    [size] = jax.export.symbolic_shape(str(rows))
    commands = program_for("bmg", jnp.matmul, array_type(size, 4096), array_type(4096, 4096)).commands
    for dispatch in (command for command in commands if isinstance(command, Dispatch)):
        commands = dispatch.specialize([4096]).commands
    [candidates] = [command for command in walk(commands) if isinstance(command, Candidates)]
    first, *others = (launch for choice in candidates.choices for launch in walk(choice) if hasattr(launch, "kernel"))

    def share(launch):
        tiles = dict(launch.note.tiles)
        return tiles.get("m", 1 << 20) * tiles.get("n", 1) // launch.kernel.num_warps

    assert min(map(share, others)) < share(first)
    assert candidates.never_tune == (rows == "rows")


SPILLS = """
import jax, numpy as np
from jax_xpu._runtime import kernel_loading
from xpu_compiler.schedules.gpu import gemm, reduction_tiles
from xpu_compiler.schedules.tiles import GemmTiles

load = kernel_loading._load

def watched(device, kernel, binary):
    loaded = load(device, kernel, binary)
    print(kernel.num_warps, kernel.grf_mode, loaded.spill_bytes > 0)
    return loaded

kernel_loading._load = watched
gemm.gemm_tiles = lambda job: [GemmTiles(128, 128, 32, warps, 1, 16) for warps in (4, 16, 32)]
x = np.ones((128, 128), "float16")
jax.jit(jax.numpy.matmul)(x, x)
"""


@pytest.mark.slow
@pytest.mark.parametrize("driver", ["level_zero", "opencl"])
def test_a_spill_is_retried_with_more_registers_and_then_a_smaller_tile(driver):
    process = Subject.without_hardware("newest", "bmg", driver).run_python("-c", SPILLS, JAX_XPU_AUTOTUNE="0")
    loads = list(dict.fromkeys(process.stdout.splitlines()))
    assert loads == ["4 default True", "4 large True", "16 default True", "16 large False"], process.stderr


def test_the_report_fails_on_a_kernel_that_leaves_the_chip_idle(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["xe_report", "full_sum", "--targets", "bmg", "--plans-only"])
    with pytest.raises(SystemExit, match="0"):
        xe_report.main()
    monkeypatch.setattr(reduction_tiles, "_split", lambda job, tiles: reduction_tiles.Plan(tiles))
    with pytest.raises(SystemExit, match="1"):
        xe_report.main()
    assert "FAULT: leaves most of the chip idle" in capsys.readouterr().out


def test_the_report_judges_a_loop_by_its_middle_trip():
    target, module = named_target("lnl"), module_of(jnp.linalg.cholesky, array_type(2048, 2048, dtype="float32"))
    uses = [use for uses in xe_report.kernels_of(module, target, plans_only=True).values() for use in uses]
    assert uses and all(use.groups > 0 and not use.leaves_idle(target) for use in uses)
