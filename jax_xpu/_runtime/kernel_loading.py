"""Builds kernels for a device: with Triton, then with the driver, each behind the disk cache."""

import contextlib
import functools
import weakref
from collections.abc import Iterable

from jax_xpu import _native
from jax_xpu._runtime import drivers, emulator
from jax_xpu._runtime.device_list import Device
from jax_xpu._runtime.parallel import parallel_map
from jax_xpu._settings import settings
from xpu_compiler.errors import BuildError, CompileError
from xpu_compiler.kernel import Kernel, Parameter
from xpu_compiler.launch_limits import with_more_registers
from xpu_compiler.toolchain.build import Binary, Builder
from xpu_compiler.toolchain.progress import progress

# A kernel stays on its device for as long as a program uses it.
_loaded: weakref.WeakValueDictionary[tuple[Device, Kernel], _native.Kernel] = weakref.WeakValueDictionary()


@functools.cache
def builder() -> Builder:
    return Builder(settings().cache_dir, cache_limit_bytes=settings().cache_limit_bytes)


def load_kernels(kernels: Iterable[Kernel], device: Device) -> dict[Kernel, _native.Kernel]:
    """Builds those that the device lacks, in parallel."""
    known = {kernel: _loaded.get((device, kernel)) for kernel in kernels}
    built = _build([kernel for kernel, loaded in known.items() if loaded is None], device)
    retries = {
        kernel: retry
        for kernel, loaded in built.items()
        if loaded.spill_bytes and (retry := with_more_registers(kernel, device.target))
    }
    larger = _build(list(retries.values()), device)
    built.update((kernel, larger[retry]) for kernel, retry in retries.items())
    _loaded.update({(device, kernel): loaded for kernel, loaded in built.items()})
    return {kernel: loaded or built[kernel] for kernel, loaded in known.items()}


def _build(kernels: list[Kernel], device: Device) -> dict[Kernel, _native.Kernel]:
    if not kernels:
        return {}
    binaries = builder().build(kernels, device.target)
    with progress("loading kernels", len(kernels)) as task:

        def load(pair: tuple[Kernel, Binary]) -> _native.Kernel:
            loaded = _load(device, *pair)
            task.done += 1
            return loaded

        return dict(zip(kernels, parallel_map(load, list(zip(kernels, binaries, strict=True))), strict=True))


def _load(device: Device, kernel: Kernel, binary: Binary) -> _native.Kernel:
    linked_source = emulator.builtins_source(device.target, binary.code) if device.is_emulated else ""
    load = functools.partial(
        _native.load_kernel,
        device.queue,
        build_flags=binary.build_flags,
        linked_source=linked_source,
        name=binary.name,
        parameters=list(map(_scalar_bytes, kernel.parameters)),
        group_size=binary.num_warps * binary.threads_per_warp,
        local_memory_bytes=binary.shared_bytes,
        scratch_pointers=binary.scratch_pointers,
    )
    driver_options = "" if device.is_gpu else drivers.cpu_compiler_options()
    cache, key = builder().cache, f"native:{binary.key}:{device.identity}:{driver_options}:{linked_source}"
    if native := cache.get(key):
        with contextlib.suppress(_native.Error):  # a driver may refuse what an earlier build of it made
            return load(code=native, is_native=True)
    try:
        loaded = load(code=binary.code, is_native=False)
    except _native.Error as error:
        message = f"Could not load kernel {kernel.name!r} on {device.name}. {error}"
        # A loop can still run as ordinary kernels.
        raise BuildError(message, kernel) if kernel.workload == "loop" else CompileError(message) from None
    if native := loaded.native_binary():
        cache.put(key, native)
    return loaded


def _scalar_bytes(parameter: Parameter) -> int:
    """0 for a pointer."""
    if parameter.type.startswith("*"):
        return 0
    return 1 if parameter.type.startswith("fp8") else max(1, int(parameter.type.lstrip("iufpb")) // 8)
