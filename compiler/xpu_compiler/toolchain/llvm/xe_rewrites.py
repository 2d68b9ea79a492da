"""The edits to a kernel's LLVM text that concern Intel's matrix and block built-ins."""

import re

from xpu_compiler.errors import CompileError
from xpu_compiler.toolchain.llvm.text import check_gone
from xpu_compiler.toolchain.llvm.xe_packed_dots import retype_packed_dots

_FUNCTION = re.compile(r"^(define [^\n]*\n(?:[\w.]+:[^\n]*\n)?)(.*?^})", re.MULTILINE | re.DOTALL)
_BUFFER = re.compile(r"^  (%\S+) = (alloca \[\d+ x i\d+\].*)$", re.MULTILINE)
_TRANSPOSED_HEIGHT = re.compile(r"^  (%\S+) = .*call .*@xpu_transposed\((.*)\).*$", re.MULTILINE)
_TRANSPOSING_READ = "@_Z51intel_sub_group_2d_block_read_transpose_32b_16r8x1cPU3AS1viiiDv2_iPj"
_LOCAL_BLOCK_WRITE = re.compile(r"call .*@\w*(?:sub_group_block_write|SubgroupBlockWriteINTEL)\w*PU3AS3")
_BARRIER = "@_Z7barrierj"
_MATRIX = "ptr addrspace(1) %base, i32 %width, i32 %height, i32 %pitch"


def rewrite(llir: str) -> str:
    llir = _transpose_left_windows(_hoist_block_buffers(separate_transposes(llir)))
    return retype_packed_dots(check_gone(llir, r"@xpu_transposed\(", "the marker of a transposed matrix"))


def separate_transposes(llir: str) -> str:
    """Puts a barrier before each transpose inside a sub-group, which alone makes block writes to local memory.

    Before 3.8, Triton leaves it out between two of them even if their types differ. Then each sub-group's part of the
    memory differs too, and one may overwrite what another has yet to read.
    """
    if not _LOCAL_BLOCK_WRITE.search(llir):
        return llir
    lines, is_safe = [], False
    for line in llir.split("\n"):
        is_write = bool(_LOCAL_BLOCK_WRITE.search(line))
        if is_write and not is_safe:
            lines.append(f"  call spir_func void {_BARRIER}(i32 1)")
        if is_write or _BARRIER in line:
            is_safe = True
        elif not line.startswith(" ") or re.search(r"= load .*addrspace\(3\)", line):
            is_safe = False
        lines.append(line)
    declaration = "" if _BARRIER in llir else f"\ndeclare spir_func void {_BARRIER}(i32) convergent\n"
    return "\n".join(lines) + declaration


def _hoist_block_buffers(llir: str) -> str:
    """Moves the private buffers of 2D block I/O to their function's entry, where they can become registers.

    Triton leaves each beside its use, and there they make the emulator's link several times slower.
    """

    def hoist(function: re.Match[str]) -> str:
        head, body = function.groups()
        buffers = "".join(f"  %buffer.{name[1:]} = {alloca}\n" for name, alloca in _BUFFER.findall(body))
        # Numbered values must stay in order, so each old name becomes an alias.
        return head + buffers + _BUFFER.sub(lambda old: f"  {old[1]} = bitcast ptr %buffer.{old[1][1:]} to ptr", body)

    if "intel_sub_group_2d_block" not in llir:
        return llir
    return check_gone(
        _FUNCTION.sub(hoist, llir), r"^ *%(?!buffer\.)\S+ = alloca \[\d+ x i\d+\]", "a buffer beside its use"
    )


def _transpose_left_windows(llir: str) -> str:
    """Serves `xe.left_window`: Triton's block calls on such a matrix go to functions that swap its two axes."""
    heights = [name for name, _ in _TRANSPOSED_HEIGHT.findall(llir)]
    if not heights:
        return llir
    functions = {}

    def redirect(call: re.Match[str]) -> str:
        name = f"@xpu_transposing_{call['operation']}_{call['rows']}x{call['blocks']}"
        if call["operation"] == "read":
            functions[name] = _transposing_read(name, int(call["rows"]), int(call["blocks"]))
        else:
            functions[name] = _transposing_prefetch(name, call["callee"])
        return f"  call spir_func void {name}({call['arguments']})"

    marked = "|".join(map(re.escape, heights))
    callee = r"@\w+_2d_block_(?P<operation>read|prefetch)_16b_(?P<rows>\d+)r16x(?P<blocks>\d)c\w+"
    calls = rf"^  .*call .*(?P<callee>{callee})\((?P<arguments>[^,]*, [^,]*, i32 (?:{marked}), .*)\).*$"
    llir, count = re.subn(calls, redirect, llir, flags=re.MULTILINE)
    [body] = [function[2] for function in _FUNCTION.finditer(llir) if "@xpu_transposed" in function[2]]
    if len(re.findall(rf"(?:{marked})\b", body)) != count + len(heights):
        raise CompileError("Triton did not use block loads for a transposed left operand. Please report this.")
    llir = _TRANSPOSED_HEIGHT.sub(r"  \1 = bitcast \2 to i32", re.sub(r"declare .*@xpu_transposed.*", "", llir))
    if _TRANSPOSING_READ not in llir:
        llir += f"declare spir_func void {_TRANSPOSING_READ}({_MATRIX}, <2 x i32>, ptr) convergent\n"
    return llir + "".join(functions.values())


def _transposing_read(name: str, rows: int, blocks: int) -> str:
    """A transposing load of 32-bit words gives each lane 16 adjacent elements: a column of the operand."""
    length = min(rows, 16)
    loads = "".join(
        f"""  %place{at} = add <2 x i32> %corner, <i32 {at % rows // 2}, i32 {at // rows * 16}>
  call spir_func void {_TRANSPOSING_READ}({_MATRIX}, <2 x i32> %place{at}, ptr %words)
  %column{at} = load <{length} x i16>, ptr %words, align 4
  %to{at} = getelementptr i16, ptr %values, i32 {at}
  store <{length} x i16> %column{at}, ptr %to{at}, align 2
"""
        for at in range(0, rows * blocks, length)
    )
    return f"""define internal spir_func void {name}({_MATRIX}, <2 x i32> %at, ptr %values) alwaysinline convergent {{
  %words = alloca [8 x i32], align 4
  %swapped = shufflevector <2 x i32> %at, <2 x i32> %at, <2 x i32> <i32 1, i32 0>
  %corner = ashr <2 x i32> %swapped, <i32 1, i32 0>
{loads}  ret void
}}
"""


def _transposing_prefetch(name: str, built_in: str) -> str:
    """Warps that would share out the rows of a square of 32 by 32 share out its columns."""
    return f"""define internal spir_func void {name}({_MATRIX}, <2 x i32> %at) alwaysinline convergent {{
  %rows = shufflevector <2 x i32> %at, <2 x i32> %at, <2 x i32> <i32 1, i32 1>
  %parts = and <2 x i32> %rows, <i32 -32, i32 31>
  %column = shufflevector <2 x i32> %at, <2 x i32> zeroinitializer, <2 x i32> <i32 2, i32 0>
  %place = add <2 x i32> %parts, %column
  call spir_func void {built_in}({_MATRIX}, <2 x i32> %place)
  ret void
}}
"""
