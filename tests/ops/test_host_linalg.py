import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import sparse
from jax.experimental.sparse.linalg import spsolve
from jax.lax import linalg
from numpy.testing import assert_allclose

from tests.reference import normal, run, run_on_cpu, whole_numbers
from xpu_compiler.passes import spectra


@pytest.fixture(autouse=True)
def always_on_the_host(monkeypatch):
    """`test_spectra` has `eigh` and `svd` on the device."""
    monkeypatch.setattr(spectra, "_moves", lambda *_: False)


def eigh(a, **options):
    return linalg.eigh(a, symmetrize_input=False, **options)


def without_phases(form, *vectors):
    """A Schur form, in terms that its vectors' phases do not change. Builds of LAPACK choose those differently."""
    products = [z @ form @ z.conj().mT for z in vectors]
    return jnp.diagonal(form, axis1=-2, axis2=-1), [abs(x) for x in (form, *vectors)], products


FACTORISATIONS = {
    "eig": linalg.eig,
    "eig_values": lambda a: linalg.eig(a, compute_left_eigenvectors=False, compute_right_eigenvectors=False),
    "eigh": eigh,
    "eigh_upper": lambda a: eigh(a, lower=False),
    "svd": linalg.svd,
    "svd_thin": lambda a: linalg.svd(a[..., :2], full_matrices=False),
    "svd_values": lambda a: linalg.svd(a, compute_uv=False),
    "schur": linalg.schur,
    "schur_form": lambda a: linalg.schur(a, compute_schur_vectors=False),
    "hessenberg": linalg.hessenberg,
    "tridiagonal": linalg.tridiagonal,
    "tridiagonal_upper": lambda a: linalg.tridiagonal(a, lower=False),
}


def pivoted_qr(a):
    return jax.scipy.linalg.qr(a, mode="r", pivoting=True)


def sparse_solve(a):
    """Of a triangular system with three entries."""
    return spsolve(a[0], np.int32([0, 1, 1]), np.int32([0, 2, 3]), a[1, :2])


FUNCTIONS = [*FACTORISATIONS.values(), pivoted_qr, sparse_solve]


def assert_like_cpu(device, function, *arguments):
    results = (jax.tree.leaves(x) for x in (run(function, arguments, device), run_on_cpu(function, arguments)))
    for actual, expected in zip(*results, strict=True):
        assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize("shape", [(2, 4, 4), (1, 1)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "complex64"])
@pytest.mark.parametrize("name", FACTORISATIONS)
def test_factorisation(device, name, dtype, shape):
    a = normal(shape) + (1j * normal(shape, seed=1) if dtype == "complex64" else 0)
    factorise = FACTORISATIONS[name]
    has_phases = name.startswith("schur") and dtype == "complex64"
    assert_like_cpu(device, (lambda a: without_phases(*factorise(a))) if has_phases else factorise, a.astype(dtype))


@pytest.mark.parametrize("name", ["eig", "eigh", "svd", "schur"])
def test_empty_matrices_and_batches(device, name):
    for shape in (0, 0), (0, 3, 3):
        a = np.zeros(shape, np.float32)
        actual, expected = run(FACTORISATIONS[name], [a], device), jax.eval_shape(FACTORISATIONS[name], a)
        assert [x.shape for x in actual] == [x.shape for x in expected]


@pytest.mark.parametrize("name", ["eig_values", "svd_values", "schur_form"])
def test_nan_spoils_only_its_own_matrix(device, name):
    a = normal((2, 3, 3))
    a[0, 1, 1] = np.nan
    (result,) = jax.tree.leaves(run(FACTORISATIONS[name], [a], device))
    assert np.isnan(result[0]).all() and np.isfinite(result[1]).all()


def test_subset_of_eigenvalues(device):
    a = np.diag(np.float32([4, 1, 3, 2]))
    vectors, values = run(lambda a: eigh(a, subset_by_index=(1, 3)), [a], device)
    assert_allclose(values, [2, 3])
    assert_allclose(abs(vectors), np.eye(4)[:, [3, 2]])


def test_pivoted_qr(device):
    assert_like_cpu(device, pivoted_qr, normal((4, 3)))


@pytest.mark.slow
def test_gradient_through_eigh_and_svd(device):
    def loss(a):
        return (jnp.linalg.eigh(a)[1][0] ** 2 * jnp.arange(4)).sum() + jnp.linalg.norm(a, "nuc")

    assert_like_cpu(device, jax.grad(loss), normal((4, 4)))


def test_sparse_solve(device):
    assert_allclose(run(sparse_solve, [np.float32([[2, 1, 4], [4, 8, 0]])], device), [1, 2])


@pytest.mark.parametrize("layout", [sparse.BCOO, pytest.param(sparse.BCSR, marks=pytest.mark.slow)])
def test_sparse_products(device, layout):
    def function(dense, x):
        matrix = layout.fromdense(dense, nse=30)
        return matrix @ x, matrix.todense()

    dense, x = whole_numbers((6, 5), "float32", limit=1), whole_numbers((5, 2), "float32")
    product, same = run(function, [dense, x], device)
    assert_allclose(product, dense @ x)
    assert_allclose(same, dense)
