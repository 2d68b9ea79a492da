"""The plainest schedules, for groups whose usual kernel Triton cannot build. Tiles have one axis, and one layout."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from xpu_compiler import sizes
from xpu_compiler.codegen import elementwise
from xpu_compiler.codegen.job import Job
from xpu_compiler.codegen.writer import KernelWriter
from xpu_compiler.fusion.group import Group
from xpu_compiler.fusion.two_way import column_members
from xpu_compiler.graph.index import Var
from xpu_compiler.graph.loops import dot_positions, part_pairs
from xpu_compiler.program import Command, Launch
from xpu_compiler.schedules.accumulators import RunningState, accumulator_for, passes_of
from xpu_compiler.schedules.sums import Sum
from xpu_compiler.schedules.table import lanes_of, schedule


def _bind_programs(w: KernelWriter, outer: Sequence[Var], across: Var) -> sizes.Size:
    """Gives each lane one value of `across`. Returns the number of programs."""
    lanes = lanes_of(w.target)
    *starts, first = w.split_program(*((var, 1) for var in outer), (across, lanes))
    for var, start in zip(outer, starts):
        w.bind(var, start, masked=False)
    w.bind(across, first, w.lanes(lanes))
    return sizes.product(var.extent for var in outer) * sizes.ceildiv(across.extent, lanes)


def _reduce(job: Job, group: Group, kept: Var, reduced: Var) -> Launch:
    w, shape = KernelWriter(job), (lanes_of(job.target),)
    programs = _bind_programs(w, (), kept)
    passes, kept_outputs = passes_of(replace(group, axes=(kept, reduced)), accumulator_for)
    for accumulators, outputs in passes:
        running = RunningState(w, accumulators, shape, is_long=True)
        with w.loop(reduced.name, None, w.extent(reduced), 1) as at:
            w.bind(reduced, at, masked=False)
            running.add([total.read(w, (kept, reduced)) for total in accumulators])
            w.store_outputs(outputs)
        for total, state in zip(accumulators, running.states()):
            total.finish(w, state)
    w.store_outputs(kept_outputs)
    return w.launch(programs, 1, shape[0], suffix="_plain")


@schedule("reduction", family="plain")
def _reduction(job: Job) -> Sequence[Command]:
    group, (row, column) = job.group, job.group.axes
    if not group.crossing:
        return [_reduce(job, group, row, column)]
    late = {node: why for node, why in group.outputs.items() if node in column_members(group)}
    early = {node: why for node, why in group.outputs.items() if node not in late}
    along_rows = replace(group, anchors=[x for x in group.anchors if x not in group.crossing], outputs=early)
    # The sums down the columns may need the rows' results, so each of its steps reduces a whole row first.
    w, shape = KernelWriter(job), (lanes_of(job.target),)
    first = w.split_program((column, shape[0]))[0]
    accumulators = list(map(accumulator_for, group.crossing))
    running = RunningState(w, accumulators, shape, is_long=True)
    with w.loop(row.name, None, w.extent(row), 1) as at:
        w.bind(row, at, masked=False)
        for totals in (totals for totals, _ in passes_of(along_rows)[0] if totals):
            within_row = RunningState(w, totals, (), is_long=True)
            with w.loop(column.name, None, w.extent(column), 1) as place:
                w.bind(column, place, masked=False)
                within_row.add([total.read(w) for total in totals])
            for total, state in zip(totals, within_row.states()):
                total.finish(w, state)
        w.bind(column, first, w.lanes(shape[0]))
        running.add([total.read(w, (column, row)) for total in accumulators])
    w.bind(column, first, w.lanes(shape[0]))
    for total, state in zip(accumulators, running.states()):
        total.finish(w, state)
    w.store_outputs(late)
    down_columns = w.launch(sizes.ceildiv(column.extent, shape[0]), 1, shape[0], suffix="_plain_columns")
    return [_reduce(job, along_rows, row, column), down_columns]


def _multiply(job: Job) -> Launch:
    w, shape = KernelWriter(job), (lanes_of(job.target),)
    (k,), (batch, m, n) = job.group.inner, job.group.axes
    programs = _bind_programs(w, (batch, m), n)
    totals = {node: Sum(w, node.dtype, shape, compensated=True) for node in job.group.anchors}
    with w.loop("k", None, w.extent(k), 1) as at:
        w.bind(k, at, masked=False)
        for node, total in totals.items():
            places = zip(node.operands, itertools.cycle(dot_positions(node, batch, m, n, k)))
            factors = [elementwise.convert(w, w.value(*place), node.dtype) for place in places]
            for left, right in part_pairs(len(factors) // 2):
                total.add(elementwise.apply(w, "multiply", factors[2 * left], factors[2 * right + 1]))
    for node, total in totals.items():
        w.define(node, total.value())
    w.store_outputs(job.group.outputs)
    return w.launch(programs, 1, shape[0], suffix="_plain")


@schedule("gemm", "streamed_gemm", family="plain")
def _gemm(job: Job) -> Sequence[Command]:
    return [_multiply(replace(job, group=group)) for group in job.group.siblings or [job.group]]
