"""The table of schedules, and the limits that they share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from xpu_compiler.codegen.job import Job, array_type
from xpu_compiler.graph.node import Node
from xpu_compiler.kernel import Options
from xpu_compiler.program import Candidates, Command
from xpu_compiler.target import Target

Schedule = Callable[[Job], Sequence[Command]]

# By a group's kind, and a target's family or "plain".
SCHEDULES: dict[tuple[str, str], Schedule] = {}


def schedule(*kinds: str, family: str = "gpu") -> Callable[[Schedule], Schedule]:
    def register(function: Schedule) -> Schedule:
        SCHEDULES.update({(kind, family): function for kind in kinds})
        return function

    return register


def commands_for(job: Job) -> tuple[Command, ...]:
    """The CPU family has only the schedules for which the GPU's are slow there."""
    if job.target.family == "cpu":  # a launch shape meant for a GPU would only repeat work there
        job = replace(job, options=Options())
    return tuple((SCHEDULES.get((job.group.kind, job.target.family)) or SCHEDULES[job.group.kind, "gpu"])(job))


def plain_commands_for(job: Job) -> tuple[Command, ...]:
    """For a group whose kernel Triton cannot build: one warp, with no matrix unit, block loads or pipelining."""
    plain = replace(job.target, dpas=None, has_block_io=False)
    job = replace(job, target=plain, options=Options(num_warps=1, num_stages=1), is_plain=True)
    return tuple((SCHEDULES.get((job.group.kind, "plain")) or SCHEDULES[job.group.kind, "gpu"])(job))


def lanes_of(target: Target) -> int:
    """Threads in a warp, for kernels that are bound by memory."""
    return 32 if target.family == "gpu" and 32 in target.sub_group_sizes else min(16, max(target.sub_group_sizes))


def fewest_lanes(target: Target) -> int:
    """Threads in a warp, for kernels that hold much: on Intel's GPUs the lanes share a fixed set of registers."""
    return min(target.sub_group_sizes) if target.family == "gpu" else lanes_of(target)


def power_of_two(size: int) -> int:
    """The least that is not below `size`."""
    return 1 << max(size - 1, 0).bit_length()


def candidates(
    job: Job, choices: Sequence[Sequence[Command]], samples: Mapping[Node, Sequence[int]] | None = None
) -> Sequence[Command]:
    """`samples` has one or two likely values for integer arrays that decide how much work there is."""
    if len(choices) == 1:
        return choices[0]
    buffers = tuple((buffer, array_type(node)) for node, buffer in job.buffers.items())
    # With symbolic sizes, a race at the first call's sizes would decide for all the others.
    patterns = tuple(
        (job.buffers[x], np.asarray(values[: 1 if x.count % 2 else 2]).astype(x.dtype.numpy).tobytes())
        for x, values in (samples or {}).items()
        if x.dtype.is_integer and x in job.buffers
    )
    return [Candidates(tuple(map(tuple, choices)), buffers, never_tune=not job.is_static, samples=patterns)]
