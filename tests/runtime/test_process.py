"""The process lives through threads, forks, interrupts, damaged caches and its own exit."""

import dataclasses
import signal
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.runtime import process

ADD_ONE = "print(jax.jit(lambda x: x + 1)(np.float32([1, 2])))"
LARGE = np.arange(1 << 20, dtype=np.float32)  # so that work on it is still queued when its call returns


def test_eight_threads_compile_and_call(device):
    shared = jax.jit(lambda x: x + 1, donate_argnums=0)

    def work(thread):
        host = LARGE[: 1 << 8 + 3 * (thread % 5)]
        own, x = jax.jit(lambda x: x + thread), jax.device_put(host, device)
        for _ in range(20):
            x = shared(own(x))
        assert_array_equal(x, host + 20 * (thread + 1))

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(8)))


def test_deleting_and_donating_arrays_in_flight(device):
    add, add_in_place = jax.jit(lambda x: x + 1), jax.jit(lambda x: x + 1, donate_argnums=0)
    results = []
    for _ in range(10):
        first = jax.device_put(LARGE, device)
        second = add(first)
        first.delete()
        jax.device_put(np.zeros_like(LARGE), device)  # takes the memory that is still being read
        second.copy_to_host_async()
        results += [add(second), add_in_place(second)]
    for result in results:
        assert_array_equal(result, LARGE + 2)


def test_a_cpu_user_sees_and_loads_nothing():
    script = f"""
    import sys
    {ADD_ONE}
    has_driver = "libintelocl" in open("/proc/self/maps").read()
    print(jax.default_backend() == "xpu", has_driver, {{"triton", "xpu_compiler.pipeline"}} & set(sys.modules))
    """
    outputs = process.finish(process.start(script, JAX_PLATFORMS=None, JAX_XPU_DEVICES="opencl:cpu"))
    assert outputs == ("[2. 3.]\nFalse False set()\n", "")


@pytest.mark.parametrize("devices", ["level_zero", "opencl:gpu", "nonsense"])
def test_a_broken_driver_or_setting_leaves_the_cpu_backend_alone(tmp_path, devices):
    for library in ("libze_loader.so.1", "libOpenCL.so.1"):
        (tmp_path / library).write_text("not a library")
    script = f"""
    with jax.default_device(jax.devices("cpu")[0]):
        {ADD_ONE}
    try:
        jax.devices("xpu")
    except RuntimeError as error:
        print(error)
    """
    output = process.run(script, JAX_PLATFORMS=None, JAX_XPU_DEVICES=devices, LD_LIBRARY_PATH=tmp_path)
    assert output.startswith("[2. 3.]\n") and devices in output


def test_an_old_cpu_runtime_is_refused(tmp_path):
    package = tmp_path / "intel_opencl_rt-2025.1.1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: intel-opencl-rt\nVersion: 2025.1.1\n")
    script = f"""
    import sys
    sys.path.insert(0, {str(tmp_path)!r})
    try:
        {ADD_ONE}
    except RuntimeError as error:
        print(error)
    """
    assert "needs intel-opencl-rt 2026.2 or later, but this is 2025.1.1" in process.run(script)


@pytest.mark.parametrize("platform", ["xpu", "cpu"])
def test_exit_with_work_queued(platform):
    script = f"""
    import threading, jax_xpu
    step = jax.jit(jax_xpu.xpu_kernel(lambda x: x + 1))
    x = jax.device_put(np.zeros(1 << 22, np.float32), jax.devices("{platform}")[0])
    for _ in range(30):
        x = step(x)
    x.copy_to_host_async()
    """
    assert process.finish(process.start(script)) == ("", "")


def test_work_goes_on_after_the_main_thread_and_in_exit_handlers():
    script = """
    import atexit, threading

    def work():
        print(*jax.jit(lambda x, y: (x + 1, y + 1))(np.float32([1, 2]), np.int32([[1], [2]]))[0])

    atexit.register(work)
    jax.devices()
    threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()
    """
    assert process.run(script) == "2.0 3.0\n" * 2


def test_a_forked_child_gets_advice_and_the_parent_goes_on():
    script = f"""
    import os, sys
    {ADD_ONE}
    kept = jax.device_put(np.ones(1 << 20, np.float32))
    sys.stdout.flush()
    if os.fork() == 0:
        del kept
        try:
            jax.device_put(np.ones(3))
        except Exception as error:
            print("spawn" in str(error), flush=True)
        os._exit(0)
    print(os.wait()[1])
    {ADD_ONE}
    """
    assert process.run(script) == "[2. 3.]\nTrue\n0\n[2. 3.]\n"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_use_the_device(tmp_path, method):
    script = tmp_path / "workers.py"
    script.write_text(
        f"{process.PRELUDE}import multiprocessing\n"
        "def work(value):\n"
        "    return float(jax.jit(lambda x: x + 1)(np.float32([value, 0]))[0])\n"
        "if __name__ == '__main__':\n"
        f"    with multiprocessing.get_context('{method}').Pool(2) as pool:\n"
        "        print(pool.map(work, [1, 2]))\n"
    )
    assert process.run(script) == "[2.0, 3.0]\n"


def test_a_script_with_no_main_guard_compiles(tmp_path):
    script = tmp_path / "unguarded.py"
    script.write_text(f"{process.PRELUDE}print('once')\n{ADD_ONE}\n")
    assert process.run(script, JAX_XPU_CACHE_DIR="off") == "once\n[2. 3.]\n"


@pytest.mark.parametrize("call", ["jax.jit(function)(x)", "jax_xpu.compile(exported)(x)"], ids=["jit", "variant"])
def test_ctrl_c_in_a_long_compile(tmp_path, call):
    script = tmp_path / "long.py"
    script.write_text(f"""{process.PRELUDE}
import signal, jax_xpu
from xpu_compiler.toolchain.build import Builder
from tests.runtime.test_process import endless_build

signal.signal(signal.SIGINT, signal.default_int_handler)
function, x = jnp.negative, np.float32([1, 2])
exported = jax.export.export(jax.jit(function))(jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), x.dtype))
build, Builder.build = Builder.build, endless_build(Builder.build)
try:
    {call}
except KeyboardInterrupt:
    print("interrupted")
Builder.build = build
{ADD_ONE}
""")
    running = process.start(script)
    assert running.stdout.readline() == "building\n"
    running.send_signal(signal.SIGINT)
    assert process.finish(running)[0] == "interrupted\n[2. 3.]\n"


def endless_build(build):
    def endless(builder, kernels, target):
        print("building", flush=True)
        stuck = [dataclasses.replace(kernel, source="import time\ntime.sleep(200)\n") for kernel in kernels]
        return build(builder, stuck, target)

    return endless


@pytest.mark.slow
def test_a_damaged_or_shared_cache_changes_no_result(tmp_path):
    def results(count):
        running = [process.start(ADD_ONE, JAX_XPU_CACHE_DIR=tmp_path / "cache") for _ in range(count)]
        return {process.finish(each)[0] for each in running}

    assert results(4) == {"[2. 3.]\n"}
    entries = list((tmp_path / "cache").iterdir())
    assert len(entries) == 2  # the SPIR-V and the device's binary
    for entry, damage in zip(entries, (lambda data: data[:-99], lambda data: data[:99] + data[:98:-1]), strict=True):
        entry.write_bytes(damage(entry.read_bytes()))
    assert results(1) == {"[2. 3.]\n"}
