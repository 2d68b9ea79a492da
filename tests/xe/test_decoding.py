"""What Intel's compiler makes of a language model's kernels."""

from dataclasses import replace

import jax
import pytest

from benchmarks.decoding import MODELS, Setting
from examples.chat import CHUNK
from tests.drivers.conformance import intel_release
from tools import xe_report
from xpu_compiler.target import named_target


@pytest.mark.slow
@pytest.mark.parametrize("chip", ["bmg", "lnl", "dg2"])
@pytest.mark.parametrize("weight_type", ["bf16", "int8", "int4"])
@pytest.mark.parametrize("tokens", [1, CHUNK])
def test_a_step_fills_the_chip_and_does_not_spill(chip, weight_type, tokens):
    intel_release("newest")
    setting, target = Setting(replace(MODELS["8b"], layers=1), weight_type, 1), named_target(chip)
    cache, weights, _, position = setting.argument_types()
    export = jax.export.export(jax.jit(setting.step, donate_argnums=0), platforms=["xpu"])
    module = export(cache, weights, jax.ShapeDtypeStruct((1, tokens), "int32"), position).mlir_module_serialized
    for kernel, uses in xe_report.kernels_of(module, target).items():
        assert not any(use.leaves_idle(target) for use in uses), kernel.name
        # For a prompt, attention at this head size is at the edge of the registers, and the loader has a second choice.
        if kernel.workload == "gemm" or (kernel.workload, tokens) == ("attention", 1):
            assert not list(xe_report.faults(kernel, target)), kernel.name
            assert not xe_report.measure(kernel, target).spill_bytes, kernel.name
