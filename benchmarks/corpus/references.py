"""XLA's times and samples of its values, kept in a small file so that a tuning run need not compile for XLA."""

import base64
import hashlib
import io
import json
from dataclasses import asdict, dataclass
from pathlib import Path

import jax
import numpy as np

from benchmarks.case import Case
from benchmarks.measure import Measurement

_SAMPLE_SIZE = 2048


@dataclass(frozen=True)
class Reference:
    key: str
    measurement: Measurement
    sample: list[np.ndarray]

    def line(self) -> str:
        stored = io.BytesIO()
        for array in self.sample:
            np.save(stored, array)
        sample = base64.b64encode(stored.getvalue()).decode()
        return json.dumps([self.key, asdict(self.measurement), len(self.sample), sample]) + "\n"


def key_of(case: Case, machine: str) -> str:
    """Changes with the machine, the program and its inputs."""
    inputs = [(spec.shape, spec.dtype, spec.spread, spec.mean, spec.seed) for spec in jax.tree.leaves(case.inputs)]
    text = case.jitted().trace(*case.argument_types).lower(lowering_platforms=("xpu",)).as_text()
    return f"{case.name} {hashlib.sha256(repr((machine, inputs, text)).encode()).hexdigest()[:16]}"


def thinned(sample: list[np.ndarray]) -> list[np.ndarray]:
    share = max(_SAMPLE_SIZE // len(sample), 64)
    return [x[:: x.size // share | 1] for x in sample]


def find(path: Path, key: str) -> Reference | None:
    with path.open() as lines:
        # A run that was cut off may have left half a line.
        line = next((line for line in lines if line.startswith(f'["{key}"') and line.endswith("\n")), None)
    if line is None:
        return None
    _, measurement, count, sample = json.loads(line)
    stored = io.BytesIO(base64.b64decode(sample))
    return Reference(key, Measurement(**measurement), [np.load(stored) for _ in range(count)])
