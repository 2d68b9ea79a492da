"""Products that read each weight once, and decode it in registers. `graph.words` says how the weights lie in memory."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.source import Tile
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.cost import Work
from xpu_compiler.dtypes import F32, U8, UNSIGNED, DType
from xpu_compiler.graph import index
from xpu_compiler.graph.index import Index, Position, Var
from xpu_compiler.graph.node import Node
from xpu_compiler.graph.words import Codes
from xpu_compiler.program import Allocate, Command, Launch, Release
from xpu_compiler.schedules.gpu import matrix
from xpu_compiler.schedules.gpu.bit_fields import Fields
from xpu_compiler.schedules.gpu.streamed_tiles import (
    all_codes,
    scale_run,
    streamed_tiles,
    streamed_work,
    tile_count,
    words_of,
)
from xpu_compiler.schedules.shared_launches import shared_launches
from xpu_compiler.schedules.sums import Sum, is_long
from xpu_compiler.schedules.table import candidates, lanes_of, schedule
from xpu_compiler.schedules.tiles import GemmTiles
from xpu_compiler.schedules.xe.blocks import Use
from xpu_compiler.schedules.xe.writer import BlockWriter

_TOTAL_BLOCK = 1024


def _load_operand(w: KernelWriter, use: Use, pointer: str, dtype: DType, offset: Index) -> Tile:
    return w.load_for(use, pointer, dtype, offset) if isinstance(w, BlockWriter) else w.load_at(pointer, dtype, offset)


def _left(w: KernelWriter, tiles: GemmTiles, rows: Node, position: Position) -> Tile:
    m, word = w.group.axes[1], words_of(w.job).depth.word
    if tiles.m == 1:
        return elementwise.convert(w, w.value(rows, position), F32)
    if m.extent == 1 and (read := w.plain_read(rows, position)):  # a matrix of one row loads as any other does
        offset = read.offset + Index({m: word.extent})
        return _load_operand(w, "left", w.array(read.node), rows.dtype, offset)
    return matrix.operand_tile(w, rows, position, (tiles.m, tiles.k), [word])


def _load_words(w: KernelWriter, codes: Codes) -> Tile:
    dtype = codes.array.dtype if codes.width == 1 else UNSIGNED[8 * codes.width]
    return _load_operand(w, "right", w.pointer(w.job.buffers[codes.array], dtype, "x"), dtype, codes.offset)


def _decoded(
    w: KernelWriter, tiles: GemmTiles, node: Node, position: Position, codes: Codes, words: Tile, part: int
) -> Tile:
    element = words
    if codes.width > 1:
        element = elementwise.convert(w, w.emit(f"{words} >> {8 * part}", words.dtype, words.shape), U8)
    with w.decoding(codes.array, elementwise.bitcast(w, element, codes.array.dtype), in_operand=tiles.m > 1):
        for conversion in Fields(w, codes.array, words, 8 * part).conversions(node, position):
            w.assume(*conversion)
        return w.value(node, position)


def _lefts(w: KernelWriter, tiles: GemmTiles, node: Node, start: Tile) -> list[Tile]:
    words = words_of(w.job)
    w.bind(words.depth.word, start, w.lanes(tiles.k, int(tiles.m > 1), 2), masked=False)
    positions = [position for position, _ in words.positions(node)]
    lefts = {position: _left(w, tiles, node.operands[0], position) for position in dict.fromkeys(positions)}
    return [lefts[position] for position in positions]


def _rights(w: KernelWriter, tiles: GemmTiles, node: Node, codes: Codes | None, start: Tile) -> Iterator[Tile]:
    (depth, columns), weights, lanes = words_of(w.job), node.operands[1], w.lanes(tiles.k, 0, 2)
    positions = [position for _, position in words_of(w.job).positions(node)]
    w.bind(depth.word, start, lanes, masked=False)
    if codes is None:
        yield from (w.value(weights, position) for position in positions)
        return
    words, run = _load_words(w, codes), scale_run(w.job)
    if run > 1 and (run % tiles.k == 0 or tiles.k % run == 0):  # each scale is then loaded once
        group = Var("group", depth.word.extent // run)
        inside = w.emit(f"{lanes} // {run}", lanes.dtype, lanes.shape) if tiles.k > run else None
        w.bind(group, w.scalar(f"{start} // {run}") if group.extent != 1 else None, inside, masked=False)
        positions = [tuple(x.substitute({depth.word: index.of(group) * run}) for x in at) for at in positions]
    with w.clamping(columns.word):
        for position, part in zip(positions, codes.parts):
            yield _decoded(w, tiles, weights, position, codes, words, part)


def _products(w: KernelWriter, tiles: GemmTiles, first: Tile | None, last: Tile) -> dict[Node, list[Tile]]:
    """For each anchor, its tile for each place along the columns."""
    depth, columns = words_of(w.job)
    terms = len(depth.places) * sizes.ceildiv(depth.word.extent, tiles.k * tiles.splits)
    shape, compensated = (tiles.k if tiles.m == 1 else tiles.m, tiles.n), tiles.m == 1 and is_long(w.job, terms)
    sums = {node: [Sum(w, F32, shape, compensated=compensated) for _ in columns.places] for node in w.group.anchors}
    with w.loop("k_start", first, last, tiles.k) as start:
        for (node, totals), codes in zip(sums.items(), all_codes(w.job)):
            lefts = _lefts(w, tiles, node, start)
            for right, left, total in zip(_rights(w, tiles, node, codes, start), lefts, itertools.cycle(totals)):
                right = w.broadcast(right, (tiles.k, tiles.n))
                if tiles.m == 1:
                    added = elementwise.apply(w, "fma", left, elementwise.convert(w, right, F32), total.recent)
                else:
                    added = matrix.dot(w, left, right, total.recent)
                w.assign(total.recent, added)
            for total in totals:
                total.carry()

    def tile_of(total: Sum) -> Tile:
        value = total.value()
        return value if tiles.m > 1 else w.emit(f"tl.sum({value}, 0, keep_dims=True)", F32, (1, tiles.n))

    return {node: list(map(tile_of, totals)) for node, totals in sums.items()}


def _take_place(w: KernelWriter, place: Index) -> None:
    """Makes the group's columns those at one place of the words that are bound."""
    if (n := w.group.axes[2]) != words_of(w.job).columns.word:
        w.alias(n, place)


def _partial_offset(job: Job, part: Var, place: Index, word: Index) -> Index:
    """Each place has a matrix of its own, so that a tile's rows lie together."""
    (batch, m, _), columns = job.group.axes, words_of(job).columns
    position = [index.of(part), index.of(batch), place, index.of(m), word]
    return index.flatten(position, (part.extent, batch.extent, len(columns.places), m.extent, columns.word.extent))


def _multiply(job: Job, tiles: GemmTiles, part: Var, chunk: sizes.Size) -> Launch:
    (batch, m, _), (depth, columns) = job.group.axes, words_of(job)
    w = KernelWriter(job) if tiles.m == 1 else matrix.writer(job)
    number, outer, column, row = w.split_program((part, 1), (batch, 1), (columns.word, tiles.n), (m, tiles.m))
    w.bind(part, number, masked=False)
    w.bind(batch, outer, masked=False)
    w.bind(m, row, w.lanes(tiles.m, 0, 2) if tiles.m > 1 else None, masked=tiles.m > 1)
    w.bind(columns.word, column, w.lanes(tiles.n, 1, 2))
    first, last = None, w.extent(depth.word)
    if part.extent != 1:
        length = w.size("chunk", chunk, "chunk")
        first = w.scalar(f"{number} * {length}")
        last = w.scalar(f"{first} + tl.minimum({length}, {last} - {first})")
    totals = _products(w, tiles, first, last)
    for place, value in enumerate(columns.places):
        _take_place(w, value)
        for (node, found), buffer in zip(totals.items(), job.scratch):
            w.define(node, found[place])
            if part.extent != 1:
                offset = _partial_offset(job, part, Index(None, place), index.of(columns.word))
                w.store_at(
                    w.pointer(buffer, F32, "partial"), offset, found[place], w.masks_of(m) if m.extent == 1 else ()
                )
        if part.extent == 1:
            w.store_outputs(job.group.outputs)
    note = [("m", tiles.m), ("n", tiles.n * len(columns.places)), ("k", tiles.k * len(depth.places))]
    options: dict[str, Any] = {"num_stages": tiles.stages, "grf_mode": tiles.grf_mode, "tiles": note}
    programs, suffix = tile_count(job, tiles) * part.extent, "_parts" * (part.extent != 1)
    return w.launch(programs, tiles.warps, tiles.lanes, suffix=suffix, work=streamed_work(job, tiles), **options)


def _add_parts(job: Job, part: Var) -> Launch:
    """In order, so that results repeat."""
    w, (batch, m, _), columns = KernelWriter(job), job.group.axes, words_of(job).columns
    depth = 4 if sizes.typical(part.extent) <= 8 else 16
    block = _TOTAL_BLOCK // depth // len(columns.places)
    outer, row, column = w.split_program((batch, 1), (m, 1), (columns.word, block))
    w.bind(batch, outer, masked=False)
    w.bind(m, row, masked=False)
    w.bind(columns.word, column, w.lanes(block, 1, 2))
    zeros = matrix.zeros(w, (depth, block), F32)
    totals = {(node, place): w.variable("total", zeros) for node in job.group.anchors for place in columns.places}
    with w.loop("part_start", None, w.extent(part), depth) as start:
        w.bind(part, start, w.lanes(depth, 0, 2))
        for (node, place), total in totals.items():
            pointer = w.pointer(job.scratch[job.group.anchors.index(node)], F32, "partial")
            offset = _partial_offset(job, part, Index(None, columns.places.index(place)), index.of(columns.word))
            w.assign(total, f"{total} + {w.load_at(pointer, F32, offset)}")
    for place in columns.places:
        _take_place(w, place)
        for node in job.group.anchors:
            w.define(node, w.emit(f"tl.sum({totals[node, place]}, 0, keep_dims=True)", F32, (1, block)))
        w.store_outputs(job.group.outputs)
    programs = batch.extent * m.extent * sizes.ceildiv(columns.word.extent, block)
    work = Work(sum(node.nbytes for node in job.group.anchors) * (part.extent + 1))
    return w.launch(programs, 2, lanes_of(job.target), suffix="_total", work=work)


def _commands(jobs: Sequence[Job], tiles: GemmTiles) -> list[Command]:
    target, depth = jobs[0].target, words_of(jobs[0]).depth.word.extent
    chunk = sizes.ceildiv(depth, tiles.k * tiles.splits) * tiles.k
    part = Var("part", sizes.ceildiv(depth, chunk))
    multiplying = shared_launches([_multiply(job, tiles, part, chunk) for job in jobs], target)
    if part.extent == 1:
        return [*multiplying]
    partials = {
        buffer: node.nbytes * part.extent for job in jobs for buffer, node in zip(job.scratch, job.group.anchors)
    }
    allocations = [Allocate(buffer, sizes.formula(nbytes)) for buffer, nbytes in partials.items()]
    adding = shared_launches([_add_parts(job, part) for job in jobs], target)
    return [*allocations, *multiplying, *adding, *map(Release, partials)]


@schedule("streamed_gemm")
def _schedule(job: Job) -> Sequence[Command]:
    groups = job.group.siblings or [job.group]
    jobs = [replace(job, group=group, scratch=job.scratch[i :: len(groups)]) for i, group in enumerate(groups)]
    return candidates(job, [_commands(jobs, tiles) for tiles in streamed_tiles(jobs)])
