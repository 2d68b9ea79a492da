"""The forms of LLVM text that few kernels have."""

import numpy as np
import pytest
from triton._C import libtriton

from xpu_compiler.toolchain.llvm import cpu_negation, translator_faults

VECTORS = """
target triple = "spir64-unknown-unknown"
declare <2 x i1> @llvm.is.fpclass.v2f16(<2 x half>, i32)
define spir_kernel void @kernel(ptr addrspace(1) %0) {
  %2 = load <2 x half>, ptr addrspace(1) %0
  %3 = tail call <2 x i1> @llvm.is.fpclass.v2f16(<2 x half> %2, i32 612)
  %4 = sitofp <2 x i1> %3 to <2 x half>
  %5 = fneg nsz <2 x half> %4
  store <2 x half> %5, ptr addrspace(1) %0
  ret void
}
"""


def test_vectors_are_rewritten_too():
    text = translator_faults.avoid(cpu_negation.flip_sign_bits(VECTORS))
    assert not any(fault in text for fault in ("fneg", "sitofp <2 x i1>", "call <2 x i1>"))
    assert libtriton.intel.translate_to_spirv(text)[1] == "kernel"


@pytest.mark.parametrize("position", range(10))
def test_each_class_holds_its_floats(position):
    patterns = np.arange(1 << 16, dtype=np.uint16)
    x, is_quiet = patterns.view(np.float16), patterns & 1 << 9 != 0
    tiny = np.finfo(np.float16).tiny
    kinds = [x == 0, (x != 0) & (abs(x) < tiny), (abs(x) >= tiny) & np.isfinite(x), np.isinf(x)]
    classes = [np.isnan(x) & ~is_quiet, np.isnan(x) & is_quiet]
    classes += [kind & np.signbit(x) for kind in reversed(kinds)] + [kind & ~np.signbit(x) for kind in kinds]
    ranges = translator_faults._class_ranges(1 << position, 16, 10)
    assert [n for start, stop in ranges for n in range(start, stop)] == patterns[classes[position]].tolist()
