"""One suite for every driver: on the devices of JAX_XPU_DEVICES, on simulated ones, and with no hardware."""

import functools

import pytest

from jax_xpu._runtime import device_list
from tests.drivers.conformance import CHECKS, Subject
from tools.intel_driver import RELEASES

OLD_LEVEL_ZERO = {"SIMULATED_VERSION": "0x10003", "SIMULATED_PEERS": "0"}  # no in-order or mutable lists, no peers
TWO_GPUS = {"CreateMultipleRootDevices": "2"}
SLOW = ("newest", "stable-pvc")  # with no hardware, the array of 4 GB is written out on the host

SUBJECTS = {
    **{
        f"real-{device.name}": functools.partial(Subject.of_device, position)
        for position, device in enumerate(device_list.devices())
        if not device.is_emulated
    },
    "simulated-cuda": lambda: Subject.simulated("cuda"),
    "simulated-level_zero": lambda: Subject.simulated("level_zero"),
    "simulated-old-level_zero": lambda: Subject.simulated("level_zero", **OLD_LEVEL_ZERO),
    **{
        f"{release}-{chip}-{driver}": functools.partial(Subject.without_hardware, release, chip, driver, **TWO_GPUS)
        for release in RELEASES
        for chip in RELEASES[release].chips
        for driver in ("level_zero", "opencl")
    },
}


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[pytest.mark.slow] if name.startswith(SLOW) else []) for name in SUBJECTS],
)
def run(request):
    return SUBJECTS[request.param]().check()


@pytest.mark.parametrize("check", CHECKS)
def test_driver(run, check):
    outcome = run.outcomes.get(check, f"The suite ended with {run.process.returncode}: {run.process.stderr}")
    if outcome == "skipped":
        pytest.skip("the driver does not offer this")
    assert outcome == "passed"


def test_the_suite_ends_cleanly_and_leaks_nothing(run):
    assert run.process.returncode == 0, run.process.stderr
    run.subject.assert_no_leak(run.process)
