"""DLPack for xpu arrays, whose platform JAX's own functions refuse. Tensors pass through host memory."""

from typing import Any

import jax

from jax_xpu import _native
from jax_xpu._runtime import device_list, transfers

_HOST = (1, 0)  # kDLCPU


def to_dlpack(array: jax.Array) -> Any:
    """An object for any library's `from_dlpack`. Do not write to it: on the CPU device it is the array's memory."""
    if transfers.device_of(array) is None:
        raise TypeError("jax_xpu.to_dlpack takes a jax.Array that is on one xpu device.")
    return _native.export_dlpack(_native.array_of(array))


def from_dlpack(tensor: Any, device: jax.Device | None = None) -> jax.Array:
    """Copies a tensor of another library to an xpu device: by default, JAX's default one or else the first."""
    if not hasattr(tensor, "__dlpack_device__"):
        raise TypeError(f"jax_xpu.from_dlpack takes an object with __dlpack__, not {type(tensor).__name__}.")
    if device is not None and device.platform != "xpu":
        raise ValueError(f"{device} is not an xpu device. Use jax.dlpack.from_dlpack for it.")
    ours = device_list.default_device() if device is None else device_list.behind(device)
    if transfers.device_of(tensor):
        tensor = to_dlpack(tensor)
    elif tensor.__dlpack_device__()[0] != _HOST[0]:
        tensor = tensor.__dlpack__(max_version=(1, 0), dl_device=_HOST, copy=True)
    array = transfers.to_jax(_native.import_dlpack(ours.queue, tensor), ours)
    enabled = jax.dtypes.canonicalize_dtype(array.dtype)
    # On the host, since a chip may lack the 64-bit type.
    return array if enabled == array.dtype else jax.device_put(jax.device_get(array).astype(enabled), array.sharding)
