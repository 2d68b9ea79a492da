"""Makes each scatter one that a kernel can run in parallel, unless walking its updates in order is the faster way.

Where slots may repeat, the choices are: an atomic operation; keeping only the last update of each slot; or
sorting by slot and combining each run with a scan. Only atomic additions of floats can differ from run to run.
"""

import functools
from collections.abc import Sequence

from xpu_compiler import sizes
from xpu_compiler.decompositions.arrays import pad_axis
from xpu_compiler.decompositions.scans import scan
from xpu_compiler.decompositions.scatter import scatter
from xpu_compiler.decompositions.sorting import sort
from xpu_compiler.dtypes import BOOL, I32, SIGNED, U32, DType, arithmetic_type
from xpu_compiler.graph.builder import Builder
from xpu_compiler.graph.node import AxisMap, Node, Region, follows
from xpu_compiler.graph.rewrite import Rule, inline
from xpu_compiler.graph.scalar_functions import combiner_kind, operation, scalar_region
from xpu_compiler.graph.simplify import identity_of
from xpu_compiler.target import Target

_MAX_WALKED_UPDATES = 16
_MAX_WIDENING = 16  # how many times larger than its updates a target may be, to be copied into a wider type
_UNCONTENDED_BYTES = 1 << 19  # enough cache lines to keep all the banks of a GPU's cache busy
_LEAST_COPIES, _MOST_COPIES = 8, 256  # fewer are not worth the launch that adds them up
_LEAST_UPDATES_A_COPY = 2048


def _kinds(combiner: Region) -> list[str | None]:
    """For each target, the operation that involves no other target, if there is one."""
    count = len(combiner.outputs)
    kinds = []
    for output, old, new in zip(combiner.outputs, combiner.parameters, combiner.parameters[count:]):
        subtracts = output.op == "subtract" and output.operands == (old, new)
        kinds.append(
            "replace" if output is new else "subtract" if subtracts else combiner_kind(Region((old, new), (output,)))
        )
    return kinds


def _atomic_type(kind: str, target: Node, updates: Node, deterministic: bool) -> DType | None:
    dtype = target.dtype
    if kind == "multiply" or (kind == "add" and (dtype is BOOL or (dtype.is_float and deterministic))):
        return None
    if dtype.bits >= 32 and (kind == "add" or not dtype.is_float):
        return dtype
    # Triton has no atomics for narrower types, but for a float16 addition, which would round every partial sum.
    # Its maxima of floats lose NaN, so those are copied too, into integers.
    if target.op == "constant" or sizes.typical(target.count) <= _MAX_WIDENING * sizes.typical(updates.count):
        return arithmetic_type(dtype) if dtype.is_float else I32 if dtype.kind == "signed" else U32
    return None


def _flip_negatives(b: Builder, bits: Node) -> Node:
    """From a float's bits to an integer that is ordered as the floats are, and back."""
    return b.apply("select", b.apply("lt", bits, 0), b.apply("xor", bits, bits.dtype.limits[1]), bits)


def _as_key(b: Builder, kind: str, x: Node) -> Node:
    """NaN gets the key that wins."""
    key = _flip_negatives(b, b.bitcast(x, SIGNED[x.dtype.bits]))
    return b.apply("select", b.apply("ne", x, x), key.dtype.limits[kind == "maximum"], key)


def _copies_for(target: Node, updates: Node) -> int:
    """Atomics on one cache line run one after another, so many updates of a small array go to several copies of it."""
    if not isinstance(target.count, int) or not target.count:
        return 1
    copies = min(_UNCONTENDED_BYTES // sizes.typical(target.nbytes), _MOST_COPIES)
    if isinstance(updates.count, int):
        copies = min(copies, updates.count // max(_LEAST_UPDATES_A_COPY, 4 * target.count))
    return 1 << (copies.bit_length() - 1) if copies >= _LEAST_COPIES else 1


class _Scatter:
    """One scatter's slots as `[batch, update]`, where only updates of one batch may collide."""

    def __init__(self, b: Builder, node: Node, slots: Node) -> None:
        self.b, self.strides, self.granule = b, node.attrs["strides"], node.attrs["granule"]
        split = slots.rank - node.attrs["colliding_rank"]
        self.slots = b.reshape(slots, (sizes.product(slots.shape[:split]), sizes.product(slots.shape[split:])))

    def rows(self, updates: Node) -> Node:
        return self.b.reshape(updates, (*self.slots.shape, *updates.shape[updates.rank - len(self.strides) :]))

    def write(
        self, kind: str, target: Node, slots: Node, updates: Node, *, atomic: bool = False, bare: bool = False
    ) -> Node:
        layout = {} if bare else {"strides": self.strides, "granule": self.granule}
        combiner = operation(self.b, kind, target.dtype)
        return scatter(self.b, combiner, [target], slots, [updates], atomic=kind if atomic else None, **layout)[0]

    def write_atomically(self, kind: str, target: Node, updates: Node) -> Node:
        b = self.b
        if target.dtype.is_float and kind != "add":
            keys = self.write_atomically(kind, _as_key(b, kind, target), _as_key(b, kind, updates))
            return b.bitcast(_flip_negatives(b, keys), target.dtype)
        if (copies := _copies_for(target, updates)) == 1:
            return self.write(kind, target, self.slots, updates, atomic=True)
        granule, dtype = sizes.maximum(self.granule, 1), self.slots.dtype
        slots_a_copy = sizes.ceildiv(target.count, granule)
        copy = b.apply("and", b.iota(self.slots.shape, 1, dtype), copies - 1)
        moved = b.apply("add", self.slots, b.apply("multiply", copy, b.size(slots_a_copy, dtype)))
        blank = b.constant(identity_of(kind, target.dtype), target.dtype, (copies, slots_a_copy * granule))
        slots = b.apply("select", b.apply("lt", self.slots, 0), self.slots, moved)
        parts = b.slice_axis(self.write(kind, blank, slots, updates, atomic=True), 1, 0, target.count)
        total = b.reshape(b.reduce(kind, parts, [0]), target.shape)
        combined = b.apply(kind, target, total)
        # An element that no update meets stays as it is, even -0.
        return b.apply("select", b.apply("eq", total, 0), target, combined) if kind == "add" else combined

    def last_of_each(self, target: Node) -> Node:
        """The slots, without those that a later update repeats."""
        b, slots = self.b, self.slots
        numbers, slot_count = b.iota(slots.shape, 1), sizes.ceildiv(target.count, sizes.maximum(self.granule, 1))
        cleared = self.write("replace", b.empty(I32, (slot_count,)), slots, b.constant(0, I32, slots.shape), bare=True)
        latest = self.write("maximum", cleared, slots, numbers, atomic=True, bare=True)
        latest = b.gather(latest, slots.shape, [AxisMap()], [(0, slots, slot_count - 1)])
        return b.apply("select", b.apply("eq", latest, numbers), slots, -1)

    def combined_runs(self, combiner: Region, updates: Sequence[Node]) -> tuple[Node, list[Node]]:
        """Distinct slots, each with the combination of all its updates."""
        b, shape = self.b, updates[0].shape
        by_slot = scalar_region(b, [self.slots.dtype] * 2 + [I32] * 2, lambda b, x, y, *_: [b.apply("lt", x, y)])
        slots, order = sort(b, by_slot, [self.slots, b.iota(self.slots.shape, 1)])
        maps = [AxisMap() if axis == 1 else follows(axis) for axis in range(len(shape))]
        moves = [(1, b.broadcast(order, shape, (0, 1)), shape[1] - 1)]

        def within_runs(b: Builder, *both: Node) -> list[Node]:
            (earlier, *totals), (later, *values) = both[: len(both) // 2], both[len(both) // 2 :]
            continues = b.apply("eq", earlier, later)
            combined = inline(b, combiner, [*totals, *values])
            return [later, *(b.apply("select", continues, *two) for two in zip(combined, values))]

        keyed = [b.broadcast(slots, shape, (0, 1)), *(b.gather(x, shape, maps, moves) for x in updates)]
        _, *totals = scan(b, scalar_region(b, [x.dtype for x in keyed] * 2, within_runs), keyed, 1)
        is_last = b.apply("ne", slots, pad_axis(b, slots, 1, -1, 1, -1))
        return b.apply("select", is_last, slots, -1), totals


def _parallel(deterministic: bool, b: Builder, node: Node, operands: Sequence[Node]) -> Sequence[Node] | None:
    if node.op != "scatter":
        return None
    count = len(node.values)
    slots, kinds = operands[count], _kinds(node.attrs["combiner"])
    collisions = sizes.product(slots.shape[slots.rank - node.attrs["colliding_rank"] :])
    # Nothing says that another combiner is associative, so its updates must be applied one by one.
    if None in kinds or sizes.bounds(collisions)[1] <= _MAX_WALKED_UPDATES:
        return None
    plan, results = _Scatter(b, node, slots), []
    for kind, target, updates in zip(filter(None, kinds), operands, map(plan.rows, operands[count + 1 :])):
        if kind == "subtract":
            kind, updates = "add", b.apply("negate", updates)
        if kind == "replace":
            results.append(plan.write(kind, target, plan.last_of_each(target), updates))
        elif wide := _atomic_type(kind, target, updates, deterministic):
            total = plan.write_atomically(kind, b.convert(target, wide), b.convert(updates, wide))
            results.append(b.convert(total, target.dtype))
        else:
            wide = arithmetic_type(target.dtype)
            distinct, (totals,) = plan.combined_runs(operation(b, kind, wide), [b.convert(updates, wide)])
            results.append(plan.write(kind, target, distinct, b.convert(totals, target.dtype)))
    return results


def lower_scatters(region: Region, target: Target) -> Rule | None:
    # A CPU has few cores and slow atomics: there, sharing out the windows' columns is parallel enough.
    if target.family == "cpu" or all(node.op != "scatter" for node in region.nodes()):
        return None
    return functools.partial(_parallel, target.deterministic)
