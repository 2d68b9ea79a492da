"""The sweeps must see what they claim to see."""

import argparse
import os
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.sweeps import fuzz, fuzz_check, supervisor
from tests.sweeps.fuzz_programs import Program, Step, generate, shrink
from xpu_compiler.errors import PlainKernelWarning
from xpu_compiler.toolchain.build import Builder

SMALL = Program((5, 3, 1), (("float32", (0, 1)),), (Step("affine", (0, 0), 0),), (1,))


def misbehave(name):
    if name == "crash":
        os._exit(7)
    if name == "hang":
        time.sleep(600)
    return {"fine": ("pass", "")}[name]


def options(tmp_path, *flags):
    parser = argparse.ArgumentParser()
    supervisor.add_arguments(parser, "test")
    return parser.parse_args(["--log", str(tmp_path / "log.jsonl"), *flags])


def test_sweep_survives_and_resumes(tmp_path):
    names = ["crash", "unknown", "fine"]
    first = supervisor.sweep(misbehave, names[:2], options(tmp_path))
    second = supervisor.sweep(misbehave, names, options(tmp_path))
    assert [outcome.status for outcome in second] == ["crash", "error", "pass"]
    assert second[:2] == first and len((tmp_path / "log.jsonl").read_text().splitlines()) == 3


def test_sweep_stops_a_hang(tmp_path):
    (outcome,) = supervisor.sweep(misbehave, ["hang"], options(tmp_path, "--timeout", "0.5"))
    assert outcome.status == "hang"


def test_shrinking_keeps_only_what_fails():
    def has_a_dot(program):
        return any(step.rule == "dot" for step in program.steps)

    program = next(p for p in map(generate, range(100)) if has_a_dot(p) and len(p.steps) > 5)
    smallest = shrink(program, has_a_dot)
    assert [step.rule for step in smallest.steps if step.rule] == ["dot"]
    assert len(smallest.outputs) == 1 and max(smallest.sizes) <= 3


def test_a_sweep_that_is_out_of_time_says_what_is_left(tmp_path):
    first = supervisor.sweep(misbehave, ["unknown"], options(tmp_path))
    assert supervisor.sweep(misbehave, ["unknown", "fine"], options(tmp_path, "--minutes", "0")) == first
    assert fuzz.summary(first, 2).splitlines() == [
        "unknown: error: KeyError: 'unknown'",
        "1 programs: 1 error",
        "1 have not run. The same command carries on with them.",
    ]


def test_each_seed_is_built_for_one_chip_or_for_all():
    def names(*flags):
        return list(fuzz.case_names(fuzz.parse(["--first", "3", *flags])))

    assert names("--count", "3", "--build", "in-turn") == ["3@bmg", "4@pvc", "5@dg2"]
    assert names("--count", "1", "--build", "all", "--kind", "rows") == ["3/rows@bmg", "3/rows@pvc", "3/rows@dg2"]


@pytest.mark.parametrize("builds_only", [False, True])
def test_a_plainer_kernel_is_a_failure(monkeypatch, device, builds_only):
    """The warning comes from another thread, and for a run from within the plugin's compile hook."""

    def warning(method):
        def warn_and_build(*arguments):
            with ThreadPoolExecutor(1) as pool:
                pool.submit(warnings.warn, "planted", PlainKernelWarning).result()
            return method(*arguments)

        return warn_and_build

    monkeypatch.setattr(Builder, "build", warning(Builder.build))
    monkeypatch.setattr(Builder, "stages", warning(Builder.stages))
    verdict = fuzz_check.build_for(SMALL, "bmg") if builds_only else fuzz_check.run_on(SMALL, device)
    assert verdict == ("fallback", "PlainKernelWarning: planted")
