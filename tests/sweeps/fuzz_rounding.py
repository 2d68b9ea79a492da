"""Runs a jaxpr as some right backend might round it, to learn how far rounding can move each element."""

import math

import jax.numpy as jnp
import numpy as np

from tests.sweeps.fuzz_float64 import Float64Run, rounded

_ADDITIONS = {"add", "add_any", "sub"}
_CONTRACTED = {"mul", "square", "div"}  # a quotient may be a product with a reciprocal
_MOVES = {"neg", "select_n", "broadcast_in_dim", "reshape", "squeeze", "transpose", "stop_gradient"}
_CORRECTLY_ROUNDED = {*_ADDITIONS, "mul", "square", "integer_pow"}
_APPROXIMATE = {"div", "exp", "log", "log1p", "tanh", "logistic", "sqrt", "rsqrt"}
_PRODUCTS = {"dot_general", "conv_general_dilated"}
_SUMS = {"reduce_sum", "cumsum", "reduce_window_sum", "scatter-add", "select_and_scatter_add", *_PRODUCTS}
_LONGEST_RUN = 1024  # terms that a sum may add in order; past that, its error must not grow


def _unit(dtype):
    """The largest relative error of one rounding."""
    return float(jnp.finfo(dtype).eps) / 2


def _is_multiple(x, grain):
    return ~(abs(x / grain - np.rint(x / grain)) > 0)


def _grain(x):
    """A power of two that divides every element, or 0 if only a small one does."""
    return next((grain for grain in (1, 1 / 16) if _is_multiple(x, grain).all()), 0)


def _term_count(equation, operands, result):
    if equation.primitive.name == "cumsum":
        return result.shape[equation.params["axis"]]
    if equation.primitive.name == "dot_general":
        return math.prod(operands[0].shape[axis] for axis in equation.params["dimension_numbers"][0][0])
    if equation.primitive.name == "conv_general_dilated":
        return operands[1].size / max(operands[1].shape[equation.params["dimension_numbers"].rhs_spec[0]], 1)
    return max(x.size for x in operands) / max(result.size, 1)


def _error_of_sum(equation, compute, operands, unit):
    """Zero where the terms are so short that every partial sum is exact."""
    name = equation.primitive.name
    terms = [x for x in operands if x.dtype == np.float64]
    if name == "select_and_scatter_add":  # its second operand only chooses places
        magnitude = compute(abs(operands[0]), operands[1])
    else:
        magnitude = compute(*(abs(x) if x.dtype == np.float64 else x for x in operands))
    grain = (np.prod if name in _PRODUCTS else np.min)([_grain(x) for x in terms])
    count = _term_count(equation, operands, magnitude)
    return unit * (2 + min(count, _LONGEST_RUN) / 16) * magnitude * (magnitude * unit >= grain)


class ShakenRun(Float64Run):
    """Each op is off by up to what its type allows. It is then rounded, or kept wide as a fusion may keep it."""

    def __init__(self, sizes, seed):
        super().__init__(sizes)
        self._rng = np.random.default_rng(seed)
        self._share_rounded = (1, 0.5, 1, 0.5, 0)[seed % 5]
        self._strength = (1, 1, 0.25)[seed % 3]  # weak errors often round away, and so keep exact ties
        self._errs_one_way = seed % 4 == 3
        self._contracts = seed % 2 == 0
        self._may_hold_weights = False
        self._before_rounding = {}  # by the identity of a product, which the entry keeps alive

    def cast(self, x, dtype):
        if np.dtype(dtype).itemsize == 2:  # it may go by way of f32, and so round twice
            x = x.astype(np.float64)
            x = self._moved(x, 4 * _unit(np.float32) * abs(x) * (rounded(x, np.float32) != x))
        return rounded(x, dtype)

    def finish(self, equation, compute, operands):
        name, dtype = equation.primitive.name, equation.outvars[0].aval.dtype
        if name not in _CORRECTLY_ROUNDED and name not in _APPROXIMATE and name not in _SUMS:
            result = compute(*operands)
            if name in _MOVES and any(id(x) in self._before_rounding for x in operands):
                self._before_rounding[id(result)] = compute(*self._unrounded(operands)), result
            return result
        self._may_hold_weights |= name == "exp"
        if name == "dot_general" and self._may_hold_weights and (narrow := equation.invars[0].aval.dtype).itemsize == 2:
            # Fused attention rounds its weights before it divides them by their sum.
            operands = [self._moved(x, _unit(narrow) / 2 * abs(x) * ~_is_multiple(x, 1 / 16)) for x in operands]
        if name in _ADDITIONS:  # then this reader alone sees a product unrounded
            operands = self._unrounded(operands)
        result = compute(*operands)
        is_reciprocal = name == "logistic" or (name == "integer_pow" and equation.params["y"] < 0)
        if is_reciprocal and self._rng.random() < 0.5:
            result = 1 / rounded(1 / result, dtype)  # its denominator may overflow
        unit = _unit(np.float64 if dtype == np.float64 else np.float32)
        is_rounded = rounded(result, np.float32 if dtype == np.float64 else dtype) != result
        error = max(_unit(dtype) / 2, 2 * unit) * abs(result) * is_rounded
        if name in _APPROXIMATE:
            # `exp` scales its operand first, and `log` adds a multiple of log 2.
            error = error + unit * (abs(result) * (4 + (abs(operands[0]) if name == "exp" else 0)) + (name == "log"))
        result = self._moved(result, error)
        if name in _SUMS:
            # Atomic adds round each partial sum to the array's type.
            error = _error_of_sum(equation, compute, operands, _unit(dtype) if "scatter" in name else unit)
            result = self._moved(result, error, keeps_ties=False)
        stored = np.asarray(self._stored(result, dtype))
        if self._contracts and name in _CONTRACTED and dtype.itemsize > 2:
            self._before_rounding[id(stored)] = self._moved(result, error), stored
        return stored

    def _unrounded(self, operands):
        return [self._before_rounding.get(id(x), (x,))[0] for x in operands]

    def _stored(self, result, dtype):
        if self._rng.random() >= self._share_rounded:
            return result
        flushes = dtype != np.float16 and self._rng.random() < 0.5
        return rounded(np.where(abs(result) < float(jnp.finfo(dtype).tiny), 0, result) if flushes else result, dtype)

    def _moved(self, x, error, keeps_ties=True):
        """Equal elements get equal errors, which then add up in a sum. Only a sum's order can tell them apart."""
        if not np.any(error):
            return x
        if self._errs_one_way:
            shake = self._rng.choice((-1, 1)) * np.sign(x + (x == 0))
        elif keeps_ties:
            bits = np.array(x).view(np.int64)
            first, second = self._rng.integers(1 << 61, 1 << 63, 2) | 1
            bits = (bits ^ (bits >> 32)) * first
            shake = (bits ^ (bits >> 29)) * second / 2.0**63
        else:
            shake = self._rng.uniform(-1, 1, np.shape(x))
        return np.where(np.isfinite(error), x + self._strength * shake * error, x)
