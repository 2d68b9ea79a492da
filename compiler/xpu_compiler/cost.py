"""The one estimate of time. Storing or recomputing, splitting an axis, and ranking tiles all ask it.

Amounts and times are `Size`s, so where sizes are symbols, a comparison of two plans is a condition on them. Times are
in picoseconds. It models no cache, and is meant to be right within a factor of two.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

from xpu_compiler import sizes
from xpu_compiler.program import Formula, Launch
from xpu_compiler.sizes import Size
from xpu_compiler.target import Target

FMA_INSTRUCTIONS = 2  # for each multiply-add of a product off the matrix unit: its operands must be fetched too
TF32_SLOWDOWN = 6  # beside 16 bits: half the rate, and operands that pass through registers to be rounded
_SPARE = 8  # with less than this share of its lanes, a compute unit waits for its own results
_DRAWING = 16  # with this share of its lanes under way, it draws its share of the memory's bandwidth
_MOST_SHARES = 4  # of that bandwidth, that one program can draw


class Work(NamedTuple):
    nbytes: Size = 0  # to and from memory
    instructions: Size = 0  # counting each lane's
    matrix_flops: Size = 0
    programs: "Size | None" = None  # None if there are enough to fill the chip evenly
    lanes: int = 128  # of one program
    steps: Size = 0  # that a program takes one after another, each waiting for memory
    launches: int = 1
    wasted_bytes: Size = 0  # that move only because they share a sector with bytes that are used
    takes_turns: bool = False  # the matrix unit waits during the other arithmetic, as for a softmax or an epilogue


class Estimate(NamedTuple):
    seconds: float
    bound: str  # what takes most of it
    fill: float  # the share of the compute units that have work
    least_seconds: float  # if the whole chip shared the same bytes and arithmetic evenly
    programs: int  # inside a loop, those of its middle trip


def _time_for(amount: Size, per_nanosecond: float) -> Size:
    return amount * 1000 // max(round(per_nanosecond), 1)


def _limits(work: Work, target: Target) -> dict[str, Size]:
    rates, units = target.rates, target.compute_units
    memory = _time_for(work.nbytes + work.wasted_bytes, rates.bytes * units)
    limits = {
        "arithmetic": _time_for(work.instructions, rates.instructions * units),
        "the matrix unit": _time_for(work.matrix_flops, rates.matrix_flops * units),
    }
    if work.takes_turns and work.matrix_flops != 0:
        limits["the matrix unit"] += limits["arithmetic"]
    if work.programs is not None:  # the last wave takes as long as a full one
        programs = sizes.maximum(work.programs, 1)
        limits = {name: time * sizes.round_up(programs, units) // programs for name, time in limits.items()}
        busy_lanes = work.lanes * sizes.ceildiv(programs, units)
        limits["arithmetic"] = limits["arithmetic"] * sizes.maximum(busy_lanes, rates.lanes // _SPARE) // busy_lanes
        waves = sizes.ceildiv(programs, units * max(rates.lanes // work.lanes, 1))
        limits["latency"] = waves * work.steps * round(1000 * rates.latency_ns)
        drawing = programs * min(work.lanes, _MOST_SHARES * rates.lanes // _DRAWING)
        memory = memory * sizes.maximum(drawing, units * rates.lanes // _DRAWING) // drawing
    return {"memory": memory, **limits}


def time_of(target: Target, *works: Work) -> Size:
    """Of kernels that run one after another."""
    launch = round(1000 * target.rates.launch_ns)
    return sum(work.launches * launch + reduce(sizes.maximum, _limits(work, target).values()) for work in works)


def steps_of(instructions: Size, target: Target) -> Size:
    """One lane's instructions follow each other. This gives their time as so many waits for memory."""
    rates = target.rates
    return instructions * round(1000 * rates.instruction_ns) // max(round(1000 * rates.latency_ns), 1)


def instructions_per_byte(target: Target) -> float:
    """How much arithmetic takes as long as moving one byte."""
    return target.rates.instructions / target.rates.bytes


def estimate_launch(launch: Launch, target: Target, value_of: Callable[[Formula], Size]) -> Estimate | None:
    """None if it launches nothing, or depends on sizes that `value_of` does not know, or is the user's own kernel."""
    note, kernel = launch.note, launch.kernel
    formulas = note.nbytes, note.instructions, note.matrix_flops, note.steps, note.wasted_bytes, *launch.grid
    amounts = list(map(value_of, formulas))
    if sizes.symbols_in(amounts) or kernel.workload == "custom":
        return None
    nbytes, instructions, matrix_flops, steps, wasted_bytes, *grid = map(sizes.typical, amounts)
    if min(grid) <= 0:
        return None
    programs, lanes = sizes.typical(sizes.product(grid)), kernel.num_warps * kernel.threads_per_warp
    work = Work(nbytes, instructions, matrix_flops, programs, lanes, steps, 1, wasted_bytes, note.takes_turns)
    limits = {**_limits(work, target), "the launch": time_of(target, Work())}
    bound = max(limits, key=lambda name: sizes.typical(limits[name]))
    times = time_of(target, work), time_of(target, Work(nbytes, instructions, matrix_flops, launches=0))
    seconds, least_seconds = (sizes.typical(time) / 1e12 for time in times)
    return Estimate(seconds, bound, min(programs / target.compute_units, 1), least_seconds, programs)


# Every device must plan a collective alike, so these are no part of a `Target`. They are near to Xe Link and PCIe 4.
_EXCHANGE_SECONDS = 20e-6
_LINK_BYTES_PER_SECOND = 20e9


def exchange_time(received_bytes: float) -> float:
    """In seconds."""
    return _EXCHANGE_SECONDS + received_bytes / _LINK_BYTES_PER_SECOND
