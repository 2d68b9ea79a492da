"""Checks the user's `Options` against a device."""

from dataclasses import replace

from xpu_compiler.errors import UnsupportedError
from xpu_compiler.kernel import Kernel, Options
from xpu_compiler.target import Target


def check_options(options: Options, target: Target) -> None:
    """Raises if no kernel on `target` could honour `options`."""
    lanes = options.threads_per_warp
    if lanes is not None and lanes not in target.sub_group_sizes:
        raise UnsupportedError(
            f"threads_per_warp={lanes} is not a sub-group size of {target.name}. "
            f"Choose one of: {', '.join(map(str, target.sub_group_sizes))}."
        )
    if options.grf_mode == "large" and _has_register_modes(target) and not target.has_large_register_file:
        raise UnsupportedError(f"{target.name} has no large register file. Use grf_mode='default'.")
    limit = most_warps(target, lanes or min(target.sub_group_sizes), options.grf_mode == "large")
    if options.num_warps is not None and options.num_warps > limit:
        given = [f"threads_per_warp={lanes}"] if lanes else []
        given += ["grf_mode='large'"] if options.grf_mode == "large" else []
        raise UnsupportedError(
            f"num_warps={options.num_warps} is more than a work-group of {target.name} holds"
            f"{' with ' + ' and '.join(given) if given else ''}. Use at most {limit}."
        )


def most_warps(target: Target, threads_per_warp: int, large_registers: bool = False) -> int:
    # A thread with the large register file takes the place of two.
    threads = (
        target.max_sub_groups // 2 if large_registers and target.has_large_register_file else target.max_sub_groups
    )
    return min(threads, target.max_work_group_size // threads_per_warp)


def with_more_registers(kernel: Kernel, target: Target) -> Kernel | None:
    """What to try in place of a kernel that spills."""
    fits = kernel.num_warps <= most_warps(target, kernel.threads_per_warp, large_registers=True)
    may_grow = target.has_large_register_file and kernel.grf_mode == "default" and fits
    return replace(kernel, grf_mode="large") if may_grow else None


def _has_register_modes(target: Target) -> bool:
    """Elsewhere the mode means nothing and is ignored, so that code written for a GPU still runs."""
    return target.backend == "spirv" and target.family == "gpu"
