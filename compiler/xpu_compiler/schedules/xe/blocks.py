"""Which tiles Intel's 2D block I/O can move: those of a strided matrix that obeys the instruction's rules."""

import itertools
import math
from typing import Literal, NamedTuple

from xpu_compiler import sizes
from xpu_compiler.codegen.job import Job
from xpu_compiler.dtypes import DType
from xpu_compiler.graph.index import Index, Var
from xpu_compiler.sizes import Size

Use = Literal["left", "right", "load", "store"]  # an operand of a product, or a tile laid out as its result is

BASE_ALIGNMENT = 64  # in bytes, as are the next two
PITCH_ALIGNMENT = 16
_LEAST_WIDTH = 64
_LIMIT = 1 << 24  # of the pitch in bytes, and of the height

# The sizes of element for which Triton makes the instruction, by use and by whether the tile is transposed in memory.
_ITEM_SIZES: dict[tuple[Use, bool], tuple[int, ...]] = {
    ("left", False): (1, 2, 4),
    ("left", True): (2,),
    ("right", False): (1, 2, 4),
    ("right", True): (2, 4),
    ("load", False): (2, 4),
    ("store", False): (1, 2, 4),
}


class Matrix(NamedTuple):
    start: Index  # of its first element in the array
    pitch: Size
    is_transposed: bool  # the tile's rows lie next to each other
    is_shifted: bool  # `start` is not aligned, so the matrix is widened on the left until it is


def block_matrix(job: Job, offset: Index, dtype: DType, rows: Var, columns: Var, use: Use) -> Matrix | None:
    """The matrix that `offset` visits as `rows` and `columns` vary, if block I/O can serve it."""
    row_step, column_step = offset.terms.get(rows), offset.terms.get(columns)
    start = Index({term: step for term, step in offset.terms.items() if term not in (rows, columns)}, offset.offset)
    if not job.target.has_block_io or job.is_tiny or row_step is None or column_step is None:
        return None
    if 1 not in (row_step, column_step) or {rows, columns}.intersection(start.variables()):
        return None
    is_transposed = column_step != 1
    if dtype.itemsize not in _ITEM_SIZES.get((use, is_transposed), ()):
        return None
    if use == "left" and is_transposed and job.group.kind == "attention":
        return None  # `xe.left_window` must feed a product and nothing else

    pitch, height, width = (column_step, columns, rows) if is_transposed else (row_step, rows, columns)
    pitch_bytes, width_bytes = pitch * dtype.itemsize, width.extent * dtype.itemsize
    steps = [step * dtype.itemsize for step in (*start.terms.values(), start.offset)]
    alignment = math.gcd(BASE_ALIGNMENT, *(step for step in steps if isinstance(step, int)))
    conditions = [
        *(sizes.equal(step % max(alignment, PITCH_ALIGNMENT), 0) for step in steps),
        sizes.equal(pitch_bytes % PITCH_ALIGNMENT, 0),
        # The instruction needs only 4. But where Triton falls back on vector loads, it masks whole vectors.
        sizes.equal(width_bytes % PITCH_ALIGNMENT, 0),
        *_ascending(_LEAST_WIDTH, width_bytes),
        *_ascending(width_bytes + BASE_ALIGNMENT - alignment, pitch_bytes, _LIMIT),
        *_ascending(1, height.extent, _LIMIT),
        sizes.less(height.extent * pitch, 1 << 31) if job.is_wide else 1,  # that fallback has 32-bit offsets
    ]
    is_served = job.size_class.assumes(conditions)
    return Matrix(start, pitch, is_transposed, alignment < BASE_ALIGNMENT) if is_served else None


def _ascending(*values: Size) -> list[Size]:
    return [sizes.less(low, high + 1) for low, high in itertools.pairwise(values)]
