"""Triton functions for the kernels that are generated for Intel GPUs: 2D block I/O, and DPAS on Arc A.

A *window* is a tile of a matrix in memory. Reads outside the matrix give 0, and writes there are dropped. Make it
before a loop and advance it by constants inside: anything else crashes the pipeliner of Triton 3.3. Its
base must be a multiple of 64 bytes, its pitch and width of 16 bytes, and its first column of 8 bytes.

Arc A has no 2D block I/O. There an operand is first copied to a *tiled* matrix, whose columns are the summed axis.
Each 8 rows by 32 bytes of it lie together, in the order of DPAS's registers, so that one read fills those.

A window is a block pointer in Triton 3.3, and a tensor descriptor and a place in later versions.
"""

# mypy: ignore-errors

import triton
import triton.language as tl

from xpu_compiler.toolchain.triton.calls import context_of, value_of
from xpu_compiler.toolchain.triton.versions import IS_EARLY_3_7

# These make a block pointer of each descriptor, but a transposing load only of a tile with one reader.
_TURNS_POINTERS = tl.constexpr(IS_EARLY_3_7)


@triton.jit
def _tiled_offsets(row, column, pitch, is_left: tl.constexpr, in_word: tl.constexpr):
    line: tl.constexpr = 8 * in_word
    corner = (row // 8).to(tl.int64) * pitch * 8 + column // line * line * 8
    if is_left:
        inside = row % 8 * line + column % line
    else:
        inside = column % line // in_word * line + row % 8 * in_word + column % in_word
    return corner + inside


@triton.jit
def store_tiled(base, shape, offsets, is_left: tl.constexpr, tile):
    row = offsets[0] + tl.arange(0, tile.shape[0])[:, None]
    column = offsets[1] + tl.arange(0, tile.shape[1])[None, :]
    tl.store(base + _tiled_offsets(row, column, shape[1], is_left, 32 // tile.dtype.primitive_bitwidth), tile)


if hasattr(tl, "make_tensor_descriptor"):

    @triton.jit
    def window(base, shape, pitch, offsets, rows: tl.constexpr, columns: tl.constexpr, transposed: tl.constexpr):
        # The hint is for Triton 3.7. The rounding is for LLVM, or each load would align the base again.
        aligned = tl.multiple_of(((base.to(tl.int64) >> 6) * 64).to(base.dtype), 64)
        element: tl.constexpr = base.dtype.element_ty
        if transposed and _TURNS_POINTERS:
            turned = (_even(shape[0], element), shape[1])
            matrix = tl.make_block_ptr(aligned, turned, (1, pitch), (0, 0), (rows, columns), (1, 0))
        elif transposed:
            matrix = tl.make_tensor_descriptor(
                aligned, (shape[1], _even(shape[0], element)), (pitch, 1), (columns, rows)
            )
        else:
            matrix = tl.make_tensor_descriptor(
                aligned, (shape[0], _even(shape[1], element)), (pitch, 1), (rows, columns)
            )
        return matrix, tl.cast(offsets[0], tl.int32), tl.cast(offsets[1], tl.int32)

    @triton.jit
    def _even(count, element: tl.constexpr):
        """The same number. Triton makes block I/O only if it sees that width and column are even, and whole words."""
        shift: tl.constexpr = 2 if element.primitive_bitwidth == 8 else 1
        return (tl.cast(count, tl.int32) >> shift) * (1 << shift)

    @triton.jit
    def advance(window, rows: tl.constexpr, columns: tl.constexpr):
        return window[0], window[1] + rows, window[2] + columns

    @triton.jit
    def load(window, transposed: tl.constexpr):
        matrix, row, column = window
        if transposed and _TURNS_POINTERS:
            moved = tl.advance(matrix, (_even(row, matrix.dtype.element_ty.element_ty), column))
            tile = tl.load(moved, boundary_check=(0, 1), padding_option="zero")
        elif transposed:
            tile = matrix.load((column, _even(row, matrix.dtype))).T
        else:
            tile = matrix.load((row, _even(column, matrix.dtype)))
        return tile

    @triton.jit
    def store(window, value):
        matrix, row, column = window
        matrix.store((row, _even(column, matrix.dtype)), value)

else:

    @triton.jit
    def window(base, shape, pitch, offsets, rows: tl.constexpr, columns: tl.constexpr, transposed: tl.constexpr):
        start = (tl.cast(offsets[0], tl.int32), tl.cast(offsets[1], tl.int32))
        if transposed:
            pointer = tl.make_block_ptr(base, shape, (1, pitch), start, (rows, columns), (0, 1))
        else:
            pointer = tl.make_block_ptr(base, shape, (pitch, 1), start, (rows, columns), (1, 0))
        return pointer

    @triton.jit
    def advance(window, rows: tl.constexpr, columns: tl.constexpr):
        return tl.advance(window, (rows, columns))

    @triton.jit
    def load(window, transposed: tl.constexpr):
        return tl.load(window, boundary_check=(0, 1), padding_option="zero")

    @triton.jit
    def store(window, value):
        tl.store(window, value, boundary_check=(0, 1))


@triton.jit
def left_window(base, shape, pitch, offsets, rows: tl.constexpr, columns: tl.constexpr):
    """A transposed window of 16-bit elements, whose tiles are the left operands of a DPAS dot.

    Triton would load those element by element, or need a recent driver. So we declare the matrix as it lies in memory,
    with its height marked, and `xe_rewrites` turns each block load from it into transposing ones. For `load` it is
    not transposed.
    """
    height = _marked(tl.cast(shape[1], tl.int32))
    return window(base, (height, shape[0]), pitch, offsets, rows, columns, False)


@tl.core.extern
def _marked(height, _builder=None, _semantic=None):
    symbols = {(tl.int32,): ("xpu_transposed", tl.int32)}
    return tl.core.extern_elementwise("", "", [height], symbols, is_pure=True, **context_of(_builder, _semantic))


@triton.jit
def packed_dot(left, right, total):
    """A bf16, f16 or int8 dot on a GPU whose DPAS is 8 lanes wide.

    Triton has no layout for those types at 8 lanes. But the instruction takes them packed into 32-bit words, and
    Triton lays out a tf32 dot just so. `xe_packed_dots` then calls the built-in for the real type in its place.
    """
    if left.dtype != tl.float32:
        left = _as_tf32(_pack_rows(left), left.dtype)
    if right.dtype != tl.float32:
        right = _as_tf32(_pack_rows(right.T).T, right.dtype)
    result = tl.dot(left, right, total.to(tl.float32, bitcast=True), input_precision="tf32")
    return result.to(total.dtype, bitcast=True)


@triton.jit
def load_tiled(base, shape, offsets, is_left: tl.constexpr, rows: tl.constexpr, columns: tl.constexpr):
    """An operand for `packed_dot` alone. In place of each word it holds the offset of that word's 8 by 8 block,
    and `xe_packed_dots` reads the block where DPAS takes it. A load here would go through local memory.
    """
    in_word: tl.constexpr = 32 // base.dtype.element_ty.primitive_bitwidth
    row = tl.minimum(offsets[0] + tl.arange(0, rows), shape[0] - 1) // 8 * (shape[1] // in_word * 8)
    row = row.to(tl.int32) + _tiled_base(base.to(tl.int64), is_left, base.dtype.element_ty)
    word = tl.arange(0, columns // in_word) // 8 * 64
    blocks = row[:, None] + word[None, :] if is_left else word[:, None] + row[None, :]
    return (blocks + tl.cast(offsets[1], tl.int32) * (8 // in_word)).to(tl.float32, bitcast=True)


@tl.core.extern
def _tiled_base(address, is_left, packed_type, _builder=None, _semantic=None):
    """0, spelt as a call that tells `xe_packed_dots` where a tiled matrix is."""
    side = "left" if value_of(is_left) else "right"
    symbols = {(tl.int64,): (f"xpu_tiled_{side}_{_format_name(packed_type)}", tl.int32)}
    return tl.core.extern_elementwise("", "", [address], symbols, is_pure=True, **context_of(_builder, _semantic))


def _format_name(packed_type):
    return {"bf16": "bf16", "fp16": "f16", "int8": "i8"}[str(value_of(packed_type))]


@triton.jit
def _pack_rows(tile):
    if tile.dtype == tl.int8:
        halves = _pack_pairs(tile.to(tl.uint8, bitcast=True), tl.uint16)
    else:
        halves = tile.to(tl.uint16, bitcast=True)
    return _pack_pairs(halves, tl.uint32)


@triton.jit
def _pack_pairs(tile, wide: tl.constexpr):
    low, high = tl.split(tl.reshape(tile, (tile.shape[0], tile.shape[1] // 2, 2)))
    return low.to(wide) | (high.to(wide) << tile.dtype.primitive_bitwidth).to(wide)


@tl.core.extern
def _as_tf32(words, packed_type, _builder=None, _semantic=None):
    """A bit cast, spelt as a call whose name tells `xe_packed_dots` what the words hold."""
    symbols = {(tl.uint32,): (f"xpu_packed_{_format_name(packed_type)}", tl.float32)}
    return tl.core.extern_elementwise("", "", [words], symbols, is_pure=True, **context_of(_builder, _semantic))
