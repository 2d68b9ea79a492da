"""A whole transformer under Intel's real driver with no hardware, with its validation layer and leak checker."""

import json

import pytest

from tests.drivers.conformance import Subject
from tools.intel_driver import RELEASES

DRIVERS = ("level_zero", "opencl")


def check(subject, *parts):
    process = subject.run_python("-m", "tests.drivers.transformer", *parts)
    assert process.returncode == 0, process.stderr
    counts = json.loads(process.stdout.splitlines()[-1])
    assert counts["launches"] > 60
    # Inference is sure to be recorded. Training is only if its addresses recur, or the driver can update a graph.
    assert (counts["graphs"][0] > 0) == (subject.driver == "level_zero")
    assert not any(counts["left"].values())
    subject.assert_no_leak(process)


@pytest.mark.parametrize("driver", DRIVERS)
def test_inference_builds_binds_and_launches(driver):
    check(Subject.without_hardware("stable", "pvc", driver), "infer")


@pytest.mark.slow
@pytest.mark.parametrize("driver", DRIVERS)
def test_the_newest_driver_takes_the_timed_launches_of_tuning(driver, tmp_path):
    script = """
import jax, jax_xpu, numpy
x = numpy.ones((256, 256), "float16")
jax.jit(jax.numpy.matmul)(x, x)
print(jax_xpu.stats().launches)
"""
    subject = Subject.without_hardware("newest", "bmg", driver)
    process = subject.run_python("-c", script, JAX_XPU_AUTOTUNE="1", JAX_XPU_CACHE_DIR=str(tmp_path))
    assert process.returncode == 0 and int(process.stdout) > 1, process.stderr
    subject.assert_no_leak(process)


@pytest.mark.slow
@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize(("release", "chip"), [(name, chip) for name in RELEASES for chip in RELEASES[name].chips])
def test_every_chip(release, chip, driver):
    """The two drivers share their compiler, so one of them is enough for the many kernels of training."""
    parts = ("infer", "decode", "train") if driver == "level_zero" else ("infer",)
    check(Subject.without_hardware(release, chip, driver), *parts)


@pytest.mark.parametrize(
    ("release", "driver"),
    [("stable", "level_zero"), *(pytest.param("newest", driver, marks=pytest.mark.slow) for driver in DRIVERS)],
)
def test_collectives_build_and_launch_on_two_gpus(release, driver):
    script = """
import jax, numpy
from jax_xpu._runtime import device_list
from tests.sharded.meshes import mesh_of, put
x, w = (put(numpy.ones((256, 256), "float16"), mesh_of(), "x") for _ in range(2))
step = jax.jit(lambda x, w: w - x.T @ (x @ w), out_shardings=w.sharding)
for _ in range(8):
    w = step(x, w)
jax.device_get(w)
print([device.queue.launches >= 16 and device.queue.bytes_received > 0 for device in device_list.devices()])
"""
    subject = Subject.without_hardware(release, "pvc", driver, CreateMultipleRootDevices="2")
    process = subject.run_python("-c", script)
    assert process.returncode == 0 and process.stdout.startswith("[True, True]"), process.stderr
