"""A correctly rounded f32 division for chips that have none in hardware. The driver's own takes four times as long.

It divides the two mantissas with a reciprocal and corrects that by multiply-adds, as in Markstein's method, and then
applies the exponents. What depends on the divisor alone is shared where a whole row has the same one. Only a quotient
below 2^-126 is rounded twice.
"""

from xpu_compiler.target import Target

_RECIPROCAL = "@_Z24__spirv_ocl_native_recipf"
_FMA = "@_Z15__spirv_ocl_fmafff"
_LEAST_RECIPROCAL = (
    "0x3FE0000020000000"  # just above 1/2; Newton's steps alone would stop at 1/2 for the largest mantissa
)


def serves(target: Target) -> bool:
    return target.family == "gpu" and target.backend == "spirv" and min(target.sub_group_sizes) == 8


def _taken_apart(x: str) -> str:
    """Its mantissa from 1 to 2, and its biased exponent. 0, infinity and NaN stand for their own mantissas."""
    return f"""%{x}.bits = bitcast float %{x} to i32
%{x}.size = and i32 %{x}.bits, 2147483647
%{x}.tiny = icmp ult i32 %{x}.size, 8388608
%{x}.whole = uitofp i32 %{x}.size to float
%{x}.wholebits = bitcast float %{x}.whole to i32
%{x}.raised = sub i32 %{x}.wholebits, {149 << 23}
%{x}.normal = select i1 %{x}.tiny, i32 %{x}.raised, i32 %{x}.size
%{x}.exponent = ashr i32 %{x}.normal, 23
%{x}.fraction = and i32 %{x}.normal, 8388607
%{x}.scaled = or i32 %{x}.fraction, 1065353216
%{x}.less = add i32 %{x}.size, -1
%{x}.plain = icmp ult i32 %{x}.less, 2139095039
%{x}.kept = select i1 %{x}.plain, i32 %{x}.scaled, i32 %{x}.size
%{x}.m = bitcast i32 %{x}.kept to float"""


def _corrected(name: str, guess: str, dividend: str, reciprocal: str) -> str:
    return f"""%{name}.rest = call spir_func float {_FMA}(float %minus, float %{guess}, float {dividend})
%{name} = call spir_func float {_FMA}(float %{name}.rest, float %{reciprocal}, float %{guess})"""


def _power_of_two(name: str) -> str:
    return f"""%{name}.biased = add i32 %{name}, 127
%{name}.bits = shl i32 %{name}.biased, 23
%{name}.power = bitcast i32 %{name}.bits to float"""


_DIVISION = f"""float @NAME(float %x, float %y) {{
{_taken_apart("x")}
{_taken_apart("y")}
%minus = fsub float 0.0, %y.m
%r0 = call spir_func float {_RECIPROCAL}(float %y.m)
{_corrected("r1", "r0", "1.0", "r0")}
{_corrected("r2", "r1", "1.0", "r1")}
%low = fcmp olt float %r2, {_LEAST_RECIPROCAL}
%r = select i1 %low, float {_LEAST_RECIPROCAL}, float %r2
%q0 = fmul float %x.m, %r
{_corrected("q1", "q0", "%x.m", "r")}
{_corrected("q2", "q1", "%x.m", "r")}
%gap = sub i32 %x.exponent, %y.exponent
%floor = call i32 @llvm.smax.i32(i32 %gap, i32 -200)
%shift = call i32 @llvm.smin.i32(i32 %floor, i32 200)
%first = ashr i32 %shift, 1
%second = sub i32 %shift, %first
{_power_of_two("first")}
{_power_of_two("second")}
%halfway = fmul float %q2, %first.power
%finite = fmul float %halfway, %second.power
%special = fmul float %x.m, %r0
%plain = and i1 %x.plain, %y.plain
%size = select i1 %plain, float %finite, float %special
%size.bits = bitcast float %size to i32
%signs = xor i32 %x.bits, %y.bits
%sign = and i32 %signs, -2147483648
%bits = or i32 %size.bits, %sign
%quotient = bitcast i32 %bits to float
ret float %quotient
}}"""
_DECLARATIONS = f"""declare spir_func float {_RECIPROCAL}(float %x) nounwind willreturn memory(none)
declare spir_func float {_FMA}(float %x, float %y, float %z) nounwind willreturn memory(none)
declare i32 @llvm.smax.i32(i32, i32)
declare i32 @llvm.smin.i32(i32, i32)"""

DEFINITIONS = {"__imf_fdiv_rn": (_DIVISION, _DECLARATIONS)}
