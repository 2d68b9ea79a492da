"""Kernels in which Triton 3.3 uses a layout conversion before it is made."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jax_xpu
from tests.kernel.helpers import assert_close, normal, reference
from xpu_compiler.toolchain.triton.late_conversions import move_up

ARGUMENTS = normal(64, 32), normal(64), normal(64, seed=1)


def running_softmax(s, top, total):
    new = jnp.maximum(top, s.max(-1))
    return new, total * jnp.exp(top - new) + jnp.exp(s - new[:, None]).sum(-1)


def with_residuals(*arguments):
    return jax.tree.leaves(jax.vjp(running_softmax, *arguments))


@pytest.mark.parametrize("target", ["bmg", "pvc", "dg2"])
def test_the_gradient_of_a_running_softmax_builds_for_gpus(target):
    exported = jax.export.export(jax.jit(with_residuals), platforms=["xpu"])(*ARGUMENTS)
    kernels = jax_xpu.compile(exported, target=target).kernels
    assert kernels and all(kernel.asm["spv"] for kernel in kernels)


def test_the_gradient_of_a_running_softmax_is_right(device):
    results = jax.jit(with_residuals)(*jax.device_put(ARGUMENTS, device))
    assert_close(list(map(np.asarray, results)), reference(with_residuals, *ARGUMENTS))


IN_ORDER = """\
  ^bb0(%arg0: f32):
    %1 = "ttg.convert_layout"(%arg0) : () -> ()
    %2:2 = "scf.if"(%1) ({
      %3 = "ttg.convert_layout"(%arg0) : () -> ()
      "scf.yield"(%3, %1) : () -> ()
    }, {
      "scf.yield"(%1, %1) : () -> ()
    }) : () -> ()
    %4 = "ttg.convert_layout"(%2#1) : () -> ()
    %40 = "arith.negf"(%4) : () -> ()
    "tt.return"(%40) : () -> ()"""


@pytest.mark.parametrize(
    ("line", "place", "indent"),
    [(1, 1, ""), (1, 9, ""), (1, 3, "  "), (8, 9, "")],
    ids=["in order", "of an argument", "in a branch", "of a result with regions"],
)
def test_only_late_conversions_move(line, place, indent):
    lines = IN_ORDER.split("\n")
    lines.insert(place, indent + lines.pop(line))
    assert move_up("\n".join(lines)) == IN_ORDER
