"""What the PJRT plugin and the FFI handler ask of the compiler."""

import functools
from collections.abc import Sequence

from jax_xpu import _jax_internals, _native
from jax_xpu._runtime import device_list, loader
from xpu_compiler.errors import UnsupportedError
from xpu_compiler.pipeline import compile_module, compile_payload
from xpu_compiler.program import ArrayType
from xpu_compiler.toolchain.progress import progress


def compile_program(module: bytes, options: bytes) -> tuple[_native.Executable, int]:
    index = _device_index(options)
    device = device_list.devices()[index]
    with progress("compiling"):
        return loader.load(compile_module(module, device.target), device), index


def load_kernel_call(payload: bytes, arguments: Sequence[tuple[str, Sequence[int]]]) -> _native.Executable:
    device = device_list.devices()[0]
    types = [ArrayType(dtype, tuple(shape)) for dtype, shape in arguments]
    with progress("compiling"):
        return loader.load(compile_payload(payload, device.target, types), device)


@functools.lru_cache(64)
def _device_index(options: bytes) -> int:
    count, index = _jax_internals.assigned_devices(options, len(device_list.devices()))
    if count > 1:
        raise UnsupportedError(
            f"This program spans {count} devices, but platform xpu runs each program on one. Use a mesh of one "
            "device, or give each device a program of its own with jax.device_put."
        )
    return index
