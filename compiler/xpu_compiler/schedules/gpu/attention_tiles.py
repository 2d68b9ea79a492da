"""The tiles to try for an attention kernel, best guess first, and the work that each takes."""

from xpu_compiler import cost, sizes
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.notes import bytes_of
from xpu_compiler.dtypes import BF16, F32
from xpu_compiler.graph.index import Var
from xpu_compiler.graph.loops import dot_extents, part_pairs, parts_in
from xpu_compiler.schedules.gpu.matrix import matrix_lanes
from xpu_compiler.schedules.table import power_of_two
from xpu_compiler.schedules.tiles import AttentionTiles, is_in_parts
from xpu_compiler.schedules.xe import tiles as xe_tiles

_LEAST_TUNED_SCORES = 1 << 20
_SHORT_LOOP = 512  # columns that are worth neither a second launch nor a second loop
_LEAST_PART = 128
MOST_SPLITS = 256
LEAST_SIDE = 16  # of an operand of tl.dot

_T = AttentionTiles
# By the most f32 values that one row keeps in registers, whatever the tile's columns.
_NVIDIA = {
    64: (_T(64, 64, 4, 3), _T(128, 64, 8, 3), _T(64, 64, 4, 2), _T(64, 32, 4, 3)),
    128: (_T(64, 64, 4, 3), _T(128, 64, 8, 3), _T(64, 32, 4, 3), _T(64, 64, 4, 2)),
    512: (_T(64, 32, 4, 2), _T(64, 32, 8, 2), _T(32, 32, 4, 2)),
}
_FEW_ROWS = (_T(16, 128, 4, 3), _T(16, 256, 4, 3), _T(16, 128, 4, 5))
_NVIDIA_RESIDENT_WARPS = 12
_IN_PARTS = (_T(64, 32, 4, 2), _T(128, 32, 8, 2), _T(64, 16, 4, 2))
_FMA = _T(16, 16, 4)


def padded(var: Var) -> int:
    return max(power_of_two(sizes.typical(var.extent)), LEAST_SIDE)


def held_depth(depth: Var, tiles: AttentionTiles) -> int:
    """How much of it one program takes."""
    return min(padded(depth), tiles.depth or padded(depth))


def attention_work(job: Job, tiles: AttentionTiles, *, skips_tiles: bool) -> cost.Work:
    """A mask is taken to hide half of the tiles, as a causal one does."""
    (batch, row, depth), (column,), target = job.group.axes, job.group.inner, job.target
    width = held_depth(depth, tiles)
    columns = sizes.round_up(column.extent // 2 if skips_tiles else column.extent, tiles.columns)
    scores = batch.extent * sizes.round_up(row.extent, tiles.rows) * columns * -(-padded(depth) // width)
    instructions, flops = job.group.cost, 0
    for node in (x for x in job.group.inlined if x.op in ("scores", "attention") and x.operands[1:]):
        terms = padded(Var("feature", dot_extents(node)[3])) if node.op == "scores" else width
        dtype = node.operands[1].dtype
        if target.has_matrix_unit_for(dtype, node.attrs["allow_tf32"]):
            flops += 2 * terms * (cost.TF32_SLOWDOWN if dtype is F32 else len(part_pairs(parts_in(node))))
        else:
            instructions += terms * cost.FMA_INSTRUCTIONS
    return cost.Work(bytes_of(job.group), scores * instructions, scores * flops, takes_turns=True)


def attention_tiles(job: Job, *, has_clear_tiles: bool) -> list[AttentionTiles]:
    choices = _shapes(job)
    if job.is_plain or job.size_class.at_most(job.group.inner[0].extent, _SHORT_LOOP):
        return choices
    split = [tiles._replace(splits=_splits(job, tiles)) for tiles in choices]
    if split[0].splits != 1 and choices[0].rows > _FEW_ROWS[0].rows and not job.target.on_cpu_runtime:
        split += choices[:1] if len(choices) > 1 or job.is_static else []  # whole rows also take fewer registers
    # A second loop is worth its build only beside a matrix unit, and where memory is not the limit.
    is_quick = job.target.has_matrix_unit_for(BF16) and not job.target.has_narrow_dpas and not is_in_parts(job)
    clears = has_clear_tiles and is_quick and choices[0].rows > _FEW_ROWS[0].rows
    return [tiles._replace(has_clear_loop=clears and tiles.splits == 1) for tiles in split]


def _splits(job: Job, tiles: AttentionTiles) -> sizes.Size:
    """As many as fill the chip, while each part reads much more than it writes."""
    (batch, row, _), (column,), target = job.group.axes, job.group.inner, job.target
    warps = xe_tiles.resident_warps(target, tiles) if xe_tiles.serves(target) else _NVIDIA_RESIDENT_WARPS
    programs = sizes.maximum(batch.extent * sizes.ceildiv(row.extent, tiles.rows), 1)
    least_columns = max(_LEAST_PART, 8 * tiles.rows, 2 * tiles.columns)
    room = sizes.floordiv(target.compute_units * warps // tiles.warps, programs)
    splits = sizes.minimum(sizes.minimum(room, sizes.ceildiv(column.extent, least_columns)), MOST_SPLITS)
    return 1 if job.size_class.at_most(splits, 1) else splits


def _shapes(job: Job) -> list[AttentionTiles]:
    group, target = job.group, job.target
    batch, row, depth = group.axes
    scores = batch.extent * sizes.maximum(row.extent, 16) * group.inner[0].extent
    worth_tuning = isinstance(scores, int) and scores >= _LEAST_TUNED_SCORES and not target.on_cpu_runtime
    if job.is_plain:
        return [_FMA._replace(lanes=matrix_lanes(target))]
    if xe_tiles.serves(target):
        return xe_tiles.attention_choices(job, worth_tuning)
    products = [node for node in group.inlined if node.op == "scores"]
    if not all(target.has_matrix_unit_for(x.operands[0].dtype, x.attrs["allow_tf32"]) for x in products):
        return [_FMA._replace(rows=32, columns=32), _FMA][: 1 + worth_tuning]
    if is_in_parts(job):
        return list(_IN_PARTS if worth_tuning else _IN_PARTS[:1])
    features = [dot_extents(node)[3] for node in products]
    held = max(sizes.typical(depth.extent) * len(group.anchors), *map(sizes.typical, features))
    held = power_of_two(held) * products[0].operands[0].dtype.itemsize // 2
    choices = _NVIDIA[min((limit for limit in _NVIDIA if limit >= held), default=max(_NVIDIA))]
    if sizes.typical(row.extent) <= _FEW_ROWS[0].rows:
        choices = tuple(tiles._replace(columns=max(tiles.columns * 64 // max(held, 64), 16)) for tiles in _FEW_ROWS)
    return list(choices if worth_tuning else choices[:1])
