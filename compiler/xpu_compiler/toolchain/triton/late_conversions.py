"""Mends what Triton 3.3's `TritonIntelGPURemoveLayoutConversions` gets wrong. Only worker processes import it.

When that pass computes a value again in another layout, it reuses any conversion of an operand that the kernel has,
even one that comes later or sits in another block. The verifier then refuses the module. All else in it is right, and
a conversion has no side effect, so moving each such one up to its operand gives what the pass meant.
"""

import functools
import re
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from triton._C.libtriton import intel, ir, passes

_PASS_MODULES = (passes.common, passes.ttir, passes.ttgpuir, intel.passes.arith, intel.passes.ttgpuir)
_FAULTY_PASS = intel.passes.ttgpuir.add_remove_layout_conversions
_new_manager = ir.pass_manager

# A module that does not verify prints in MLIR's generic form, where no two values share a name.
_CONVERSION = re.compile(r' *(%\w+) = "ttg\.convert_layout"\((%\w+)')
_VALUE = re.compile(r"%\w+")


def run_stage(make_ttgir: Callable[..., Any], module: Any, metadata: dict[str, Any]) -> Any:
    """Runs Triton's own list of passes, but one at a time, so that the module can be mended between two."""
    pipeline = _Pipeline(module)
    with ExitStack() as stack:

        def replace(owner: Any, name: str, value: Any) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        replace(ir, "pass_manager", lambda context: pipeline)
        for owner in _PASS_MODULES:
            for name in [name for name in vars(owner) if name.startswith("add_")]:
                replace(owner, name, functools.partial(pipeline.apply, getattr(owner, name)))
        make_ttgir(module, metadata)
    return pipeline.module


def parsed(text: str, context: Any) -> Any:
    with tempfile.NamedTemporaryFile("w", suffix=".ttgir") as file:
        file.write(text)
        file.flush()
        module = ir.parse_mlir_module(file.name, context)  # which verifies it
    module.context = context
    return module


class _Pipeline:
    """Stands in for a pass manager, and runs each pass as it is added."""

    def __init__(self, module: Any) -> None:
        self.module = module

    def apply(self, add_pass: Callable[..., None], _: Any, *arguments: Any) -> None:
        context = self.module.context
        manager = _new_manager(context)
        manager.enable_debug()
        add_pass(manager, *arguments)
        try:
            manager.run(self.module)
        except RuntimeError:
            text = str(self.module)
            if add_pass is not _FAULTY_PASS or (mended := move_up(text)) == text:
                raise
            self.module = parsed(mended, context)

    def enable_debug(self) -> None:
        pass

    def run(self, module: Any) -> None:
        pass


def move_up(text: str) -> str:
    """Puts each conversion that one of its users cannot see right after the definition of its operand."""
    lines = text.split("\n")
    while (late := _first_late_conversion(lines)) is not None:
        operand = _CONVERSION.findall(lines[late])[0][1]
        place = next(number for number, line in enumerate(lines) if operand in _VALUE.findall(_defined_part(line)))
        if lines[place].endswith("({"):  # its regions end at the next line of the same depth that opens none
            depth = _depth(lines[place])
            place = next(n for n in range(place, len(lines)) if lines[n].startswith(" " * depth + "})"))
        depth = _depth(lines[place]) + 2 * lines[place].lstrip().startswith("^")
        moved = " " * depth + lines[late].lstrip()
        if place >= late or (place + 1, moved) == (late, lines[late]):
            break  # The fault is another one.
        del lines[late]
        lines.insert(place + 1, moved)
    return "\n".join(lines)


def _first_late_conversion(lines: list[str]) -> int | None:
    conversions = {match[1]: number for number, line in enumerate(lines) if (match := _CONVERSION.match(line))}
    visible: dict[str, int] = {}  # with the depth of each
    for line in lines:
        visible = {name: depth for name, depth in visible.items() if depth <= _depth(line)}
        if match := _CONVERSION.match(line):
            visible[match[1]] = _depth(line)
        for name in _VALUE.findall(line):
            if name in conversions and name not in visible:
                return conversions[name]
    return None


def _defined_part(line: str) -> str:
    """An operation's results come before its quoted name, and a block's header holds nothing but its arguments."""
    return line if line.lstrip().startswith("^") else line.partition('"')[0]


def _depth(line: str) -> int:
    return len(line) - len(line.lstrip())
