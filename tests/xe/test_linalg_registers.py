"""The kernels of factorisations and FFTs fit Xe's registers, by Intel's own compiler."""

import jax.numpy as jnp
import pytest

from tests.drivers.conformance import intel_release
from tests.xe.emulated import array_type, launches_of, program_for
from tools import xe_report
from xpu_compiler.target import named_target


def factorisations(a):
    return jnp.linalg.solve(a, a[0]), jnp.linalg.cholesky(a), jnp.linalg.qr(a, "r"), jnp.linalg.svd(a)


def transforms(a):
    return jnp.fft.irfft2(jnp.fft.rfft2(a.real)), jnp.fft.fft2(a[:343, :625])


@pytest.mark.slow
@pytest.mark.parametrize("function", [factorisations, transforms])
def test_nothing_spills_on_arc_a(function):
    intel_release("newest")
    launches = launches_of(program_for("dg2", function, array_type(768, 768, dtype="float32")))
    kernels = {launch.kernel for launch in launches if launch.kernel.workload in ("linalg", "fft")}
    spills = [(kernel.name, xe_report.measure(kernel, named_target("dg2")).spill_bytes) for kernel in kernels]
    assert spills and not [spill for spill in spills if spill[1]]
