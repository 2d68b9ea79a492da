"""The fuzzer's judge must catch planted faults, and forgive what a right backend may do."""

import itertools
from collections import Counter
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxpr_as_fun

from tests.reference import is_float, normal
from tests.sweeps import fuzz_check
from tests.sweeps.fuzz_judge import Judge
from tests.sweeps.fuzz_programs import generate, trace

FLOAT_TYPES = ("bfloat16", "float16", "float32", "float64")


def planted_faults(x, exact, rng):
    """Faulty forms of `x`. Where XLA's own element is mostly rounding error, a change to it is no fault."""
    x = x.astype(np.float64)
    places = np.flatnonzero((abs(x - exact) < 0.02 * abs(exact)) & (abs(x) > 1e-4))
    if not places.size:
        return
    one = np.arange(x.size).reshape(x.shape) == rng.choice(places)
    yield "5% too high", x * 1.05
    yield "5% too low", x * 0.95
    yield "one element zeroed", np.where(one, 0, x)
    yield "one element negated", np.where(one, -x, x)
    yield "one element doubled", np.where(one, 2 * x, x)
    yield "one element NaN", np.where(one, np.nan, x)


def catches(dtype, first_seed, count, most_elements):
    """Plants faults in one result of each of `count` programs. Yields each fault's name, and whether it was caught."""
    for seed in itertools.count(first_seed):
        program = generate(seed)
        inputs = tuple((dtype if is_float(jnp.dtype(old)) else old, axes) for old, axes in program.inputs)
        program = replace(program, inputs=inputs, has_64_bits=dtype == "float64")
        if max(map(np.prod, program.shapes(program.sizes))) > most_elements:
            continue
        rng = np.random.default_rng(seed)
        with jax.enable_x64(program.has_64_bits), np.errstate(all="ignore"):
            traced = trace(program)
            if not (indices := [i for i, result in enumerate(traced.out_avals) if result.dtype == dtype]):
                continue
            _, expected, judge = next(fuzz_check.calls(program, traced))
            index = rng.choice(indices)
            for name, faulty in (faults := list(planted_faults(expected[index], judge.exact[index], rng))):
                results = [*expected[:index], faulty.astype(expected[index].dtype), *expected[index + 1 :]]
                yield name, judge.fault(results) is not None
        if not (count := count - bool(faults)):
            return


@pytest.mark.parametrize("dtype", FLOAT_TYPES)
@pytest.mark.parametrize("count, most_elements", [(4, 1 << 10), pytest.param(200, 1 << 15, marks=pytest.mark.slow)])
def test_planted_faults_are_caught(dtype, count, most_elements):
    outcomes = list(catches(dtype, 1000 * FLOAT_TYPES.index(dtype), count, most_elements))
    missed = Counter(name for name, is_caught in outcomes if not is_caught)
    print(f"{dtype}: {missed.total()} of {len(outcomes)} faults missed: {dict(missed)}")
    assert missed.total() <= 0.02 * len(outcomes)


@pytest.mark.parametrize("seeds", [(0, 1, 2, 95, 145, 194, 358), pytest.param(range(1000), marks=pytest.mark.slow)])
def test_xla_is_right_without_the_credit_of_its_own_error(seeds):
    """So the float64 run computes the same program, and the shaken runs reach as far as a real backend's rounding."""
    faults = {}
    for seed in seeds:
        program = generate(seed)
        with jax.enable_x64(program.has_64_bits), np.errstate(all="ignore"):
            for _, expected, judge in fuzz_check.calls(program, trace(program)):
                judge.expected = [x.astype(y.dtype) for x, y in zip(judge.exact, expected, strict=True)]
                if fault := judge.fault(expected):
                    faults[seed] = fault
    # XLA has errors that we may not have: it adds some 16-bit terms in 16 bits, and rounds a value in two ways.
    assert len(faults) <= 0.01 * len(seeds), faults


def fault_of(function, stand_in, *arguments):
    """What the judge of `function` says of the results of `stand_in`."""
    traced = jax.make_jaxpr(function)(*arguments)
    expected = fuzz_check.run_reference(jaxpr_as_fun(traced), arguments)
    actual = jax.tree.leaves(fuzz_check.run_reference(stand_in, arguments))
    return Judge(traced, {}, arguments, expected).fault(actual)


def wide_scores(q, k):
    return jnp.matmul(q, k.T, preferred_element_type=jnp.float32)


def test_scores_may_stay_wide_only_for_all_their_readers():
    def ties(s, top_type):
        return (s == s.max(-1, keepdims=True).astype(top_type)).sum(-1)

    arguments = normal((2, 64, 32), "bfloat16")
    program = lambda q, k: ties(q @ k.T, q.dtype)  # noqa: E731
    assert fault_of(program, lambda q, k: ties(wide_scores(q, k), jnp.float32), *arguments) is None
    assert fault_of(program, lambda q, k: ties(wide_scores(q, k), q.dtype), *arguments)


def test_a_cast_that_vanishes_is_caught():
    def attention(dtype):
        return lambda q, k, v: jax.nn.softmax(q @ k.T).astype(dtype).astype(q.dtype) @ v

    assert fault_of(attention(jnp.bfloat16), attention(jnp.float32), *normal((3, 64, 32)))


def test_a_long_sum_that_loses_digits_is_caught():
    x = np.full(1_000_000, 0.1, np.float32)
    assert fault_of(jnp.sum, lambda x: x.sum() * (1 + 1e-6), x) is None
    assert fault_of(jnp.sum, lambda x: x.sum() * (1 + 5e-5), x)


@pytest.mark.parametrize("jump", [lambda total: total == 1, jnp.floor, lambda total: total.astype(jnp.int32)])
def test_a_jump_at_a_rounded_value_is_forgiven(jump):
    x = normal((64, 37))
    assert (
        fault_of(lambda x: jump(jax.nn.softmax(x).sum(-1)), lambda x: jump(jax.nn.softmax(x[:, ::-1]).sum(-1)), x)
        is None
    )
