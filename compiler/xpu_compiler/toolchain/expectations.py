"""Warns where Triton is not the one that the kernels were made for, or has not made of them what it should."""

import functools
import re
import sys
import warnings
from importlib import metadata

from xpu_compiler.errors import PlainKernelWarning
from xpu_compiler.kernel import Kernel
from xpu_compiler.target import Target

TESTED_TRITONS = ("3.3.", "3.7.", "3.8.")

_INTEL_TRITONS = ("triton-xpu", "pytorch-triton-xpu")  # the second is from PyTorch's wheel index
# What pip must be told, since PyPI has no build for later Pythons.
TRITON_FOR_PIP = "triton-xpu" + " --extra-index-url https://download.pytorch.org/whl/xpu" * (
    sys.version_info >= (3, 13)
)
# As an OpenCL built-in, as a SPIR-V extension, or as an intrinsic of Intel's compiler.
_DPAS = re.compile(rb"_matrix_mad_k|_matrix_multiply_accumulate|MatrixMultiplyAccumulate|sub\.group\.dpas")
_BLOCK_LOAD = re.compile(rb"_2d_block_read|_2d_block_io|2DBlock(Load|Read)")
_MATRIX_DOT = re.compile(r'xe\.packed_dot\(|tl\.dot\((?!.*"ieee")')


def intel_triton() -> metadata.Distribution | None:
    return next((package for name in _INTEL_TRITONS for package in metadata.distributions(name=name)), None)


@functools.cache
def warn_of_untested_triton() -> None:
    if (package := intel_triton()) and not package.version.startswith(TESTED_TRITONS):
        tested = ", ".join(version.rstrip(".") for version in TESTED_TRITONS)
        warnings.warn(
            f"jax-xpu is tested with triton-xpu {tested}, but this is {package.version}. Its kernels may be slow, or "
            "fail to build. Run `jax-xpu doctor` to try them.",
            RuntimeWarning,
            stacklevel=2,
        )


def warn_of_lost_instructions(kernel: Kernel, target: Target, spirv: bytes) -> None:
    """Triton falls back to ordinary code without a word. The text has no kernel's name, so that it shows once."""
    if kernel.workload == "custom" or target.dpas is None or not _MATRIX_DOT.search(kernel.source):
        return
    lost = ["DPAS"] * (not _DPAS.search(spirv))
    lost += ["block loads"] * ("xe.load(" in kernel.source and not _BLOCK_LOAD.search(spirv))
    if lost:
        warnings.warn(
            f"Triton built a {kernel.workload} kernel for {target.name} without {' or '.join(lost)}. It is right, but "
            "several times slower. Please report this, with the output of `jax-xpu doctor`.",
            PlainKernelWarning,
            stacklevel=2,
        )
