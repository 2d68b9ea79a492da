"""What the PJRT plugin and the FFI handler ask of the compiler."""

import functools
from collections.abc import Sequence

from jax_xpu import _jax_internals, _native
from jax_xpu._runtime import device_list, loader
from jax_xpu._sharded import cluster
from jax_xpu._sharded.compiling import Sharded, compile_sharded
from xpu_compiler.errors import UnsupportedError
from xpu_compiler.pipeline import compile_module, compile_payload
from xpu_compiler.program import ArrayType
from xpu_compiler.toolchain.progress import progress


def compile_program(module: bytes, options: bytes) -> tuple[_native.Executable, int] | Sharded:
    ids = _device_ids(options)
    device = cluster.members()[ids[0]].device
    with progress("compiling"):
        if len(ids) > 1 or device is None:
            return compile_sharded(module, options, ids)
        return loader.load(compile_module(module, device.target), device), ids[0]


def load_kernel_call(payload: bytes, arguments: Sequence[tuple[str, Sequence[int]]]) -> _native.Executable:
    device = device_list.devices()[0]
    types = [ArrayType(dtype, tuple(shape)) for dtype, shape in arguments]
    with progress("compiling"):
        return loader.load(compile_payload(payload, device.target, types), device)


@functools.lru_cache(64)
def _device_ids(options: bytes) -> Sequence[int]:
    replicas, ids = _jax_internals.assigned_devices(options)
    if replicas > 1:
        raise UnsupportedError(
            f"This program has {replicas} replicas. Platform xpu takes partitions, as jit makes them."
        )
    return ids or [next(index for index, member in enumerate(cluster.members()) if member.device)]
