"""Values and speed on the first `xpu` device. The doctor runs this as a process."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_xpu._tools.doctor.finding import Finding, send

# A case is written once, over `numpy` or `jax.numpy`; NumPy in double precision gives the right values.
Function = Callable[..., Any]


@dataclass(frozen=True)
class Case:
    name: str
    function: Function
    shapes: tuple[tuple[int, ...], ...]
    dtype: Any = jnp.float32
    tolerance: float = 1e-5  # as a share of the largest result


def _softmax(xp: Any, x: Any) -> Any:
    weights = xp.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def _attention(xp: Any, q: Any, k: Any, v: Any) -> Any:
    return _softmax(xp, q @ k.swapaxes(-1, -2) / 8) @ v


def _loop(xp: Any, x: Any) -> Any:
    def step(_: Any, value: Any) -> Any:
        return value / 2 + value.mean(axis=0)

    return step(0, step(0, step(0, x))) if xp is np else jax.lax.fori_loop(0, 3, step, x)


def _many_kernels(xp: Any, x: Any) -> Any:
    for _ in range(8):
        x = x * 0.5 + 1
        x = x if xp is np else jax.lax.optimization_barrier(x)
    return x


CASES = (
    Case("elementwise", lambda xp, x, y: xp.tanh(x) * y + 1, ((257, 129), (129,))),
    Case("transpose", lambda xp, x: x.T * 2, ((257, 129),)),
    Case("softmax", _softmax, ((67, 1000),)),
    Case("column sums", lambda xp, x: x.sum(axis=0), ((1001, 65),)),
    Case("loop", _loop, ((33, 65),)),
    Case("replayed launches", _many_kernels, ((4096,),)),
    Case("f32 matmul", lambda xp, x, y: x @ y, ((67, 130), (130, 45)), tolerance=2e-3),  # may use tf32
    Case("bf16 matmul", lambda xp, x, y: x @ y, ((256, 128), (128, 256)), jnp.bfloat16, 1e-2),
    Case("bf16 matmul, x @ y.T", lambda xp, x, y: x @ y.T, ((256, 128), (256, 128)), jnp.bfloat16, 1e-2),
    Case("f16 matmul, ragged", lambda xp, x, y: x.T @ y, ((131, 67), (131, 45)), jnp.float16, 2e-3),
    Case("bf16 attention", _attention, ((2, 256, 64),) * 3, jnp.bfloat16, 3e-2),
)
_CALLS = 4  # with new arguments each: the later ones replay and update a graph, where the driver has them


def check_values(case: Case, device: jax.Device) -> Finding:
    random = np.random.default_rng(0)
    compiled = jax.jit(partial(case.function, jnp))
    errors = []
    for _ in range(_CALLS):
        arguments = [random.standard_normal(shape).astype(case.dtype) for shape in case.shapes]
        expected = case.function(np, *(argument.astype(np.float64) for argument in arguments))
        actual = np.asarray(compiled(*jax.device_put(arguments, device))).astype(np.float64)
        errors.append(np.abs(actual - expected).max() / np.abs(expected).max())
    error = np.max(errors)
    if error <= case.tolerance:
        return Finding("ok", case.name, f"relative error {error:.1e}")
    return Finding("FAIL", case.name, f"wrong values: relative error {error:.1e}, allowed {case.tolerance:.0e}")


def _seconds_a_call(function: Function, arguments: list[np.ndarray], device: jax.Device) -> float:
    compiled, inputs = jax.jit(function), jax.device_put(arguments, device)
    compiled(*inputs).block_until_ready()
    calls = 1
    while True:
        start = time.perf_counter()
        for _ in range(calls):
            result = compiled(*inputs)
        result.block_until_ready()
        if (elapsed := time.perf_counter() - start) > 0.3:
            return elapsed / calls
        calls *= 2


def measure_call(device: jax.Device) -> Finding:
    seconds = _seconds_a_call(lambda x: x + 1, [np.ones(16, np.float32)], device)
    return Finding("ok", "trivial call", f"{seconds * 1e6:.1f} us")


def measure_bandwidth(device: jax.Device) -> Finding:
    array = np.ones(1 << 25, np.float32)
    seconds = _seconds_a_call(lambda x: x + 1, [array], device)
    return Finding("ok", "memory bandwidth", f"{2 * array.nbytes / seconds / 1e9:.1f} GB/s")


def measure_matmul(device: jax.Device) -> Finding:
    """At the largest size that takes well under a second."""
    for size in (256, 1024, 4096):
        seconds = _seconds_a_call(jnp.matmul, [np.ones((size, size), jnp.bfloat16)] * 2, device)
        if seconds > 0.004:
            break
    return Finding("ok", "bf16 matmul speed", f"{2 * size**3 / seconds / 1e9:.0f} GFLOP/s at {size} x {size} x {size}")


def _attempt(topic: str, check: Callable[[], Finding]) -> Finding:
    try:
        return check()
    except Exception as error:  # whatever it is, it belongs in the report
        return Finding("FAIL", topic, f"{type(error).__name__}: {error}")


def run() -> Iterator[Finding]:
    try:
        device = jax.devices("xpu")[0]
    except RuntimeError as error:
        yield Finding("FAIL", "device", str(error))
        return
    yield Finding("ok", "device", device.device_kind)
    for case in CASES:
        yield _attempt(case.name, partial(check_values, case, device))
    for measure in (measure_call, measure_bandwidth, measure_matmul):
        yield _attempt("speed", partial(measure, device))


if __name__ == "__main__":
    send(run())
