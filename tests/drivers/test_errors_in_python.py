"""What a JAX user sees of a lost device, an old driver and an array over the limit."""

from tests.drivers.conformance import Subject

ATTEMPT = """
import jax, numpy as np

def attempt(action):
    try:
        action()
        print("worked")
    except RuntimeError as error:
        print(error)
"""


def output_of(subject, script):
    process = subject.run_python("-c", ATTEMPT + script)
    assert process.returncode == 0, process.stderr
    return process.stdout.splitlines()


def test_arrays_pass_between_two_gpus():
    script = """
first, second = jax.devices("xpu")
values = np.arange(5_000_003, dtype=np.int32)
moved = jax.device_put(jax.device_put(values, first), second)
print(moved.devices() == {second}, np.array_equal(moved, values))
"""
    assert output_of(Subject.simulated("level_zero"), script) == ["True True"]


def test_a_lost_device_is_an_error_each_time_and_the_process_ends_well():
    script = """
for size in (4, 4, 1 << 20):
    attempt(lambda: np.asarray(jax.device_put(np.ones(size, np.float32))))
"""
    lines = output_of(Subject.simulated("level_zero", SIMULATED_LOSS="0"), script)
    assert len(lines) == 3
    assert all("The GPU was lost" in line and "Restart the program" in line for line in lines)


def test_an_old_driver_says_what_to_update():
    [line] = output_of(
        Subject.simulated("level_zero", SIMULATED_VERSION="0x10002"), "attempt(lambda: jax.devices('xpu'))"
    )
    assert "1.3 or later is needed. Update Intel's GPU driver" in line


def test_arc_a_refuses_4_gb_with_its_limit_and_the_next_array_fits():
    script = """
for count in (1 << 30, 1 << 10):
    attempt(lambda: jax.device_put(np.broadcast_to(np.float32(1), count)).block_until_ready())
"""
    refusal, success = output_of(Subject.without_hardware("stable", "dg2", "level_zero"), script)
    assert "RESOURCE_EXHAUSTED" in refusal and "4294967296 bytes" in refusal and "4294959104 bytes" in refusal
    assert success == "worked"


def test_a_built_in_that_an_old_driver_lacks_is_named():
    """Its compiler accepts 2D block loads, which a Target from its own answers would never hold."""
    script = """
from jax_xpu._runtime import device_list
from xpu_compiler.target import TARGETS

device_list.devices()[0].target = TARGETS["pvc"]
x = np.ones((64, 64), jax.numpy.bfloat16)
attempt(lambda: jax.jit(jax.numpy.matmul)(x, x))
"""
    text = " ".join(output_of(Subject.without_hardware("stable", "pvc", "level_zero"), script))
    assert "Update Intel's GPU driver" in text and "2d_block" in text
