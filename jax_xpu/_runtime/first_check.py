"""Tries a new chip, driver and Triton together, once, and remembers what does not work and how fast the chip is.

The trials run in a process of their own, since a fault in a kernel can end the process or hang it.
"""

import json
import os
import subprocess
import sys
import threading
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from jax_xpu._runtime.features import FEATURES, with_dependants
from jax_xpu._settings import settings
from xpu_compiler.import_path import import_path
from xpu_compiler.target import Rates
from xpu_compiler.toolchain.build import toolchain_version
from xpu_compiler.toolchain.cache import DiskCache
from xpu_compiler.toolchain.progress import progress

PREFIX = "trial: "  # drivers print to the same stream
PLAIN, RATES = "plain", "rates"  # the first trial, and the last

_COMMAND = (sys.executable, "-P", "-m", "jax_xpu._runtime.trials")
_PATIENCE_SECONDS = 300
_MOST_QUOTED = 300
_MOST_DEVIATION = 3  # from the table; beyond it, other work on the chip has spoilt the measurement
_HOW_TO_REPORT = "Please report this, with the output of `jax-xpu doctor`."

_checking = threading.Lock()


@dataclass(frozen=True)
class Verdict:
    faults: Mapping[str, str] = field(default_factory=dict)  # by feature
    rates: Mapping[str, float] = field(default_factory=dict)  # some fields of `Rates`

    def applied_to(self, table: Rates) -> Rates:
        known = asdict(table)
        measured: dict[str, Any] = {
            name: min(max(rate, known[name] / _MOST_DEVIATION), known[name] * _MOST_DEVIATION)
            for name, rate in self.rates.items()
        }
        return replace(table, **measured)


_verdicts: dict[str, Verdict] = {}


def verdict_for(name: str, identity: str) -> Verdict:
    """`name` selects the device, and `identity` is equal for those that behave alike."""
    chosen = settings()
    key = f"first check:{identity}:{toolchain_version()}:{sorted(chosen.disabled)}"
    with _checking:
        if key not in _verdicts:
            cache = DiskCache(chosen.cache_dir, chosen.cache_limit_bytes)
            stored = cache.get(key)
            verdict = Verdict(**json.loads(stored)) if stored else _check(name, chosen.disabled)
            if not stored and PLAIN not in verdict.faults:  # that may pass, as when another program has the memory
                cache.put(key, json.dumps(asdict(verdict)).encode())
            _verdicts[key] = verdict
            _warn(name, verdict)
        return _verdicts[key]


def _check(name: str, disabled: frozenset[str]) -> Verdict:
    faults: dict[str, str] = {}
    with progress("checking a new device"):
        while True:
            answers, ending = _answers(name, disabled.union(faults))
            faults |= {trial: fault for trial, fault in answers.items() if fault and trial != RATES}
            off = with_dependants(disabled.union(faults))
            missing = [trial for trial in (PLAIN, *FEATURES) if trial not in answers and trial not in off]
            if missing and PLAIN not in faults:
                faults[missing[0]] = ending
            if PLAIN in faults or not missing:
                return Verdict(faults, answers.get(RATES, {}))


def _answers(name: str, disabled: frozenset[str]) -> tuple[dict[str, Any], str]:
    """What each trial found, and what to say of the first that has no answer."""
    path = os.pathsep.join([*import_path(), str(Path(__file__).parents[2])])
    environment = {
        key: value for key, value in os.environ.items() if key not in ("JAX_XPU_PROFILE", "JAX_XPU_DUMP_DIR")
    }
    environment |= {"JAX_PLATFORMS": "cpu", "JAX_XPU_DEVICES": name, "JAX_XPU_DISABLE": ",".join(disabled)}
    environment |= {"JAX_XPU_FIRST_CHECK": "0", "JAX_XPU_AUTOTUNE": "0", "PYTHONPATH": path}
    try:
        process = subprocess.run(_COMMAND, env=environment, capture_output=True, timeout=_PATIENCE_SECONDS, check=False)
        output = process.stdout
        last_words = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        ending = f"the process ended with status {process.returncode}. {last_words}"
    except subprocess.TimeoutExpired as error:
        output, ending = error.stdout or b"", f"no answer came in {_PATIENCE_SECONDS} s"
    lines = output.decode(errors="replace").splitlines()
    return dict(json.loads(line.removeprefix(PREFIX)) for line in lines if line.startswith(PREFIX)), ending


def _warn(name: str, verdict: Verdict) -> None:
    for feature, fault in verdict.faults.items():
        cause = fault[:_MOST_QUOTED].strip().rstrip(".")
        if feature == PLAIN:
            text = f"A check could not show that even plain kernels work on {name}: {cause}."
        else:
            text = f"{feature} failed a check on {name}: {cause}. It is switched off, which costs speed."
        warnings.warn(f"jax-xpu: {text} {_HOW_TO_REPORT}", RuntimeWarning, stacklevel=2)
