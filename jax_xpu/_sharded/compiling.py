"""Compiles a program that spans devices: once for each kind of chip, and loads it on each device of this process."""

from collections.abc import Sequence
from dataclasses import dataclass

from jax_xpu import _jax_internals, _native
from jax_xpu._runtime import device_list, loader
from jax_xpu._settings import settings
from jax_xpu._sharded import cluster
from jax_xpu._sharded.seat import Seat
from xpu_compiler.decompositions.collectives import Devices
from xpu_compiler.partitioning.partition import Partitioned, partition
from xpu_compiler.pipeline import compile_module
from xpu_compiler.program import HostCall, ReadSize, StartExchange, While, walk


@dataclass(frozen=True)
class Sharded:
    """What ffi/python/xla.cc reads. The first three go by rank."""

    executables: Sequence[_native.Executable | None]  # None for a device of another process
    devices: Sequence[int]
    processes: Sequence[int]
    example: _native.Executable
    network: _native.Network | None
    timeout: float
    may_wait: bool
    parameter_shardings: Sequence[bytes]
    result_shardings: Sequence[bytes]
    module: bytes


def compile_sharded(module: bytes, options: bytes, ids: Sequence[int]) -> Sharded:
    members = [cluster.members()[device] for device in ids]
    local = {rank: member.device for rank, member in enumerate(members) if member.device}
    rules = _jax_internals.custom_partitioning_rules()
    parts = partition(module, options, len(ids), rules) if len(ids) > 1 else Partitioned(module, (), ())
    devices = Devices(len(ids), are_alike=len({member.kind for member in members}) == 1)
    # JAX also compiles in a process that has none of the devices, and asks it for the types.
    seated = local or {0: device_list.devices()[0]}
    targets = dict.fromkeys(device.target for device in seated.values())
    programs = {target: compile_module(parts.module, target, devices=devices) for target in targets}
    # One after another, so that the first of equal devices builds and tunes for all.
    loaded = {}
    for rank, device in seated.items():
        program = programs[device.target]
        loaded[rank] = loader.load(program, device, Seat(rank, frozenset(seated)))
        if program.unbuildable and program.replan:
            programs[device.target] = program.replan()  # without the kernels that Triton has just failed on
    kinds = {type(command) for program in programs.values() for command in walk(program.commands)}
    return Sharded(
        [loaded[rank] if rank in local else None for rank in range(len(ids))],
        ids,
        [member.process for member in members],
        next(iter(loaded.values())),
        cluster.network() if len(local) < len(ids) and StartExchange in kinds else None,
        settings().collective_timeout,
        not kinds.isdisjoint((StartExchange, ReadSize, HostCall, While)),
        parts.parameter_shardings,
        parts.result_shardings,
        parts.module if len(ids) > 1 else b"",
    )
