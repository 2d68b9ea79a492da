"""Checks of the driver libraries and of what they offer. The doctor runs this as a process."""

import re
from collections.abc import Iterator
from pathlib import Path

from jax_xpu import _native
from jax_xpu._errors import DeviceError
from jax_xpu._runtime import device_list, drivers
from jax_xpu._runtime.targets import target_of
from jax_xpu._settings import settings
from jax_xpu._tools.doctor.finding import Finding, send
from xpu_compiler.target import TARGETS

# The loaders, Intel's GPU drivers and their compiler. The files' names carry the versions.
_LIBRARY = re.compile(r"/.*/lib(?:ze_loader|ze_intel_gpu|OpenCL|igdrcl|igc|intelocl|cuda)\.so[\w.+]*$", re.MULTILINE)
_PACKAGES = {"level_zero": "libze1 and libze-intel-gpu1", "opencl:gpu": "intel-opencl-icd"}


def check_drivers(has_intel_gpu: bool) -> Iterator[Finding]:
    chosen = {"opencl:cpu" if each.family == "emulate" else each.family for each in settings().devices}
    gpu_families = [family for family in _PACKAGES if _shows_devices(family)]
    has_intel_gpu = has_intel_gpu or (drivers.is_under_wsl() and bool(gpu_families))
    needed = chosen or (set(gpu_families[:1] or _PACKAGES) if has_intel_gpu else {"opencl:cpu"})
    for family in drivers.FAMILIES:
        if family != "cuda" or family in needed:
            yield from _check_family(family, is_needed=family in needed, has_intel_gpu=has_intel_gpu)
    if drivers.is_under_wsl() and not gpu_families:
        yield Finding("warn", "WSL", f"If Windows has an Intel GPU, install {_PACKAGES['level_zero']} here to use it.")
    if gpu_families and not has_intel_gpu and not chosen:
        advice = f"Linux lists no Intel GPU, so set JAX_XPU_DEVICES={gpu_families[0]} to use this one."
        yield Finding("warn", "default device", advice)


def _shows_devices(family: str) -> bool:
    try:
        return bool(drivers.find(family))
    except DeviceError:
        return False


def _check_family(family: str, is_needed: bool, has_intel_gpu: bool) -> Iterator[Finding]:
    try:
        found = drivers.find(family)
    except DeviceError as error:
        text = re.sub(r"(, and r| R)un `jax-xpu doctor`[^.]*", "", str(error)).replace("..", ".")
        if family not in _PACKAGES:
            yield Finding("FAIL" if is_needed else "warn", family, text)
        elif is_needed or (has_intel_gpu and family == "level_zero"):
            advice = f"On Debian and Ubuntu it comes with {_PACKAGES[family]}; a recent chip needs a recent release."
            yield Finding("FAIL" if is_needed else "warn", family, f"{text}\n{advice}")
        else:
            yield Finding("ok", family, "no device, and none is needed")
        return
    for index, each in enumerate(found):
        topic = f"{family}:{index}" if each.info.is_gpu else family
        yield Finding("ok", topic, _description(each.info))
        if family in _PACKAGES:
            yield from check_features(topic, each.info)


def _description(info: _native.DeviceInfo) -> str:
    ip_version = f"{info.ip_version >> 22}.{info.ip_version >> 14 & 0xFF}"
    identity = f", device {info.device_id:#06x}, IP {ip_version}" if info.device_id else ""
    return (
        f"{info.name}{identity}, driver {info.driver_version}\n"
        f"{info.memory_bytes / 2**30:.1f} GiB, at most {info.max_allocation_bytes / 2**30:.1f} GiB an array; "
        f"sub-groups of {', '.join(map(str, info.sub_group_sizes))}"
    )


def check_features(topic: str, info: _native.DeviceInfo) -> Iterator[Finding]:
    target = target_of(info)
    chip = TARGETS[target.name]
    features = {"DPAS": (chip.dpas, target.dpas), "2D block I/O": (chip.has_block_io, target.has_block_io)}
    if target.name == "generic":
        yield Finding("warn", topic, "jax-xpu does not know this chip, so matrix products use plain FMA code.")
    elif missing := [name for name, (on_chip, in_use) in features.items() if on_chip and not in_use]:
        advice = "so matrix products are slower than they could be. Update Intel's GPU driver."
        yield Finding("warn", topic, f"This driver does not offer the chip's {' and '.join(missing)}, {advice}")


def check_selection() -> Iterator[Finding]:
    try:
        for index, device in enumerate(device_list.devices()):
            yield Finding("ok", f"xpu:{index}", f"{device.name}, target {device.offered_target.name}")
    except DeviceError as error:
        yield Finding("FAIL", "xpu", str(error))


def list_libraries() -> Iterator[Finding]:
    if loaded := sorted(set(_LIBRARY.findall(Path("/proc/self/maps").read_text(errors="replace")))):
        yield Finding("ok", "libraries", "\n".join(loaded))


if __name__ == "__main__":
    send(check_drivers(has_intel_gpu=bool(drivers.intel_gpus())))
    send(list_libraries())
    send(check_selection())
