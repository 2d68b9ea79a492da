"""The steps that random programs are made of.

A rule takes a `Draw` and an array, and settles its own details while it is traced. It fits itself to whatever array it
gets, or raises `Inapplicable`, so that a program stays valid when the shrinker drops steps or changes sizes.
"""

import random
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from tests.reference import FLOATS, is_float

RULES = {}


class Inapplicable(Exception):
    pass


class Draw(random.Random):
    """One step's random choices, and the earlier values that it may use, in order of preference."""

    def __init__(self, seed, values, program):
        super().__init__(seed)
        self.values = values
        self.program = program
        self.side_results = []  # the program returns these too

    def other(self, suits):
        for value in self.values:
            if suits(value):
                return value
        raise Inapplicable

    def like(self, x):
        """Another value, moved and converted to match `x`. Failing that, a ramp."""
        for y in (y for y in self.values if y is not x):
            if (axes := self._embedding(y.shape, x.shape)) is not None:
                y = y.transpose(sorted(range(y.ndim), key=axes.__getitem__))
                return lax.broadcast_in_dim(y.astype(x.dtype), x.shape, sorted(axes))
            if y.size == x.size:
                return y.reshape(x.shape).astype(x.dtype)
        return (jnp.arange(x.size) % 5).reshape(x.shape).astype(x.dtype)

    def _embedding(self, small, large):
        """For each axis of `small`, an axis of `large` that it can be broadcast along. Often they are in order."""
        free, axes = list(range(len(large))), []
        if self.random() < 0.4:
            self.shuffle(free)
        for size in small:
            axis = next((axis for axis in free if size in (1, large[axis])), None)
            if axis is None:
                return None
            free.remove(axis)
            axes.append(axis)
        return axes

    def axis(self, x, least=0):
        require(x.ndim > 0)
        axis = self.randrange(x.ndim)
        require(x.shape[axis] >= least)
        return axis

    def indices(self, rank):
        """Integers from the program's data, some of them negative or out of range."""
        return jnp.clip(self.other(lambda y: y.ndim <= rank).astype(jnp.int32), -9, 9) * self.choice((1, 1, 7))

    def index(self):
        return self.indices(rank=4).sum() % 7 - 1

    def body(self):
        """A shape-preserving function that makes the same choices each time that it is traced."""
        seed, name = self.random(), self.choice(("arithmetic", "select", "roll", "reverse", "centre", "update"))
        return lambda x: RULES[name](Draw(seed, [x, *self.values], self.program), x).astype(x.dtype)


def require(condition):
    if not condition:
        raise Inapplicable


def rule(function):
    RULES[function.__name__] = function
    return function


def numeric(x):
    return x.astype(jnp.int32) if x.dtype == bool else x


def floating(x):
    return x if is_float(x.dtype) else x.astype(jnp.float32)


def summable(x):
    """XLA:CPU adds 16-bit floats in 16 bits, in an order of its own."""
    return x.astype(jnp.float32) if is_float(x.dtype) and x.dtype.itemsize == 2 else numeric(x)


@rule
def arithmetic(draw, x):
    x = numeric(x)
    y = draw.like(x) if draw.random() < 0.75 else jnp.asarray(draw.choice((0, 1, 2, 3)), x.dtype)
    return draw.choice((jnp.add, jnp.add, jnp.subtract, jnp.multiply, jnp.maximum, jnp.minimum))(x, y)


@rule
def unary(draw, x):
    return draw.choice((jnp.negative, jnp.abs, jnp.sign, jnp.square, jnp.floor, jax.nn.relu))(numeric(x))


@rule
def integer(draw, x):
    x = x if jnp.issubdtype(x.dtype, jnp.integer) else x.astype(jnp.int32)
    ops = (lax.div, lax.rem, jnp.floor_divide, lax.bitwise_and, lax.bitwise_xor, lax.shift_left)
    return draw.choice((*ops, lax.shift_right_arithmetic, lax.shift_right_logical))(x, draw.like(x))


@rule
def smooth(draw, x):
    ops = (jnp.tanh, jax.nn.sigmoid, jax.nn.gelu, lambda x: jnp.exp(-abs(x)), lambda x: jnp.log1p(abs(x)))
    return draw.choice((*ops, lambda x: lax.rsqrt(abs(x) + 1), lambda x: x / (abs(draw.like(x)) + 1)))(floating(x))


@rule
def compare(draw, x):
    return draw.choice((lax.lt, lax.ge, lax.eq, lax.ne))(x, draw.like(x))


@rule
def select(draw, x):
    return jnp.where(draw.like(x) > 0, x, jnp.ones_like(x))


@rule
def convert(draw, x):
    return x.astype(draw.choice(draw.program.dtypes))


@rule
def iota(draw, x):
    ramp = lax.broadcasted_iota(jnp.int32, x.shape, draw.axis(x))
    if draw.random() < 0.5:
        return jnp.where(ramp >= lax.broadcasted_iota(jnp.int32, x.shape, draw.axis(x)), x, jnp.zeros_like(x))
    return x + (draw.choice((lax.div, lax.rem))(ramp - 5, jnp.int32(4)) % 9).astype(x.dtype)


@rule
def transpose(draw, x):
    return x.transpose(draw.sample(range(x.ndim), x.ndim))


@rule
def reshape(draw, x):
    axis = draw.axis(x)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    shapes = [(x.size,), x.shape[::-1], (*before, 1, size, *after)]
    shapes += [(*before, size * after[0], *after[1:])] * 2 if after else []
    shapes += [(*before, size // k, k, *after) for k in (2, 3, 16) if size % k == 0]
    return x.reshape(draw.choice(shapes))


@rule
def broadcast(draw, x):
    axis = draw.randrange(x.ndim + 1)
    size = draw.choice(draw.other(lambda y: y.ndim > 0).shape)
    return jnp.broadcast_to(jnp.expand_dims(x, axis), (*x.shape[:axis], size, *x.shape[axis:]))


@rule
def strided_slice(draw, x):
    start, cut = draw.randrange(3), draw.randrange(2)
    axis = draw.axis(x, least=start + cut)
    return lax.slice_in_dim(x, start, x.shape[axis] - cut, draw.choice((1, 1, 2, 3)), axis)


@rule
def pad(draw, x):
    widths = [(0, 0, 0)] * x.ndim
    widths[draw.axis(x, least=1)] = draw.randint(-1, 3), draw.randint(0, 3), draw.choice((0, 0, 1, 2))
    return lax.pad(x, jnp.asarray(draw.randrange(2), x.dtype), widths)


@rule
def reverse(draw, x):
    return jnp.flip(x, draw.axis(x))


@rule
def roll(draw, x):
    return jnp.roll(x, draw.randint(1, 3), draw.axis(x))


@rule
def concatenate(draw, x):
    return jnp.concatenate([x, draw.like(x), x][: draw.randint(2, 3)], draw.axis(x))


@rule
def split(draw, x):
    axis = draw.axis(x, least=2)
    half = x.shape[axis] // 2
    first, second = (lax.slice_in_dim(numeric(x), start, start + half, axis=axis) for start in (0, half))
    return draw.choice((first * second, jnp.concatenate([first - second, second + first], axis)))


@rule
def dynamic_slice(draw, x):
    size = draw.randint(1, 3)
    return lax.dynamic_slice_in_dim(x, draw.index(), size, draw.axis(x, least=size))


@rule
def update(draw, x):
    size = draw.randint(1, 2)
    axis = draw.axis(x, least=size)
    patch = lax.slice_in_dim(draw.choice((x, draw.like(x))), 0, size, axis=axis)
    return lax.dynamic_update_slice_in_dim(x, patch, draw.index(), axis)


@rule
def gather(draw, x):
    axis, mode = draw.axis(x, least=1), draw.choice(("clip", "fill"))
    if draw.random() < 0.3:
        return jnp.take_along_axis(x, draw.like(x).astype(jnp.int32), axis, mode=mode, fill_value=1)
    return jnp.take(x, draw.indices(rank=2), axis, mode=mode, fill_value=1)


@rule
def scatter(draw, x):
    x = summable(x)
    where = (slice(None),) * draw.axis(x, least=1) + (draw.indices(rank=1),)
    updates = draw.like(x.at[where].get(mode="clip"))
    return getattr(x.at[where], draw.choice(("add", "add", "max", "min")))(updates, mode=draw.choice(("drop", "clip")))


@rule
def reduce(draw, x):
    axes = tuple({draw.axis(x) for _ in range(draw.choice((1, 1, 2, 3)))})
    op = draw.choice((jnp.sum, jnp.sum, jnp.any, partial(jnp.max, initial=0), partial(jnp.min, initial=1)))
    return op(x, axes, keepdims=draw.random() < 0.3)


@rule
def arg_reduce(draw, x):
    return draw.choice((jnp.argmax, jnp.argmin))(x, draw.axis(x, least=1))


@rule
def centre(draw, x):
    x = numeric(x)
    return x - draw.choice((jnp.sum, jnp.max))(x, draw.axis(x, least=1), keepdims=True).astype(x.dtype)


@rule
def normalise(draw, x):
    x = floating(x)
    op = draw.choice((jax.nn.softmax, jax.nn.log_softmax, partial(jax.nn.standardize, epsilon=1.0)))
    return op(summable(x), axis=draw.axis(x, least=1)).astype(x.dtype)


@rule
def cumulative(draw, x):
    return draw.choice((lax.cumsum, lax.cummax))(summable(x), draw.axis(x), reverse=draw.random() < 0.3)


@rule
def sort(draw, x):
    return draw.choice((jnp.sort, jnp.argsort))(x, axis=draw.axis(x))


@rule
def dot(draw, x):
    x = numeric(x)
    axis = draw.axis(x)
    y = draw.other(lambda y: x.shape[axis] in y.shape).astype(x.dtype)
    other_axis = draw.choice([j for j in range(y.ndim) if y.shape[j] == x.shape[axis]])
    pairs = [(i, j) for i in range(x.ndim) for j in range(y.ndim) if x.shape[i] == y.shape[j]]
    pairs = [(i, j) for i, j in pairs if i != axis and j != other_axis]
    contracted, batch = [(axis, other_axis)], []
    if pairs:
        draw.choice((batch, batch, contracted, [])).append(draw.choice(pairs))
    numbers = tuple(([i for i, _ in axes], [j for _, j in axes]) for axes in (contracted, batch))
    return lax.dot_general(x, y, numbers, precision="highest")


@rule
def attention(draw, x):
    """Attention and its near misses, which a compiler must not mistake for it."""
    require(x.ndim >= 2 and x.shape[-2] >= 1)
    q = floating(x)
    k = draw.like(q)
    k = k[..., 1:, :] if draw.random() < 0.3 and k.shape[-2] >= 2 else k
    scores = jnp.matmul(q, k.swapaxes(-1, -2), precision="highest", preferred_element_type=summable(q).dtype)
    require(not isinstance(scores.size, int) or scores.size < 1 << 20)
    scores /= draw.choice((16, 16, -16))
    if draw.random() < 0.3:
        scores += draw.like(scores)
    if draw.random() < 0.6:
        band = jnp.tri(*scores.shape[-2:], draw.choice((0, 0, 0, 2)), dtype=bool)
        hidden = draw.choice((-jnp.inf, -1e9, 0.0))
        mask = draw.choice((band, band, ~band, draw.like(scores) > 0)) if hidden != -jnp.inf else band
        scores = jnp.where(mask, scores, hidden)
    weights = jax.nn.softmax(scores, axis=draw.choice((-1,) * 7 + (-2,)))
    weights = weights * draw.like(weights) if draw.random() < 0.15 else weights
    result = jnp.matmul(weights.astype(q.dtype), draw.choice((k, k + 1, k[..., ::2])), precision="highest")
    return result + weights.sum(-1, keepdims=True).astype(q.dtype) if draw.random() < 0.1 else result


def _masked(draw, scores):
    rows, columns = (lax.broadcasted_iota(jnp.int32, scores.shape, scores.ndim - back) for back in (2, 1))
    mask = draw.choice((rows >= columns, rows >= columns, rows < columns, abs(rows - columns) < 9, scores > 0))
    hidden = draw.choice((-jnp.inf, float(jnp.finfo(scores.dtype).min), -1e9, -1e4, -30.0))
    hidden = jnp.asarray(max(hidden, float(jnp.finfo(scores.dtype).min)) if hidden > -jnp.inf else hidden, scores.dtype)
    return jnp.where(mask, scores, hidden) if draw.random() < 0.8 else scores + jnp.where(mask, 0, hidden)


def _recast(draw, x):
    """A cast, or a rounding: a cast there and back."""
    y = x.astype(draw.choice(FLOATS))
    return draw.choice((y, y.astype(x.dtype)))


_SCORE_CHANGES = (
    *(_masked, _recast) * 3,
    lambda draw, s: s * draw.choice((0.125, 0.3, -0.5)),
    lambda draw, s: s + draw.like(s),
    lambda draw, s: 30 * jnp.tanh(s / 30),
    lambda draw, s: jnp.log(jax.nn.relu(s)),  # some scores fall below any finite mask
    lambda draw, s: s - 20_000,
)


@rule
def scores(draw, x):
    """`q @ k.T` and several readers of it, which must all see the same values."""
    require(x.ndim >= 2 and x.shape[-2] >= 1)
    require(not isinstance(x.size, int) or x.size * x.shape[-2] <= x.shape[-1] << 18)
    q = floating(x)
    k = draw.like(q)
    wide = summable(q).dtype if draw.random() < 0.25 else None
    s = jnp.matmul(q, k.swapaxes(-1, -2), precision="highest", preferred_element_type=wide)
    for change in draw.choices(_SCORE_CHANGES, k=draw.choice((0, 0, 1, 1, 2, 3))):
        s = change(draw, s)
    top = s.max(-1, keepdims=True)
    top = draw.choice((top, top, jnp.maximum(top, -1e4), lax.stop_gradient(top), _recast(draw, top).astype(s.dtype)))

    def times_values(weights):
        weights = _recast(draw, weights) if draw.random() < 0.3 else weights
        dtype = draw.choice((q.dtype, weights.dtype))
        return jnp.matmul(weights.astype(dtype), draw.choice((k, q + 1)).astype(dtype), precision="highest")

    readers = (
        *(lambda: times_values(jax.nn.softmax(s)),) * 3,
        lambda: times_values(jnp.exp(s - top)) / jnp.exp(s - top).sum(-1, keepdims=True),
        lambda: times_values(jnp.exp(s - jax.nn.logsumexp(s, -1, keepdims=True))),
        lambda: times_values((s == top).astype(s.dtype)),
        lambda: jax.nn.logsumexp(s, -1, keepdims=True),
        lambda: jnp.exp(s - top).sum(-1, keepdims=True),
        lambda: (s == top).sum(-1, keepdims=True, dtype=s.dtype),
        lambda: (s >= top - 1).sum(-1, keepdims=True, dtype=s.dtype),
        lambda: (s - top).max(-1, keepdims=True),
        lambda: top,
    )
    *others, result = (reader() for reader in draw.sample(readers, draw.choice((1, 1, 2, 3))))
    draw.side_results += others
    return result


@rule
def rows(draw, x):
    """Statistics of each row that flow back into it, as in norms, losses and a running softmax."""
    require(x.ndim >= 1 and x.shape[-1] >= 1)
    x = floating(x)
    top, carried = x.max(-1, keepdims=True), draw.like(x[..., 0])[..., None]

    def running_softmax():
        new = jnp.maximum(carried, top)
        draw.side_results.append(new[..., 0])
        return (abs(carried) * jnp.exp(carried - new) + jnp.exp(x - new).sum(-1, keepdims=True))[..., 0]

    forms = (
        running_softmax,
        lambda: jnp.exp(x - jnp.maximum(carried, top)),
        lambda: x * lax.rsqrt((x * x).mean(-1, keepdims=True) + 1),
        lambda: x / (abs(x).sum(-1, keepdims=True) + 1),
        lambda: (x - x.mean(-1, keepdims=True)) * carried,
        lambda: x - draw.choice((top, x.min(-1, keepdims=True))),
        lambda: jax.nn.softmax(x) * draw.like(x),
        lambda: jax.nn.logsumexp(x, -1),
        lambda: x.var(-1),
    )
    return draw.choice(forms)()


@rule
def affine(draw, x):
    """Keeps the values of a long chain in range, and its errors from growing."""
    return floating(x) * draw.choice((0.9, 0.5, -0.75)) + draw.choice((1, 0.25, -2))


@rule
def window(draw, x):
    x = summable(x)
    axis, length, stride = draw.axis(x, least=1), draw.randint(2, 3), draw.randint(1, 2)
    lengths, strides = ([n if other == axis else 1 for other in range(x.ndim)] for n in (length, stride))
    if is_float(x.dtype) and draw.random() < 0.5:
        return lax.reduce_window(x, -jnp.inf, lax.max, lengths, strides, "SAME")
    return lax.reduce_window(x, x.dtype.type(0), lax.add, lengths, strides, "SAME")


@rule
def convolution(draw, x):
    require(x.ndim in (2, 3) and all(size >= 1 for size in x.shape) and x.shape[-1] <= 128)
    x = floating(x)
    images = x if x.ndim == 3 else x[None]
    kernel = draw.like(jnp.zeros((draw.randint(1, 3), x.shape[-1], x.shape[-1]), x.dtype))
    strides, layout = (draw.randint(1, 2),), ("NWC", "WIO", "NWC")
    y = lax.conv_general_dilated(images, kernel, strides, "SAME", dimension_numbers=layout, precision="highest")
    return y if x.ndim == 3 else y[0]


@rule
def loop(draw, x):
    body, count = draw.body(), draw.choice((0, 2, 3, draw.index() % 4))
    require(isinstance(count, int) or not draw.program.is_differentiated)  # reverse mode needs a known count
    carries = lax.fori_loop(0, count, lambda _, pair: (body(pair[1]), pair[0]), (x, draw.like(x)))
    return draw.choice(carries)


@rule
def scan(draw, x):
    require(x.ndim > 0)
    x = summable(x)

    def step(carry, row):
        return jnp.maximum(carry, row) - row, carry

    return draw.choice(lax.scan(step, jnp.ones(x.shape[1:], x.dtype), x, reverse=draw.random() < 0.3))


@rule
def recurrence(draw, x):
    """A scan whose gradient needs each step's values, and sums over the steps."""
    require(x.ndim >= 2 and x.shape[-1] >= 1 and x.shape[0] <= 128 and x.shape[-1] <= 128)
    x = floating(x)
    start, gain = draw.like(jnp.zeros(x.shape[1:], x.dtype)), draw.like(jnp.zeros(x.shape[-1:], x.dtype))
    weights = draw.like(jnp.zeros(x.shape[-1:] * 2, x.dtype)) / 64
    cells = (
        lambda h, row: jnp.tanh(jnp.matmul(h, weights, precision="highest") + row),
        lambda h, row: jax.nn.sigmoid(row) * h / 2 + gain * row,
        lambda h, row: jax.nn.softmax(h + row * gain),
        lambda h, row: jnp.logaddexp(h / 2, row),
        lambda h, row: jnp.maximum(h / 2, row.max(-1, keepdims=True)) + row,
    )
    cell, shown = draw.choice(cells), draw.choice((lambda h: h, lambda h: h.sum(-1)))

    def step(h, row):
        h = cell(h, row)
        return h, shown(h)

    return draw.choice(lax.scan(step, start, x, reverse=draw.random() < 0.3, unroll=draw.choice((1, 1, 1, 2))))


@rule
def branch(draw, x):
    return lax.switch(draw.index() % 3, [draw.body(), lambda x: x, draw.body()], x)
