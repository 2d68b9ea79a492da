"""Shortens the trips of a counted loop that leaves the chip idle, by doing earlier what needs none of its state.

Costly work of that kind, such as random draws, goes to a kernel of its own with a lane for every trip. Loads of that
kind run one trip ahead, so that no trip waits for memory.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from xpu_compiler import sizes
from xpu_compiler.lanes import timing
from xpu_compiler.lanes.code import Code
from xpu_compiler.lanes.program import Block, Carried, LaneProgram, Loop, Step, Store, Value, prune, read_by, walk
from xpu_compiler.target import Target

_LEAST_WORK = 24  # of a value that is worth its store and its load
_MOST_STORED_BYTES = 64 << 20
_MOST_STORED = 16
_MOST_EARLY_LOADS = 16  # each holds a register


def _stateless(program: LaneProgram, loop: Loop) -> dict[Value, None]:
    """In order, the values that the trip's number decides, in the loop and before it."""
    found = dict.fromkeys([loop.carried[-1].variable])
    for x in (*program.root.steps, *loop.body.steps):
        if not isinstance(x, Value) or x.op in ("across", "exchange") or (x.op == "lane" and not program.lanes):
            continue
        if all(operand in found for operand in x.operands) and not (
            x.op == "load" and x.detail < program.written_count
        ):
            found[x] = None
    return found


def _sources(roots: Iterable[Value], block: Block | None = None, stop: Iterable[Value] = ()) -> set[Value]:
    """The roots and what they are made from, within `block` if one is given."""
    found, pending, ends = set[Value](), list(roots), set(stop)
    while pending:
        x = pending.pop()
        if x not in found and x not in ends and block in (None, x.block):
            found.add(x)
            pending += x.operands
    return found


def _counted_loops(steps: Iterable[Step]) -> list[Loop]:
    """Those that surely run."""
    return [x for x in steps if isinstance(x, Loop) and x.is_counted and sizes.bounds(x.trips or 0)[0] >= 1]


def _for_every_trip(program: LaneProgram, loop: Loop, stored: Sequence[Value]) -> LaneProgram:
    code, lanes, counter = Code(program.index_type), program.lanes or 1, loop.carried[-1].variable
    number, count = code.emit("lane", (), code.index_type), code.argument("lanes", lanes)
    copies = {counter: code.convert(code.apply("quotient", number, count), counter.dtype)}
    needed = _sources(stored)
    for x in (x for x in _stateless(program, loop) if x in needed and x is not counter):
        if x.op == "lane":
            copies[x] = code.apply("modulo", number, count)
        else:
            detail = x.detail - program.written_count + len(stored) if x.op == "load" else x.detail
            copies[x] = code.emit(x.op, [copies[operand] for operand in x.operands], x.dtype, detail, key=x)
    code.root.steps += [Store(i, (number,), copies[x], code.all_of([])) for i, x in enumerate(stored)]
    return replace(
        program,
        root=code.root,
        lanes=lanes * (loop.trips or 0),
        team=1,
        dtypes=[*(x.dtype for x in stored), *program.dtypes[program.written_count :]],
        written_count=len(stored),
        name=f"{program.name}_ahead",
    )


def _load_instead(program: LaneProgram, loop: Loop, stored: Sequence[Value]) -> None:
    dtype, root, body, counter = program.index_type, program.root, loop.body, loop.carried[-1].variable
    count, lane = Value("argument", (), dtype, root, False, program.lanes or 1), Value("lane", (), dtype, root, True)
    trip = Value("convert", (counter,), dtype, body, False)
    start = Value("multiply", (trip, count), dtype, body, False)
    root.steps[:0], body.steps[:0] = (count, lane), (trip, start)
    for number, x in enumerate(stored, len(program.dtypes)):
        x.op, x.operands, x.detail = "load", (start, lane) if program.lanes else (start,), number
    program.dtypes = [*program.dtypes, *(x.dtype for x in stored)]
    prune(root)


def split_off_stateless(program: LaneProgram, target: Target) -> LaneProgram | None:
    """If that pays: a program to run first, on the same inputs. `program` then takes its results as further inputs."""
    loops, lanes = _counted_loops(program.root.steps), program.lanes or 1
    if not loops or not timing.leaves_idle(program, target):
        return None
    loop = loops[0]
    stateless, body = _stateless(program, loop), loop.body
    read = read_by(x for x in body.steps if x not in stateless).union(loop.yields).intersection(stateless)
    stored = [
        x
        for x in stateless
        if x in read
        and x.varies == bool(program.lanes)
        and sizes.typical(timing.work_of(_sources([x], body))) >= _LEAST_WORK
    ]
    nbytes = sum(x.dtype.itemsize for x in stored) * lanes * (loop.trips or 0)
    if not stored or len(stored) > _MOST_STORED or sizes.bounds(nbytes)[1] > _MOST_STORED_BYTES:
        return None
    first = _for_every_trip(program, loop, stored)
    spared = timing.work_of(_sources(stored, body) - _sources(read, body, stop=stored)) - 2 * len(stored)
    gain = spared * (loop.trips or 0) * round(1000 * target.rates.instruction_ns)
    has_room = timing.fits_arguments(program, target, more=len(stored) + 1)
    if not has_room or sizes.typical(gain) < 2 * sizes.typical(timing.time_of(first, target)):
        return None
    _load_instead(program, loop, stored)
    return first


def _copied(values: Iterable[Value], block: Block, given: Mapping[Value, Value]) -> dict[Value, Value]:
    copies = dict(given)
    for x in values:
        copies[x] = replace(x, operands=tuple(copies.get(y, y) for y in x.operands), block=block)
    return {x: copy for x, copy in copies.items() if x not in given}


def load_a_trip_ahead(program: LaneProgram) -> None:
    for loop in _counted_loops(list(walk(program.root.steps))):
        body, counter, outer = loop.body, loop.carried[-1], loop.body.parent
        assert outer and loop.continues
        known, loads = {counter.variable}, []  # without any load
        for x in (x for x in body.steps if isinstance(x, Value) and x.op not in ("across", "exchange")):
            if all(operand in known or operand.block is not body for operand in x.operands):
                if x.op != "load":
                    known.add(x)
                elif x.detail >= program.written_count and counter.variable in _sources([x], body):
                    loads.append(x)
        if not loads or len(loads) > _MOST_EARLY_LOADS:
            continue
        # The last trip loads its own elements again, since there may be no more.
        following = Value("select", (loop.continues, counter.next, counter.variable), counter.next.dtype, body, False)
        leading, chain = _sources(following.operands, body), _sources(loads, body)
        ordered = [x for x in body.steps if isinstance(x, Value) and x in chain]
        firsts = _copied(ordered, outer, {counter.variable: counter.first})
        nexts = _copied(ordered, body, {counter.variable: following})
        place = outer.steps.index(loop)
        outer.steps[place:place] = firsts.values()
        rest = [x for x in body.steps if x not in leading and x not in loads]
        body.steps = [*(x for x in body.steps if x in leading), following, *nexts.values(), *rest]
        for x in loads:
            x.op, x.operands, x.detail = "variable", (), None
            loop.carried.insert(0, Carried(x, firsts[x], nexts[x], replace(x, op="result", block=outer)))
    prune(program.root)
