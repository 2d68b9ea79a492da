"""JAX on Intel GPUs. JAX finds the platform `xpu` by itself; import this for kernels, graphs and tools."""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

from xpu_compiler.toolchain.triton.objects import allow_autotune_without_driver

if TYPE_CHECKING:
    from jax_xpu._ahead.compile import compile
    from jax_xpu._graph.graph import Graph
    from jax_xpu._graph.nodes import NodeType
    from jax_xpu._kernel.decorator import xpu_kernel
    from jax_xpu._platform.dlpack import from_dlpack, to_dlpack
    from jax_xpu._runtime.stats import stats
    from jax_xpu._tools.explain.explanation import explain
    from jax_xpu._triton.call import triton_call
    from xpu_compiler.kernel import Options

__all__ = [
    "Graph",
    "NodeType",
    "Options",
    "compile",
    "explain",
    "from_dlpack",
    "stats",
    "to_dlpack",
    "triton_call",
    "xpu_kernel",
]
__path__ = pkgutil.extend_path(__path__, __name__)  # `make rig` keeps the native module in a folder of its own

# Every JAX user imports this package, through the plugin, so its names load at their first use.
_HOMES = {
    "Graph": "jax_xpu._graph.graph",
    "NodeType": "jax_xpu._graph.nodes",
    "Options": "xpu_compiler.kernel",
    "compile": "jax_xpu._ahead.compile",
    "explain": "jax_xpu._tools.explain.explanation",
    "from_dlpack": "jax_xpu._platform.dlpack",
    "stats": "jax_xpu._runtime.stats",
    "to_dlpack": "jax_xpu._platform.dlpack",
    "triton_call": "jax_xpu._triton.call",
    "xpu_kernel": "jax_xpu._kernel.decorator",
}

allow_autotune_without_driver()  # now, since `@triton.autotune` runs before any name here is used


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jax_xpu' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return __all__
