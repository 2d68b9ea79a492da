"""A graph once its subgraphs are merged: steps in the order that they run, and the `Program` for them."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax

from jax_xpu._graph.nodes import Launch, Node, Site, Value, Work
from jax_xpu._kernel import symbolic_dims
from jax_xpu._tools.graphviz import Drawing
from xpu_compiler import sizes
from xpu_compiler.program import ArrayType, Command, Program, Release
from xpu_compiler.target import Target


@dataclass(frozen=True)
class Step:
    node: Node
    work: "Work | Plan"
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    after: tuple[int, ...] = ()  # positions of the steps that it waits for


@dataclass(frozen=True)
class Plan:
    inputs: tuple[Value, ...]
    constants: Mapping[Value, jax.Array]  # they follow the inputs as arguments of the program
    steps: tuple[Step, ...]
    outputs: tuple[Value, ...]
    out_tree: Any

    def merged(self) -> "Plan":
        """With the steps of each subgraph in its place. They get new values, since it may be used twice."""
        steps: list[Step] = []
        constants = dict(self.constants)
        renamed: dict[Value, Value] = {}
        ends: list[tuple[int, ...]] = []  # for each old step, the new ones that finish it
        for step in self.steps:
            inputs = tuple(renamed.get(value, value) for value in step.inputs)
            after = tuple(dict.fromkeys(end for position in step.after for end in ends[position]))
            if not isinstance(step.work, Plan):
                ends.append((len(steps),))
                steps.append(replace(step, inputs=inputs, after=after))
                continue
            inner, first = step.work, len(steps)
            constants |= inner.constants
            copies = dict(zip(inner.inputs, inputs, strict=True))
            for each in inner.steps:
                copies |= {value: replace(value) for value in each.outputs}
                taken, made = (tuple(copies.get(x, x) for x in values) for values in (each.inputs, each.outputs))
                steps.append(Step(each.node, each.work, taken, made, tuple(first + i for i in each.after) or after))
            renamed |= {outer: copies[value] for outer, value in zip(step.outputs, inner.outputs, strict=True)}
            awaited = {position for each in inner.steps for position in each.after}
            ends.append(tuple(first + i for i in range(len(inner.steps)) if i not in awaited) or after)
        outputs = tuple(renamed.get(value, value) for value in self.outputs)
        return Plan(self.inputs, constants, tuple(steps), outputs, self.out_tree)

    def symbol_values(self) -> list[int]:
        """The grids and scalars of the launches, as the program's symbols hold them."""
        launches = (step.work for step in self.steps if isinstance(step.work, Launch))
        return [value - (value >> 63 == 1) * (1 << 64) for launch in launches for value in launch.values]

    def program(self, target: Target) -> Program:
        arguments = (*self.inputs, *self.constants)
        values = (*arguments, *(value for step in self.steps for value in step.outputs))
        typed = {value: (buffer, ArrayType(value.dtype.name, value.shape)) for buffer, value in enumerate(values)}
        last_use = {value: step for step in self.steps for value in (*step.inputs, *step.outputs)}
        kept = set(self.outputs)
        symbols = (sizes.symbol(index, signed=True) for index in itertools.count())

        commands: list[Command] = []
        for step in self.steps:
            assert not isinstance(step.work, Plan)
            dying = {typed[x][0] for x in (*step.inputs, *step.outputs) if last_use[x] is step and x not in kept}
            own = list(itertools.islice(symbols, len(step.work.values))) if isinstance(step.work, Launch) else []
            inputs, outputs = [typed[x] for x in step.inputs], [typed[x] for x in step.outputs]
            site = Site(inputs, outputs, dying, own, target, scratch=len(values))
            commands += [*step.work.commands(site), *map(Release, sorted(dying))]
        parameters = tuple(typed[value][1] for value in arguments)
        results = tuple(typed[value] for value in self.outputs)
        return Program("the graph", parameters, results, tuple(commands), len(values) + 1, len(self.symbol_values()))

    def drawing(self) -> Drawing:
        drawing = Drawing()
        makers = {value: drawing.add("input", f"input {index}") for index, value in enumerate(self.inputs)}
        boxes = []
        for step in self.steps:
            boxes.append(box := drawing.add(step.node.type.value, step.node.name))
            given = [value for value in step.inputs if value not in self.constants]
            for value in given:
                drawing.connect(makers[value], box, symbolic_dims.describe(value))
            for position in step.after:
                if all(makers[value] != boxes[position] for value in given):
                    drawing.connect(boxes[position], box, None)
            makers |= dict.fromkeys(step.outputs, box)
        for index, value in enumerate(self.outputs):
            drawing.connect(makers[value], drawing.add("output", f"output {index}"), symbolic_dims.describe(value))
        return drawing
