"""Matrices that are hard to factorise, and errors in units of rounding."""

import jax
import numpy as np

from tests.reference import run, run_on_cpu

# Our error may be this many times LAPACK's, or than one rounding of the largest element for each √n.
MARGIN = 5


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def gaussian(shape, dtype, seed=0):
    real, imaginary = np.random.default_rng(seed).standard_normal((2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def widened(x):
    return x.astype(np.result_type(x, np.float64))


def on_both(device, function, *arguments):
    """Our results and LAPACK's."""
    with jax.enable_x64(np.finfo(arguments[0].dtype).bits == 64):
        ours, theirs = run(function, arguments, device), run_on_cpu(function, arguments)
    assert jax.tree.map(lambda x: (x.shape, x.dtype), ours) == jax.tree.map(lambda x: (x.shape, x.dtype), theirs)
    return ours, theirs


def distance(x, wanted):
    """For each matrix, beside its largest element."""
    unit = np.abs(wanted).max((-2, -1))
    return np.abs(x - wanted).max((-2, -1)) / np.where(unit > 0, unit, 1)


def from_unitary(x):
    return distance(adjoint(x) @ x, np.eye(x.shape[-1]))


def assert_as_good_as_lapack(errors_of, a, ours, theirs, names=None):
    """`errors_of` takes `a` and the results in double precision, and gives errors by name, one for each matrix."""
    least = np.finfo(a.dtype).eps * np.sqrt(max(a.shape[-2:]))
    our_errors, their_errors = (errors_of(widened(a), *map(widened, results)) for results in (ours, theirs))
    for kind, errors in our_errors.items():
        ratios = np.ravel(errors / np.maximum(their_errors[kind], least))
        too_large = {name: x for name, x in zip(names or range(ratios.size), ratios, strict=True) if not x <= MARGIN}
        assert not too_large, f"{kind}, as a multiple of LAPACK's: {too_large}"
