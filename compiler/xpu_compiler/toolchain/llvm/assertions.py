"""Makes a program whose assertion fails write a report to the kernel's first argument, and end.

The report starts as zeros. It holds a word that the first program to fail claims, then that program's three indices,
then the message. A marker carries its message in its name.
"""

import re
import struct
from collections.abc import Iterable

from xpu_compiler.errors import CompileError
from xpu_compiler.kernel import REPORT_BYTES
from xpu_compiler.toolchain.llvm.text import check_gone

MARKER = "xpu_assert_"

_HEADER = struct.Struct("<4I")
_FAILURE = re.compile(r"^  .*call .*@xpu_failed_(\w*)\(\).*\n  unreachable.*$", re.MULTILINE)
_KERNEL = re.compile(r"^define [^\n]*spir_kernel .*?^}", re.MULTILINE | re.DOTALL)
_GROUP_ID = "i64 @_Z12get_group_idj"


def marker(message: str) -> str:
    """The name of a function that fails if its i32 argument is not 0."""
    return MARKER + message.encode()[: REPORT_BYTES - _HEADER.size].hex()


def read_report(report: bytes) -> tuple[tuple[int, ...], str] | None:
    """The program that failed and its message, if one did."""
    failed, *program = _HEADER.unpack_from(report)
    return (tuple(program), report[_HEADER.size :].rstrip(b"\0").decode(errors="ignore")) if failed else None


def module_text(markers: Iterable[str]) -> str:
    """An inlined function cannot end its caller, so until LLVM has done, a failure is a call that never returns."""
    return "".join(
        f"""define spir_func i32 @{name}(i32 %fails) alwaysinline {{
  %holds = icmp eq i32 %fails, 0
  br i1 %holds, label %go_on, label %stop
go_on:
  ret i32 0
stop:
  call spir_func void @xpu_failed_{name.removeprefix(MARKER)}()
  unreachable
}}
declare spir_func void @xpu_failed_{name.removeprefix(MARKER)}() noreturn nounwind
"""
        for name in sorted(markers)
    )


def report_failures(llir: str) -> str:
    messages = sorted(set(_FAILURE.findall(llir)))
    llir = re.sub(r"^declare .*@xpu_failed_.*$", "", llir, flags=re.MULTILINE)
    if messages:
        leave = r"  call spir_func void @xpu_report_\1(ptr addrspace(1) %0)\n  ret void"
        llir = _KERNEL.sub(lambda kernel: _FAILURE.sub(leave, kernel[0]), llir)
        if _FAILURE.search(llir):
            raise CompileError("It has an assertion in a function that is not inlined. Give the kernel debug=True.")
        llir += "".join(map(_reporter, messages))
        if not re.search(rf"^declare .*{_GROUP_ID}\(", llir, re.MULTILINE):
            llir += f"declare spir_func {_GROUP_ID}(i32)\n"
    return check_gone(llir, rf"@{MARKER}|@xpu_failed_", "an assertion's marker")


def _reporter(message: str) -> str:
    text = bytes.fromhex(message)
    words = [word for (word,) in struct.iter_unpack("<i", text + bytes(-len(text) % 4))]
    indices = "".join(
        f"  %group{axis} = call spir_func {_GROUP_ID}(i32 {axis})\n  %index{axis} = trunc i64 %group{axis} to i32\n"
        for axis in range(3)
    )
    stores = "".join(
        f"  %at{at} = getelementptr i32, ptr addrspace(1) %report, i64 {at}\n"
        f"  store i32 {word}, ptr addrspace(1) %at{at}\n"
        for at, word in enumerate(["%index0", "%index1", "%index2", *words], 1)
    )
    return f"""define internal spir_func void @xpu_report_{message}(ptr addrspace(1) %report) {{
  %claimed = atomicrmw xchg ptr addrspace(1) %report, i32 1 monotonic
  %is_first = icmp eq i32 %claimed, 0
  br i1 %is_first, label %write, label %done
write:
{indices}{stores}  br label %done
done:
  ret void
}}
"""
