"""Factorisations of several panels. Their residuals are held beside LAPACK's."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy.linalg import solve_triangular

from tests.ops.matrices import adjoint, assert_as_good_as_lapack, distance, from_unitary, gaussian, on_both
from tests.reference import run
from xpu_compiler.schedules.routines import substitution

slow = pytest.mark.slow
OTHER_TYPES = ("complex64", "float64", "complex128")


def cases(first, *rest):
    rest = [*((first, dtype) for dtype in OTHER_TYPES), *((shape, "float32") for shape in rest)]
    return [(first, "float32"), *(pytest.param(*case, marks=slow) for case in rest)]


def positive_definite(shape, dtype):
    x = gaussian(shape, dtype)
    return x @ adjoint(x) + np.eye(shape[-1], dtype=dtype)


@pytest.mark.parametrize(("shape", "dtype"), cases((2, 70, 70), (3, 9, 9), (32, 32), (261, 261)), ids=str)
def test_cholesky(device_for, shape, dtype):
    def errors(a, factor):
        assert not np.triu(factor, 1).any()
        return {"residual": distance(factor @ adjoint(factor), a)}

    def function(a):
        return [lax.linalg.cholesky(jnp.where(jnp.tri(shape[-1], dtype=bool), a, jnp.nan), symmetrize_input=False)]

    a = positive_definite(shape, dtype)
    assert_as_good_as_lapack(errors, a, *on_both(device_for(dtype), function, a))


def lu_errors(a, packed, pivots, order):
    rows, columns = a.shape[-2:]
    lower = (np.tril(packed, -1) + np.eye(rows, columns))[..., :rows]
    assert (abs(lower) <= (1.415 if np.iscomplexobj(a) else 1)).all()
    for exchanges, wanted in zip(pivots.reshape(-1, pivots.shape[-1]).astype(int), order.reshape(-1, rows)):
        made = np.arange(rows)
        for step, other in enumerate(exchanges):
            made[[step, other]] = made[[other, step]]
        assert (made == wanted).all()
    moved = np.take_along_axis(a, order.astype(int)[..., None], -2)
    return {"residual": distance(lower @ np.triu(packed)[..., :columns, :], moved)}


@pytest.mark.parametrize(
    ("shape", "dtype"), cases((2, 37, 37), (3, 9, 9), (16, 16), (20, 75), (600, 21), (140, 1030)), ids=str
)
def test_lu(device_for, shape, dtype):
    a = gaussian(shape, dtype)
    assert_as_good_as_lapack(lu_errors, a, *on_both(device_for(dtype), lax.linalg.lu, a))


@slow
@pytest.mark.parametrize(("size", "dtype"), [(9, "float32"), (16, "float32"), (13, "float64")])
def test_many_small_matrices(device_for, size, dtype):
    """These take a lane or a team each."""
    a, device = gaussian((1027, size, size), dtype), device_for(dtype)
    a[0, :, [3, 7]], a[1] = 0, 1
    ours, theirs = on_both(device, lax.linalg.lu, a)
    assert_as_good_as_lapack(lu_errors, a, ours, theirs)
    np.testing.assert_array_equal(ours[1][:2], theirs[1][:2])

    def inverse(a):
        return [
            jax.scipy.linalg.cho_solve(
                (jnp.linalg.cholesky(a), True), jnp.broadcast_to(jnp.eye(size, dtype=dtype), a.shape)
            )
        ]

    def errors(a, x):
        return {"residual": distance(a @ x, np.broadcast_to(np.eye(size), a.shape))}

    a = positive_definite(a.shape, dtype)
    assert_as_good_as_lapack(errors, a, *on_both(device, inverse, a))


@slow
def test_lu_of_singular_matrices_and_of_ties(device):
    a = gaussian((2, 37, 37), "float32")
    a[0, :, [3, 20]], a[1] = 0, 1
    ours, theirs = on_both(device, lax.linalg.lu, a)
    assert_as_good_as_lapack(lu_errors, a, ours, theirs)
    np.testing.assert_array_equal(ours[1], theirs[1])


def qr_errors(a, q, r):
    assert not np.tril(r, -1).any()
    scales = np.maximum(abs(a).max(-2, keepdims=True), 1e-300)
    return {"residual": distance(q @ r / scales, a / scales), "orthogonality": from_unitary(q)}


@slow
@pytest.mark.parametrize(("shape", "dtype"), cases((2, 50, 37), (3, 9, 9), (20, 75), (1100, 21), (300, 1)), ids=str)
def test_qr(device_for, shape, dtype):
    a = gaussian(shape, dtype)
    ours, theirs = on_both(device_for(dtype), jnp.linalg.qr, a)
    assert_as_good_as_lapack(qr_errors, a, ours, theirs)
    np.testing.assert_allclose(ours.R, theirs.R, atol=1e-3)  # the signs too


@slow
def test_qr_of_columns_that_are_zero_equal_tiny_or_huge(device):
    a = gaussian((2, 50, 37), "float32")
    a[0] *= np.resize(np.float32([1e-30, 0, 1e30, 1, 1e-20]), 37)
    a[1, :, 5:25] = a[1, :, :1]
    assert_as_good_as_lapack(qr_errors, a, *on_both(device, jnp.linalg.qr, a))


@slow
@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize(("dtype", "sides"), [("float32", 1), ("float32", 150), *((x, 5) for x in OTHER_TYPES)])
def test_triangular_solve(device_for, lower, dtype, sides):
    used = np.tri(70, dtype=bool) if lower else np.tri(70, dtype=bool).T
    a, rhs = positive_definite((2, 70, 70), dtype) * used, gaussian((2, 70, sides), dtype, 1)

    def function(a, rhs):
        return [lax.linalg.triangular_solve(jnp.where(used, a, jnp.nan), rhs, left_side=True, lower=lower)]

    results = on_both(device_for(dtype), function, a, rhs)
    assert_as_good_as_lapack(lambda a, x: {"residual": distance(a @ x, rhs)}, a, *results)


@pytest.fixture(params=["_ByRows", "_ByColumns"])
def each_way_to_substitute(request, monkeypatch):
    for name in ("_ByRows", "_ByColumns"):
        monkeypatch.setattr(substitution, name, getattr(substitution, request.param))
    jax.clear_caches()


@slow
@pytest.mark.usefixtures("each_way_to_substitute")
@pytest.mark.parametrize(("size", "dtype"), [(9, "float32"), (32, "float32"), (261, "float32"), (141, "complex64")])
@pytest.mark.parametrize("unit_diagonal", [False, True])
def test_each_way_to_substitute(device, size, dtype, unit_diagonal):
    a = np.tril(gaussian((2, size, size), dtype) / size + np.eye(size, dtype=dtype))
    a = np.where(np.eye(size, dtype=bool) & unit_diagonal, 1, a)
    rhs, used = gaussian((2, size, 3), dtype, 1), np.tri(size, k=-unit_diagonal, dtype=bool)

    def function(a, rhs):
        return [solve_triangular(jnp.where(used, a, jnp.nan), rhs, lower=True, unit_diagonal=unit_diagonal)]

    assert_as_good_as_lapack(lambda a, x: {"residual": distance(a @ x, rhs)}, a, *on_both(device, function, a, rhs))
    rhs[0, 5, 1] = np.inf
    (x,) = run(function, [a, rhs], device)
    assert np.isfinite(x[0, :5]).all() and np.isfinite(x[..., ::2]).all() and not np.isfinite(x[0, 5:, 1]).any()


@slow
@pytest.mark.parametrize("function", [jnp.linalg.cholesky, jnp.linalg.inv, jnp.linalg.qr])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_spoils_only_its_own_matrix(device, function, value):
    a = positive_definite((2, 37, 37), "float32")
    a[0, 20, 3] = a[0, 3, 20] = value
    ours, theirs = (np.isfinite(jax.tree.leaves(x)[-1]).all((1, 2)) for x in on_both(device, function, a))
    assert ours[1] and ours[0] == theirs[0]


@slow
def test_an_argument_is_left_as_it_was(device):
    a = positive_definite((37, 37), "float32")
    held = jax.device_put(a, device)
    jax.block_until_ready(jax.jit(lambda a: (lax.linalg.lu(a), jnp.linalg.qr(a)))(held))
    np.testing.assert_array_equal(held, a)
