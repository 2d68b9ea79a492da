"""The corpus's command and the search for cliffs. Neither is timed here."""

import json
import subprocess
import sys

import pytest

from benchmarks.case import SCALES
from benchmarks.corpus import entries
from benchmarks.corpus.summary import mean_over_programs
from benchmarks.measure import OURS, REFERENCE, Measurement, Result
from tests.runtime import process
from tests.sweeps import cliffs


def test_it_has_sixty_programs_of_which_a_third_is_set_aside():
    open_ones, everything = (
        {entry.program.name for entry in entries(SCALES["large"], set_aside=set_aside)} for set_aside in (False, True)
    )
    assert len(everything) >= 60 and 3 * len(everything - open_ones) >= len(everything) - 2


def test_each_program_counts_once_and_wrong_values_not_at_all():
    def result(name, seconds, failure=None):
        return Result(name, "", 0, 0, 0, {OURS: Measurement(seconds, failure=failure), REFERENCE: Measurement(1.0)})

    results = [result("a.1", 0.25), result("a.2", 0.25), result("a.f64.1", 0.25), result("b.1", 1.0)]
    assert mean_over_programs([*results, result("c.1", 0.01, "wrong values")]) == pytest.approx(2)


@pytest.mark.slow
def test_the_command_times_a_case(tmp_path):
    command = [sys.executable, "-m", "benchmarks.corpus", "n_body.1", "--jobs", "1", "--output", tmp_path]
    printed = subprocess.run(command, env=process.environment(), check=True, capture_output=True, text=True).stdout
    assert "Geometric mean:" in printed
    (ours,) = [x["peers"][OURS] for x in json.loads((tmp_path / "results.json").read_text())["results"]]
    assert ours["error"] < 1e-4 and ours["kernels"]


def test_a_cliff_is_ranked_by_the_estimate():
    share, seconds, _ = cliffs.estimated("bmg", "0")
    assert 0 < share <= 1.01 and seconds > 0
