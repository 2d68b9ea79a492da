"""The devices of all processes of a job, which `jax.distributed` has brought together."""

import functools
import json
import os
from importlib import metadata
from typing import NamedTuple

import jax

from jax_xpu import _jax_internals, _native
from jax_xpu._errors import DeviceError
from jax_xpu._runtime import device_list
from jax_xpu._runtime.device_list import Device
from jax_xpu._settings import settings

_KEY_PREFIX = "jax-xpu/"
_MPI_LIBRARY = "libmpi.so.12"
# MPICH's other network layer, UCX, cannot connect processes that no launcher has started together.
_MPI_DEFAULTS = {"MPIR_CVAR_CH4_NETMOD": "ofi"}
_LOOPBACK_DEFAULTS = {"FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo"}
_LOOPBACK_NAMES = ("localhost:", "127.", "[::1]:")


class Member(NamedTuple):
    """One of `jax.devices("xpu")`."""

    process: int
    kind: str
    device: Device | None  # if it is this process's


@functools.cache
def members() -> tuple[Member, ...]:
    if (job := _jax_internals.distributed_job()) is None:
        return tuple(Member(0, device.kind, device) for device in device_list.devices())
    own = []
    try:
        own = [device.kind for device in device_list.devices()]
    finally:
        _publish(f"devices/{job.process}", json.dumps(own))  # also if it failed, so that the others do not wait
    kinds = [json.loads(_look_up(f"devices/{process}")) for process in range(job.process_count)]
    if [] in kinds:
        raise DeviceError(f"Process {kinds.index([])} could not find its xpu devices. Its own error says why.")
    return tuple(
        Member(process, kind, device_list.devices()[index] if process == job.process else None)
        for process, each in enumerate(kinds)
        for index, kind in enumerate(each)
    )


def processes() -> tuple[int, list[int]]:
    """This process's index, and that of each device."""
    owners = [member.process for member in members()]
    return next(member.process for member in members() if member.device), owners


@functools.cache
def network() -> _native.Network:
    """It loads MPI, and listens on a port, only when data first has to leave the process."""
    return _native.Network(processes()[0], _prepare_mpi, _publish, _look_up)


def _job() -> _jax_internals.Job:
    if (job := _jax_internals.distributed_job()) is None:
        raise DeviceError("The other processes are out of reach, since jax.distributed has been shut down.")
    return job


def _publish(key: str, value: str) -> None:
    _job().store.key_value_set(_KEY_PREFIX + key, value, allow_overwrite=True)


def _look_up(key: str) -> str:
    timeout = settings().collective_timeout
    try:
        return str(_job().store.blocking_key_value_get(_KEY_PREFIX + key, int(1000 * timeout)))
    except jax.errors.JaxRuntimeError as error:
        raise DeviceError(
            f"Process {key.split('/')[1]} did not answer within {timeout:g} s. It has died, or does not use platform "
            f"xpu. If it is only slow, raise JAX_XPU_COLLECTIVE_TIMEOUT. ({error})"
        ) from None


def _prepare_mpi() -> str:
    """Sets what MPI reads as it starts, unless the user has, and gives its library."""
    is_on_loopback = _job().coordinator.startswith(_LOOPBACK_NAMES)
    for name, value in (_MPI_DEFAULTS | (_LOOPBACK_DEFAULTS if is_on_loopback else {})).items():
        os.environ.setdefault(name, value)
    try:
        return next(str(file.locate()) for file in metadata.files("mpich") or () if file.name == _MPI_LIBRARY)
    except (metadata.PackageNotFoundError, StopIteration):
        raise DeviceError("A collective between processes needs MPI. Run: pip install 'jax-xpu[distributed]'") from None
