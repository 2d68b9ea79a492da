"""The driver's builds are cached, for that driver alone."""

import pytest
from numpy.testing import assert_array_equal

from jax_xpu import _native
from jax_xpu._runtime import device_list, drivers, kernel_loading, loader, transfers
from tests.runtime.programs import allocate, program, shift, vector
from xpu_compiler.toolchain.cache import DiskCache


@pytest.fixture
def formats_loaded(tmp_path, monkeypatch):
    """Runs a kernel on a freshly opened CPU device, and tells what the driver was given."""
    formats, load_kernel = [], _native.load_kernel

    def spy(*arguments, is_native, **named):
        formats.append("native" if is_native else "SPIR-V")
        return load_kernel(*arguments, is_native=is_native, **named)

    def run(identity=None):
        formats.clear()
        device = device_list.Device(device_list.Selector("opencl:cpu"))
        device.identity = identity or device.identity
        (result,) = loader.load(program(allocate(), shift(1, 0, 1)), device).run([transfers.upload(vector(), device)])
        assert_array_equal(transfers.download(result), vector() + 1)
        return formats

    monkeypatch.setattr(_native, "load_kernel", spy)
    monkeypatch.setattr(kernel_loading.builder(), "cache", DiskCache(tmp_path))
    return run


def test_a_binary_serves_only_the_driver_that_made_it(formats_loaded):
    assert formats_loaded() == ["SPIR-V"]
    assert formats_loaded() == ["native"]
    assert formats_loaded(identity="a newer driver") == ["SPIR-V"]


def test_a_binary_serves_only_the_options_that_made_it(formats_loaded, monkeypatch):
    formats_loaded()
    monkeypatch.setattr(drivers, "cpu_compiler_options", lambda: "-other")
    assert formats_loaded() == ["SPIR-V"]


def test_a_binary_that_the_driver_refuses_is_built_again(formats_loaded, monkeypatch):
    cache = kernel_loading.builder().cache
    with monkeypatch.context() as patch:
        patch.setattr(
            cache, "put", lambda key, data: DiskCache.put(cache, key, data[:100] if "native" in key else data)
        )
        formats_loaded()
    assert formats_loaded() == ["native", "SPIR-V"]
    assert formats_loaded() == ["native"]
