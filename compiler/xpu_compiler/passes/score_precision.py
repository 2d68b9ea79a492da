"""Decides what the kernels of a score space may keep in f32, so that all readers of a value see the same one.

A space is computed again by each kernel that needs it. So a value in it may go unrounded only where nothing can hold it
against a rounded copy, and nothing may tell two computations of it apart by their last bit.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from xpu_compiler.dtypes import BF16, F16, F32, DType
from xpu_compiler.graph.kinds import role_of
from xpu_compiler.graph.node import Node, viewed

Users = Mapping[Node, Sequence[Node]]

_MOVES = ("view", "reshape")
_STEPS = frozenset(
    {"eq", "ne", "lt", "le", "gt", "ge", "floor", "ceil", "sign", "remainder"}
    | {"round_nearest_afz", "round_nearest_even", "is_finite"}
)


class Precision(NamedTuple):
    unrounded: set[Node]  # 16-bit values that every reader gets in f32
    as_written: bool  # whether the scores get just the program's own arithmetic
    inside: set[Node]  # the space, and the values for each row that go nowhere but back into it


def is_16_bit(dtype: DType) -> bool:
    return dtype in (F16, BF16)


def is_cast(node: Node) -> bool:
    """Whether the program asks for this rounding. A 16-bit sum, its gradient and a product are spelt with one too."""
    if node.op != "convert" or node.operands[0].dtype.bits <= node.dtype.bits:
        return node.op == "convert" and is_16_bit(node.dtype) and node.operands[0].dtype is not node.dtype
    source = viewed(node.operands[0])
    if source.op == "dot":
        return node.origin != source.origin
    terms = viewed(source.operands[0]) if source.op == "reduce" else source
    return not (terms.op == "convert" and terms.operands[0].dtype is node.dtype)


def is_only_rounded(node: Node, users: Users, outputs: Collection[Node]) -> bool:
    """Whether all that reads `node` gets it in 16 bits."""
    return is_16_bit(node.dtype) or (
        node not in outputs
        and all(user.op in (*_MOVES, "convert") and is_only_rounded(user, users, outputs) for user in users[node])
    )


def _has_steps(node: Node) -> bool:
    """Whether the least change in a float operand can change the result by much."""
    truncates = node.op == "convert" and not node.dtype.is_float
    return (truncates or node.op in _STEPS) and node.operands[0].dtype.is_float


def _descendants(roots: Iterable[Node], users: Users, last: int, stop: Collection[Node] = ()) -> set[Node]:
    """The roots, and what follows from them up to the node numbered `last`, without passing through `stop`."""
    found = set(roots)
    pending = list(found)
    while pending:
        for user in users[pending.pop()]:
            if user not in found and user not in stop and user.id <= last:
                found.add(user)
                pending.append(user)
    return found


def _only_feeds_exponentials(subtraction: Node, users: Users) -> bool:
    return subtraction.op == "subtract" and all(user.op == "exponential" for user in users[subtraction])


def precision_of(
    nodes: set[Node], sinks: Collection[Node], shifts: Collection[Node], users: Users, outputs: Collection[Node]
) -> Precision | None:
    """For the space of `nodes`, the sums and products that end it, and its exponentials of `x - max(x)`.

    None if the program could tell that the space is computed more than once.
    """
    last = max(node.id for node in nodes)
    maxima = [sink for sink in sinks if sink.attrs.get("kind") == "maximum"]
    if any(map(_has_steps, nodes & _descendants(sinks, users, last))):
        return None
    subtractions = {shift.operands[0] for shift in shifts}
    is_shifted = {node for node in nodes if node.op == "exponential" and node.operands[0].op == "subtract"}
    meet_maximum = nodes & _descendants(maxima, users, last, stop=is_shifted)
    if any(node.op not in (*_MOVES, "convert", "subtract", "multiply", "add", "negate") for node in meet_maximum):
        return None

    # Per-row values that are made from the space, and go nowhere but back into it.
    per_row = {x for x in _descendants(sinks, users, last, stop=nodes) if role_of(x) == "elementwise" or x.op in _MOVES}
    inside = set(nodes)
    for node in sorted(per_row | {sink for sink in sinks if sink.op == "reduce"}, key=lambda x: -x.id):
        is_plain = node.dtype in (F16, BF16, F32) and node.op != "bitcast" and not _has_steps(node)
        if is_plain and node not in outputs and inside.issuperset(users[node]):
            inside.add(node)
    is_closed = (
        is_shifted <= set(shifts)
        and meet_maximum <= subtractions
        and all(_only_feeds_exponentials(node, users) for node in subtractions)
        and inside.issuperset(maxima)
    )
    as_written = not is_closed or any(map(_has_steps, nodes))
    if as_written:  # the weights are then made from rounded scores, and only they stay in f32
        inside &= subtractions | _descendants(shifts, users, last)
    return Precision({node for node in inside if is_16_bit(node.dtype) and not is_cast(node)}, as_written, inside)
