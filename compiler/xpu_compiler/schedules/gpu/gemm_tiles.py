"""The tiles to try for a product, best guess first."""

import math

from xpu_compiler.codegen.job import Job
from xpu_compiler.dtypes import F32
from xpu_compiler.schedules.gpu.matrix import matrix_lanes
from xpu_compiler.schedules.table import power_of_two
from xpu_compiler.schedules.tiles import GemmTiles, planned_extents
from xpu_compiler.schedules.xe import tiles as xe_tiles

_LEAST_TUNED_FLOPS = 1 << 22
_MAX_CANDIDATES = 6
_COSTLY_EPILOGUE = 16

# For 16-bit operands, with each one's speed as a share of the best when the device is full.
_NVIDIA = {
    GemmTiles(128, 256, 64, 8, 3): 1.0,
    GemmTiles(128, 128, 64, 4, 3): 0.9,
    GemmTiles(128, 128, 64, 8, 4): 0.85,
    GemmTiles(128, 128, 64, 8, 3): 0.8,
    GemmTiles(256, 128, 64, 8, 3): 0.95,
    GemmTiles(128, 64, 64, 4, 4): 0.7,
    GemmTiles(64, 128, 64, 4, 3): 0.7,
    GemmTiles(64, 64, 64, 4, 4): 0.5,
    GemmTiles(32, 128, 128, 4, 4): 0.35,
    GemmTiles(32, 64, 128, 4, 4): 0.3,
    GemmTiles(16, 128, 128, 4, 4): 0.2,
    GemmTiles(16, 64, 128, 4, 6): 0.18,
    GemmTiles(16, 32, 256, 4, 5): 0.14,
    GemmTiles(16, 16, 256, 2, 6): 0.1,
    GemmTiles(64, 16, 128, 4, 4): 0.18,
}
_FMA = {GemmTiles(64, 64, 16, 8): 1.0, GemmTiles(32, 32, 16, 4): 0.6, GemmTiles(16, 16, 16, 2): 0.3}


def _table(job: Job) -> dict[GemmTiles, float]:
    (node,) = job.group.anchors
    dtype, target = node.operands[0].dtype, job.target
    if xe_tiles.serves(target):
        return xe_tiles.gemm_table(job)
    if not target.has_matrix_unit_for(dtype, node.attrs["allow_tf32"]):
        depth = 16 if node.dtype is F32 else 1
        return {tiles._replace(k=depth, lanes=matrix_lanes(target)): speed for tiles, speed in _FMA.items()}
    return {tiles._replace(k=tiles.k * 2 // dtype.itemsize): speed for tiles, speed in _NVIDIA.items()}


def _tile_count(tiles: GemmTiles, extents: tuple[int, ...]) -> int:
    batch, m, n, _ = extents
    return batch * math.ceil(m / tiles.m) * math.ceil(n / tiles.n)


def _estimate(tiles: GemmTiles, speed: float, extents: tuple[int, ...], units: int) -> float:
    """Time, in units of one multiply-add at the best speed."""
    batch, m, n, k = extents
    waves = math.ceil(_tile_count(tiles, extents) * tiles.splits / units)
    work = waves * tiles.m * tiles.n * (math.ceil(k / (tiles.k * tiles.splits)) + 2) * tiles.k / speed
    return work + (0 if tiles.splits == 1 else 6e6 + 1200 * tiles.splits * batch * m * n / units)


def _with_splits(tiles: GemmTiles, extents: tuple[int, ...], units: int) -> list[GemmTiles]:
    programs, k = _tile_count(tiles, extents), extents[-1]
    counts = {min(waves * units // max(programs, 1), k // (4 * max(tiles.k, 16))) for waves in (1, 2)}
    return [tiles, *(tiles._replace(splits=count) for count in sorted(counts) if count > 1)]


def _other_kinds(job: Job, ranked: list[GemmTiles]) -> list[GemmTiles]:
    """Those that the estimate underrates: small programs hide each other's epilogues, and splits hide latency."""
    if job.group.cost >= _COSTLY_EPILOGUE and ranked[0].m >= 128:
        return [tiles for tiles in ranked if tiles.m * tiles.n <= 2048 * tiles.warps and tiles.stages == 3][:2]
    return [tiles for tiles in ranked if tiles.splits > 1][:2] if ranked[0].m < 64 else []


def gemm_tiles(job: Job) -> list[GemmTiles]:
    table = _table(job)
    extents = planned_extents(job)
    units = job.target.compute_units
    times = {
        choice: _estimate(choice, speed, extents, units)
        for tiles, speed in table.items()
        for choice in (_with_splits(tiles, extents, units) if job.is_static else [tiles])
    }
    ranked = sorted(times, key=times.__getitem__)
    worth_tuning = job.is_static and not job.target.on_cpu_runtime and math.prod(extents) >= _LEAST_TUNED_FLOPS
    if worth_tuning and job.target.backend == "cuda":
        ranked[3:3] = _other_kinds(job, ranked)
    close = [tiles for tiles in ranked if tiles in ranked[3:5] or times[tiles] < 2 * times[ranked[0]]]
    depth = max(power_of_two(extents[3]), 32)
    fitted = dict.fromkeys(tiles._replace(k=min(tiles.k, depth)) for tiles in close)
    chosen = list(fitted)[: _MAX_CANDIDATES if worth_tuning else 1]
    return chosen + (xe_tiles.spare(job.target, chosen, ranked) if worth_tuning or not job.is_static else [])
