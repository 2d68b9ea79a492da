"""Calls one program often, with changing sizes and buffers and no wait, so that its graph is updated in flight."""

import gc
import json

import numpy as np

from jax_xpu import _native
from jax_xpu._runtime import device_list, loader, transfers
from tests.drivers.conformance import kernel_named
from xpu_compiler import program as ops

SIZE = ("symbol", 0)
VECTOR = ops.ArrayType("int32", (SIZE,))
LAUNCHES = 6
SIZES = [1000] * 12 + [1, 129, 5000, 300] * 4


def chain(launches=LAUNCHES, groups=("floordiv", ("add", SIZE, 127), 128)):
    commands = []
    for source in range(launches):
        arguments = ops.Pointer(source + 1), ops.Pointer(source), ops.Scalar(3), ops.Scalar(source), ops.Scalar(SIZE)
        launch = ops.Launch(kernel_named("affine"), arguments, (groups, 1, 1))
        commands += [ops.Allocate(source + 1, ("mul", SIZE, 4)), launch, ops.Release(source)]
    return ops.Program("chain", (VECTOR,), ((launches, VECTOR),), tuple(commands), launches + 1, 1)


def is_right(result, values):
    for shift in range(LAUNCHES):
        values = values * 3 + shift
    return np.array_equal(transfers.download(result), values)


def call_often(device):
    executable = loader.load(chain(), device)
    inputs = [np.arange(size, dtype=np.int32) + call for call, size in enumerate(SIZES)]
    results = [executable.run([transfers.upload(values, device)])[0] for values in inputs]
    right = list(map(is_right, results, inputs))
    # With each result dropped the addresses recur, which a driver that cannot update a graph waits for.
    right += [is_right(executable.run([transfers.upload(values, device)])[0], values) for values in inputs]
    return {"right": all(right), "graphs": _native.live_objects()["graphs"]}


if __name__ == "__main__":
    device = device_list.devices()[0]
    report = call_often(device)
    gc.collect()
    device.queue.synchronize()
    print(json.dumps(report | {"left": _native.live_objects()}))
