"""What a `routine` node says of the matrices that it works on."""

from typing import NamedTuple

from xpu_compiler.sizes import Size

PANEL_RUN = 32  # the copy of a panel holds this many rows of each column together


class Block(NamedTuple):
    """A rectangle in each matrix of a `[batch, rows, columns]` array. Its place and sides are those in memory."""

    parts: tuple[int, ...]  # the operands that hold it: one, or a real and an imaginary part
    row: Size
    column: Size
    rows: Size
    columns: Size
    is_adjoint: bool = False  # it is read transposed and conjugated
