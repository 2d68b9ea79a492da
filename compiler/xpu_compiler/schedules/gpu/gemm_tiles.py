"""The tiles to try for a product, best guess first."""

import itertools
import math
from collections.abc import Sequence

from xpu_compiler import cost, sizes
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.notes import bytes_of
from xpu_compiler.cost import Work
from xpu_compiler.dtypes import F32
from xpu_compiler.graph.index import Index, Loaded
from xpu_compiler.graph.kinds import cost_of
from xpu_compiler.graph.loops import part_pairs
from xpu_compiler.graph.node import made_from
from xpu_compiler.schedules.table import power_of_two
from xpu_compiler.schedules.tiles import GemmTiles, epilogue_itemsize, extents_of, planned_extents
from xpu_compiler.schedules.xe import tiles as xe_tiles
from xpu_compiler.sizes import Size

_LEAST_TUNED_FLOPS = 1 << 22
_MAX_CANDIDATES = 6
_COSTLY_EPILOGUE = 16
_EPILOGUE_BYTES = 1024  # that an NVIDIA lane holds. With more it spills, and takes ten times as long to build.
_FEW_ELEMENTS = 64  # of a lane; smaller tiles would lose more in the loop
_TRIPS_AT_THE_ENDS = 2  # filling the pipeline and storing the tile take about as long
_MOST_WAVES = 4  # of programs that a split makes, so that small ones hide each other's waits
_USUAL_WARPS = 4
_DEEP = 1 << 18
_NOTICEABLE_TIME = 20_000_000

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
# For operands in three parts. A program has two totals, and loads three times as much for six times the products.
_NVIDIA_PARTS = {
    GemmTiles(128, 128, 32, 8, 4): 0.9,
    GemmTiles(128, 128, 64, 8, 2): 0.85,
    GemmTiles(128, 64, 32, 4, 3): 0.8,
    GemmTiles(64, 128, 32, 4, 3): 0.8,
    GemmTiles(64, 64, 32, 4, 4): 0.6,
    GemmTiles(128, 32, 32, 4, 3): 0.45,
    GemmTiles(64, 32, 64, 4, 3): 0.35,
}
_NVIDIA_FMA = {
    GemmTiles(128, 128, 16, 8, 3): 1.0,
    GemmTiles(128, 64, 16, 4, 3): 0.95,
    GemmTiles(64, 64, 16, 4, 3): 0.8,
    GemmTiles(128, 32, 16, 4, 3): 0.7,
    GemmTiles(32, 64, 16, 4, 3): 0.55,
    GemmTiles(128, 16, 16, 4, 3): 0.5,
    GemmTiles(16, 128, 16, 4, 3): 0.5,
    GemmTiles(32, 32, 16, 2, 3): 0.5,
    GemmTiles(16, 16, 16, 1, 3): 0.3,
}


def _table(job: Job) -> dict[GemmTiles, float]:
    (node,) = job.group.anchors
    dtype, target = node.operands[0].dtype, job.target
    if xe_tiles.serves(target):
        return xe_tiles.gemm_table(job)
    if node.operands[2:]:
        return _NVIDIA_PARTS
    if target.has_matrix_unit_for(dtype, node.attrs["allow_tf32"]):
        most = max(_EPILOGUE_BYTES // epilogue_itemsize(job), _FEW_ELEMENTS)
        fitting = (tiles for tiles in _NVIDIA if tiles.m * tiles.n <= most * tiles.warps * tiles.lanes)
        return {tiles._replace(k=tiles.k * 2 // dtype.itemsize): _NVIDIA[tiles] for tiles in fitting}
    if node.dtype is F32:
        return _NVIDIA_FMA
    return {tiles._replace(k=1, stages=1): speed for tiles, speed in _NVIDIA_FMA.items() if tiles.m * tiles.n <= 4096}


def _tile_count(tiles: GemmTiles, extents: Sequence[Size]) -> Size:
    batch, m, n, _ = extents
    return batch * sizes.ceildiv(m, tiles.m) * sizes.ceildiv(n, tiles.n)


def gemm_work(job: Job, tiles: GemmTiles, extents: Sequence[Size], speed: float = 1) -> Work:
    """Of the kernel that multiplies. `speed` is that of its tiles, as a share of the best."""
    (node,), (batch, m, n, k) = job.group.anchors, extents
    programs, dtype = _tile_count(tiles, extents) * tiles.splits, node.operands[0].dtype
    trips = sizes.ceildiv(k, tiles.k * tiles.splits)
    products = programs * tiles.m * tiles.n * (trips + _TRIPS_AT_THE_ENDS) * tiles.k * 100 // round(100 * speed)
    partials = 0 if tiles.splits == 1 else batch * m * n * tiles.splits * node.dtype.itemsize
    work = Work(bytes_of(job.group) + partials, programs=programs, lanes=tiles.warps * tiles.lanes)
    work = work._replace(steps=trips // (2 * tiles.stages))
    if not job.target.has_matrix_unit_for(dtype, node.attrs["allow_tf32"]):
        return work._replace(instructions=products * cost.FMA_INSTRUCTIONS)
    repeats = cost.TF32_SLOWDOWN if dtype is F32 else len(part_pairs(len(node.operands) // 2))
    return work._replace(matrix_flops=2 * products * repeats)


def fused_instructions(job: Job, tiles: GemmTiles, *, has_epilogue: bool) -> Size:
    """For the work on the results, and on the operands, which each tile that reads them repeats."""
    (node,), (_, m, n, _), inlined = job.group.anchors, extents_of(job), set(job.group.inlined)
    epilogue = [x for x in inlined if x.id > node.id and x.count == node.count and has_epilogue]
    total = node.count * sum(map(cost_of, epilogue))
    for operand, repeats in zip(node.operands, itertools.cycle((sizes.ceildiv(n, tiles.n), sizes.ceildiv(m, tiles.m)))):
        prologue = inlined.intersection(made_from(operand, inlined.__contains__))
        total = total + operand.count * repeats * sum(map(cost_of, prologue))
    return total


def _time(job: Job, tiles: GemmTiles, extents: Sequence[Size], speed: float) -> Size:
    # All tiles move the same bytes, which would hide how they differ.
    multiplying = gemm_work(job, tiles, extents, speed)._replace(nbytes=0, launches=0)
    adding = Work(2 * tiles.splits * sizes.product(extents[:3]) * job.group.anchors[0].dtype.itemsize)
    return cost.time_of(job.target, multiplying, *[adding] * (tiles.splits != 1))


def _with_splits(tiles: GemmTiles, extents: Sequence[Size], units: int, waves: int) -> GemmTiles:
    programs = waves * units * max(_USUAL_WARPS // tiles.warps, 1)
    to_fill = sizes.floordiv(programs, sizes.maximum(_tile_count(tiles, extents), 1))
    return tiles._replace(splits=sizes.maximum(sizes.minimum(to_fill, extents[-1] // (4 * max(tiles.k, 16))), 1))


def _is_deep(job: Job, table: dict[GemmTiles, float]) -> bool:
    """With symbolic sizes a split is one more size class, so it must more than halve the time."""
    tiles, extents = min(table, key=lambda tiles: abs(tiles.m * tiles.n - 64 * 64)), extents_of(job)
    split = _with_splits(tiles, extents, job.target.compute_units, _MOST_WAVES)
    times = [_time(job, choice, extents, table[tiles]) for choice in (split, tiles)]
    return job.size_class.holds(sizes.less(2 * times[0] + _NOTICEABLE_TIME, times[1]))


def _other_kinds(job: Job, ranked: list[GemmTiles]) -> list[GemmTiles]:
    """Those that the estimate underrates: small programs hide each other's epilogues, and splits hide latency."""
    if job.group.cost >= _COSTLY_EPILOGUE and ranked[0].m >= 128:
        return [tiles for tiles in ranked if tiles.m * tiles.n <= 2048 * tiles.warps and tiles.stages == 3][:2]
    if ranked[0].m >= 64 and ranked[0].splits == 1:
        return []
    split = [tiles for tiles in ranked[3:] if tiles.splits != 1]
    return sorted(split, key=lambda tiles: (tiles.m, tiles.n) != (ranked[0].m, ranked[0].n))[:2]


def _with_unpipelined(job: Job, ranked: list[GemmTiles]) -> list[GemmTiles]:
    """Loads ahead gain nothing in a single trip. Through a table of indices they can take ten times as long."""
    (k,), best = job.group.inner, ranked[0]
    if xe_tiles.serves(job.target):  # there only block loads go ahead
        return ranked
    terms = (term for _, offset in job.group.loads for term in offset.terms if isinstance(term, Loaded))
    if any(k in Index({term: 1}).variables() for term in terms):
        return [best._replace(stages=1), *ranked]
    return [
        tiles._replace(stages=1) if isinstance(k.extent, int) and k.extent <= tiles.k else tiles for tiles in ranked
    ]


def gemm_tiles(job: Job) -> list[GemmTiles]:
    table, extents, units = _table(job), planned_extents(job), job.target.compute_units
    is_deep = not job.is_static and _is_deep(job, table)
    if is_deep:
        extents = (1, *extents[1:3], _DEEP)
    waves = (0, 1, 2, _MOST_WAVES) if job.is_static else (_MOST_WAVES * is_deep,)
    times = {
        choice: sizes.typical(_time(job, choice, extents, speed))
        for tiles, speed in table.items()
        for choice in dict.fromkeys(_with_splits(tiles, extents, units, count) for count in waves)
    }
    ranked = sorted(times, key=times.__getitem__)
    worth_tuning = job.is_static and not job.target.on_cpu_runtime and math.prod(extents) >= _LEAST_TUNED_FLOPS
    if worth_tuning:
        ranked[3:3] = _other_kinds(job, ranked)
    close = [tiles for tiles in ranked if tiles in ranked[3:5] or times[tiles] < 2 * times[ranked[0]]]
    depth = max(power_of_two(extents[3]), 32)
    fitted = dict.fromkeys(_with_unpipelined(job, [tiles._replace(k=min(tiles.k, depth)) for tiles in close]))
    chosen = list(fitted)[: _MAX_CANDIDATES if worth_tuning else 1]
    chosen += xe_tiles.spare(job.target, chosen, ranked) if worth_tuning or not job.is_static else []
    return [_with_splits(tiles, extents_of(job), units, _MOST_WAVES) for tiles in chosen] if is_deep else chosen
