"""The functions of cl_intel_subgroup_2d_block_io."""

import re
from dataclasses import dataclass

from xpu_compiler.errors import UnsupportedError
from xpu_compiler.target import Target

_LANES = 16
_UNSIGNED = {1: "uchar", 2: "ushort", 4: "uint"}
_NAME = re.compile(r"intel_sub_group_2d_block_(\w+)_(\d+)b_(\d+)r(\d+)x(\d+)c")

_UP_TO_8 = (1, 2, 4, 8)
_UP_TO_32 = (*_UP_TO_8, 16, 32)
# For each operation, the shapes that the extension lists: (element bytes, columns, blocks) -> rows.
_READ_SHAPES = {
    (1, 32, 1): _UP_TO_32,
    (1, 32, 2): _UP_TO_32,
    (1, 16, 4): (8, 16, 32),
    (2, 16, 1): _UP_TO_32,
    (2, 16, 2): _UP_TO_32,
    (4, 8, 1): _UP_TO_32,
    (4, 8, 2): _UP_TO_32,
    (4, 16, 1): _UP_TO_32,
}
_SHAPES: dict[str, dict[tuple[int, int, int], tuple[int, ...]]] = {
    "read": _READ_SHAPES,
    "prefetch": _READ_SHAPES | {(1, 16, 1): (32,), (1, 16, 2): (32,)},
    "read_transform": {
        (1, 16, 1): (32,),
        (1, 16, 2): (32,),
        (1, 16, 4): (32,),
        (2, 16, 1): (16, 32),
        (2, 16, 2): (16, 32),
    },
    "read_transpose": {(4, 8, 1): (16, 32)},
    "write": {(1, 16, 1): _UP_TO_8, (1, 32, 1): _UP_TO_8, (2, 16, 1): _UP_TO_8, (4, 16, 1): _UP_TO_8},
}


@dataclass(frozen=True)
class _Layout:
    """Where in the block a lane's elements lie, as C expressions of `lane` and the element's number `i`."""

    row: str
    column: str
    count: int  # elements a lane
    packing: int = 1  # elements in each of the caller's values


def _layout(operation: str, size: int, rows: int, columns: int, blocks: int) -> _Layout:
    if operation == "read_transpose":
        # Of 32 rows, Intel's compiler gives a lane two that are 16 apart, and Triton relies on that. The OpenCL
        # extension does not say which two; the SPIR-V one, for its own instruction, says adjacent ones.
        share = rows // _LANES
        return _Layout(f"i % {share} * {_LANES} + lane", f"i / {share}", columns * share)
    if columns < _LANES:
        step = _LANES // columns  # the lanes span that many rows
        count = -(-rows // step)
        row = f"i % {count} * {step} + lane / {columns}"
        return _Layout(row, f"i / {count} * {columns} + lane % {columns}", count * blocks)
    share = columns // _LANES  # a lane takes that many adjacent columns
    count = rows * share
    column = f"i / {count} * {columns} + lane * {share} + i % {share}"
    packing = 4 // size if operation == "read_transform" else share
    return _Layout(f"i % {count} / {share}", column, count * blocks, packing)


def define(name: str, target: Target) -> str:
    """OpenCL C for the function `name`."""
    match = _NAME.fullmatch(name)
    if match is None or not target.has_block_io:
        raise UnsupportedError(f"The kernel calls {name}, which {target.name} does not have.")
    operation = match[1]
    bits, rows, columns, blocks = map(int, match.groups()[1:])
    size = bits // 8
    if rows not in _SHAPES.get(operation, {}).get((size, columns, blocks), ()):
        raise UnsupportedError(f"The kernel calls {name}, a shape that cl_intel_subgroup_2d_block_io does not have.")

    head = f"BUILT_IN void {name}(global void* base, int width, int height, int pitch, int2 coord"
    describe = f"Block block;\n  describe(&block, base, width, height, pitch, coord.x, coord.y, {size});"
    if operation == "prefetch":
        return f"{head}) {{\n  {describe}\n}}\n"

    layout = _layout(operation, size, rows, columns, blocks)
    element = _UNSIGNED[size]
    if operation == "write":
        move = f"if (place) *place = value >> part * {bits};"
        step = f"{name}_value(&block, n, values[n]);"
    else:
        move = f"if (place) value |= (uint)*place << part * {bits};"
        step = f"values[n] = {name}_value(&block, n, 0);"
    return f"""OUT_OF_LINE static uint {name}_value(private Block* block, int n, uint value) {{
  int lane = get_sub_group_local_id();
  ROLLED for (int part = 0; part < {layout.packing}; ++part) {{
    int i = n * {layout.packing} + part;
    global {element}* place = (global {element}*)address(block, {layout.row}, {layout.column}, {size});
    {move}
  }}
  return value;
}}

{head}, private {_UNSIGNED[size * layout.packing]}* values) {{
  {describe}
  UNROLLED for (int n = 0; n < {layout.count // layout.packing}; ++n) {step}
}}
"""
