"""The tiles to try for products that stream their weights, best guess first. Columns and depth count words."""

import math
from collections.abc import Sequence

from xpu_compiler import cost, sizes
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.notes import bytes_of
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.cost import Work
from xpu_compiler.graph.index import Index, Loaded, shared_run
from xpu_compiler.graph.words import Codes, Words, codes_of
from xpu_compiler.schedules.table import lanes_of, power_of_two
from xpu_compiler.schedules.tiles import GemmTiles
from xpu_compiler.schedules.xe import tiles as xe_tiles
from xpu_compiler.schedules.xe.dpas import dpas_type, needs_packing

_MAX_CANDIDATES = 5
_LEAST_DEPTH = 16
_LEAST_TRIPS = 4  # of a part
_DECODING_INSTRUCTIONS = 5
_G = GemmTiles


def words_of(job: Job) -> Words:
    words: Words = job.group.anchors[0].attrs["words"]
    return words


def all_codes(job: Job) -> list[Codes | None]:
    stored = KernelWriter(job).stored
    return [codes_of(node, words_of(job), stored) for node in job.group.anchors]


def scale_run(job: Job) -> int:
    """How many words along the depth share their scales."""
    found = all_codes(job)
    offsets = [offset for codes in found if codes for _, offset in codes.others]
    # A table's entry is chosen by the codes, and any other index by an array that is among these.
    offsets = [Index({term: 1}) for x in offsets for term in x.terms if not isinstance(term, Loaded)]
    return sizes.typical(shared_run(offsets, words_of(job).depth.word)) if all(found) else 1


def _runs_along_depth(job: Job) -> bool:
    codes = all_codes(job)[0]
    return codes is not None and codes.offset.terms.get(words_of(job).columns.word) != 1


def _vector_table(job: Job, totals: int) -> list[GemmTiles]:
    """A program takes one row, and each lane keeps totals of its own for the words that it loads."""
    lanes = lanes_of(job.target) if job.target.backend == "cuda" else min(16, max(job.target.sub_group_sizes))
    each = max(min(job.target.register_bytes // (8 * totals), 16), 2)
    if _runs_along_depth(job):
        return [_G(1, n, each * lanes * warps // n, warps, 1, lanes) for n, warps in ((4, 4), (16, 8))]
    return [_G(1, n, each * lanes * warps // n, warps, 1, lanes) for n, warps in ((16, 16), (32, 16), (64, 8))]


def _nvidia_table(job: Job, rows: int, totals: int) -> list[GemmTiles]:
    rows, places = min(max(rows, 16), 64 if totals <= 4 else 32), len(words_of(job).depth.places)
    if places > 1:  # with 16 columns a warp, decoding stays in its registers
        depth = max(128 // places, _LEAST_DEPTH)
        return [_G(rows, 64, depth, 4, 4), _G(rows, 32, depth, 2 if rows < 64 else 4, 4)]
    if totals == 1:
        depth = 4096 // rows  # products that share a launch may each take local memory of their own
        return [_G(rows, 16, depth, 2, 6), _G(rows, 32, depth, 4, 5), _G(rows, 64, min(depth, 128), 4, 4)]
    return [_G(rows, n, 128 if totals <= 2 and rows < 64 else 64, 4, 4) for n in (32, 64) if n > rows or rows == 64]


def _xe_table(job: Job, rows: int, totals: int) -> list[GemmTiles]:
    """Where products share an operand, Triton gives each warp all the columns. So only rows take further warps."""
    places, rows = len(words_of(job).depth.places) * totals, max(rows, 8)
    if needs_packing(job):  # the warps decode a tile together, and share it through local memory
        if places == 1:
            return [_G(min(rows, 32), 32, 16, 4, 1, 8, grf_mode="large")]
        rows = min(rows, 64)
        columns = (16 if totals <= 2 else 8) * (2 if rows > 16 and places * totals <= 4 else 1)
        return [_G(rows, columns, 16, rows // 8, 1, 8, grf_mode="large")]
    columns = 32 if totals == 1 or (totals == 2 and rows <= 16) else 16
    each = min(rows, 32, max(2048 // (columns * totals), 8))
    warps = min(rows // each, 4)
    has_room = places * columns <= 128 and places * each <= 64 * (1 + (totals == 1))  # for a deeper tile's operands
    return [_G(each * warps, columns, 32 if has_room else 16, warps, 3, 16, grf_mode="large")]


def _table(job: Job) -> list[GemmTiles]:
    (depth, columns), m, target = words_of(job), job.group.axes[1].extent, job.target
    rows = power_of_two(m) if isinstance(m, int) else job.size_class.bucket(m, (16, 64))
    totals = len(job.group.anchors) * len(columns.places)
    if xe_tiles.serves(target):
        on_unit = dpas_type(job) and not (needs_packing(job) and rows <= 2)
        table = _xe_table(job, rows, totals) if on_unit else []
    else:
        table = (
            _nvidia_table(job, rows, totals)
            if target.has_matrix_unit_for(job.group.anchors[0].operands[1].dtype)
            else []
        )
    if not table or (m == 1 and len(depth.places) * len(columns.places) == 1):
        table += _vector_table(job, totals)
    run = scale_run(job)
    longest = math.gcd(sizes.typical(depth.word.extent), run if run % _LEAST_DEPTH == 0 else 0)
    return list(dict.fromkeys(tiles._replace(k=math.gcd(tiles.k, longest)) for tiles in table))


def tile_count(job: Job, tiles: GemmTiles) -> sizes.Size:
    batch, m, _ = job.group.axes
    return batch.extent * sizes.ceildiv(m.extent, tiles.m) * sizes.ceildiv(words_of(job).columns.word.extent, tiles.n)


def streamed_work(job: Job, tiles: GemmTiles) -> Work:
    (depth, columns), anchors = words_of(job), job.group.anchors
    programs, trips = tile_count(job, tiles) * tiles.splits, sizes.ceildiv(depth.word.extent, tiles.k * tiles.splits)
    places = len(depth.places) * len(columns.places)
    weights = programs * trips * tiles.k * tiles.n * places * len(anchors)
    is_decoded = places > 1 or any(codes is None or codes.others for codes in all_codes(job))
    instructions = _DECODING_INSTRUCTIONS * is_decoded + cost.FMA_INSTRUCTIONS * (tiles.m == 1)
    partials = 0 if tiles.splits == 1 else tiles.splits * sum(node.nbytes for node in anchors)
    flops = 0 if tiles.m == 1 else 2 * weights * tiles.m
    steps = trips // max(tiles.stages - 1, 1)
    return Work(
        bytes_of(job.group) + partials, weights * instructions, flops, programs, tiles.warps * tiles.lanes, steps
    )


def _time(jobs: Sequence[Job], tiles: GemmTiles) -> int:
    target, works = jobs[0].target, [streamed_work(job, tiles) for job in jobs]
    nbytes, instructions, flops, programs = (sum(sizes.typical(work[i] or 0) for work in works) for i in range(4))
    # A unit does its arithmetic at full rate only with a quarter of its lanes under way.
    idle = max(target.compute_units * target.rates.lanes // (4 * programs * tiles.warps * tiles.lanes), 1)
    launches = [
        works[0]._replace(nbytes=nbytes, instructions=instructions * idle, matrix_flops=flops, programs=programs)
    ]
    if tiles.splits != 1:
        launches.append(Work(tiles.splits * sum(node.nbytes for job in jobs for node in job.group.anchors)))
    return sizes.typical(cost.time_of(target, *launches))


def _splits(jobs: Sequence[Job], tiles: GemmTiles) -> list[int]:
    """None, and those that give the chip half and all of the lanes that it can hold."""
    target, count = jobs[0].target, sizes.typical(sum(tile_count(job, tiles) for job in jobs))
    most = sizes.typical(words_of(jobs[0]).depth.word.extent) // (_LEAST_TRIPS * tiles.k)
    filling = target.compute_units * target.rates.lanes // (count * tiles.warps * tiles.lanes)
    return sorted({max(min(splits, most), 1) for splits in (1, filling // 4, filling // 2)})


def streamed_tiles(jobs: Sequence[Job]) -> list[GemmTiles]:
    """For products that share a launch, and so their tiles."""
    job = jobs[0]
    table = _table(job)
    if not job.is_static:
        return table[-1:]
    times = {
        choice: _time(jobs, choice)
        for tiles in table
        for choice in (tiles._replace(splits=x) for x in _splits(jobs, tiles))
    }
    ranked = sorted(times, key=times.__getitem__)
    return ranked[: 1 if job.target.on_cpu_runtime else _MAX_CANDIDATES]
