"""How long a lane program takes, beside ordinary kernels, and so whether it must run in slices."""

from collections.abc import Iterable, Sequence

from xpu_compiler import cost, sizes
from xpu_compiler.graph.kinds import KINDS, cost_of, role_of
from xpu_compiler.graph.node import Node, regions_of, typical_count
from xpu_compiler.lanes.program import FREE, SPARE_ARGUMENTS, LaneProgram, Loop, Step, Store, held_bytes, walk
from xpu_compiler.sizes import Size
from xpu_compiler.target import Target

ASSUMED_TRIPS = 16  # of a loop that data ends
_LAUNCHES_IN_A_WAIT = 4
_ACCESS_COST = 2
_SCATTERED_ACCESS_COST = 32
_EXCHANGE_COST = 4
_LANE_BYTES = 960  # of a GPU's registers, without those for addresses and for the steps of a function
_SPILLING_SLOWDOWN = 4
_WAITING_COST = 32  # of an access, where it is safer to overrate it
_SLICE_NS = 20_000_000  # far below what makes a driver reset the GPU, and far above a launch
_MOST_BRIEF_WORK = 1 << 15


def work_of(steps: Iterable[Step], access_cost: int = _ACCESS_COST) -> Size:
    """Instructions for one lane, roughly."""
    total: Size = 0
    for step in steps:
        if isinstance(step, Loop):
            trips = ASSUMED_TRIPS if step.trips is None else step.trips
            total = total + trips * (1 + work_of(step.body.steps, access_cost))
        elif isinstance(step, Store) or step.op in ("load", "across"):
            total = total + access_cost
        elif step.op == "exchange":
            total = total + _EXCHANGE_COST
        elif step.operands:
            total = total + KINDS[step.op if step.op in KINDS else "divide"].cost
    return total


def accesses_of(steps: Sequence[Step]) -> Size:
    """One lane's loads and stores. A search reads far less than all of its array."""
    return work_of(steps, 1) - work_of(steps, 0)


def shared_work_of(steps: Sequence[Step]) -> Size:
    """The same, as it loads the chip. Outside loops a lane has rows of its own, which the cache serves one by one."""
    return sum(work_of([x], _ACCESS_COST if isinstance(x, Loop) else _SCATTERED_ACCESS_COST) for x in steps)


def flops_of(steps: Iterable[Step]) -> Size:
    """For one lane. A loop that data ends counts once."""
    return sum(
        (1 if x.trips is None else x.trips) * flops_of(x.body.steps)
        if isinstance(x, Loop)
        else int(x.dtype.is_float and x.op in KINDS and bool(x.operands)) * (1 + (x.op == "fma"))
        for x in steps
        if not isinstance(x, Store)
    )


def fits_arguments(program: LaneProgram, target: Target, more: int = 0) -> bool:
    return 8 * (program.argument_count() + SPARE_ARGUMENTS + more) <= target.max_argument_bytes


def spills(program: LaneProgram, target: Target) -> bool:
    """Most likely. A CPU always does, at little cost."""
    share = program.width // min(target.sub_group_sizes)  # of a thread's registers
    return target.family == "gpu" and held_bytes(program.root.steps) * share > _LANE_BYTES


def leaves_idle(program: LaneProgram, target: Target) -> bool:
    """Whether more lanes would take no longer."""
    rates = target.rates
    return sizes.typical(program.lanes or 1) < rates.instructions * rates.instruction_ns * target.compute_units / 2


def time_of(program: LaneProgram, target: Target) -> Size:
    """In picoseconds. With few lanes the chip is idle, and what counts is the time of one."""
    steps, slowdown = program.root.steps, _SPILLING_SLOWDOWN if spills(program, target) else 1
    instructions = slowdown * shared_work_of(steps) * sizes.round_up(program.lanes or 1, program.width)
    alone = slowdown * work_of(steps) * round(1000 * target.rates.instruction_ns)
    return sizes.maximum(cost.time_of(target, cost.Work(instructions=instructions)), alone)


def wait_time(target: Target) -> int:
    """What is lost when the host waits for the device, and the queue runs empty."""
    return sizes.typical(cost.time_of(target, cost.Work(launches=_LAUNCHES_IN_A_WAIT)))


def ordinary_time(nodes: Sequence[Node], target: Target) -> int:
    """Roughly, as kernels of their own: one for the elementwise work, and one for every second anchor."""
    time, anchors, nbytes, instructions = 0, 0, 0, 0
    wait = wait_time(target)
    for node in nodes:
        regions = [] if role_of(node) == "anchor" else list(regions_of(node))
        inner = sum(ordinary_time(region.nodes(), target) for region in regions)
        if node.op in ("while", "repeat"):
            moved = sum(sizes.typical(x.nbytes) for x in node.attrs["body"].outputs if x.op not in ("update", "result"))
            inner += sizes.typical(cost.time_of(target, cost.Work(2 * moved, launches=0)))
            trips = sizes.typical(node.attrs.get("trips", ASSUMED_TRIPS))
            time += trips * (inner + wait * (node.op == "while"))
        elif node.op in ("case", "read_sizes"):
            time += inner or wait
        elif node.op == "lanes":
            time += sizes.typical(time_of(node.attrs["program"], target))
        elif anchor := KINDS[node.op].anchor:
            anchors += 1
            nbytes += sum(
                sizes.typical(x.nbytes) for x in node.operands[node.attrs.get("in_place", 0) :] if x.op not in FREE
            )
            instructions += 2 * sizes.typical(anchor.flops(node))
        elif role_of(node) in ("elementwise", "layout"):
            instructions += typical_count(node) * cost_of(node)
    return time + sizes.typical(cost.time_of(target, cost.Work(nbytes, instructions, launches=1 + anchors // 2)))


def _bounded_work(steps: Iterable[Step]) -> int | None:
    steps = list(steps)
    if any(isinstance(x, Loop) and not isinstance(x.trips, int) for x in walk(steps)):
        return None
    return sizes.typical(work_of(steps, _WAITING_COST))


def is_brief(loop: Loop) -> bool:
    """Whether a slice need never end inside it."""
    if not loop.continues:
        return all(is_brief(x) for x in loop.body.steps if isinstance(x, Loop))
    work = _bounded_work([loop])
    return work is not None and work <= _MOST_BRIEF_WORK


def fuel_of(loop: Loop) -> int:
    """What one trip spends, without its long loops, which count for themselves."""
    own = [x for x in loop.body.steps if not isinstance(x, Loop) or is_brief(x)]
    return 8 + sizes.typical(work_of(own, _WAITING_COST))


def fuel_for(program: LaneProgram, target: Target) -> Size:
    """What each lane may spend in one slice."""
    rates, lanes = target.rates, sizes.maximum(sizes.round_up(program.lanes or 1, program.width), 1)
    alone = round(_SLICE_NS / rates.instruction_ns)
    return sizes.minimum(alone, round(_SLICE_NS * rates.instructions * target.compute_units) // lanes)


def needs_slices(program: LaneProgram, target: Target) -> bool:
    if all(is_brief(x) for x in program.root.steps if isinstance(x, Loop)):
        return False
    work = _bounded_work(program.root.steps)
    return work is None or sizes.bounds(fuel_for(program, target))[0] < work
