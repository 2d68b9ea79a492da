"""What Intel's compiler makes of each benchmark kernel, and how well it would fill the chip. It needs no GPU.

    python -m tools.xe_report                                        # the suite, for bmg and pvc
    python -m tools.xe_report 'matmul_*' --targets dg2               # by name or category
    python -m tools.xe_report --corpus --targets bmg pvc lnl dg2     # the corpus, at each program's first size
    python -m tools.xe_report --corpus --plans-only                  # builds nothing, so it takes only minutes

Times and shares of the limit are estimates. A kernel that spills is shown as the loader would build it again, with the
large register file or its next tile.

The command fails if a kernel needs more local memory than the chip has, or if a large one leaves
most of the chip idle, or if attention spills. On chips with 2D block I/O it also fails if any kernel spills, or if a
product of 16-bit operands has no dpas, or no block loads though it is no convolution.
"""

import argparse
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple
from typing import NamedTuple

import jax

from benchmarks.case import SCALES, Case, is_selected
from benchmarks.corpus import corpus_cases
from benchmarks.suite import all_cases
from jax_xpu._runtime import autotune
from jax_xpu._runtime.kernel_loading import builder
from jax_xpu._tools.explain.outline import outline
from tools.intel_driver import CHIPS
from tools.xe_assembly import Assembly, assemble
from xpu_compiler.cost import Estimate
from xpu_compiler.kernel import Kernel
from xpu_compiler.launch_limits import with_more_registers
from xpu_compiler.pipeline import compile_module
from xpu_compiler.planning.usage import first_choice
from xpu_compiler.program import Candidates, Command
from xpu_compiler.target import Target, named_target

_PLAN = "{:<30}{:<7}{:<34}{:>10}{:>10}{:>10}"
_PLAN_HEADINGS = ("benchmark", "target", "kernel", "threads", "est. µs", "of limit")
_ASSEMBLY = "{:>8}{:>8}{:>6}{:>13}{:>12}{:>11}{:>8}{:>8}"
_ASSEMBLY_HEADINGS = ("instr.", "cycles", "dpas", "block loads", "prefetches", "registers", "spills", "local")

_THREADS_PER_ENGINE = 8
_LARGE_SECONDS = 20e-6  # of the whole chip's time


class Use(NamedTuple):
    """One launch of a kernel."""

    threads: int
    groups: int
    estimate: Estimate

    def leaves_idle(self, target: Target) -> bool:
        """Whether it is large, and yet most Xe cores or most of their vector engines get no thread."""
        engines = target.compute_units * target.max_sub_groups // _THREADS_PER_ENGINE
        is_narrow = 2 * self.groups < target.compute_units or 2 * self.threads < engines
        return is_narrow and self.estimate.least_seconds > _LARGE_SECONDS


@functools.cache
def measure(kernel: Kernel, target: Target) -> Assembly:
    assembly = assemble(builder().build([kernel], target)[0], target.name)
    retry = with_more_registers(kernel, target)
    return measure(retry, target) if assembly.spill_bytes and retry else assembly


def faults(kernel: Kernel, target: Target, *, has_matrices: bool = True) -> Iterator[str]:
    assembly = measure(kernel, target)
    if assembly.local_bytes > target.local_memory_bytes:
        yield "too much local memory"
    if assembly.spill_bytes and (target.has_block_io or kernel.workload == "attention"):
        yield "spills"
    if not target.has_block_io:
        return
    has_16_bit_product = "tl.dot(" in kernel.source and 'input_precision="ieee"' not in kernel.source
    if has_16_bit_product and any(parameter.type in ("*bf16", "*fp16") for parameter in kernel.parameters):
        if not assembly.dpas:
            yield "no dpas"
        if has_matrices and not assembly.block_loads:
            yield "no block loads"


def least_spilling(target: Target, candidates: Candidates) -> Sequence[Command]:
    """What the loader takes with tuning off."""
    return autotune.least_spilling(
        (sum(measure(kernel, target).spill_bytes for kernel in autotune.kernels_of(choice)), choice)
        for choice in candidates.choices
    )


def kernels_of(
    module: str | bytes, target: Target, shapes: Sequence[Sequence[int]] | None = None, *, plans_only: bool = False
) -> dict[Kernel, list[Use]]:
    """Each kernel, with those of its launches whose sizes are known."""
    uses: dict[Kernel, list[Use]] = {}
    choose = first_choice if plans_only else functools.partial(least_spilling, target)
    for step in outline(compile_module(module, target), shapes, target, choose).steps:
        if step.launch:
            known = uses.setdefault(step.launch.kernel, [])
            if step.estimate:
                groups = step.estimate.programs
                known.append(Use(groups * step.launch.kernel.num_warps, groups, step.estimate))
    return uses


def _plan_columns(uses: Sequence[Use]) -> tuple[str, str, str]:
    if not uses:
        return "", "", ""
    threads, _, estimate = max(uses, key=lambda use: use.estimate.seconds)
    return str(threads), f"{estimate.seconds * 1e6:.1f}", f"{estimate.least_seconds / estimate.seconds:.0%}"


def _rows(case: Case, target: Target, pool: ThreadPoolExecutor | None) -> Iterator[tuple[str, list[str]]]:
    with case.with_its_types():
        module, shapes = case.stablehlo(), [x.shape for x in jax.tree.leaves(case.inputs)]
    kernels = kernels_of(module, target, shapes if case.symbolic_shapes else None, plans_only=pool is None)
    has_matrices = b"convolution" not in module  # whose operands may both be windows of an image
    assemblies = pool.map(measure, kernels, [target] * len(kernels)) if pool else None
    for kernel, uses in kernels.items():
        row = _PLAN.format(case.name, target.name, kernel.name[:33], *_plan_columns(uses))
        found = ["leaves most of the chip idle"] * any(use.leaves_idle(target) for use in uses)
        if assemblies:
            row += _ASSEMBLY.format(*astuple(next(assemblies)))
            found += faults(kernel, target, has_matrices=has_matrices)
        yield row, found


def report(cases: Sequence[Case], targets: Sequence[Target], *, plans_only: bool = False) -> int:
    """Prints a row for each distinct kernel of each case, and returns how many have a fault."""
    rows = failures = 0
    print(_PLAN.format(*_PLAN_HEADINGS) + ("" if plans_only else _ASSEMBLY.format(*_ASSEMBLY_HEADINGS)))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for case in cases:
            for target in (x for x in targets if x.has_fp64 or "f64" not in case.tags):
                for row, found in _rows(case, target, None if plans_only else pool):
                    print(f"{row}  FAULT: {', '.join(found)}" if found else row, flush=True)
                    rows += 1
                    failures += bool(found)
    print(f"{rows} kernels, {failures} with a fault.")
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", help="names, categories or tags, with wildcards")
    parser.add_argument("--targets", nargs="+", choices=CHIPS, default=["bmg", "pvc"])
    parser.add_argument("--corpus", action="store_true", help="take the corpus in place of the suite")
    parser.add_argument("--set-aside", action="store_true", help="with the third of the corpus that is set aside")
    parser.add_argument("--plans-only", action="store_true", help="build nothing")
    options = parser.parse_args()
    scale = SCALES["large"]
    if options.corpus:
        cases = corpus_cases(scale, options.patterns, sizes=1, set_aside=options.set_aside)
    else:
        cases = [case for case in all_cases(scale) if is_selected(options.patterns, (), case.name, case.category)]
    if not cases:
        parser.error("Nothing matches. `python -m benchmarks --list` and `-m benchmarks.corpus --list` give the names.")
    targets = [named_target(name) for name in options.targets]
    sys.exit(1 if report(cases, targets, plans_only=options.plans_only) else 0)


if __name__ == "__main__":
    main()
