"""Chooses the devices under test: by default one for each family of schedules."""

import os

import jax
import pytest

from tests.reference import has_float64
from xpu_compiler import checking

DEVICE_NAMES = os.environ.setdefault("JAX_XPU_DEVICES", "opencl:cpu,emulate:generic").split(",")
os.environ.setdefault("JAX_XPU_FIRST_CHECK", "0")  # a driver with no hardware computes nothing
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
checking.turn_on_when(lambda: True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("slow_when_emulated") and "emulate" in DEVICE_NAMES[item.callspec.params["device"]]:
            item.add_marker(pytest.mark.slow)


@pytest.fixture(params=range(len(DEVICE_NAMES)), ids=DEVICE_NAMES)
def device(request):
    """Runs the test on each `xpu` device in turn."""
    return jax.devices("xpu")[request.param]


@pytest.fixture
def device_for(device, pytestconfig):
    """Gives the device under test for a dtype, or skips the test if that chip lacks the dtype."""
    is_quick = pytestconfig.getoption("markexpr") == "not slow"

    def device_or_skip(dtype):
        if dtype in ("float64", "complex128") and not has_float64(device):
            pytest.skip(f"{device.device_kind} has no float64")
        if dtype in ("float64", "complex128") and is_quick and "emulated" in device.device_kind:
            pytest.skip("emulating float64 is for runs with the slow tests: -m 'slow or not slow'")
        return device

    return device_or_skip
