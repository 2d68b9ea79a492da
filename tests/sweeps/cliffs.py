"""Times random programs at large sizes beside XLA, and lists those that are furthest behind.

With --estimate it needs no device, and ranks them by the estimate: their time on that chip, against what the same
bytes and arithmetic would take with no scattered access and no idle compute unit.
"""

import argparse
import functools
import math
import random
import statistics
from dataclasses import replace

from benchmarks import pool
from benchmarks.case import Case, Input
from benchmarks.corpus.runner import as_xla_gets_it
from benchmarks.measure import OURS, REFERENCE, Effort, compile_for, describe, run_and_time
from benchmarks.peers import XlaPeer, XpuPeer
from benchmarks.sharing import open_shared_devices, retire_if_unfit
from jax_xpu._tools.explain.outline import outline
from tests.sweeps.fuzz_programs import as_function, generate, trace
from xpu_compiler.pipeline import compile_module
from xpu_compiler.target import TARGETS

_SIDES = (3, 4, 7, 16, 31, 64, 100, 128, 257, 512, 1000, 1024, 3001, 4096, 20_011, 100_000, 1_000_003)
_ELEMENTS = range(1 << 20, 1 << 24)  # of the largest input
_EFFORT = Effort(3, 0.003, 0.05, 1 << 10)


def large_program(seed):
    """The first of the seed's programs whose inputs can be made large."""
    rng = random.Random(seed)
    while True:
        program = generate(rng.getrandbits(32), False, rng.choice(("mixed", "fusing", "rows")))
        mode = "grad" if program.is_differentiated else "plain"
        sizes = tuple(rng.choices(_SIDES, k=3))
        program = replace(program, mode=mode, sizes=sizes, most_elements=2 * _ELEMENTS.stop)
        if max(map(math.prod, program.shapes(sizes))) in _ELEMENTS:
            return program


def case_of(seed):
    program = large_program(seed)
    pairs = zip(program.shapes(program.sizes), program.inputs, strict=True)
    inputs = [Input(shape, dtype, spread=2, seed=i) for i, (shape, (dtype, _)) in enumerate(pairs)]
    return Case(str(seed), "random", as_function(program), tuple(inputs))


def estimated(chip, name):
    """Its speed as a share of the limit, its seconds, and its longest kernel."""
    target = TARGETS[chip]
    steps = [
        x for x in outline(compile_module(case_of(int(name)).stablehlo(), target), None, target).steps if x.estimate
    ]
    if not steps:
        return None
    seconds = sum(step.estimate.seconds for step in steps)
    least = sum(step.estimate.least_seconds + target.rates.launch_ns / 1e9 for step in steps)
    return least / seconds, seconds, max(steps, key=lambda step: step.estimate.seconds).launch.kernel.name


def timed(jobs, name):
    """Its speed as a multiple of XLA's, its seconds, and its longest kernel. The fuzzer, not this, checks values."""
    ours, theirs, _ = open_shared_devices(jobs)
    case = case_of(int(name))
    result, peers = describe(case), (XpuPeer(OURS, ours), XlaPeer(REFERENCE, theirs))
    try:
        with pool.needing(pool.Need.DEVICE):
            reference = compile_for(peers[1], as_xla_gets_it(case, theirs.platform), result)
        executables = dict(zip(peers, (compile_for(peers[0], case, result), reference)))
        run_and_time(case, result, {peer: x for peer, x in executables.items() if x}, _EFFORT)
    finally:
        retire_if_unfit(jobs)
    own = result.peers[OURS]
    if own.failure:
        raise RuntimeError(own.failure)
    return (result.speed(), own.seconds, own.kernels[0].name) if result.speed() and own.kernels else None


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m tests.sweeps.cliffs", description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=100, help="how many seeds")
    parser.add_argument("--estimate", choices=TARGETS, metavar="CHIP", help="run nothing, and estimate for this chip")
    parser.add_argument("--show", type=int, metavar="SEED", help="print a seed's program")
    parser.add_argument("--jobs", type=int, default=max(pool.CORES * 3 // 4, 1), help="worker processes")
    parser.add_argument("--minutes", type=float, default=math.inf, help="stop after this long")
    options = parser.parse_args(arguments)
    if options.show is not None:
        print(trace(large_program(options.show)))
        return 0
    work = (
        functools.partial(estimated, options.estimate) if options.estimate else functools.partial(timed, options.jobs)
    )
    names = map(str, range(options.first, options.first + options.count))
    ended = list(pool.run_tasks(work, names, jobs=options.jobs, timeout=120, seconds=60 * options.minutes))
    ranked = sorted((*each.value, each.name) for each in ended if each.value)
    for speed, seconds, kernel, name in ranked[:15]:
        print(f"seed {name:8}{speed:6.2f}× {seconds * 1e6:10.0f} µs  {kernel}")
    failed = [each for each in ended if each.failure]
    for each in failed:
        print(f"seed {each.name}: {each.failure}: {' '.join(each.cause.split())[:200]}")
    if ranked:
        print(f"Geometric mean: {statistics.geometric_mean(x[0] for x in ranked):.2f}×, over {len(ranked)} programs.")
    return int(bool(failed))


if __name__ == "__main__":
    raise SystemExit(main())
