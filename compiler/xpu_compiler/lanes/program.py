"""A lane program: scalar values in nested blocks. `schedules.lanes` makes it one kernel."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from xpu_compiler.dtypes import DType
from xpu_compiler.sizes import Size

FREE = frozenset({"view", "reshape", "constant", "size", "iota", "empty"})  # computed again from their operands
SPARE_ARGUMENTS = 32  # for what a kernel takes beside its program's arrays and sizes


class Unsuitable(Exception):
    """The nodes cannot be shown to make a right and small lane program, so they stay as they are."""


@dataclass(eq=False)
class Block:
    parent: "Block | None" = None
    depth: int = 0
    steps: list["Step"] = field(default_factory=list)


@dataclass(eq=False, slots=True)
class Value:
    """`op` is an elementwise kind of node, or one of these:

    constant, literal: `detail`, a NumPy scalar. Only a literal must be in the kernel's text.
    argument: `detail`, a size that the host knows.
    lane: the lane's number in the batch.
    load: from array `detail`, at the sum of the operands.
    quotient, modulo: of indices, which are not negative.
    across: the operand over all the lanes of a program, combined by the op `detail`.
    exchange: the first operand, from the lane of this one's team that the second names.
    variable, result: of a `Loop`, inside it and after it.
    """

    op: str
    operands: tuple["Value", ...]
    dtype: DType
    block: Block
    varies: bool  # from lane to lane
    detail: Any = None

    @property
    def is_known(self) -> bool:
        return self.op in ("constant", "literal")


@dataclass(eq=False)
class Store:
    array: int
    address: tuple[Value, ...]
    value: Value
    mask: Value

    @property
    def operands(self) -> tuple[Value, ...]:
        return (*self.address, self.value, self.mask)


class Carried(NamedTuple):
    variable: Value
    first: Value
    next: Value
    result: Value


@dataclass(eq=False)
class Loop:
    """Runs `body` if `enters`, and again while `continues`. Neither varies. A branch is a loop that never continues."""

    body: Block
    carried: list[Carried]
    enters: Value
    continues: Value | None
    trips: "Size | None"  # at most, if the host knows
    is_counted: bool = False  # the last of `carried` is the trip's number, and alone decides whether it continues

    @property
    def operands(self) -> list[Value]:
        """What it reads before the first trip."""
        return [self.enters, *(each.first for each in self.carried)]

    @property
    def yields(self) -> list[Value]:
        """What it reads after each trip."""
        return [*filter(None, [self.continues]), *(each.next for each in self.carried)]


Step: TypeAlias = Value | Store | Loop


@dataclass(eq=False, repr=False)
class LaneProgram:
    """Its arrays are numbered: first those that it writes, then those that it only reads."""

    root: Block
    lanes: "Size | None"  # None with no batch: then one program runs
    width: int  # of a warp
    team: int  # lanes for each element of the batch
    index_type: DType
    dtypes: Sequence[DType]  # of the arrays
    written_count: int
    name: str
    ops: tuple[str, ...]
    source_lines: tuple[str, ...]

    def updated_arrays(self) -> set[int]:
        """Those that it both writes and reads."""
        loaded = {x.detail for x in walk(self.root.steps) if isinstance(x, Value) and x.op == "load"}
        return loaded.intersection(range(self.written_count))

    def argument_count(self) -> int:
        """Of its arrays and sizes."""
        return len(self.dtypes) + sum(isinstance(x, Value) and x.op == "argument" for x in walk(self.root.steps))

    def __repr__(self) -> str:
        return f"<{self.name}: {sum(1 for _ in walk(self.root.steps))} steps on {self.lanes or 1} lanes>"


def walk(steps: Iterable[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, Loop):
            yield from walk(step.body.steps)


def read_by(steps: Iterable[Step]) -> set[Value]:
    return {x for step in walk(steps) for x in (*step.operands, *(step.yields if isinstance(step, Loop) else ()))}


def held_bytes(steps: Sequence[Step], kept: Iterable[Value] = ()) -> int:
    """The most that a lane holds at once of what varies, if the steps run in order and `kept` is needed after them."""

    def size_of(x: Value) -> int:
        return max(x.dtype.itemsize, 2) * x.varies

    live = set(kept)
    most = total = sum(map(size_of, live))
    for step in reversed(steps):
        made: Sequence[Step] = [step]
        needed = list(step.operands)
        if isinstance(step, Loop):
            inner = list(walk(step.body.steps))
            carried = [each for loop in (step, *inner) if isinstance(loop, Loop) for each in loop.carried]
            own = {*inner, *(each.variable for each in carried), *(each.result for each in carried)}
            needed += (outer := read_by([step]).difference(own, step.operands))
            made = [each.result for each in step.carried]
            most = max(most, held_bytes(step.body.steps, {*live.difference(made), *outer, *step.yields}))
        for x in live.intersection(made):
            live.remove(x)
            total -= size_of(x)
        total += sum(map(size_of, set(needed) - live))
        live.update(needed)
        most = max(most, total)
    return most


def prune(root: Block) -> None:
    """Drops all that no store needs."""
    loops = [step for step in walk(root.steps) if isinstance(step, Loop)]
    owners = {loop.body: loop for loop in loops}
    carriers = {x: (loop, each) for loop in loops for each in loop.carried for x in (each.variable, each.result)}
    blocks = [root, *owners]
    pending: list[Step] = [step for step in walk(root.steps) if isinstance(step, Store)]
    homes = {step: block for block in blocks for step in block.steps}
    needed: set[Step] = set()
    while pending:
        step = pending.pop()
        if step in needed:
            continue
        needed.add(step)
        if owner := owners.get(homes.get(step, root)):
            pending.append(owner)
        if isinstance(step, Loop):
            pending += filter(None, (step.enters, step.continues))
        elif isinstance(step, Value) and step in carriers:
            loop, each = carriers[step]
            pending += [loop, each.variable, each.first, each.next]
        else:
            pending += step.operands
    for block in blocks:
        block.steps = [step for step in block.steps if step in needed]
    for loop in loops:
        loop.carried = [each for each in loop.carried if each.variable in needed]
