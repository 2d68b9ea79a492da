"""Steps that the compiler may run a lane for each element of a batch: loops with a small state, and small matrices."""

import jax
import jax.numpy as jnp
from jax import lax

from tests.sweeps.fuzz_rules import RULES, Draw, Inapplicable, floating, require, summable

_IN_A_BODY = (
    *("arithmetic",) * 4,
    *("dot", "reduce", "update", "dynamic_slice", "gather", "scatter", "select", "branch") * 2,
    *("unary", "integer", "smooth", "compare", "convert", "iota", "transpose", "reshape", "strided_slice", "pad"),
    *("reverse", "roll", "concatenate", "split", "arg_reduce", "centre", "normalise", "cumulative", "loop", "scan"),
)
_STATE_SHAPES = ((), (1,), (2,), (3,), (3,), (5,), (2, 2), (3, 3), (2, 3), (4, 3))
_MOST_TRIPS = 70
_MOST_MEMBERS = 300


def _fitted(x, like):
    """The elements of `x`, repeated or cut. They are kept small, so that many trips neither overflow nor blur them."""
    x = jnp.resize(x, like.shape).astype(like.dtype)
    return jnp.clip(x, -9, 9) if jnp.issubdtype(x.dtype, jnp.floating) else x % 23


def _whole(x):
    return jnp.clip(x, 0, 99).astype(jnp.int32).sum(dtype=jnp.int32)


class _Loops:
    """Loops over one member's `row`. Each makes the same choices every time that it is traced."""

    def __init__(self, draw, row, shared):
        self._draw, self._row, self._shared = draw, row, shared

    def any(self, state, depth=0):
        """The last state, and other results."""
        kinds = [self._scan, self._scan, self._table] + [self._while] * (2 - 2 * self._draw.program.is_differentiated)
        return self._draw.choice(kinds)(state, self._step(depth))

    def _step(self, depth):
        seed, program = self._draw.random(), self._draw.program

        def step(state, *others):
            draw, x = Draw(seed, [], program), state
            for name in draw.choices(_IN_A_BODY, k=draw.randint(1, 4)):
                values = [state, *others, self._shared, self._row]
                try:
                    y = RULES[name](Draw(draw.random(), draw.sample(values, len(values)), program), x)
                except (Inapplicable, jax.errors.InconclusiveDimensionOperation):
                    continue
                x = y if isinstance(y.size, int) and y.size else x
            x = _fitted(x, state)
            if depth < 2 and draw.random() < 0.25:
                x = _Loops(draw, self._row[:3], self._shared).any(x, depth + 1)[0]
            return _fitted(x + draw.choice((state, *others)).sum().astype(x.dtype), state)

        return step

    def _scan(self, state, step):
        shown = self._draw.choice((lambda x: x, lambda x: x.max(), lambda x: x > 1, lambda x: None))

        def trip(pair, element):
            return (step(pair[1], element), pair[0]), shown(pair[1])

        return (last := lax.scan(trip, (state, state), self._row, reverse=self._draw.random() < 0.3))[0][0], last[1]

    def _while(self, state, step):
        limit, stride = _whole(self._row[:2]) % 9, self._draw.choice((lambda x: 1, lambda x: 1 + _whole(x) % 2))

        def trip(pair):
            return step(*pair), pair[1] + stride(pair[0])

        return lax.while_loop(lambda pair: pair[1] < limit, trip, (state, jnp.int32(0)))

    def _table(self, state, step):
        """It is read and written where the data says."""
        draw, row = self._draw, self._row
        length, method = draw.choice((4, 9, 40, 300)), draw.choice(("set", "add", "max"))
        reads_new = draw.random() < 0.5

        def trip(i, pair):
            state, table = pair
            changed = getattr(table.at[_whole(row[i % len(row)]) * 7 % (length + 2)], method)(state)
            return step(state, (changed if reads_new else table)[(3 * i) % length]), changed

        table = _fitted(row, jnp.zeros((length, *state.shape), state.dtype))
        return lax.fori_loop(0, draw.choice((4, 9, 33)), trip, (state, table))


def small_loop(draw, x):
    """Loops along the last axis: one alone, or one for each position in the others."""
    require(x.ndim >= 1 and all(size >= 1 for size in x.shape) and isinstance(x.shape[-1], int))
    x = summable(x)[..., :_MOST_TRIPS]
    x = x[(0,) * draw.choice((0, 0, x.ndim - 1, max(x.ndim - 2, 0)))]
    x = x[:_MOST_MEMBERS] if isinstance(x.shape[0], int) else x
    shared = draw.like(jnp.zeros(draw.choice(((3,), (3, 3), (2, 5), (37, 3))), x.dtype))
    like = jnp.zeros(draw.choice(_STATE_SHAPES), x.dtype)

    def member(row):
        return _Loops(draw, row, shared).any(_fitted(row, like))

    for _ in range(x.ndim - 1):
        member = jax.vmap(member)
    last, *others = jax.tree.leaves(member(x))
    draw.side_results += others
    return last


def small_matrices(draw, x):
    """Products and factorisations of a batch of matrices that are far from singular."""
    require(isinstance(x.size, int) and x.size >= 1)
    size, batch = draw.randint(2, 5), draw.choice(((), (19,), (257,), (300,), (20, 17)))
    a = jnp.tanh(jnp.resize(summable(floating(x)), (*batch, size, size)))
    b, eye = draw.like(a), jnp.eye(size, dtype=a.dtype)
    definite = jnp.matmul(a, a.mT, precision="highest") + eye
    forms = (
        lambda: jnp.matmul(definite, b, precision="highest"),
        lambda: jnp.linalg.cholesky(definite),
        lambda: lax.linalg.triangular_solve(definite + size * eye, b, left_side=draw.random() < 0.5, lower=True),
        lambda: lax.linalg.lu(a + 2 * size * eye[::-1])[0],
    )
    return draw.choice(forms)()


LOOP_RULES = {rule.__name__: rule for rule in (small_loop, small_matrices)}
