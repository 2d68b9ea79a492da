"""Holds the compiler's estimates against the measured times of its kernels."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import jax

from benchmarks.case import Case
from benchmarks.peers import KernelTime
from jax_xpu._runtime import device_list
from jax_xpu._runtime.loader import label_of
from jax_xpu._tools.explain.outline import outline
from xpu_compiler.pipeline import compile_module


def with_estimates(kernels: Sequence[KernelTime], case: Case, device: jax.Device) -> tuple[KernelTime, ...]:
    if not kernels:
        return ()
    target, seconds = device_list.devices()[device.id].target, defaultdict(list)
    shapes = [spec.shape for spec in jax.tree.leaves(case.inputs)] if case.symbolic_shapes else None
    for step in outline(compile_module(case.stablehlo(), target), shapes, target).steps:
        if step.launch and step.estimate:
            seconds[label_of(step.launch)].append(step.estimate.seconds)
    return tuple(
        replace(x, estimated_seconds=x.launches * statistics.mean(seconds[x.name])) if x.name in seconds else x
        for x in kernels
    )


def share_within_twice(kernels: Sequence[KernelTime]) -> float:
    """Of the measured time. A kernel with no estimate counts as missed."""
    close = (x for x in kernels if x.seconds / 2 <= (x.estimated_seconds or 0) <= 2 * x.seconds)
    return sum(x.seconds for x in close) / (sum(x.seconds for x in kernels) or 1)
