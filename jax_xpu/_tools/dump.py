"""JAX_XPU_DUMP_DIR: a folder for each program, with every stage from StableHLO to SPIR-V."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from jax_xpu._runtime import kernel_loading
from jax_xpu._runtime.parallel import parallel_map
from jax_xpu._settings import SettingError, settings
from jax_xpu._tools.explain.outline import outline
from jax_xpu._tools.explain.page import as_page
from jax_xpu._tools.explain.text import as_text
from xpu_compiler.kernel import Kernel
from xpu_compiler.program import Program
from xpu_compiler.target import Target
from xpu_compiler.toolchain.build import kernel_key

_LONGEST_NAME = 80


class Dump:
    def __init__(self, root: Path, program: Program, target: Target) -> None:
        self._target = target
        try:
            self._folder = _new_folder(root, _file_name(program.name))
        except OSError as error:
            raise _unwritable(error) from None
        steps = outline(program)
        self._write({name: print_stage() for name, print_stage in program.stages.items()})
        self._write({"explain.txt": as_text(steps, target.name) + "\n", "explain.html": as_page(steps, target.name)})

    @classmethod
    def if_wanted(cls, program: Program, target: Target) -> "Dump | None":
        root = settings().dump_dir
        return None if root is None else cls(root, program, target)

    def add(self, kernels: Iterable[Kernel]) -> None:
        """Sources come first, so that a kernel which fails to build is there to be read."""
        stems = {kernel: f"{_file_name(kernel.name)}-{kernel_key(kernel, self._target)[:8]}" for kernel in kernels}
        self._write({f"{stem}.py": kernel.source for kernel, stem in stems.items()})
        built = parallel_map(lambda kernel: kernel_loading.builder().stages(kernel, self._target), list(stems))
        for stem, stages in zip(stems.values(), built, strict=True):
            self._write({f"{stem}.{suffix}": code for suffix, code in stages.items()})

    def _write(self, files: Mapping[str, str | bytes]) -> None:
        try:
            for name, data in files.items():
                (self._folder / name).write_bytes(data if isinstance(data, bytes) else data.encode(errors="replace"))
        except OSError as error:
            raise _unwritable(error) from None


def _file_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]+", "_", name)[:_LONGEST_NAME]


def _new_folder(root: Path, name: str) -> Path:
    """Numbered after those that are there, which other processes may be adding to."""
    root.mkdir(parents=True, exist_ok=True)
    number = len(list(root.iterdir()))
    while True:
        number += 1
        try:
            (folder := root / f"{number:04}-{name}").mkdir()
        except FileExistsError:
            continue
        return folder


def _unwritable(error: OSError) -> SettingError:
    return SettingError(f"Cannot write to JAX_XPU_DUMP_DIR: {error}. Choose another folder, or unset it.")
