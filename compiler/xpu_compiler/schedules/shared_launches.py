"""Makes one launch of several that are independent and have static grids. Each program finds its own arguments."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

from xpu_compiler.kernel import Kernel, Parameter
from xpu_compiler.program import Launch, LaunchNote, Scalar
from xpu_compiler.target import Target

_PROGRAM_ID = "tl.program_id(0)"
_FIRST = Parameter("first", "i32")  # of a launch's programs
_BETWEEN_FUNCTIONS = "\n\n\n"


def _choose(lines_for: Callable[[int], Sequence[str]], low: int, high: int, indent: str = "    ") -> Iterator[str]:
    """A binary search for the launch that this program belongs to."""
    if high - low == 1:
        yield from (indent + line for line in lines_for(low))
        return
    middle = (low + high) // 2
    yield f"{indent}if program < first_{middle}:"
    yield from _choose(lines_for, low, middle, indent + "    ")
    yield f"{indent}else:"
    yield from _choose(lines_for, middle, high, indent + "    ")


def _as_function(kernel: Kernel, name: str) -> str:
    """Its module, in which it has that name and takes its program's number."""
    return kernel.source.replace(f"def {kernel.name}(", f"def {name}(number, ").replace(_PROGRAM_ID, "number")


def _entry(kernels: Sequence[Kernel], name: str, module: str, body: Sequence[str]) -> Kernel:
    parameters = [replace(x, name=f"{x.name}_{i}") for i, own in enumerate(kernels) for x in (_FIRST, *own.parameters)]
    header = f"\n\n@triton.jit\ndef {name}({', '.join(x.name for x in parameters)}):"
    source = module + "\n".join([header, f"    program = {_PROGRAM_ID}", *body, ""])
    return replace(kernels[0], name=name, source=source, parameters=tuple(parameters))


def _wide_kernel(kernel: Kernel, width: int, common: Collection[str] = ()) -> Kernel:
    """`common` names the parameters on which all launches agree."""
    names = [x.name for x in kernel.parameters]
    choosing = _choose(lambda i: [f"{x} = {x}_{i}" for x in ("first", *names) if x not in common], 0, width)
    passed = ", ".join(f"{x}_0" if x in common else x for x in names)
    body = [*choosing, f"    {kernel.name}(program - first, {passed})"]
    return _entry([kernel] * width, f"{kernel.name}_x{width}", _as_function(kernel, kernel.name), body)


def _mixed_kernel(kernels: Sequence[Kernel]) -> Kernel | None:
    """None if their modules give one name to two functions."""
    modules = [_as_function(kernel, f"{kernel.name}_{i}").rstrip() for i, kernel in enumerate(kernels)]
    parts = dict.fromkeys(part for module in modules for part in module.split(_BETWEEN_FUNCTIONS))
    imports = dict.fromkeys(line for part in parts if part.startswith("import") for line in part.splitlines())
    module = _BETWEEN_FUNCTIONS.join(["\n".join(imports), *(x for x in parts if not x.startswith("import"))]) + "\n"
    defined = re.findall(r"^def (\w+)", module, re.MULTILINE)
    if len(set(defined)) < len(defined):
        return None

    def call(i: int) -> list[str]:
        arguments = ", ".join(f"{x.name}_{i}" for x in kernels[i].parameters)
        return [f"{kernels[i].name}_{i}(program - first_{i}, {arguments})"]

    return _entry(kernels, f"{kernels[0].name}_and_{len(kernels) - 1}", module, list(_choose(call, 0, len(kernels))))


def total_of(values: Sequence[object]) -> int:
    return sum(value for value in values if isinstance(value, int))


def _joint_note(notes: Sequence[LaunchNote]) -> LaunchNote:
    return replace(
        notes[0],
        ops=tuple(dict.fromkeys(op for note in notes for op in note.ops)),
        source_lines=tuple(dict.fromkeys(line for note in notes for line in note.source_lines)),
        nbytes=total_of([note.nbytes for note in notes]),
        flops=total_of([note.flops for note in notes]),
        instructions=total_of([note.instructions for note in notes]),
        matrix_flops=total_of([note.matrix_flops for note in notes]),
    )


def _joint_launch(kernel: Kernel, launches: Sequence[Launch], spare: int = 0) -> Launch:
    counts, padded = [launch.grid[0] for launch in launches], [*launches, *[launches[-1]] * spare]
    arguments = [x for i, launch in enumerate(padded) for x in (Scalar(total_of(counts[:i])), *launch.arguments)]
    return Launch(kernel, tuple(arguments), (total_of(counts), 1, 1), _joint_note([x.note for x in launches]))


def merged_launch(launches: Sequence[Launch], width: int) -> Launch:
    """Of one kernel."""
    return _joint_launch(_wide_kernel(launches[0].kernel, width), launches, width - len(launches))


def mixed_launch(launches: Sequence[Launch], target: Target) -> Launch | None:
    """Of different kernels, if their programs have one shape."""
    kernels = [launch.kernel for launch in launches]
    shapes = {(x.num_warps, x.threads_per_warp, x.num_stages, x.grf_mode) for x in kernels}
    kernel = _mixed_kernel(kernels) if len(shapes) == 1 else None
    return _joint_launch(kernel, launches) if kernel and fits(kernel, 1, target) else None


def fits(kernel: Kernel, width: int, target: Target) -> bool:
    return 8 * width * (len(kernel.parameters) + 1) <= target.max_argument_bytes


def shared_launches(launches: Sequence[Launch], target: Target) -> Sequence[Launch]:
    """One, if they allow it. Triton's wide loads rely on what it knows of an argument, which a choice can lose."""
    kernel, *others = (launch.kernel for launch in launches)
    if {*others} == {kernel} and fits(kernel, len(launches), target):
        values = zip(kernel.parameters, *(launch.arguments for launch in launches))
        common = {parameter.name for parameter, first, *rest in values if all(x == first for x in rest)}
        if all(x.name in common for x in kernel.parameters if x.name.startswith("pitch")):
            return [_joint_launch(_wide_kernel(kernel, len(launches), common), launches)]
    return [mixed] if others and (mixed := mixed_launch(launches, target)) else launches
