"""The systems that run a case, behind one interface."""

import contextlib
import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import numpy as np
import psutil

import jax_xpu
from benchmarks.case import Case
from benchmarks.pool import CORES
from jax_xpu._runtime import device_list

_PROFILED_SECONDS = 0.01
_MOST_PROFILED_CALLS = 16


@dataclass(frozen=True)
class Executable:
    call: Callable[..., Any]
    compile_seconds: float | None
    processor_seconds: float | None = None  # that the compile took, which other load on the machine leaves as it is


@dataclass(frozen=True)
class KernelTime:
    name: str  # as in a profile
    launches: int
    seconds: float  # of all its launches, by the device's clock
    estimated_seconds: float | None = None

    def __str__(self) -> str:
        return f"{self.launches:>8} x {self.seconds / self.launches * 1e6:8.1f} us  {self.name}"


@dataclass(frozen=True)
class Footprint:
    """What is known of one call."""

    extra_bytes: int  # the peak memory beyond its arguments
    launches: int | None = None
    kernels: tuple[KernelTime, ...] = ()  # the longest first


def is_on_cuda() -> bool:
    return os.environ.get("JAX_XPU_DEVICES", "").strip().lower().startswith("cuda")


def open_devices() -> tuple[jax.Device, jax.Device, str]:
    """Ours, XLA's, and a description of both."""
    ours, reference = jax.devices("xpu")[0], jax.devices("cuda" if is_on_cuda() else "cpu")[0]
    description = f"{ours.device_kind} beside XLA:{reference.platform.upper()}, jax {jax.__version__}, {CORES} cores"
    return ours, reference, description


def is_lost(device: jax.Device) -> bool:
    """After a bad access every call fails, whoever makes it."""
    try:
        np.asarray(jax.device_put(np.zeros(1, np.float32), device))
    except jax.errors.JaxRuntimeError:
        return True
    return False


def _processor_seconds() -> float:
    """Of this process, and of those that compile for it."""
    itself, seconds = psutil.Process(), 0.0
    for process in (itself, *itself.children(recursive=True)):
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds += sum(process.cpu_times()[:4])
    return seconds


def _timed(compile_: Callable[[], Callable[..., Any]]) -> Executable:
    used, start = _processor_seconds(), time.perf_counter()
    call = compile_()
    return Executable(call, time.perf_counter() - start, _processor_seconds() - used)


class Peer(Protocol):
    name: str

    def compile(self, case: Case) -> Executable | None:
        """None if the peer has no version of the case."""

    def put(self, array: np.ndarray) -> Any: ...

    def get(self, array: Any) -> np.ndarray: ...

    def wait(self, results: Any) -> None: ...

    def footprint(self, executable: Executable, run: Callable[[int], Any]) -> Footprint: ...


class XlaPeer:
    def __init__(self, name: str, device: jax.Device) -> None:
        self.name = name
        self.device = device

    def compile(self, case: Case) -> Executable | None:
        return self._compile(case, case.function)

    def _compile(self, case: Case, function: Callable[..., Any]) -> Executable:
        sharding = jax.sharding.SingleDeviceSharding(self.device)
        types = jax.tree.map(lambda t: jax.ShapeDtypeStruct(t.shape, t.dtype, sharding=sharding), case.argument_types)
        return _timed(case.jitted(function).lower(*types).compile)

    def put(self, array: np.ndarray) -> Any:
        return jax.device_put(array, self.device, may_alias=False)

    def get(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def wait(self, results: Any) -> None:
        jax.block_until_ready(results)

    def footprint(self, executable: Executable, run: Callable[[int], Any]) -> Footprint:
        plan = executable.call.memory_analysis()  # type: ignore[attr-defined]
        return Footprint(plan.temp_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes)


class CudnnPeer(XlaPeer):
    def compile(self, case: Case) -> Executable | None:
        return self._compile(case, case.cudnn) if case.cudnn else None


class XpuPeer(XlaPeer):
    def footprint(self, executable: Executable, run: Callable[[int], Any]) -> Footprint:
        device_list.reset_peak_memory(self.device)
        in_use, launches = self.device.memory_stats()["bytes_in_use"], jax_xpu.stats().launches
        start = time.perf_counter()
        run(1)
        calls = min(math.ceil(_PROFILED_SECONDS / (time.perf_counter() - start)), _MOST_PROFILED_CALLS)
        extra_bytes = self.device.memory_stats()["peak_bytes_in_use"] - in_use
        return Footprint(extra_bytes, jax_xpu.stats().launches - launches, self._profile(run, calls))

    def _profile(self, run: Callable[[int], Any], calls: int) -> tuple[KernelTime, ...]:
        """Of one call. Several are queued, since the first kernel also takes the time that wakes the device."""
        queue = device_list.devices()[self.device.id].queue
        earlier = {name: (launches, nanoseconds) for name, launches, nanoseconds in queue.profile()}
        queue.start_profile()
        try:
            run(calls)
            totals = queue.profile()
        finally:
            queue.stop_profile()
        kernels = []
        for name, launches, nanoseconds in totals:
            earlier_launches, earlier_nanoseconds = earlier.get(name, (0, 0))
            if launches > earlier_launches:
                count, seconds = launches - earlier_launches, (nanoseconds - earlier_nanoseconds) / 1e9
                kernels.append(KernelTime(name, math.ceil(count / calls), seconds / calls))
        return tuple(sorted(kernels, key=lambda kernel: -kernel.seconds))


class ExportPeer(XpuPeer):
    """Runs a case's export, whose sizes stay symbolic. Its kernels are built at the first call."""

    def compile(self, case: Case) -> Executable | None:
        return Executable(jax_xpu.compile(case.exported()), None)
