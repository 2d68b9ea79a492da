"""A seeded share of the long sweeps."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from tests.sweeps import harness_check

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("number, name", list(enumerate(os.environ["JAX_XPU_DEVICES"].split(","))))
@pytest.mark.parametrize("count", [5, pytest.param(20, marks=pytest.mark.slow)])
def test_random_programs(tmp_path, number, name, count):
    """In a process of their own, whose device poisons fresh buffers and guards their edges."""
    command = [sys.executable, "-m", "tests.sweeps.fuzz", "--first", str(20 * number), "--count", str(count)]
    environment = os.environ | {"JAX_XPU_DEVICES": name}
    output = subprocess.check_output([*command, "--log", tmp_path / "log"], env=environment, cwd=ROOT, text=True)
    assert output == f"{count} programs: {count} pass\n"


def test_random_programs_build_for_intel_gpus(tmp_path):
    command = [sys.executable, "-m", "tests.sweeps.fuzz", "--build", "in-turn", "--kind", "rows", "--count", "6"]
    output = subprocess.check_output([*command, "--log", tmp_path / "log"], cwd=ROOT, text=True)
    assert output == "6 programs: 6 pass\n"


@pytest.mark.slow_when_emulated
def test_harness_sample(tmp_path, device):
    runnable = [name for name, harness in harness_check.harnesses().items() if harness.filter("cpu")]
    # Scatters are over half of the harnesses, so they are drawn apart.
    scatters = [name for name in runnable if name.startswith("scatter")]
    others = [name for name in runnable if not name.startswith("scatter")]
    rng = random.Random(device.id)
    sample = rng.sample(scatters, 5) + rng.sample(others, 25)
    verdicts = {name: harness_check.check(tmp_path, name, device) for name in sample}
    assert {name: cause for name, (status, cause) in verdicts.items() if status != "pass"} == {}
