"""Kernels that Intel's CPU runtime cannot build without our help."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.runtime import process

# A step of a QR factorisation, as the GPU family once wrote it. Small edits hide the crash.
LOAD = """
import sys
from jax_xpu._runtime import device_list
from jax_xpu._runtime import kernel_loading
from xpu_compiler.kernel import Kernel, Parameter

pointers = [Parameter(f"{stem}_{number}", "*fp32", 16) for stem in ("x", "out") for number in range(3)]
names = "row_count_0 column_count_0 size_0 stride_0 offset_0 offset_1".split()
sizes = [Parameter(name, "i64" if name == "size_0" else "i32") for name in names]
kernel = Kernel("reduction_sqrt_or_div", "reduction", sys.stdin.read(), (*pointers, *sizes), 1, 16)
print(len(kernel_loading.load_kernels([kernel], device_list.devices()[0])))
"""


@pytest.mark.parametrize("users", [{}, {"CL_CONFIG_LLVM_OPTIONS": "-opt-disable=loop-sink"}], ids=["ours", "both"])
def test_values_that_cross_barriers_do_not_crash_its_compiler(tmp_path, users):
    source = Path(__file__).with_name("crossing_barriers.txt").read_text()
    settings = {"JAX_XPU_DEVICES": "emulate:generic", "JAX_XPU_CACHE_DIR": str(tmp_path), **users}
    assert (
        subprocess.check_output([sys.executable, "-c", LOAD], input=source, env=os.environ | settings, text=True)
        == "1\n"
    )


def test_lanes_that_leave_early_do_not_hang_its_compiler():
    script = """
    def function(x):
        return jnp.broadcast_to(x, (1024,)).reshape(64, 16).max(0)

    print(jax.jit(function)(np.array(3, jnp.bfloat16)).tolist())
    """
    assert process.run(script, JAX_XPU_DEVICES="emulate:bmg") == f"{[3.0] * 16}\n"
