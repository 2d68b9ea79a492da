"""Carries LLVM's prefetch intrinsic through SPIR-V to the CPU runtime, whose OpenCL `prefetch` does nothing.

The translator refuses the intrinsic, so it sees a plain function, which gets its true name back in the binary.
"""

import re

from xpu_compiler.toolchain.llvm.text import check_gone

MARKER = "xpu_prefetch"

_INTRINSIC = "llvm.prefetch.p1"
_STAND_IN = "xpu_.prefetch.p1"  # of the same length
_DECLARATION = f"declare spir_func void @{_STAND_IN}(ptr addrspace(1), i32, i32, i32)"
# For reading, into all levels of the data cache.
_CALL = rf"""%line.\1 = inttoptr i64 \2 to ptr addrspace(1)
  call spir_func void @{_STAND_IN}(ptr addrspace(1) %line.\1, i32 0, i32 3, i32 1)
  %\1 = add i32 0, 0"""


def lower_markers(llir: str) -> str:
    llir = re.sub(rf"^declare .*@{MARKER}\(.*$", _DECLARATION, llir, flags=re.MULTILINE)
    llir = re.sub(rf"%([\w.]+) = .*call .*@{MARKER}\(i64 [^%]*(%[\w.-]+)\).*", _CALL, llir)
    return check_gone(llir, rf"@{MARKER}\(", "the marker of a prefetch")


def name_intrinsic(spirv: bytes) -> bytes:
    return spirv.replace(_STAND_IN.encode(), _INTRINSIC.encode())
