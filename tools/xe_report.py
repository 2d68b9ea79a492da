"""What Intel's compiler makes of each benchmark kernel. It needs no GPU.

    python -m tools.xe_report                            # every benchmark, for bmg and pvc
    python -m tools.xe_report 'matmul_*' --targets dg2   # by name or category

A kernel that spills is shown as the loader would build it again, with the large register file. The command fails if
a kernel needs more local memory than the chip has. On chips with 2D block I/O it also fails if a kernel spills, or
if a product of 16-bit operands has no dpas, or no block loads though it is no convolution.
"""

import argparse
import fnmatch
import functools
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple

from benchmarks.case import SCALES, Case
from benchmarks.suite import all_cases
from jax_xpu._runtime.kernel_loading import builder
from jax_xpu._tools.explain.outline import outline
from tools.intel_driver import CHIPS
from tools.xe_assembly import Assembly, assemble
from xpu_compiler.kernel import Kernel
from xpu_compiler.launch_limits import with_more_registers
from xpu_compiler.pipeline import compile_module
from xpu_compiler.target import Target, named_target

_ROW = "{:<30}{:<7}{:<34}{:>8}{:>6}{:>13}{:>12}{:>11}{:>8}{:>8}  {}"
_HEADINGS = ("instr.", "dpas", "block loads", "prefetches", "registers", "spills", "local")


@functools.cache
def measure(kernel: Kernel, target: Target) -> Assembly:
    assembly = assemble(builder().build([kernel], target)[0], target.name)
    retry = with_more_registers(kernel, target)
    return measure(retry, target) if assembly.spill_bytes and retry else assembly


def faults(kernel: Kernel, target: Target, *, has_matrices: bool = True) -> Iterator[str]:
    assembly = measure(kernel, target)
    if assembly.local_bytes > target.local_memory_bytes:
        yield "too much local memory"
    if not target.has_block_io:
        return
    if assembly.spill_bytes:
        yield "spills"
    if "tl.dot(" in kernel.source and any(parameter.type in ("*bf16", "*fp16") for parameter in kernel.parameters):
        if not assembly.dpas:
            yield "no dpas"
        if has_matrices and not assembly.block_loads:
            yield "no block loads"


def kernels_of(module: str | bytes, target: Target) -> list[Kernel]:
    steps = outline(compile_module(module, target)).steps
    return list(dict.fromkeys(step.launch.kernel for step in steps if step.launch))


def report(cases: Sequence[Case], targets: Sequence[Target]) -> int:
    """Prints a row for each distinct kernel of each case, and returns how many have a fault."""
    rows = failures = 0
    print(_ROW.format("benchmark", "target", "kernel", *_HEADINGS, "").rstrip())
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for case in cases:
            module = case.stablehlo()
            has_matrices = b"convolution" not in module  # whose operands may both be windows of an image
            for target in targets:
                kernels = kernels_of(module, target)
                for kernel, assembly in zip(kernels, pool.map(measure, kernels, [target] * len(kernels)), strict=True):
                    found = ", ".join(faults(kernel, target, has_matrices=has_matrices))
                    verdict = found and f"FAULT: {found}"
                    row = _ROW.format(case.name, target.name, kernel.name[:33], *astuple(assembly), verdict)
                    print(row.rstrip(), flush=True)
                    rows += 1
                    failures += bool(verdict)
    print(f"{rows} kernels, {failures} with a fault.")
    return failures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"], help="benchmark names or categories, with wildcards")
    parser.add_argument("--targets", nargs="+", choices=CHIPS, default=["bmg", "pvc"])
    options = parser.parse_args()
    cases = [
        case
        for case in all_cases(SCALES["large"])
        if any(fnmatch.filter((case.name, case.category), pattern) for pattern in options.patterns)
    ]
    if not cases:
        parser.error("No benchmark matches. `python -m benchmarks --list` names them.")
    sys.exit(1 if report(cases, [named_target(name) for name in options.targets]) else 0)


if __name__ == "__main__":
    main()
