"""Tiles for Intel GPUs. Each fits its registers, by Intel's compiler. The speeds are estimates: none was timed.

A thread has 128 registers, or 256 at half the threads. They are 64 bytes wide on Max and Xe2, and 32 bytes before.
Triton lays the warps of a lone product out as a grid. Where one product feeds another, as in attention or with operands
in parts, each warp takes whole rows, and warps beyond one for 8 rows only repeat the others' work.
"""

import math
from collections.abc import Mapping, Sequence

from xpu_compiler import sizes
from xpu_compiler.codegen.job import Job
from xpu_compiler.dtypes import F32
from xpu_compiler.graph import index
from xpu_compiler.graph.index import Index, Var
from xpu_compiler.graph.loops import dot_extents, dot_positions, grouped_gemm_loops
from xpu_compiler.graph.node import Node
from xpu_compiler.schedules.table import power_of_two
from xpu_compiler.schedules.tiles import AttentionTiles, GemmTiles, epilogue_itemsize, is_in_parts, page_length
from xpu_compiler.schedules.xe.blocks import Use, block_matrix
from xpu_compiler.schedules.xe.copies import copies_of, has_block_loads
from xpu_compiler.schedules.xe.dpas import dpas_type, needs_packing
from xpu_compiler.target import Target

_G = GemmTiles
# With each one's speed as a share of the best. The DPAS tables are for 16-bit operands.
_BLOCK_LOADS = {
    _G(256, 256, 32, 32, 3, 16, grf_mode="large"): 1.0,
    _G(128, 256, 32, 16, 3, 16, grf_mode="large"): 0.85,
    _G(256, 128, 32, 16, 3, 16, grf_mode="large"): 0.85,
    _G(128, 128, 32, 16, 3, 16, grf_mode="large"): 0.7,
    _G(64, 128, 32, 16, 3, 16): 0.45,
    _G(64, 64, 32, 8, 3, 16): 0.3,
    _G(128, 32, 32, 8, 3, 16): 0.25,
    _G(32, 128, 64, 16, 3, 16): 0.25,
    _G(16, 128, 64, 8, 3, 16): 0.14,
    _G(8, 128, 64, 8, 3, 16): 0.08,
}
_PLAIN_LOADS = {
    _G(128, 128, 32, 32, 2, 16): 1.0,
    _G(64, 64, 32, 16, 2, 16): 0.55,
    _G(128, 16, 32, 16, 2, 16): 0.25,
    _G(16, 128, 32, 16, 2, 16): 0.25,
    _G(32, 32, 32, 8, 2, 16): 0.3,
}
_TILED = {
    _G(256, 128, 16, 32, 1, 8, grf_mode="large"): 1.0,
    _G(128, 128, 16, 16, 1, 8, grf_mode="large"): 0.85,
    _G(64, 128, 16, 16, 1, 8): 0.55,
    _G(64, 64, 16, 8, 1, 8): 0.4,
}
_PACKED = {
    _G(128, 128, 16, 32, 1, 8, grf_mode="large"): 1.0,
    _G(64, 64, 16, 16, 1, 8, grf_mode="large"): 0.6,
    _G(32, 32, 16, 8, 1, 8): 0.3,
    _G(16, 64, 16, 8, 1, 8): 0.25,
}
# For operands in parts. A warp holds a tile of each part, and two totals. It takes whole rows, so the tiles are tall.
_BLOCK_PARTS = {
    _G(256, 64, 16, 16, 3, 16, grf_mode="large"): 0.85,
    _G(128, 64, 16, 8, 3, 16, grf_mode="large"): 0.75,
    _G(128, 128, 16, 16, 3, 16, grf_mode="large"): 0.65,
    _G(128, 64, 16, 16, 3, 16, grf_mode="large"): 0.55,
    _G(256, 32, 16, 16, 3, 16, grf_mode="large"): 0.55,
    _G(64, 64, 16, 8, 3, 16, grf_mode="large"): 0.5,
    _G(32, 32, 16, 4, 3, 16): 0.3,
}
_PLAIN_PARTS = {
    _G(256, 64, 16, 32, 1, 16, grf_mode="large"): 0.45,
    _G(256, 32, 16, 32, 1, 16, grf_mode="large"): 0.35,
    _G(128, 64, 16, 16, 1, 16, grf_mode="large"): 0.4,
    _G(64, 32, 16, 8, 1, 16, grf_mode="large"): 0.25,
}
_PACKED_PARTS = {
    _G(256, 32, 16, 32, 1, 8, grf_mode="large"): 0.5,
    _G(128, 32, 16, 16, 1, 8, grf_mode="large"): 0.45,
    _G(32, 32, 16, 4, 1, 8, grf_mode="large"): 0.3,
}
_WIDE_FMA = {
    _G(128, 128, 16, 32, 1, 16): 1.0,
    _G(64, 64, 16, 16, 1, 16): 0.7,
    _G(32, 32, 16, 4, 1, 16): 0.45,
    _G(16, 64, 16, 8, 1, 16): 0.35,
    _G(16, 16, 16, 2, 1, 16): 0.25,
}
_NARROW_FMA = {_G(64, 64, 16, 16): 1.0, _G(32, 32, 16, 8): 0.6, _G(16, 16, 16, 4): 0.3}
_MOST_WIDE_TOTALS = 16  # of a lane, at 64 bits

_A = AttentionTiles
_AttentionTable = Mapping[int, Sequence[AttentionTiles]]
# By the bytes in the longest row of an operand.
_BLOCK_ATTENTION = {
    128: (_A(128, 64, 16, 3, 16, "large"), _A(128, 32, 16, 3, 16, "large")),
    256: (_A(128, 16, 16, 3, 16, "large"),),
}
_TALL_ATTENTION = _A(256, 16, 16, 3, 16, "large")  # with 16 rows a warp, each load of keys serves twice the products
_PARTS_ATTENTION = {128: (_A(128, 16, 16, 2, 16, "large"),), 256: (_A(128, 16, 16, 2, 16, "large", features=32),)}
_PLAIN_ATTENTION = {256: (_A(128, 16, 16, 2, 16, "large"),)}
# Only slices of a head fit Arc A's registers. They compute the scores again, so a race may prefer the one that spills.
_PACKED_ATTENTION = {256: (_A(128, 16, 16, 1, 8, "large", features=32, depth=32), _A(128, 16, 16, 1, 8, "large"))}
_WIDE_FMA_ATTENTION = {256: (_A(64, 16, 16, 1, 16, "large"),), 512: (_A(32, 16, 32, 1, 16, "large"),)}
_NARROW_FMA_ATTENTION = {256: (_A(32, 32, 32, 1, 8, "large", features=32),), 512: (_A(16, 16, 32, 1, 8, "large"),)}
_UNKNOWN_ATTENTION = {256: (_A(16, 16, 4, 1, 16),)}
_DPAS_ROWS = 8
_EPILOGUE_BYTES = 12 << 10  # of the 16 KiB that a warp has with the large register file


def serves(target: Target) -> bool:
    return target.family == "gpu" and target.backend == "spirv"


def has_wide_registers(target: Target) -> bool:
    return target.has_large_register_file and min(target.sub_group_sizes) == 16


def gemm_table(job: Job) -> dict[GemmTiles, float]:
    (node,), target = job.group.anchors, job.target
    dtype = dpas_type(job)
    if dtype is None:
        table = _WIDE_FMA if has_wide_registers(target) else _NARROW_FMA
        depth, lanes = 16 if node.dtype is F32 else 1, min(target.sub_group_sizes)
        if node.dtype.itemsize == 8:  # a total takes twice the registers
            table = {x._replace(n=min(x.n, _MOST_WIDE_TOTALS * lanes * x.warps // x.m)): y for x, y in table.items()}
        return {tiles._replace(k=depth, lanes=lanes): speed for tiles, speed in table.items()}
    table = _dpas_table(job)
    if node.operands[2:]:
        table = _PACKED_PARTS if needs_packing(job) else _BLOCK_PARTS if table is _BLOCK_LOADS else _PLAIN_PARTS
    # A tile that changes its layout does so in local memory, which also needs some padding.
    relaid = _relaid_itemsize(job) if has_wide_registers(target) else 0
    most_elements = max(_EPILOGUE_BYTES // _epilogue_itemsize(job), min(map(_elements_per_warp, table)))
    return {
        tiles._replace(k=tiles.k * 2 // dtype.itemsize): speed
        for tiles, speed in table.items()
        if tiles.m * tiles.n * relaid < target.local_memory_bytes and _elements_per_warp(tiles) <= most_elements
    }


def _elements_per_warp(tiles: GemmTiles) -> int:
    return tiles.m * tiles.n // tiles.warps


def _epilogue_itemsize(job: Job) -> int:
    group, (node,), (_, m, _) = job.group, job.group.anchors, job.group.axes
    # A lane holds all rows of its column, so a value for each row takes nearly as much room as one for each element.
    by_rows = sum(offset.variables() == [m] for _, offset in group.loads)
    return epilogue_itemsize(job) + 3 * by_rows + bool(node.operands[2:])


def grouped_table(job: Job) -> dict[GemmTiles, float]:
    (node,), (_, m, n), k = job.group.anchors, job.group.axes, job.group.inner[0]
    if (dtype := dpas_type(job)) is None:
        return gemm_table(job)
    left, right, _ = grouped_gemm_loops(node).reads
    has_blocks = has_block_loads(job, *left, m, k, "left") and has_block_loads(job, *right, k, n, "right")
    table = _PACKED if needs_packing(job) else _BLOCK_LOADS if has_blocks else _PLAIN_LOADS
    relaid = _relaid_itemsize(job) if has_wide_registers(job.target) else 0
    return {
        tiles._replace(k=tiles.k * 2 // dtype.itemsize): speed
        for tiles, speed in table.items()
        if tiles.m * tiles.n * relaid < job.target.local_memory_bytes
    }


def _dpas_table(job: Job) -> dict[GemmTiles, float]:
    (node,), (batch, m, n), (k,) = job.group.anchors, job.group.axes, job.group.inner
    copies = {use for use, _ in copies_of(job)}
    if needs_packing(job):
        return _TILED if len(copies) == 2 else _PACKED
    left, right = dot_positions(node, batch, m, n, k)
    has_left = "left" in copies or has_block_loads(job, node.operands[0], left, m, k, "left")
    has_right = "right" in copies or has_block_loads(job, node.operands[1], right, k, n, "right")
    return _BLOCK_LOADS if has_left and has_right else _PLAIN_LOADS


def _relaid_itemsize(job: Job) -> int:
    """Of the widest tile that must leave the layout that DPAS gives, for want of block I/O. 0 if none must."""
    group, (node,), (_, m, n) = job.group, job.group.anchors, job.group.axes
    has_guards = any(x.op in ("pad", "concatenate") for x in group.inlined)
    accesses: list[tuple[Node, Index, Use]] = [(x, group.members[x], "store") for x in group.outputs]
    accesses += [(x, offset, "load") for x, offset in group.loads if {m, n} <= {*offset.variables()}]
    if job.is_static:  # it may be split, and then stores partial sums
        accesses.append((node, group.members[node] + index.of(Var("part", 2)) * node.count, "store"))
    relaid = [
        x
        for x, offset, use in accesses
        if (has_guards and use == "load") or not block_matrix(job, offset, x.dtype, m, n, use)
    ]
    return max((max(x.dtype.itemsize, node.dtype.itemsize) for x in relaid), default=0)


def spare(target: Target, chosen: Sequence[GemmTiles], ranked: Sequence[GemmTiles]) -> list[GemmTiles]:
    """The best tile that asks less of a warp than the chosen ones do, for when they all spill registers."""
    smaller = [tiles for tiles in ranked if _elements_per_warp(tiles) < min(map(_elements_per_warp, chosen))]
    return smaller[:1] if serves(target) and not target.on_cpu_runtime else []


def resident_warps(target: Target, tiles: AttentionTiles) -> int:
    """Those that one Xe core runs at a time."""
    return target.max_sub_groups // (2 if tiles.grf_mode == "large" else 1)


def attention_choices(job: Job, worth_tuning: bool) -> list[AttentionTiles]:
    group, (_, row, depth), dtype = job.group, job.group.axes, dpas_type(job)
    products = [node for node in group.inlined if node.op == "scores"]
    longest = max(sizes.typical(size) for size in (depth.extent, *(dot_extents(node)[3] for node in products)))
    table = _attention_table(job)
    row_bytes = longest * (dtype or F32).itemsize
    choices = table[min((limit for limit in table if limit >= row_bytes), default=max(table))]
    if len(products) > 1:
        choices = _for_gradient(job, table, sorted(choices, key=lambda tiles: tiles.columns))
    elif dtype and depth.extent == 1:
        # Triton lays out a lone product as a gemm's, and keeps its rows whole only in a tile that is narrow enough.
        choices = tuple(tiles._replace(columns=16) for tiles in choices)
    elif dtype is F32 and row_bytes > max(table):
        choices = tuple(tiles._replace(features=32) for tiles in choices)
    elif table is _BLOCK_ATTENTION and row_bytes > min(table) and group.anchors[0].attrs["is_mean"]:
        choices = (*choices, choices[0]._replace(features=64))  # with a further total, a mask may spill the first
    elif table is _BLOCK_ATTENTION and worth_tuning and sizes.typical(row.extent) >= _TALL_ATTENTION.rows:
        choices = (*choices, _TALL_ATTENTION)
    if dtype and isinstance(row.extent, int) and row.extent < choices[0].rows:
        rows = max(power_of_two(row.extent), _DPAS_ROWS)
        worth_tuning |= table is _PACKED_ATTENTION and not job.target.on_cpu_runtime  # slices read the keys again
        # Fewer warps share the prefetches, and each needs registers for its share.
        choices = tuple(x._replace(rows=rows, columns=min(x.columns, 32), warps=rows // _DPAS_ROWS) for x in choices)
    if dtype and job.target.has_block_io and (page := page_length(job)) and page % 16 == 0:
        # Each tile is a window of its own page. Other threads hide the waits that prefetching would.
        choices = tuple(x._replace(columns=math.gcd(x.columns, page), stages=1) for x in choices)
    has_spares = not (job.is_static or job.target.on_cpu_runtime)
    return list(dict.fromkeys(choices if worth_tuning or has_spares else choices[:1]))


def _for_gradient(job: Job, table: _AttentionTable, choices: Sequence[AttentionTiles]) -> Sequence[AttentionTiles]:
    """A gradient holds two tiles of scores and their operands, and that of keys and values two totals as well."""
    if table is _PACKED_ATTENTION:
        return [x._replace(features=16, depth=16) if x.features else x for x in choices]
    if table is _PARTS_ATTENTION or dpas_type(job) is F32:
        return [x._replace(features=32, depth=64) for x in choices]
    if table is _BLOCK_ATTENTION and len(job.group.anchors) > 1:
        # The first only just fits, so a longer mask or a transposed result spills it.
        return [choices[0], choices[0]._replace(columns=16, features=64)]
    return choices


def _attention_table(job: Job) -> _AttentionTable:
    target, dtype = job.target, dpas_type(job)
    if dtype is None:
        if not target.has_large_register_file:
            return _UNKNOWN_ATTENTION
        return _WIDE_FMA_ATTENTION if has_wide_registers(target) else _NARROW_FMA_ATTENTION
    if not has_wide_registers(target):
        return _PACKED_ATTENTION
    if is_in_parts(job):
        return _PARTS_ATTENTION
    return _BLOCK_ATTENTION if _has_block_columns(job) else _PLAIN_ATTENTION


def _has_block_columns(job: Job) -> bool:
    """Whether block loads serve every matrix that attention's loop reads."""
    (batch, row, _), (column,) = job.group.axes, job.group.inner
    for node, offset in job.group.loads:
        others = [var for var in offset.variables() if var not in (batch, column)]
        if column in offset.variables() and others:
            use: Use = "load" if others == [row] else "right"
            if not block_matrix(job, offset, node.dtype, others[0], column, use):
                return False
    return True
