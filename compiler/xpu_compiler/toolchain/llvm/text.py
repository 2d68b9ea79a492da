"""How LLVM spells values and types, for the rewrites that match and write them."""

import re

from xpu_compiler.errors import CompileError

NAME = r"%([-\w.]+)"
VECTOR = r"(?:<(\d+) x )?"  # before an element type; its group is the length, or None for a scalar
FLOAT_WIDTHS = {"half": (16, 10), "bfloat": (16, 7), "float": (32, 23), "double": (64, 52)}  # whole, and fraction


def type_of(length: str | None, element: str) -> str:
    return f"<{length} x {element}>" if length else element


def check_gone(llir: str, pattern: str, what: str) -> str:
    """Gives `llir`, if no line has `pattern`. That should be looser than the pattern which a rewrite replaces."""
    if match := re.search(pattern, llir, re.MULTILINE):
        line = llir[llir.rfind("\n", 0, match.start()) + 1 :].partition("\n")[0].strip()
        raise CompileError(
            f"Its LLVM text still holds {what}, in a form that jax-xpu does not know: `{line:.200}`. "
            "Please report this, with your version of Triton."
        )
    return llir
