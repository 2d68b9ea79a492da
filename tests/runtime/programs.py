"""Hand-made programs, so that the runtime is tested without the compiler."""

import struct

import numpy as np

from jax_xpu._runtime import device_list, loader, transfers
from xpu_compiler import program as ops
from xpu_compiler.kernel import Kernel, Parameter

BLOCK = 64
SOURCE = f"""
import triton
import triton.language as tl

@triton.jit
def shift(target, source, amount, count):
    at = tl.program_id(0) * {BLOCK} + tl.arange(0, {BLOCK})
    tl.store(target + at, tl.load(source + at, at < count) + amount, at < count)
"""
PARAMETERS = {"target": "*fp32", "source": "*fp32", "amount": "fp32", "count": "i32"}
SHIFT = Kernel("shift", "custom", SOURCE, tuple(Parameter(*item) for item in PARAMETERS.items()), 2, 32)

SIZE = ("symbol", 0)
BYTES = ("mul", SIZE, 4)
VECTOR = ops.ArrayType("float32", (SIZE,))


def shift(target, source, amount, count=SIZE, kernel=SHIFT):
    """Launches `target = source + amount`."""
    (bits,) = struct.unpack("I", struct.pack("f", amount))
    arguments = ops.Pointer(target), ops.Pointer(source), ops.Scalar(bits), ops.Scalar(count)
    return ops.Launch(kernel, arguments, (("floordiv", ("add", count, BLOCK - 1), BLOCK), 1, 1))


def program(*commands, result=1, **fields):
    """From a vector in buffer 0 to a vector of its size."""
    return ops.Program("example", (VECTOR,), ((result, VECTOR),), commands, buffer_count=4, symbol_count=4, **fields)


def allocate(buffer=1):
    return ops.Allocate(buffer, BYTES)


def load(program, device):
    """A function from NumPy arrays to the program's first result."""
    ours = device_list.devices()[device.id]
    executable = loader.load(program, ours)
    return lambda *arrays: transfers.download(executable.run([transfers.upload(array, ours) for array in arrays])[0])


def vector(size=100):
    return np.arange(size, dtype=np.float32)
