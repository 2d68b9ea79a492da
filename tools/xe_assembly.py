"""Runs Intel's GPU compiler on one kernel, with no GPU, and counts what is in the Xe assembly."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tools.intel_driver import RELEASES
from xpu_compiler.toolchain.build import Binary

RELEASE = RELEASES["newest"]


@dataclass(frozen=True)
class Assembly:
    instructions: int
    cycles: int  # of one thread through each instruction once, by the compiler's own model, which has no caches
    dpas: int
    block_loads: int
    prefetches: int
    registers: int
    spill_bytes: int  # of each hardware thread
    local_bytes: int  # of each work-group


def assemble(binary: Binary, chip: str) -> Assembly:
    RELEASE.fetch()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "kernel.spv").write_bytes(binary.code)
        flags = ["-options", binary.build_flags] if binary.build_flags else []
        _ocloc(chip, folder, "compile", "-spirv_input", "-file", "kernel.spv", "-device", chip, "-o", "kernel", *flags)
        _ocloc(chip, folder, "disasm", "-file", "kernel", "-dump", "sections")
        cycles = max(int(n) for x in folder.glob("*.json") for n in re.findall(r'"numCycles": *(\d+)', x.read_text()))
        text = (folder / "sections" / f".text.{binary.name}.asm").read_text()
        description = (folder / "sections" / ".ze_info").read_text().split(f"- name:{' ' * 12}{binary.name}\n")[1]
    description = description.split("\n  - name:")[0]
    if "has_stack_calls" in description:
        raise RuntimeError(f"{binary.name} calls a function that Intel's compiler does not have for {chip}.")

    def count(pattern: str) -> int:
        return len(re.findall(pattern, text, re.MULTILINE))

    def field(key: str) -> int:
        match = re.search(rf"\b{key}: +(\d+)", description)
        return int(match[1]) if match else 0

    return Assembly(
        instructions=count(r"^(?!L\d+:| *illegal| *$)."),
        cycles=cycles,
        dpas=count(r"\bdpas\."),
        block_loads=count(r"rd:[1-9]\d*\+?; load_block2d"),
        prefetches=count(r"rd:0; load_block2d"),
        registers=field("grf_count"),
        spill_bytes=field("spill_size"),
        local_bytes=binary.shared_bytes + field("slm_size"),
    )


def _ocloc(chip: str, folder: Path, *arguments: str) -> None:
    statistics = {"IGC_ShaderDumpEnable": "1", "IGC_DumpToCurrentDir": "1", "IGC_VISAOptions": "-dumpVISAJsonStats"}
    environment = os.environ | RELEASE.environment(chip) | statistics
    command = RELEASE.command(["ocloc", *arguments])
    result = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if result.returncode:
        raise RuntimeError(f"ocloc {arguments[0]} failed for {chip}:\n{result.stdout}{result.stderr}")
