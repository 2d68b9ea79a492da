"""The functions of cl_intel_subgroup_matrix_multiply_accumulate and its tf32 sibling."""

import re

from xpu_compiler.errors import UnsupportedError
from xpu_compiler.target import Target

_NAME = re.compile(r"intel_sub_group_(bf16|f16|tf32|[iu]8)_(bf16|f16|tf32|[iu]8)_matrix_mad_k(8|16|32)")
_ROWS = 8  # Triton uses no other repeat count
_WORDS = 8  # 32-bit words in a row of `a`, and in a column of `b`

# (lanes, mangled parameters) -> the types of a, b and the accumulator.
_SIGNATURES = {
    (16, "Dv8_sDv8_iDv8_f"): ("short8", "int8", "float8"),
    (16, "Dv8_sDv8_iS0_"): ("short8", "int8", "int8"),
    (16, "Dv8_sDv8_iDv8_Dh"): ("short8", "int8", "half8"),
    (16, "Dv4_fDv8_fS0_"): ("float4", "float8", "float8"),
    (8, "Dv8_iS_Dv8_f"): ("int8", "int8", "float8"),
    (8, "Dv8_iS_S_"): ("int8", "int8", "int8"),
}

# For each type of `a`: a lane's part of row `m`, and word `w` of that row, gathered from the lanes' parts.
_ROW_OF_A = {
    "short8": ("(ushort)a[m]", "sub_group_broadcast(a, 2 * w) | sub_group_broadcast(a, 2 * w + 1) << 16"),
    "int8": ("a[m]", "sub_group_broadcast(a, w)"),
    "float4": ("as_uint(a[m / 2])", "sub_group_broadcast(a, sub_group_broadcast(odd, 0) * 8 + w)"),
}


def define(name: str, parameters: str, target: Target) -> str:
    """OpenCL C for the overload of `name` whose parameters are mangled as `parameters`."""
    lanes = target.dpas.execution_size if target.dpas else 0
    match = _NAME.fullmatch(name)
    if match is None or (lanes, parameters) not in _SIGNATURES:
        raise UnsupportedError(f"The kernel calls {name} ({parameters}), which {target.name} does not have.")
    a_format, b_format, depth = match.groups()
    a_type, b_type, result_type = _SIGNATURES[lanes, parameters]
    part_of_row, word_of_row = _ROW_OF_A[a_type]
    total = "int" if result_type == "int8" else "float"
    words = [f"b{word}" for word in range(_WORDS)]
    row = f"{name}_{result_type}_row"
    return f"""OUT_OF_LINE static {total} {row}({total} sum, int odd, uint a, uint {", uint ".join(words)}) {{
  if (!is_whole_sub_group({lanes})) return sum;
  uint b[] = {{{", ".join(words)}}};
  UNROLLED for (int w = 0; w < {_WORDS}; ++w) {{
    uint left = {word_of_row};
    UNROLLED for (int i = 0; i < {int(depth) // _WORDS}; ++i) {{
      sum += {a_format}_element(left, i) * {b_format}_element(b[w], i);
    }}
  }}
  return sum;
}}

BUILT_IN {result_type} {name}({a_type} a, {b_type} b, {result_type} acc) {{
  UNROLLED for (int m = 0; m < {_ROWS}; ++m) {{
    acc[m] = {row}(acc[m], m % 2, {part_of_row}, {", ".join(f"as_uint(b[{word}])" for word in range(_WORDS))});
  }}
  return acc;
}}
"""
