"""A loop with a small state is one kernel, and gives what the loop gives on JAX's CPU backend."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jax_xpu
from tests.fusion.kernels import launches, workloads
from tests.reference import assert_matches_cpu, normal, run, run_on_cpu, whole_numbers
from xpu_compiler.lanes import stretches, timing


def integers(*shape, seed=0):
    return whole_numbers(shape, "int32", seed, limit=40)


def stacked(xs):
    def step(state, x):
        return jnp.stack([state[1] + x, state[2] ^ x, state[0] - 1]), (state, x > state[0])

    return lax.scan(step, jnp.zeros(3, xs.dtype), xs, reverse=True)


def collatz(n):
    def step(state):
        return jnp.where(state[0] % 2 == 0, state[0] // 2, 3 * state[0] + 1), state[1] + 1

    return lax.while_loop(lambda state: state[0] > 1, step, (abs(n) + 1, 0))[1]


def nested(xs):
    """Loops that data ends, two deep, beside each other and under a branch, with values that live across them."""

    def step(state, x):
        before = state * 3 + x
        first = collatz(x)
        second = lax.cond(x % 3 == 0, lambda: lax.fori_loop(0, x % 5, lambda i, y: y + collatz(x + i), 1), lambda: x)
        return before + first * second - state, (before, second)

    return lax.scan(step, 1, xs)


def in_place(xs):
    """A table that is read and written where the data says."""

    def step(i, table):
        return table.at[xs[i]].add(table[(xs[i] * 7) % 50] + i).at[i].set(table[49 - i])

    return lax.fori_loop(0, len(xs), step, jnp.arange(50))


def read_back(xs):
    def step(table, x):
        table = table.at[x % 50].add(x)
        return table, table[x % 50]

    return lax.scan(step, jnp.arange(50), xs)


def long_sums(table):
    return lax.fori_loop(
        0, 40, lambda i, x: (table.T @ ((table @ x + i) % 5)) % 7 + (table[:, 0] * x[1]).max(), table[0]
    )


def switched(xs):
    branches = [lambda x: x + 1, lambda x: x[::-1], lambda x: jnp.cumsum(x) % 11]
    return lax.scan(lambda x, k: (lax.switch(k % 4 - 1, branches, x), x.argmax()), jnp.arange(5), xs)


def draws(seeds):
    def step(key, _):
        key, own = jax.random.split(key)
        return key, jax.random.bits(own)

    return jax.vmap(lambda seed: lax.scan(step, jax.random.PRNGKey(seed), length=9)[1])(seeds)


def searched(edges, x):
    return jnp.searchsorted(edges, x, side="right")


LOOPS = {
    "stacked": (stacked, integers(41)),
    "stacked_batch": (jax.vmap(stacked), integers(19, 41)),
    "two_batch_axes": (jax.vmap(jax.vmap(stacked)), integers(9, 11, 7)),
    "until_each_ends": (jax.vmap(collatz), integers(37)),
    "nested": (nested, integers(23)),
    "nested_batch": (jax.vmap(nested), integers(19, 11)),
    "in_place": (in_place, integers(45)),
    "in_place_batch": (jax.vmap(in_place), integers(19, 45)),
    "read_back_batch": (jax.vmap(read_back), integers(5, 45)),
    "long_sums": (long_sums, integers(77, 3)),
    "switched": (switched, integers(29)),
    "draws": (draws, integers(21)),
    "searched": (searched, np.sort(integers(100)), integers(333, seed=1)),
}


def cases(*quick):
    return [pytest.param(name, marks=() if name in quick else pytest.mark.slow) for name in LOOPS]


@pytest.mark.parametrize("target", ["bmg", "cpu"])
@pytest.mark.parametrize("name", LOOPS)
def test_is_one_kernel(name, target):
    found = workloads(*LOOPS[name], target=target)
    assert found.count("loop") == 1
    assert len(found) <= 5, found


@pytest.mark.parametrize("name", cases("stacked_batch", "read_back_batch"))
def test_values(device, name):
    assert_matches_cpu(device, *LOOPS[name])


@pytest.mark.parametrize("name", cases("long_sums"))
def test_a_slice_may_end_after_any_trip(device, name, monkeypatch):
    function, *arguments = LOOPS[name]
    monkeypatch.setattr(timing, "fuel_for", lambda *_: 0)
    monkeypatch.setattr(timing, "_MOST_BRIEF_WORK", 0)
    before = jax_xpu.stats().launches
    assert_matches_cpu(device, lambda *xs: function(*xs), *arguments)
    assert jax_xpu.stats().launches - before >= 7


def mixing(xs):
    """Its elements meet in every way: products, transposes, sums, shifts, and places and trips that the data gives."""

    def step(state, x):
        vector, matrix = state
        vector = (matrix @ vector + jnp.roll(vector, 2) + vector[vector % 5] + jnp.cumsum(vector > 9) + x) % 19
        vector = lax.while_loop(lambda y: y.sum() < 60, lambda y: y.at[y.argmin()].add(7), vector)
        matrix = (matrix.T @ matrix + matrix.T + vector[:, None]).at[x % 5].set(vector.astype(jnp.int8)) % 11
        return (vector, matrix), (vector[1:4], matrix.max())

    return lax.scan(step, (xs[:5], jnp.outer(xs[:5], xs[1:6]) % 7), xs)


@pytest.mark.parametrize(
    ("function", "xs"),
    [
        pytest.param(jax.vmap(mixing), integers(3, 9), id="batch"),
        pytest.param(mixing, integers(9), id="alone", marks=pytest.mark.slow),
        pytest.param(switched, integers(29), id="branches", marks=pytest.mark.slow),
    ],
)
def test_lanes_that_work_as_a_team(device, function, xs, monkeypatch):
    monkeypatch.setattr(stretches, "_TEAM_SLOWDOWN", 0)
    assert any("tl.gather" in x.kernel.source for x in launches(function, xs) if x.kernel.workload == "loop")
    assert_matches_cpu(device, lambda xs: function(xs), xs)


def walks(seeds, xs):
    def walk(key):
        def step(state, pair):
            return (state + jax.random.bits(pair[0], (2,)) + pair[1].astype(jnp.uint32)) >> 1, state

        return lax.scan(step, key, (jax.random.split(key, len(xs)), xs))

    return jax.vmap(walk)(jax.vmap(jax.random.PRNGKey)(seeds))


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 19])
def test_draws_are_made_for_all_trips_at_once(device, batch):
    arguments = integers(batch), integers(900)
    assert "loop_while_ahead" in [x.kernel.name for x in launches(walks, *arguments)]
    assert_matches_cpu(device, walks, *arguments)


def test_a_long_loop_runs_in_slices(device):
    def count(n):
        return lax.fori_loop(0, n, lambda i, x: x * 1664525 + i, 1)

    trips, before = np.int32(10_000_000), jax_xpu.stats().launches
    assert run(count, [trips], device) == run_on_cpu(count, [trips])
    assert 2 <= jax_xpu.stats().launches - before <= 100


def test_variables_that_start_equal_and_are_handed_on(device):
    def shifted(x):
        return lax.fori_loop(0, 9, lambda i, state: (state[1], state[2], state[0] + i), (x, x, x))

    assert_matches_cpu(device, shifted, integers())
    (source,) = (x.kernel.source for x in launches(shifted, integers()) if x.kernel.workload == "loop")
    assert not re.search(r"state_\d+ = \w+$", source, re.MULTILINE)  # later versions of Triton would get that wrong


def test_arguments_are_not_overwritten(device):
    table = jax.device_put(np.arange(50, dtype=np.int32), device)
    result = jax.jit(lambda x: lax.fori_loop(1, 50, lambda i, x: x.at[i].add(x[i - 1]), x))(table)
    np.testing.assert_array_equal(result, np.cumsum(np.arange(50)))
    np.testing.assert_array_equal(table, np.arange(50))


@pytest.mark.slow
def test_lanes_that_meet_are_not_parted(device):
    def step(i, x):
        return jnp.roll(x, 1) + x.sum() % 3

    assert_matches_cpu(device, lambda x: lax.fori_loop(0, 5, step, x), integers(300))


def test_a_large_state_is_left_to_ordinary_kernels():
    def recurrent(w, xs):
        return lax.scan(lambda h, x: (jnp.tanh(h @ w + x), h), xs[0], xs)

    assert "loop" not in workloads(recurrent, normal((256, 256)), normal((20, 64, 256)))


@pytest.mark.slow
def test_one_export_serves_any_batch_and_length(device):
    types = jax.export.symbolic_args_specs([integers(1, 1)], ["b, n"])
    compiled = jax_xpu.compile(jax.export.export(jax.jit(jax.vmap(stacked)), platforms=["xpu"])(*types))
    for xs in (integers(1, 1), integers(35, 6)):
        expected = run_on_cpu(jax.vmap(stacked), [xs])
        for got, wanted in zip(compiled(jax.device_put(xs, device)), jax.tree.leaves(expected), strict=True):
            np.testing.assert_array_equal(got, wanted)


def doubled_and_scaled(x, count):
    return lax.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, s[1] * 2 + s[0], s[2] * 1.5), (0, x[1:], 1.0))


def test_an_empty_batch_leaves_the_rest_of_the_state_right(device):
    arguments = np.ones((1, 3), np.float32), np.int32(4)
    assert_matches_cpu(device, doubled_and_scaled, *arguments)
    types = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 3"), "float32"), arguments[1]
    exported = jax.export.export(jax.jit(doubled_and_scaled), platforms=["xpu"])(*types)
    assert jax_xpu.compile(exported)(*jax.device_put(arguments, device))[2] == 1.5**4


def test_a_kernel_reads_what_a_later_found_one_would_keep_to_itself(device):
    """The first product's kernel repeats the arithmetic on the second product, so it needs that product stored."""

    def function(x, y, z):
        first = x @ y
        second = jnp.abs(z @ x) - y
        return first @ second

    assert_matches_cpu(device, function, *(whole_numbers((5000, 3, 3), "float32", seed, limit=5) for seed in range(3)))


@pytest.mark.parametrize("batch", [(), (37,)])
def test_tables_inside_the_body(device, batch):
    @jax.jit
    def look_up(index):
        return jnp.asarray(np.array([5, -3, 8, 1], np.int32))[index % 4]

    def step(state, x):
        state += look_up(x)
        return lax.cond(state > 4, lambda: state - look_up(state), lambda: state), state

    def function(xs):
        return lax.scan(step, 0, xs)

    assert_matches_cpu(device, jax.vmap(function) if batch else function, integers(*batch, 50))
