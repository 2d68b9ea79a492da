"""Evaluates a jaxpr with every float held in float64. Only the casts that the program wrote round."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

from tests.reference import is_float


def widened(x):
    x = np.asarray(x)
    return x.astype(np.float64) if is_float(x.dtype) else x


def rounded(x, dtype):
    return np.asarray(x).astype(dtype).astype(np.float64)


def _dot(x, y, dimension_numbers, **_):
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    x_labels, y_labels = list(range(x.ndim)), list(range(x.ndim, x.ndim + y.ndim))
    for i, j in zip((*x_summed, *x_batch), (*y_summed, *y_batch), strict=True):
        y_labels[j] = i
    free = [label for label in x_labels + y_labels if (label in x_labels) != (label in y_labels)]
    return np.einsum(x, x_labels, y, y_labels, [*x_batch, *free], optimize=x.size * y.size > 1 << 20)


def _broadcast(x, shape, broadcast_dimensions, **_):
    sizes = dict(zip(broadcast_dimensions, x.shape, strict=True))
    return np.broadcast_to(x.reshape([sizes.get(axis, 1) for axis in range(len(shape))]), shape)


def _cumulative(ufunc):
    def accumulate(x, axis, reverse):
        flip = functools.partial(np.flip, axis=axis if reverse else ())
        return flip(ufunc.accumulate(flip(x), axis))

    return accumulate


def _convolution(x, y, padding, **params):
    """StableHLO multiplies the padding too, which shows beside an infinity. XLA:CPU skips it."""
    if not np.isfinite(y).all() and set(params["lhs_dilation"]) == {1} and np.min(padding) >= 0:
        widths = dict(zip(params["dimension_numbers"].lhs_spec[2:], padding, strict=True))
        x, padding = np.pad(x, [widths.get(axis, (0, 0)) for axis in range(x.ndim)]), ((0, 0),) * len(padding)
    return lax.conv_general_dilated_p.bind(x, y, padding=padding, **params | {"preferred_element_type": None})


def _scatter(function):
    return lambda *operands, dimension_numbers, mode, **_: function(*operands, dimension_numbers, mode=mode)


def _elementwise(function):
    return lambda *operands, **_: function(*operands)


_UFUNCS = {
    **{"add": np.add, "add_any": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs},
    **{"max": np.maximum, "min": np.minimum, "sign": np.sign, "square": np.square, "floor": np.floor},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater},
    **{"ge": np.greater_equal, "and": np.bitwise_and, "or": np.bitwise_or, "not": np.invert, "is_finite": np.isfinite},
    **{"exp": np.exp, "log": np.log, "log1p": np.log1p, "tanh": np.tanh, "sqrt": np.sqrt},
    **{"rsqrt": lambda x: 1 / np.sqrt(x), "logistic": lambda x: 1 / (1 + np.exp(-x)), "stop_gradient": np.asarray},
    "select_n": lambda which, *cases: np.choose(which.astype(np.intp), cases, mode="clip"),
}
# NumPy needs no compile. What is not listed goes to XLA:CPU, one op at a time.
_ANY_TYPE = {
    **{name: _elementwise(function) for name, function in _UFUNCS.items()},
    "broadcast_in_dim": _broadcast,
    "iota": lambda dtype, shape, dimension, **_: _broadcast(
        np.arange(shape[dimension]).astype(dtype), shape, [dimension]
    ),
    "reshape": lambda x, new_sizes, dimensions, **_: x.transpose(dimensions or range(x.ndim)).reshape(new_sizes),
    "squeeze": lambda x, dimensions: x.squeeze(dimensions),
    "transpose": lambda x, permutation: x.transpose(permutation),
    "rev": lambda x, dimensions: np.flip(x, dimensions),
    "concatenate": lambda *parts, dimension: np.concatenate(parts, dimension),
    "slice": lambda x, start_indices, limit_indices, strides: x[
        tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))
    ],
    "reduce_sum": lambda x, axes, **_: x.sum(tuple(axes)),
    "cumsum": _cumulative(np.add),
    "cummax": _cumulative(np.maximum),
    "scatter-add": _scatter(lax.scatter_add),
    "scatter-max": _scatter(lax.scatter_max),
    "scatter-min": _scatter(lax.scatter_min),
}
_FLOAT_ONLY = {
    "div": np.divide,
    "integer_pow": lambda x, y: x ** float(y),
    "reduce_max": lambda x, axes, **_: x.max(tuple(axes), initial=-np.inf),
    "reduce_min": lambda x, axes, **_: x.min(tuple(axes), initial=np.inf),
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
}


@functools.lru_cache(64)
def _live_equations(jaxpr):
    """A step that was dropped for its size leaves dead ones behind."""
    needed, live = set(map(id, jaxpr.outvars)), []
    for equation in reversed(jaxpr.eqns):
        if not needed.isdisjoint(map(id, equation.outvars)):
            needed.update(map(id, equation.invars))
            live.append(equation)
    return live[::-1]


class Float64Run:
    """`sizes` gives the value of each symbol, for a jaxpr with symbolic shapes."""

    def __init__(self, sizes):
        self._sizes = sizes

    def __call__(self, traced, arguments):
        with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]), np.errstate(all="ignore"):
            return self._call(traced, *map(widened, arguments))

    def cast(self, x, dtype):
        return rounded(x, dtype)

    def finish(self, equation, compute, operands):
        """The result of one op that gives floats. `compute(*operands)` is its value in float64."""
        return compute(*operands)

    def _call(self, traced, *arguments):
        jaxpr = traced.jaxpr
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*map(widened, traced.consts), *arguments], strict=True))

        def read(variable):
            is_literal = isinstance(variable, Literal)
            return widened(np.asarray(variable.val, variable.aval.dtype)) if is_literal else values[variable]

        for equation in _live_equations(jaxpr):
            results = self._apply(equation, [read(variable) for variable in equation.invars])
            values.update(zip(equation.outvars, results, strict=True))
        return [read(variable) for variable in jaxpr.outvars]

    def _apply(self, equation, operands):
        primitive = equation.primitive
        params = {key: self._concrete(value) for key, value in equation.params.items()} if self._sizes else None
        params = params or equation.params
        match primitive.name:
            case "jit" | "closed_call" | "custom_jvp_call":
                return self._call(params.get("jaxpr") or params["call_jaxpr"], *operands)
            case "cond":
                return self._call(params["branches"][int(operands[0])], *operands[1:])
            case "while":
                return self._while(operands, **params)
            case "scan":
                return self._scan(equation, operands, **params)
        if primitive.multiple_results:
            return [widened(result) for result in primitive.bind(*operands, **params)]
        dtype = equation.outvars[0].aval.dtype
        gives_floats = is_float(dtype)
        if primitive.name == "dim_as_value":
            return [np.asarray(params["dim"], dtype)]
        if primitive.name == "convert_element_type" and gives_floats:
            return [self.cast(operands[0], dtype)]
        function = _ANY_TYPE.get(primitive.name) or (gives_floats and _FLOAT_ONLY.get(primitive.name)) or primitive.bind

        def compute(*operands):
            return np.asarray(function(*operands, **params)).astype(np.float64 if gives_floats else dtype, copy=False)

        return [np.asarray(self.finish(equation, compute, operands)) if gives_floats else compute(*operands)]

    def _concrete(self, value):
        if type(value) is tuple:
            return tuple(map(self._concrete, value))
        return int(value._evaluate(self._sizes)) if jax.export.is_symbolic_dim(value) else value

    def _while(self, operands, cond_jaxpr, cond_nconsts, body_jaxpr, body_nconsts):
        first_carry = cond_nconsts + body_nconsts
        carries = operands[first_carry:]
        while (goes_on := self._call(cond_jaxpr, *operands[:cond_nconsts], *carries)[0]).any():
            news = self._call(body_jaxpr, *operands[cond_nconsts:first_carry], *carries)
            # Under vmap there is a condition for each member of the batch.
            carries = [np.where(goes_on.T, new.T, old.T).T for new, old in zip(news, carries, strict=True)]
        return carries

    def _scan(self, equation, operands, jaxpr, length, reverse, **_):
        def whole(outer, inner):  # as the constants and carries are; the parameters that count them vary with jax
            return sum(x.aval.ndim == y.aval.ndim for x, y in zip(outer, inner, strict=True))

        body = getattr(jaxpr, "jaxpr", jaxpr)
        first_row, num_carry = whole(equation.invars, body.invars), whole(equation.outvars, body.outvars)
        num_consts = first_row - num_carry
        carries = operands[num_consts:first_row]
        types = [variable.aval for variable in equation.outvars[num_carry:]]
        stacks = [widened(np.zeros(self._concrete(each.shape), jnp.dtype(each.dtype))) for each in types]
        for index in range(length)[:: -1 if reverse else 1]:
            results = self._call(
                jaxpr, *operands[:num_consts], *carries, *(x[index, ...] for x in operands[first_row:])
            )
            carries = results[:num_carry]
            for stack, row in zip(stacks, results[num_carry:], strict=True):
                stack[index] = row
        return [*carries, *stacks]
