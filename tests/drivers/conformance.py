"""Builds conformance.cc and its kernels, and runs it on a device."""

import functools
import importlib.util
import json
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from jax_xpu._runtime import device_list, drivers, kernel_loading
from jax_xpu._runtime.targets import target_of
from tools import intel_driver
from xpu_compiler.kernel import Kernel, Parameter

ROOT = Path(__file__).resolve().parents[2]
SOURCE = Path(__file__).with_suffix(".cc")
OUTPUT = ROOT / "build" / "conformance"
CHECKS = re.findall(r"^    CHECK\((\w+)\)", SOURCE.read_text(), re.MULTILINE)
COMPILER = ("c++", "-std=c++20", "-Wall", "-Wextra", "-D_GLIBCXX_ASSERTIONS", f"-I{ROOT}")
FAMILIES = {"level_zero": "level_zero", "opencl": "opencl:gpu", "cuda": "cuda"}  # of GPUs, by driver

KERNELS = """
import triton
import triton.language as tl

@triton.jit
def affine(target, source, scale, shift, count):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(target + at, tl.load(source + at, at < count) * scale + shift, at < count)

@triton.jit
def scalars(out, byte, short, word, long, real, unused):
    tl.store(out + 0, byte.to(tl.int32))
    tl.store(out + 1, short.to(tl.int32))
    tl.store(out + 2, word)
    tl.store(out + 3, (long >> 32).to(tl.int32))
    tl.store(out + 4, long.to(tl.int32))
    tl.store(out + 5, real.to(tl.int32))

@triton.jit
def number_groups(out):
    number = tl.program_id(0) + tl.num_programs(0) * (tl.program_id(1) + tl.num_programs(1) * tl.program_id(2))
    tl.store(out + number, number)

@triton.jit
def store_far(out, offset):
    tl.store(out + offset, 7)

@triton.jit
def total(out, source):
    tl.store(out, tl.sum(tl.load(source + tl.arange(0, 128))))
"""
PARAMETERS = {
    "affine": {"target": "*i32", "source": "*i32", "scale": "i32", "shift": "i32", "count": "i32"},
    "scalars": {
        "out": "*i32",
        "byte": "i8",
        "short": "i16",
        "word": "i32",
        "long": "i64",
        "real": "fp32",
        "unused": "*i32",
    },
    "number_groups": {"out": "*i32"},
    "store_far": {"out": "*i32", "offset": "i64"},
    "total": {"out": "*i32", "source": "*i32"},
}


def _compile(output, inputs, *flags):
    """Builds `output`, unless it is newer than its inputs and every header that they may include."""
    headers = [*(ROOT / "ffi/drivers").glob("*.h"), *SOURCE.parent.rglob("*.h")]
    if not output.exists() or output.stat().st_mtime < max(path.stat().st_mtime for path in [*inputs, *headers]):
        output.parent.mkdir(parents=True, exist_ok=True)
        partial = output.with_name(f"{output.name}.{os.getpid()}")  # pytest's other workers may be building it too
        subprocess.run([*COMPILER, *inputs, *flags, "-o", partial], check=True)
        partial.replace(output)
    return output


@functools.cache
def program():
    """The executable, linked with the drivers alone."""
    if (shipped := ROOT / "conformance").exists():
        return shipped  # a wheel's, for `jax-xpu report`
    sources = [SOURCE, *sorted((ROOT / "ffi/drivers").glob("*.cc"))]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(lambda source: _compile(OUTPUT / f"{source.stem}.o", [source], "-c"), sources))
    return _compile(OUTPUT / "conformance", objects, "-ldl", "-pthread")


@functools.cache
def _simulated_library(driver):
    """A stand-in for the driver's library, with kernels in C++ and memory on the host."""
    source = SOURCE.parent / "simulated" / f"{driver}.cc"
    headers = cuda_headers() if driver == "cuda" else intel_headers("stable")
    return str(
        _compile(OUTPUT / "simulated" / drivers.library_of(driver), [source], "-isystem", headers, "-shared", "-fPIC")
    )


@functools.cache
def _opencl_gpu_library():
    source, runtime = SOURCE.parent / "simulated/opencl.cc", drivers.library_of("opencl:cpu")
    flags = ("-isystem", intel_headers("stable"), "-shared", "-fPIC", "-Wl,--no-as-needed", runtime)
    return str(_compile(OUTPUT / "simulated/libOpenCL.so.1", [source], *flags, f"-Wl,-rpath,{Path(runtime).parent}"))


def cuda_headers():
    folder = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/include"
    if not (folder / "cuda.h").exists():
        pytest.skip("this build of Triton has no CUDA headers")
    return folder


def intel_release(name):
    release = intel_driver.RELEASES[name]
    if not release.root.exists():
        stop = pytest.fail if os.environ.get("CI") and name == "stable" else pytest.skip
        stop(f"needs Intel's driver: python tools/intel_driver.py fetch {name}")
    return release


def intel_headers(release_name):
    return intel_release(release_name).root / "usr/include"


def kernel_named(name):
    return Kernel(name, "custom", KERNELS, tuple(Parameter(*item) for item in PARAMETERS[name].items()), 4, 32)


def _write_kernels(folder, target):
    for binary in kernel_loading.builder().build(list(map(kernel_named, PARAMETERS)), target):
        group_size = binary.num_warps * binary.threads_per_warp
        (folder / f"{binary.name}.bin").write_bytes(binary.code)
        (folder / f"{binary.name}.txt").write_text(
            f"{group_size} {binary.shared_bytes} {binary.scratch_pointers} {binary.build_flags}"
        )


@dataclass(frozen=True)
class Subject:
    """A driver library: on this machine's devices, or a release of Intel's with no hardware."""

    driver: str
    library: str
    index: int = 0
    release: intel_driver.Release | None = None
    environment: dict = field(default_factory=dict)

    @classmethod
    def of_device(cls, position):
        """One of those that JAX_XPU_DEVICES selects."""
        selector = device_list.devices()[position].selector
        found = drivers.find(selector.family)[selector.index or 0]
        return cls(found.info.driver, drivers.library_of(selector.family), found.index)

    @classmethod
    def simulated(cls, driver, **variables):
        return cls(
            driver, _opencl_gpu_library() if driver == "opencl" else _simulated_library(driver), environment=variables
        )

    @classmethod
    def without_hardware(cls, release_name, chip, driver, **variables):
        release = intel_release(release_name)
        environment = release.environment(chip) | intel_driver.VALIDATION | variables
        if release_name == "stable":
            environment["JAX_XPU_PEER_COPIES"] = "0"  # it crashes as it writes a peer's memory to its capture file
        return cls(driver, drivers.library_of(FAMILIES[driver]), release=release, environment=environment)

    def run(self, *arguments):
        return self._start([str(program()), self.driver, self.library, *map(str, arguments)])

    def run_python(self, *arguments, **variables):
        """With this driver's GPUs as the xpu devices."""
        selection = {"JAX_XPU_DEVICES": FAMILIES[self.driver], "JAX_PLATFORMS": "xpu,cpu"}
        if not self.release:
            selection["LD_LIBRARY_PATH"] = os.path.dirname(self.library)
        return self._start([sys.executable, *arguments], **selection | variables)

    def _start(self, command, **variables):
        return subprocess.run(
            self.release.command(command) if self.release else command,
            env=os.environ | self.environment | variables,
            cwd=ROOT,
            capture_output=True,
            text=True,
            timeout=1800,
        )

    def devices(self):
        process = self.run()
        assert process.returncode == 0, process.stderr
        return [SimpleNamespace(**json.loads(line)) for line in process.stdout.splitlines() if line.startswith("{")]

    def check(self, *only):
        with tempfile.TemporaryDirectory() as folder:
            target = target_of(self.devices()[self.index])
            is_dressed_up = self.driver == "opencl" and self.library.startswith(str(OUTPUT))
            _write_kernels(Path(folder), replace(target, on_cpu_runtime=True) if is_dressed_up else target)
            process = self.run(self.index, folder, "no-values" if self.release else "values", *only)
        return Run(self, process, dict(re.findall(r"^check (\w+) (.*)$", process.stdout, re.MULTILINE)))

    def assert_no_leak(self, process):
        """Reads the report of Level Zero's leak checker, where that was on."""
        if self.release and self.driver == "level_zero":
            assert re.search(r"zeKernelCreate = [1-9]", process.stderr), process.stderr
            # It does not count zeContextCreateEx, and so finds that more contexts were destroyed than made.
            assert "LEAK" not in re.sub(r"zeContextCreate = 0 .*LEAK = -\d+", "", process.stderr), process.stderr


@dataclass(frozen=True)
class Run:
    subject: Subject
    process: subprocess.CompletedProcess
    outcomes: dict  # by check: "passed", "skipped", or what went wrong
