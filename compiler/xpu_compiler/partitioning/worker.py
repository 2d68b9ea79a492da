"""The partitioning process. It needs jaxlib alone.

jaxlib offers Shardy's propagation and XLA's partitioner only as the first steps of a compile. So we start a compile
for the CPU with every other pass off, have XLA dump the module after those steps, and stop it before it makes code.
"""

import functools
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from jaxlib import _hlo, _jax, _xla, xla_client

from xpu_compiler import protos
from xpu_compiler.partitioning import xla_values
from xpu_compiler.partitioning.messages import Question, Reply, Request

_STOP = "the module is partitioned"
_AFTER_SCHEDULING = 1
_PIPELINES = ("spmd-partitioner", "spmd-cleanup", "HLO passes after scheduling")  # the last holds only our hook
_KEPT_OPTIONS = (
    "use_spmd_partitioning",
    "use_shardy_partitioner",
    "allow_spmd_sharding_propagation_to_output",
    "allow_spmd_sharding_propagation_to_parameters",
)


def serve() -> None:
    output = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def send(message: Question | Reply) -> None:
        pickle.dump(message, output)
        output.flush()

    def ask(rule: str, *arguments: Any) -> Any:
        send(Question(rule, xla_values.plain(arguments)))
        return xla_values.revived(pickle.load(sys.stdin.buffer))

    _install_hooks(ask)
    while True:
        try:
            send(_partition(pickle.load(sys.stdin.buffer)))
        except EOFError:
            return
        except _jax.JaxRuntimeError as error:
            send(Reply(error=str(error)))


def _install_hooks(ask: Callable[..., Any]) -> None:
    def stop(_: bytes) -> None:
        raise RuntimeError(_STOP)

    _xla.register_xla_transform("stop", _AFTER_SCHEDULING, stop)
    rules = (functools.partial(ask, rule) for rule in ("propagate", "partition", "infer"))
    xla_client.register_custom_call_partitioner("CustomSPMDPartitioning", *rules, True)


@functools.lru_cache(4)
def _client(device_count: int) -> Any:
    return _jax.get_tfrt_cpu_client(asynchronous=False, num_devices=device_count)


def _options(given: Any, dump_folder: str) -> Any:
    """Fresh ones: some of the user's, such as a list of passes to skip, would abort the process."""
    options = xla_client.CompileOptions()
    options.num_replicas, options.num_partitions = 1, given.num_partitions
    options.device_assignment = xla_client.DeviceAssignment.create(np.arange(given.num_partitions)[None])
    options.env_option_overrides = [("xla_enable_rgv3_materialization", False)]  # so that groups are plain lists
    build = options.executable_build_options
    for name in _KEPT_OPTIONS:
        setattr(build, name, getattr(given.executable_build_options, name))
    debug = build.debug_options
    debug.xla_enable_hlo_passes_only = ",".join(_PIPELINES)
    debug.xla_dump_to, debug.xla_dump_hlo_as_proto, debug.xla_dump_hlo_as_text = dump_folder, True, False
    debug.xla_dump_hlo_pipeline_re, debug.xla_dump_hlo_pass_re = "through layout assignment", "pipeline-start"
    return options


def _partition(request: Request) -> Reply:
    given = xla_client.CompileOptions.ParseFromString(request.options)
    client = _client(given.num_partitions)
    with tempfile.TemporaryDirectory() as folder:
        try:
            client.compile_and_load(
                request.module, xla_client.DeviceList(tuple(client.devices())), _options(given, folder)
            )
        except _jax.JaxRuntimeError as error:
            if _STOP not in str(error):
                raise
        (dump,) = Path(folder).glob("*through_layout_assignment*.hlo.pb")
        (proto,) = protos.chunks(dump.read_bytes(), 1)  # HloProto.hlo_module
    module = _hlo.HloModule.from_serialized_hlo_module_proto(proto)
    parameters = map(xla_client.HloSharding.from_proto, module.spmd_parameters_shardings or ())
    whole = module.spmd_output_sharding
    results = whole.tuple_shardings if whole and whole.type == whole.Type.TUPLE else [whole] if whole else []
    return Reply(
        _jax.mlir.hlo_to_stablehlo(proto),
        tuple(map(xla_values.serialized, parameters)),
        tuple(xla_values.serialized(xla_client.HloSharding.from_proto(result)) for result in results),
    )
