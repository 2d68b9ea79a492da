"""Checks that fused steps can run in their order, and that each kernel has what it reads where it reads it."""

from collections.abc import Sequence

from xpu_compiler.errors import InternalError
from xpu_compiler.fusion.fuse import Step, inputs_of
from xpu_compiler.fusion.group import Group
from xpu_compiler.graph.node import Region, storage_of


def verify_steps(region: Region, steps: Sequence[Step]) -> None:
    in_memory = set(region.parameters)
    for step in steps:
        if missing := [x for x in inputs_of(step) if x not in in_memory]:
            raise InternalError(f"After fusion, a step reads {missing}, which no earlier one stores.")
        if isinstance(step, Group):
            reads = (read for owned in step.reads.values() for read in owned)
            if elsewhere := [node for node, offset in reads if step.members.get(node, offset) != offset]:
                raise InternalError(f"After fusion, a kernel reads {elsewhere} elsewhere than it computes them.")
        in_memory.update(step.outputs if isinstance(step, Group) else step.values)
    if missing := [x for x in map(storage_of, region.outputs) if x not in in_memory]:
        raise InternalError(f"After fusion, no step stores the results {missing}.")
    if [step for step in steps if step in region.effects] != sorted(region.effects, key=lambda node: node.id):
        raise InternalError("After fusion, the effects are not those of the program, in its order.")
