"""The systems that run a case, behind one interface."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import jax
import numpy as np

import jax_xpu
from benchmarks.case import Case
from jax_xpu._runtime.device_list import reset_peak_memory


@dataclass(frozen=True)
class Executable:
    call: Callable[..., Any]
    compile_seconds: float | None


class Peer(Protocol):
    name: str

    def compile(self, case: Case) -> Executable | None:
        """None if the peer has no version of the case."""

    def put(self, array: np.ndarray) -> Any: ...

    def get(self, array: Any) -> np.ndarray: ...

    def wait(self, results: Any) -> None: ...

    def footprint(self, executable: Executable, run_once: Callable[[], Any]) -> dict[str, int]:
        """What is known of one call: `extra_bytes`, the peak memory beyond its arguments, and `launches`."""


class XlaPeer:
    def __init__(self, name: str, device: jax.Device) -> None:
        self.name = name
        self.device = device

    def compile(self, case: Case) -> Executable | None:
        return self._compile(case, case.function)

    def _compile(self, case: Case, function: Callable[..., Any]) -> Executable:
        sharding = jax.sharding.SingleDeviceSharding(self.device)
        types = jax.tree.map(lambda t: jax.ShapeDtypeStruct(t.shape, t.dtype, sharding=sharding), case.argument_types)
        lowered = case.jitted(function).lower(*types)
        start = time.perf_counter()
        compiled = lowered.compile()
        return Executable(compiled, time.perf_counter() - start)

    def put(self, array: np.ndarray) -> Any:
        return jax.device_put(array, self.device, may_alias=False)

    def get(self, array: Any) -> np.ndarray:
        return np.asarray(array)

    def wait(self, results: Any) -> None:
        jax.block_until_ready(results)

    def footprint(self, executable: Executable, run_once: Callable[[], Any]) -> dict[str, int]:
        plan = executable.call.memory_analysis()  # type: ignore[attr-defined]
        return {"extra_bytes": plan.temp_size_in_bytes + plan.output_size_in_bytes - plan.alias_size_in_bytes}


class CudnnPeer(XlaPeer):
    def compile(self, case: Case) -> Executable | None:
        return self._compile(case, case.cudnn) if case.cudnn else None


class XpuPeer(XlaPeer):
    def footprint(self, executable: Executable, run_once: Callable[[], Any]) -> dict[str, int]:
        reset_peak_memory(self.device)
        in_use, launches = self.device.memory_stats()["bytes_in_use"], jax_xpu.stats().launches
        run_once()
        return {
            "extra_bytes": self.device.memory_stats()["peak_bytes_in_use"] - in_use,
            "launches": jax_xpu.stats().launches - launches,
        }
