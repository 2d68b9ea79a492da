"""Elementwise ops on tiles. A 16-bit float is computed in f32, and rounded after each op."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpu_compiler.codegen.source import Source, Tile, joint_shape, tl_type
from xpu_compiler.dtypes import BF16, BOOL, F16, F32, F64, I32, SIGNED, UNSIGNED, DType, arithmetic_type
from xpu_compiler.errors import UnsupportedError
from xpu_compiler.graph.node import Region

_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_BITWISE = {"and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}", "not": "~{0}"}
_RING = {"add": "{0} + {1}", "subtract": "{0} - {1}", "multiply": "{0} * {1}"}

# Templates, by the operands' kind. {signed} and {unsigned} are the integer types of their width.
_BOOL = {
    **_BITWISE,
    **dict.fromkeys(("add", "maximum"), _BITWISE["or"]),
    **dict.fromkeys(("multiply", "minimum"), _BITWISE["and"]),
}
_INTEGER = {
    **_BITWISE,
    **_RING,
    "negate": "~{0} + 1",
    "maximum": "tl.maximum({0}, {1})",
    "minimum": "tl.minimum({0}, {1})",
    "power": "integer_power({0}, {1}, {unsigned})",
}
_SIGNED = {
    **_INTEGER,
    "abs": "tl.abs({0})",
    "sign": "tl.minimum(tl.maximum({0}, -1), 1).to({signed})",
    "divide": "signed_quotient({0}, {1}, {unsigned})",
    "remainder": "signed_remainder({0}, {1}, {unsigned})",
}
_UNSIGNED = {
    **_INTEGER,
    "abs": "{0}",
    "sign": "({0} != 0).to({unsigned})",
    "divide": "tl.where({1} == 0, ~{1}, {0} // ({1} | ({1} == 0).to({unsigned})))",
    "remainder": "tl.where({1} == 0, {0}, {0} % ({1} | ({1} == 0).to({unsigned})))",
}
_FLOAT = {
    **_RING,
    "abs": "tl.abs({0})",
    "atan2": "libdevice.atan2({0}, {1})",
    "cbrt": "libdevice.cbrt({0})",
    "ceil": "tl.ceil({0})",
    "cosine": "libdevice.cos({0})",
    "divide": "{0} / {1}",
    "erf": "libdevice.erf({0})",
    "exp2": "libdevice.exp2({0})",
    "exponential": "libdevice.exp({0})",  # tl.exp is off by up to 61 ULP
    "exponential_minus_one": "tl.where({0} == 0, {0}, libdevice.expm1({0}))",
    "floor": "tl.floor({0})",
    "fma": "tl.fma({0}, {1}, {2})",
    "log": "libdevice.log({0})",
    "log2": "libdevice.log2({0})",
    "log_plus_one": "tl.where({0} == 0, {0}, libdevice.log1p({0}))",
    "maximum": "float_maximum({0}, {1}, {signed})",
    "minimum": "float_minimum({0}, {1}, {signed})",
    "power": "libdevice.pow({0}, {1})",
    "remainder": "libdevice.fmod({0}, {1})",
    "round_nearest_afz": "libdevice.round({0})",
    "round_nearest_even": "libdevice.rint({0})",
    "rsqrt": "libdevice.rsqrt({0})",
    "sign": "tl.where({0} > 0, 1, tl.where({0} < 0, -1, {0}))",
    "sine": "libdevice.sin({0})",
    "sqrt": "libdevice.sqrt_rn({0})",
    "at_most_zero": "tl.where({0} > 0, 0.0, {0})",
    "tan": "libdevice.tan({0})",
    "tanh": "libdevice.tanh({0})",
}
_TEMPLATES = {"bool": _BOOL, "signed": _SIGNED, "unsigned": _UNSIGNED, "float": _FLOAT}
_NVIDIA_FLOAT = {
    "at_most_zero": "tl.minimum({0}, 0.0, propagate_nan=tl.PropagateNan.ALL)",
    "maximum": "tl.maximum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)",
    "minimum": "tl.minimum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)",
}
# A GPU's quick forms are good for a 16-bit result.
_APPROXIMATE = {"exponential": "tl.exp2({0} * 1.4426950408889634)", "tanh": "short_tanh({0})"}
_BROADCASTING_CALLS = frozenset({"atan2", "fma", "power", "remainder"})


def literal(s: Source, value: Any, dtype: DType) -> Tile:
    """A constant in the kernel's text. It is typed, or Triton may round it to f32 or lose the sign of zero."""
    if dtype in (F16, BF16):
        return narrowed_exactly(s, literal(s, float(value), F32), dtype)
    number = float(value) if dtype.is_float else int(value)
    text = repr(number)
    if dtype.is_float and dtype.bits <= 8:
        return bitcast(s, literal(s, np.asarray(value, dtype.numpy).view(np.uint8), UNSIGNED[8]), dtype)
    elif dtype.is_float and not (math.isinf(number) or (number % 1 == 0 and 0 < abs(number) < 1 << 24)):
        bits = np.asarray(value, dtype.numpy).view(f"i{dtype.itemsize}").item()
        if bits:
            return bitcast(s, literal(s, bits, SIGNED[dtype.bits]), dtype)._replace(literal=number or None)
    elif dtype.is_float and math.isinf(number):
        text = f'float("{number}")'
    return s.emit(f"tl.full((), {text}, {tl_type(dtype)})", dtype, stem="c")._replace(literal=number)


def narrowed_exactly(s: Source, wide: Tile, dtype: DType) -> Tile:
    """For an f32 that `dtype` holds exactly, so that widening it again is free."""
    narrow = convert(s, wide, dtype)
    s.know(f"{narrow}.to(tl.float32)", wide)
    return narrow._replace(literal=wide.literal)


def _cast(s: Source, x: Tile, dtype: DType) -> Tile:
    return s.emit(f"{x}.to({tl_type(dtype)})", dtype, x.shape)._replace(zero_unless=x.zero_unless)


def bitcast(s: Source, x: Tile, dtype: DType) -> Tile:
    if tl_type(x.dtype) == tl_type(dtype):
        return x._replace(dtype=dtype, literal=None)
    return s.emit(f"{x}.to({tl_type(dtype)}, bitcast=True)", dtype, x.shape)


def convert(s: Source, x: Tile, dtype: DType) -> Tile:
    if x.dtype is dtype:
        return x
    if x.dtype in (F16, BF16) or (dtype in (F16, BF16) and (x.dtype, dtype) != (F64, F16)):
        x = x if x.dtype is F32 else _cast(s, x, F32)
    if dtype is BOOL:
        return s.emit(f"{x} != 0", BOOL, x.shape)._replace(zero_unless=x.zero_unless)
    if x.dtype.is_float and x.dtype.bits > 8 and dtype.is_integer:  # a smaller float is only carried, as its bits
        return _saturate(s, x, dtype)
    return x if x.dtype is dtype else _cast(s, x, dtype)


def _saturate(s: Source, x: Tile, dtype: DType) -> Tile:
    low, high = dtype.limits
    result = select(s, apply(s, "eq", x, x), _cast(s, x, dtype), literal(s, 0, dtype))
    result = select(s, apply(s, "le", x, literal(s, low, x.dtype)), literal(s, low, dtype), result)
    return select(s, apply(s, "ge", x, literal(s, float(high + 1), x.dtype)), literal(s, high, dtype), result)


def select(s: Source, condition: Tile, on_true: Tile, on_false: Tile) -> Tile:
    shape = joint_shape([condition, on_true, on_false])
    return s.emit(f"tl.where({condition}, {on_true}, {on_false})", on_true.dtype, shape)


def all_of(s: Source, masks: Sequence[Tile]) -> Tile | None:
    masks = list(dict.fromkeys(masks))
    if len(masks) <= 1:
        return masks[0] if masks else None
    return s.emit(" & ".join(map(str, masks)), BOOL, joint_shape(masks), "mask")


def masked(s: Source, x: Tile, masks: Sequence[Tile], other: Tile) -> Tile:
    """`x` where all the masks hold, and `other` elsewhere."""
    condition = all_of(s, [mask for mask in masks if other.literal != 0 or mask.code not in x.zero_unless])
    if condition is None:
        return x
    zero_unless = x.zero_unless | {mask.code for mask in masks} if other.literal == 0 else frozenset()
    return select(s, condition, x, other)._replace(zero_unless=zero_unless)


def _negate(s: Source, x: Tile) -> Tile:
    bits = SIGNED[x.dtype.bits]  # Triton's -x is 0 - x
    return bitcast(s, apply(s, "xor", bitcast(s, x, bits), literal(s, bits.limits[0], bits)), x.dtype)


def _logistic(s: Source, x: Tile) -> Tile:
    one = literal(s, 1, x.dtype)
    return apply(s, "divide", one, apply(s, "add", one, apply(s, "exponential", _negate(s, x))))


def _shift(operator: str, kinds: dict[int, DType]) -> Callable[..., Tile]:
    def shift(s: Source, x: Tile, amount: Tile) -> Tile:
        bits = x.dtype.bits
        value = bitcast(s, x, kinds[bits])
        if amount.literal is not None and 0 <= amount.literal < bits:
            return bitcast(s, s.emit(f"{value} {operator} {amount.literal}", value.dtype, x.shape), x.dtype)
        amount = bitcast(s, amount, UNSIGNED[bits])
        capped = bitcast(s, apply(s, "minimum", amount, literal(s, bits - 1, amount.dtype)), value.dtype)
        result = s.emit(f"{value} {operator} {capped}", value.dtype, joint_shape([x, amount]))
        if kinds is UNSIGNED:
            result = masked(s, result, [s.emit(f"{amount} < {bits}", BOOL, amount.shape)], literal(s, 0, result.dtype))
        return bitcast(s, result, x.dtype)

    return shift


def _count_bits(function: str) -> Callable[..., Tile]:
    def count(s: Source, x: Tile) -> Tile:
        wide = convert(s, bitcast(s, x, UNSIGNED[x.dtype.bits]), SIGNED[max(x.dtype.bits, 32)])
        padding = wide.dtype.bits - x.dtype.bits if function == "clz" else 0
        return convert(s, s.emit(f"libdevice.{function}({wide}) - {padding}", I32, x.shape), x.dtype)

    return count


_INTEGER_FUNCTIONS: dict[str, Callable[..., Tile]] = {
    "shift_left": _shift("<<", UNSIGNED),
    "shift_right_logical": _shift(">>", UNSIGNED),
    "shift_right_arithmetic": _shift(">>", SIGNED),
    "count_leading_zeros": _count_bits("clz"),
    "popcnt": _count_bits("popc"),
}
_FLOAT_FUNCTIONS: dict[str, Callable[..., Tile]] = {
    "negate": _negate,
    "logistic": _logistic,
    "is_finite": lambda s, x: s.emit(f'tl.abs({x}) < float("inf")', BOOL, x.shape),
}


def _template(s: Source, op: str, dtype: DType, approximate: bool) -> str | None:
    if dtype.is_float and s.target.family == "gpu":
        if op in _APPROXIMATE and (approximate or dtype.bits == 16):
            return _APPROXIMATE[op]
        if op == "divide" and dtype in (F16, F32) and not approximate:
            return "tl.div_rn({0}, {1})"  # with `/`, 6 / 3 need not be 2
        if op in _NVIDIA_FLOAT and s.target.backend == "cuda" and dtype is not F64:
            return _NVIDIA_FLOAT[op]
    return _TEMPLATES.get(dtype.kind, {}).get(op)


def apply(
    s: Source, op: str, *operands: Tile, dtype: DType | None = None, approximate: bool = False, exact: bool = False
) -> Tile:
    """`dtype` is the result's, which only `convert` and `bitcast` need."""
    own = operands[0].dtype
    if op in ("convert", "bitcast"):
        assert dtype is not None
        if exact:
            return narrowed_exactly(s, operands[0], dtype)
        if own.is_integer and dtype.is_integer and op == "convert" and dtype.bits < own.bits:
            # Without the mask, MLIR turns the high half of a product into an op that Triton cannot lower.
            operands = (apply(s, "and", operands[0], literal(s, (1 << dtype.bits) - 1, own)),)
        return (convert if op == "convert" else bitcast)(s, operands[0], dtype)
    if op == "select":
        return select(s, *operands)
    if op == "shifted_exp":  # exp(x - max(x)), where x is computed again and may be a rounding above that maximum
        return apply(
            s, "exponential", apply(s, "at_most_zero", apply(s, "subtract", *operands)), approximate=approximate
        )
    if own.is_integer and op in _INTEGER_FUNCTIONS:
        return _INTEGER_FUNCTIONS[op](s, *operands)

    shape = joint_shape(operands)
    wide = [convert(s, x, arithmetic_type(own)) for x in operands]
    if op in _COMPARISONS:
        return s.emit(f"{wide[0]} {_COMPARISONS[op]} {wide[1]}", BOOL, shape)
    if own.is_float and op in _FLOAT_FUNCTIONS:
        result = _FLOAT_FUNCTIONS[op](s, *wide)
    elif template := _template(s, op, own, approximate):
        if op in _BROADCASTING_CALLS or template.startswith("tl.div_rn"):
            wide = [s.broadcast(x, shape) for x in wide]
        bits = max(wide[0].dtype.bits, 8)
        result = s.emit(template.format(*wide, signed=f"tl.int{bits}", unsigned=f"tl.uint{bits}"), wide[0].dtype, shape)
    else:
        raise UnsupportedError(f"{op} is not supported for {own}")
    if result.dtype is F32 and own is not F32 and op in ("abs", "negate", "maximum", "minimum"):
        return narrowed_exactly(s, result, own)
    return result if result.dtype is BOOL else convert(s, result, own)


def evaluate(s: Source, region: Region, arguments: Sequence[Tile]) -> list[Tile]:
    """A function of scalars, such as a combiner or a comparator, applied to tiles."""
    values = dict(zip(region.parameters, arguments, strict=True))
    for node in region.nodes():
        if node.op == "constant":
            values[node] = literal(s, node.attrs["value"], node.dtype)
        elif node.op in ("view", "reshape") and node.count == node.operands[0].count == 1:
            values[node] = values[node.operands[0]]
        elif node.op != "parameter":
            if not node.operands or node.count != 1:
                raise UnsupportedError(f"a combiner or comparator may only use elementwise ops, but uses {node.op}")
            values[node] = apply(s, node.op, *(values[operand] for operand in node.operands), dtype=node.dtype)
    return [values[output] for output in region.outputs]


Combine = Callable[[Source, Sequence[Tile], Sequence[Tile]], Sequence[Tile]]


def combiner_function(s: Source, dtypes: Sequence[DType], combine: Combine) -> str:
    """The name of a function for `tl.reduce` or `tl.associative_scan`."""
    inner = Source(s.target)
    left, right = ([Tile(f"{side}{i}", dtype) for i, dtype in enumerate(dtypes)] for side in ("left", "right"))
    inner.statement(f"return {', '.join(map(str, combine(inner, left, right)))}")
    return s.add_function("combine", [tile.code for tile in (*left, *right)], inner)
