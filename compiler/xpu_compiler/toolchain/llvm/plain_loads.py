"""Defines the functions that `triton.loads` calls. They are linked before LLVM optimises, so equal loads become one."""

from collections.abc import Iterable

MARKER = "xpu_load_"  # and the element's bits


def module_text(names: Iterable[str]) -> str:
    texts = []
    for name in names:
        type_ = f"i{name.removeprefix(MARKER)}"
        texts.append(f"""
define spir_func i32 @{name}(i64 %address) alwaysinline {{
  %pointer = inttoptr i64 %address to ptr addrspace(1)
  %element = load {type_}, ptr addrspace(1) %pointer
  %word = {"bitcast" if type_ == "i32" else "zext"} {type_} %element to i32
  ret i32 %word
}}
""")
    return "".join(texts)
