"""Runs seeded random programs on `xpu` and judges their results, or only builds them for Intel's chips."""

import argparse
import dataclasses
import functools
import gc
import os
import sys
from collections import Counter

import jax

from tests.reference import has_float64
from tests.sweeps import supervisor
from tests.sweeps.fuzz_check import build_for, run_on, run_with_shardings
from tests.sweeps.fuzz_programs import KINDS, generate, shrink, trace
from xpu_compiler.target import TARGETS
from xpu_compiler.toolchain import build

_CHIPS = ("bmg", "pvc", "dg2")
_ENVIRONMENT = {
    "JAX_XPU_CHECK_MEMORY": "1",
    "JAX_XPU_AUTOTUNE": "0",  # it builds every candidate, and timing would decide which one is checked
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "OPENBLAS_NUM_THREADS": "1",
}


def _case(name):
    """The program that `SEED[/KIND][@CHIP]` names, and its check. Without float64, a seed gives its 32-bit form.

    `@mesh` runs it on all devices, with random shardings.
    """
    name, _, chip = name.partition("@")
    seed, _, kind = name.partition("/")
    if chip == "mesh":
        program = generate(int(seed), all(map(has_float64, jax.devices("xpu"))), kind)
        program = dataclasses.replace(program, mode="plain") if program.mode == "symbolic" else program
        return program, lambda program: run_with_shardings(program, (jax.devices("xpu"), int(seed)))
    if chip:
        return generate(int(seed), TARGETS[chip].has_fp64, kind), lambda program: build_for(program, chip)
    device = jax.devices("xpu")[0]
    return generate(int(seed), has_float64(device), kind), lambda program: run_on(program, device)


def check(jobs, name):
    # Or each job would start a compile worker for every core.
    build._SHARED_POOL._size = max(1, min(len(os.sched_getaffinity(0)) // jobs, 2))
    program, verdict = _case(name)
    outcome = verdict(program)
    gc.collect()
    gc.freeze()  # what is left is in JAX's caches, and each later collection would walk it again
    return outcome


def explain(name):
    program, verdict = _case(name)
    verdict = functools.cache(verdict)
    status, _ = verdict(program)
    if status != "pass":
        program = shrink(program, lambda candidate: verdict(candidate)[0] == status)
    with jax.enable_x64(program.has_64_bits):
        print(trace(program))
    print(f"{program}\n{': '.join(verdict(program))}")


def case_names(options):
    for seed in range(options.first, options.first + options.count):
        name = f"{seed}/{options.kind}" if options.kind else str(seed)
        chips = {"all": _CHIPS, "in-turn": [_CHIPS[seed % len(_CHIPS)]]}.get(options.build, [options.build])
        chips = ["mesh"] if options.sharded else chips
        yield from (f"{name}@{chip}" if chip else name for chip in chips)


def summary(outcomes, wanted):
    counts = Counter(outcome.status for outcome in outcomes)
    lines = [f"{o.name}: {o.status}: {' '.join(o.cause.split())[:200]}" for o in outcomes if o.status != "pass"]
    lines.append(f"{len(outcomes)} programs: " + ", ".join(f"{n} {status}" for status, n in counts.most_common()))
    if len(outcomes) < wanted:
        lines.append(f"{wanted - len(outcomes)} have not run. The same command carries on with them.")
    return "\n".join(lines)


def parse(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.sweeps.fuzz", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=200, help="how many seeds")
    parser.add_argument("--kind", choices=KINDS, help="only programs of this kind")
    parser.add_argument("--build", choices=(*_CHIPS, "in-turn", "all"), help="run nothing; build for these chips")
    parser.add_argument("--sharded", action="store_true", help="run each on all devices, with random shardings")
    parser.add_argument("--shrink", metavar="NAME", help="print the smallest failing form of, say, 18 or 18@bmg")
    supervisor.add_arguments(parser, "fuzz")
    if parser.parse_args(arguments).build:
        parser.set_defaults(log=parser.get_default("log").with_stem("builds"))
    return parser.parse_args(arguments)


def main():
    options = parse()
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if options.shrink is not None:
        explain(options.shrink)
        return 0
    names = list(case_names(options))
    outcomes = supervisor.sweep(functools.partial(check, options.jobs), names, options)
    print(summary(outcomes, len(names)))
    return int(any(outcome.status not in ("pass", "invalid") for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
