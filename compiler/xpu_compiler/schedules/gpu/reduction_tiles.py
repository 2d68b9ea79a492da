"""The tiles of a reduction, and whether its rows are split among programs."""

from typing import NamedTuple

from xpu_compiler import cost, sizes
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.notes import bytes_of, work_of
from xpu_compiler.fusion.merging import is_single_pass, runs_along_columns
from xpu_compiler.graph.access import Read
from xpu_compiler.graph.footprint import wasted_bytes
from xpu_compiler.schedules.table import lanes_of, power_of_two
from xpu_compiler.schedules.xe import tiles as xe_tiles
from xpu_compiler.sizes import Size

_COARSE_LENGTHS = (32, 256, 2048)  # for sizes that are tiny or symbolic, where kernels are worth sharing
_SHORT = 16
_LONG = 1 << 15  # beside an axis this long, a symbolic one that is short gets a size class of its own
_PROGRAMS_PER_UNIT = 8
_LEAST_SPLIT_TRIPS = 4
_LEAST_TUNED_TIME = 20_000_000
_MOST_XE_LOADED_BYTES = 48  # for an element. With more, four elements a lane spill even the large register file.
_PLAIN_COST = 12  # instructions an element, which leave registers to spare
# Elements in a tile, programs for each compute unit, pipeline stages, and the most warps: few exchange less.
_BOTH_WAYS_XE = ((512, 8, 1, 32),)
_BOTH_WAYS_NVIDIA = ((1024, 2, 3, 8), (1024, 4, 3, 8), (1024, 6, 3, 8), (1024, 2, 4, 8), (1024, 2, 3, 16))


class ReductionTiles(NamedTuple):
    rows: int
    columns: int
    warps: int
    holds_row: bool = False


class Plan(NamedTuple):
    tiles: ReductionTiles
    chunk: "Size | None" = None  # the columns that one program takes, if rows are split


def sized(job: Job, rows: int, columns: int, holds_row: bool = False) -> ReductionTiles:
    room = job.target.register_bytes
    is_crowded = len(job.group.loads) + len(job.group.anchors) > 8
    per_lane = min(room // (32 if is_crowded else 16), 16 if rows * columns > 2048 else 8)
    if xe_tiles.serves(job.target) and sum(x.dtype.itemsize for x, _ in job.group.loads) > _MOST_XE_LOADED_BYTES:
        per_lane //= 2
    warps = min(max(rows * columns // (per_lane * lanes_of(job.target)), 1), 4096 // room)
    return ReductionTiles(rows, columns, warps, holds_row)


def _is_short_beside(job: Job, size: Size, other: Size) -> bool:
    if isinstance(size, int):
        return size <= _SHORT
    return job.size_class.holds(sizes.all_of([sizes.less(size, _SHORT + 1), sizes.less(_LONG, other)]))


def _short_side(job: Job, size: Size) -> int:
    return power_of_two(size) if isinstance(size, int) else job.size_class.bucket(size, (4, 8, _SHORT))


def _is_short(size: Size) -> bool:
    return isinstance(size, int) and size <= _SHORT


def _rows_fill_chip(job: Job, block: int) -> bool:
    return not job.size_class.at_most(job.group.axes[0].extent, 4 * block * job.target.compute_units)


def _down_columns(job: Job, block: int) -> ReductionTiles:
    """Where neighbouring rows are neighbours in memory."""
    row, column = job.group.axes
    if _rows_fill_chip(job, block):
        return sized(job, block, 1)  # each lane walks its own
    if _is_short_beside(job, row.extent, column.extent):
        rows = _short_side(job, row.extent)
    else:
        rows = min(power_of_two(sizes.typical(row.extent)), 64)
    return sized(job, rows, 2 * block // rows)


def _is_pairwise(job: Job) -> bool:
    """Whether each array depends on the row or on the column alone, so that a tile of rows shares its loads."""
    row, column = job.group.axes
    offsets = [*(offset for _, offset in job.group.loads), *(job.group.members[x] for x in job.group.outputs)]
    return not any({row, column} <= {*offset.variables()} for offset in offsets)


def _best_guess(job: Job) -> ReductionTiles:
    """Those for the layout of most of its arrays, or square ones if the others would waste too much."""
    tiles, group = _for_main_layout(job), job.group
    if job.is_tiny:
        return tiles
    accesses = group.streamed([*group.loads, *(Read(node, group.members[node]) for node in group.outputs)])
    if not (wasted := wasted_bytes(accesses, dict(zip(group.axes, tiles)))):
        return tiles
    square = sized(job, _SHORT, job.target.register_bytes // 2)
    rereading = sizes.typical(bytes_of(group)) * (tiles.holds_row and not is_single_pass(group))
    return square if 2 * wasted_bytes(accesses, dict(zip(group.axes, square))) + rereading < wasted else tiles


def _for_main_layout(job: Job) -> ReductionTiles:
    row, column = job.group.axes
    room, units = job.target.register_bytes, job.target.compute_units
    block, length = 4 * room, column.extent
    if job.is_tiny:
        columns = job.size_class.bucket(length, _COARSE_LENGTHS)
        return sized(job, max(128 // columns, 1), columns, holds_row=True)
    if not runs_along_columns(job.group) and (_rows_fill_chip(job, block) or not _is_short(length)):
        return _down_columns(job, block)

    longest = 16 * block if job.group.cost < 100 else 4 * block
    if isinstance(length, int) or _is_short_beside(job, length, row.extent):
        columns = _short_side(job, length)
    else:
        columns = job.size_class.bucket(length, (128, 1024, 2 * longest))
    rows = room // 32
    if (
        columns > 128
        and sizes.typical(row.extent) >= 2 * rows * units
        and is_single_pass(job.group)
        and _is_pairwise(job)
    ):
        return ReductionTiles(rows, 128, 128 // lanes_of(job.target))
    few_rows = sizes.typical(row.extent) < units
    if columns > longest or (columns > 4 * block and few_rows and is_single_pass(job.group)):
        if job.is_static and sizes.typical(row.extent * length) < 8 * block * units:
            return sized(job, 1, block)  # wider ones would be too few to fill the chip
        # With fewer rows under way at once, a later pass finds its row in the cache.
        return sized(job, 1, (4 if is_single_pass(job.group) else room // 32) * block)
    rows_to_fill = sizes.typical(row.extent) // (2 * units) if job.is_static else block
    return sized(job, max(block // columns if rows_to_fill * columns >= block else 128 // columns, 1), columns, True)


def sweep_work(job: Job, tiles: ReductionTiles, passes: int, chunk: "Size | None" = None) -> cost.Work:
    """Of one kernel: all passes over whole rows, or else one of them over chunks."""
    (row, column), whole = job.group.axes, work_of(job.group)
    length = column.extent if chunk is None else chunk
    programs = sizes.ceildiv(row.extent, tiles.rows) * (1 if chunk is None else sizes.ceildiv(column.extent, chunk))
    steps = 1 if tiles.holds_row else sizes.ceildiv(length, tiles.columns) * (passes if chunk is None else 1)
    work = whole._replace(programs=programs, lanes=tiles.warps * lanes_of(job.target), steps=steps)
    if passes == 1 or tiles.holds_row:
        return work
    # Each pass reads the rows again, and about one of them writes.
    written = sum(node.nbytes for node in job.group.outputs)
    read = whole.nbytes - written
    if chunk is None:
        return work._replace(nbytes=passes * read + written)
    return work._replace(nbytes=read + written // passes, instructions=2 * whole.instructions // passes)


def _split(job: Job, tiles: ReductionTiles) -> Plan:
    row, column = job.group.axes
    row_tiles = sizes.maximum(sizes.ceildiv(row.extent, tiles.rows), 1)
    trips = sizes.ceildiv(column.extent, tiles.columns)
    wanted = sizes.floordiv(_PROGRAMS_PER_UNIT * job.target.compute_units, row_tiles)
    needed = sizes.minimum(wanted // _LEAST_SPLIT_TRIPS, trips)  # to give each unit work, however short
    splits = sizes.maximum(sizes.minimum(wanted, trips // _LEAST_SPLIT_TRIPS), sizes.maximum(needed, 1))
    return Plan(tiles, sizes.maximum(sizes.ceildiv(trips, splits), 1) * tiles.columns)


def _time(job: Job, plan: Plan, passes: int) -> Size:
    (row, column), sweep = job.group.axes, sweep_work(job, plan.tiles, passes, plan.chunk)
    if plan.chunk is None:
        return cost.time_of(job.target, sweep)
    return passes * cost.time_of(
        job.target, sweep, cost.Work(4 * row.extent * sizes.ceildiv(column.extent, plan.chunk))
    )


def _rivals(job: Job, tiles: ReductionTiles) -> list[ReductionTiles]:
    """Smaller programs. They need fewer registers and exchange less, neither of which the estimate sees."""
    room = job.target.register_bytes
    if tiles.holds_row:  # lanes beyond its end do the arithmetic too
        is_padded = tiles.columns > 4 * room and 5 * sizes.typical(job.group.axes[1].extent) < 4 * tiles.columns
        is_costly = job.group.cost > _PLAIN_COST and is_single_pass(job.group)
        return [sized(job, 1, 2 * room)] if is_padded and is_costly else []
    if tiles.columns == 1:
        return []
    if tiles.rows == 1:
        return [sized(job, 1, 4 * room)] if job.group.cost > _PLAIN_COST else []
    is_wide = sizes.typical(job.group.axes[0].extent) >= 2 * room * job.target.compute_units
    walks = is_wide and not runs_along_columns(job.group)
    return [ReductionTiles(room, 1, 4) if walks else sized(job, tiles.rows, max(2 * room // tiles.rows, 2))]


def reduction_plans(job: Job, passes: int, *, can_split: bool) -> list[Plan]:
    """The best guess, and where the work is large, one that is close enough to be worth a race."""

    def plan_for(tiles: ReductionTiles) -> Plan:
        whole = Plan(tiles)
        if tiles.holds_row or tiles.columns == 1 or not can_split:
            return whole
        split = _split(job, tiles)
        return (
            split if job.size_class.holds(sizes.less(_time(job, split, passes), _time(job, whole, passes))) else whole
        )

    first = plan_for(_best_guess(job))
    if not job.is_static or job.is_plain or job.target.on_cpu_runtime:
        return [first]
    time = sizes.typical(_time(job, first, passes))
    rivals = map(plan_for, _rivals(job, first.tiles) if time >= _LEAST_TUNED_TIME else [])
    return list(dict.fromkeys([first, *(x for x in rivals if sizes.typical(_time(job, x, passes)) < 2 * time)]))


def both_ways_choices(job: Job) -> tuple[tuple[int, int, int, int], ...]:
    return _BOTH_WAYS_XE if xe_tiles.serves(job.target) else _BOTH_WAYS_NVIDIA
