import dataclasses
from pathlib import Path
from types import SimpleNamespace

import pytest
from numpy.testing import assert_array_equal

import jax_xpu
from jax_xpu._runtime import autotune, device_list, kernel_loading
from tests.runtime.programs import BYTES, SHIFT, VECTOR, load, program, shift, vector
from xpu_compiler import program as ops
from xpu_compiler.errors import CompileError
from xpu_compiler.target import TARGETS
from xpu_compiler.toolchain.cache import DiskCache

SAMPLE = Path(__file__).with_name("tuning_v1.json")
BROKEN = dataclasses.replace(SHIFT, source=SHIFT.source.replace("tl.load", "tl.lode"))

# Each choice adds its own amount, so the result tells which one ran.
SLOW = (shift(0, 0, 1),) + (shift(0, 0, 0),) * 100
FAST = (shift(0, 0, 2),)
UNBUILDABLE = (shift(0, 0, 3, kernel=BROKEN),)


@pytest.fixture(autouse=True)
def no_earlier_tunings(tmp_path, monkeypatch):
    monkeypatch.setattr(kernel_loading.builder(), "cache", DiskCache(tmp_path))
    monkeypatch.setattr(autotune, "_decided", {})
    monkeypatch.delenv("JAX_XPU_AUTOTUNE", raising=False)


def amount_added(device, *choices, always_tune=False):
    candidates = ops.Candidates(choices, ((0, VECTOR),), always_tune)
    dispatch = ops.Dispatch(lambda _: ops.Variant(1, (candidates,)), frozenset({0}))
    added = load(program(ops.Own(0, BYTES), dispatch, result=0), device)(vector()) - vector()
    assert_array_equal(added, added[0])
    return added[0]


def test_the_fastest_wins_and_updates_the_data_once(device, monkeypatch):
    monkeypatch.setenv("JAX_XPU_AUTOTUNE", "1")
    assert amount_added(device, SLOW, UNBUILDABLE, FAST) == 2


def test_with_tuning_off_the_first_that_builds_runs(device, monkeypatch):
    monkeypatch.setenv("JAX_XPU_AUTOTUNE", "0")
    assert amount_added(device, UNBUILDABLE, SLOW, FAST, always_tune=True) == 1


def test_only_gpus_are_tuned_unasked(device):
    is_gpu = device_list.devices()[device.id].is_gpu
    assert amount_added(device, SLOW, FAST) == (2 if is_gpu else 1)
    assert amount_added(device, SLOW, FAST, always_tune=True) == 2


@pytest.mark.parametrize(("size", "is_timed"), [(1 << 10, False), (1 << 20, True)])
def test_small_work_is_not_worth_tuning(size, is_timed):
    gpu = SimpleNamespace(is_gpu=True, target=TARGETS["bmg"])
    candidates = ops.Candidates((SLOW, FAST), ((0, ops.ArrayType("float32", (size,))),))
    assert autotune.Question(candidates, program(), (), gpu).is_timed == is_timed


def test_with_no_choice_that_builds_the_error_is_the_first(device):
    with pytest.raises(CompileError, match="lode"):
        load(program(ops.Candidates((UNBUILDABLE, UNBUILDABLE), ((0, VECTOR),), True), result=0), device)


def test_a_later_process_times_nothing(device):
    amount_added(device, SLOW, FAST, always_tune=True)
    autotune._decided.clear()
    launches = jax_xpu.stats().launches
    assert amount_added(device, SLOW, FAST, always_tune=True) == 2
    assert jax_xpu.stats().launches == launches + 1


def test_the_sample_of_version_1():
    assert autotune.decode(SAMPLE.read_bytes(), 3) == 2
    assert autotune.encode(2, [41000, None, 29500]) == SAMPLE.read_bytes().strip()


@pytest.mark.parametrize(
    "stored", [b"", b"[]", b"\xff", b'{"version": 2, "choice": 0}', b'{"version": 1, "choice": 3}', b'{"version": 1}']
)
def test_an_unusable_tuning_file_is_a_miss(stored):
    assert autotune.decode(stored, 3) is None
