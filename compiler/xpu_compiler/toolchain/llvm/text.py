"""How LLVM spells values and types, for the rewrites that match and write them."""

NAME = r"%([-\w.]+)"
VECTOR = r"(?:<(\d+) x )?"  # before an element type; its group is the length, or None for a scalar
FLOAT_WIDTHS = {"half": (16, 10), "bfloat": (16, 7), "float": (32, 23), "double": (64, 52)}  # whole, and fraction


def type_of(length: str | None, element: str) -> str:
    return f"<{length} x {element}>" if length else element
