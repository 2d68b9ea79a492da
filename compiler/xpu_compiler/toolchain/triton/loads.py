"""A load that Triton takes for arithmetic, so that it happens in the layout of its reader.

Intel's Triton gives `tl.load` a layout of its own. One among a product's operands, of a row of scales say, sends the
whole operand through local memory.
"""

# mypy: ignore-errors

import triton.language as tl

from xpu_compiler.toolchain.llvm import plain_loads


@tl.core.extern
def read(pointer, _builder=None, _semantic=None):
    """The element, in the low bits of an int32. It takes no mask, and the kernel must not write that memory."""
    context = {"_semantic": _semantic} if _semantic else {"_builder": _builder}  # Triton 3.4 changed which it passes
    signatures = {(tl.int64,): (f"{plain_loads.MARKER}{pointer.dtype.element_ty.primitive_bitwidth}", tl.int32)}
    return tl.core.extern_elementwise("", "", [pointer.to(tl.int64, **context)], signatures, is_pure=True, **context)
