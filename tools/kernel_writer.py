"""Writes the kernels and the plan of each module in a folder: `kernel_writer.py MODULES OUT TARGET...`.

`kernel_diff` runs it on other commits' compilers, so it uses only names that they all have.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from xpu_compiler import program as ops
from xpu_compiler.pipeline import compile_module
from xpu_compiler.target import TARGETS, Target, named_target

_RIG = Target("cuda", backend="cuda", sub_group_sizes=(32,), max_work_group_size=1024, max_sub_groups=32)
_RIG = replace(_RIG, compute_units=132, local_memory_bytes=227 << 10, has_fp64=True, cuda_capability=90)


def _plan_lines(commands: Sequence[Any], kernels: dict[Any, str], indent: str = "") -> Iterator[str]:
    for command in commands:
        nested: Sequence[Sequence[Any]] = ()
        if isinstance(command, ops.Launch):
            kernel = command.kernel
            number = sum(other.name == kernel.name for other in kernels)
            name = kernels.setdefault(kernel, f"{kernel.name}.{number}")
            settings = kernel.num_warps, kernel.threads_per_warp, kernel.num_stages, kernel.grf_mode
            hints = [parameter.divisibility for parameter in kernel.parameters]
            yield f"{indent}{name} {settings} grid={command.grid} {command.arguments} divisible={hints}"
        elif isinstance(command, ops.Candidates):
            nested = command.choices
        elif isinstance(command, ops.While):
            nested = command.condition, command.body
        elif isinstance(command, ops.Case):
            nested = command.branches
        else:
            yield f"{indent}{type(command).__name__ if isinstance(command, ops.Dispatch | ops.Call) else command}"
        for part in nested:
            yield f"{indent}{type(command).__name__}:"
            yield from _plan_lines(part, kernels, indent + "    ")


def main(modules: str, out: str, *targets: str) -> None:
    for name in targets:
        target = _RIG if name == "rig" and name not in TARGETS else named_target(name)
        for module in sorted(Path(modules).iterdir()):
            folder = Path(out, name, module.name)
            folder.mkdir(parents=True)
            kernels: dict[Any, str] = {}
            lines = list(_plan_lines(compile_module(module.read_bytes(), target).commands, kernels))
            (folder / "plan.txt").write_text("\n".join(lines) + "\n")
            for kernel, file_name in kernels.items():
                (folder / f"{file_name}.py").write_text(kernel.source)


if __name__ == "__main__":
    main(*sys.argv[1:])
