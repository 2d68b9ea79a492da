"""Recognises groups that repeat, as a network's layers do, so that each is scheduled once."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from xpu_compiler.fusion.group import Group
from xpu_compiler.graph.builder import hashable
from xpu_compiler.graph.index import Index, Var
from xpu_compiler.graph.node import Node
from xpu_compiler.program import Allocate, Assign, Candidates, Command, Copy, Fill, Launch, Pointer, Release


def structure_of(group: Group, buffers: Mapping[Node, int]) -> Hashable:
    """Equal for two groups only if they differ in nothing but the arrays that they read and write."""
    numbers: dict[Node, int] = {}
    nodes: list[Node] = []
    indices: dict[Index, int] = {}

    def describe(value: Any) -> Any:
        if isinstance(value, Node):
            if value not in numbers:
                numbers[value] = len(nodes)
                nodes.append(value)
            return numbers[value]
        if isinstance(value, Index):
            if value not in indices:
                described = describe(value.terms), value.offset
                indices[value] = len(indices)
                return described
            return indices[value]
        if isinstance(value, Group):
            return describe(vars(value))
        if isinstance(value, dict):
            return tuple((describe(key), describe(item)) for key, item in value.items())
        if isinstance(value, tuple | list) and not isinstance(value, Var):
            return tuple(map(describe, value))
        return hashable(value)

    first_holders = {buffer: node for node, buffer in reversed(list(buffers.items()))}
    parts = [describe([*vars(group).values(), {node: first_holders[buffer] for node, buffer in buffers.items()}])]
    for node in nodes:  # it grows
        parts.append((node.dtype, node.shape))
        is_looked_through = node.op == "constant" or (node.op in ("view", "reshape") and node not in buffers)
        if node in group.inlined or node in group.members or is_looked_through:
            parts.append((node.op, node.origin, describe([node.operands, node.results, node.attrs])))
    return tuple(parts)


def with_buffers(commands: Sequence[Command], new: Mapping[int, int]) -> tuple[Command, ...]:
    """A schedule's commands for other buffers. Its scratch buffers are not in `new`, and stay."""

    def move(buffer: int) -> int:
        return new.get(buffer, buffer)

    def moved(command: Command) -> Command:
        match command:
            case Launch(arguments=arguments):
                passed = tuple(Pointer(move(x.buffer)) if isinstance(x, Pointer) else x for x in arguments)
                return replace(command, arguments=passed)
            case Allocate(reuse=None) | Release() | Fill():
                return replace(command, buffer=move(command.buffer))
            case Assign():
                return command
            case Copy():
                return replace(command, target=move(command.target), source=move(command.source))
            case Candidates(choices=choices, buffers=buffers):
                choices = tuple(with_buffers(choice, new) for choice in choices)
                buffers = tuple((move(x), type_) for x, type_ in buffers)
                samples = tuple((move(x), pattern) for x, pattern in command.samples)
                return replace(command, choices=choices, buffers=buffers, samples=samples)
        raise AssertionError(f"A schedule made a {type(command).__name__}, whose buffers cannot be changed yet.")

    return tuple(map(moved, commands))
