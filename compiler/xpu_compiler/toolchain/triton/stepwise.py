"""Runs Triton's own list of passes one at a time, so that the module can be mended between two."""

import functools
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from types import ModuleType
from typing import Any

from triton._C import libtriton

from xpu_compiler.toolchain.triton.versions import IS_3_3

Stage = Callable[[Any, dict[str, Any]], Any]
# From the module after a pass, and the error if that failed, to the text of a better module or None.
Mend = Callable[[Any, RuntimeError | None], str | None]

_new_manager = libtriton.ir.pass_manager
_RUN_TAG = () if IS_3_3 else ("stepwise",)


def run_stage(stage: Stage, mends: Mapping[Any, Mend], module: Any, metadata: dict[str, Any]) -> Any:
    """`mends` are by the function that adds their pass. Each must raise the error unless it has dealt with it."""
    pipeline = _Pipeline(module, mends)
    owners = [x for group in (libtriton.passes, libtriton.intel.passes) for x in vars(group).values()]
    with ExitStack() as stack:

        def replace(owner: Any, name: str, value: Any) -> None:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)

        replace(libtriton.ir, "pass_manager", lambda context: pipeline)
        for owner in (x for x in owners if isinstance(x, ModuleType)):
            for name in [name for name in vars(owner) if name.startswith("add_")]:
                replace(owner, name, functools.partial(pipeline.apply, getattr(owner, name)))
        result = stage(module, metadata)
    return pipeline.module if result is module else result


def parsed(text: str, context: Any) -> Any:
    with tempfile.NamedTemporaryFile("w", suffix=".ttgir") as file:
        file.write(text)
        file.flush()
        module = libtriton.ir.parse_mlir_module(file.name, context)  # which verifies it
    module.context = context
    return module


class _Pipeline:
    """Stands in for a pass manager, and runs each pass as it is added."""

    def __init__(self, module: Any, mends: Mapping[Any, Mend]) -> None:
        self.module, self._mends = module, mends

    def apply(self, add_pass: Callable[..., None], _: Any, *arguments: Any) -> None:
        context, failure = self.module.context, None
        manager = _new_manager(context)
        manager.enable_debug()
        add_pass(manager, *arguments)
        try:
            manager.run(self.module, *_RUN_TAG)
        except RuntimeError as error:
            if add_pass not in self._mends:
                raise
            failure = error
        if add_pass in self._mends and (text := self._mends[add_pass](self.module, failure)):
            self.module = parsed(text, context)

    def enable_debug(self) -> None:
        pass

    def run(self, module: Any, *tag: str) -> None:
        pass
