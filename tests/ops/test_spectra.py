"""`eigh` and `svd` on the device. Residuals, orthogonality and values are held beside LAPACK's."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax

import jax_xpu
from tests.ops.matrices import adjoint, assert_as_good_as_lapack, distance, from_unitary, gaussian, on_both
from tests.reference import run, run_on_cpu
from tests.xe.emulated import array_type, program_for
from xpu_compiler.errors import CompileError
from xpu_compiler.passes import spectra
from xpu_compiler.pipeline import compile_module
from xpu_compiler.program import HostCall, walk
from xpu_compiler.target import named_target

slow = pytest.mark.slow
thin_svd = functools.partial(jnp.linalg.svd, full_matrices=False)


@pytest.fixture
def never_on_the_host(monkeypatch):
    monkeypatch.setattr(spectra, "_is_faster_on_device", lambda *_: True)
    monkeypatch.delattr("jax_xpu._runtime.lapack.factorise")
    jax.clear_caches()


def hard_values(size, eps):
    steps = np.arange(size)
    return {
        "one cluster": 1 + eps * steps,
        "three clusters": 1 + steps % 3 + np.sqrt(eps) * steps / size,
        "repeated": 1.0 + steps % 2,
        "graded values": np.geomspace(1, eps**2, size),
        "one large": np.where(steps == 0, 1, eps),
        "rank one": 1.0 * (steps == 0),
        "half the rank": 1.0 * (steps < size // 2) * (steps + 1),
    }


def banded(diagonal, beside, shape):
    a, steps = np.zeros(shape), np.arange(min(shape))
    a[steps, steps], a[steps[:-1], steps[1:]] = diagonal, beside
    return a


def hard_matrices(shape, dtype, *, hermitian):
    """By name. A Hermitian one is given by its upper triangle."""
    info, size, wide = np.finfo(dtype), min(shape), np.result_type(dtype, np.float64)
    eps, steps, dense = float(info.eps), np.arange(size), gaussian(shape, wide)
    left, right = (np.linalg.qr(gaussian((side, size), wide, seed))[0] for seed, side in enumerate(shape))
    right = left * (-1.0) ** (steps // 4) if hermitian else right
    rows, columns = (np.geomspace(1, eps**2, side) for side in shape)
    made = {name: left * values @ adjoint(right) for name, values in hard_values(size, eps).items()} | {
        "random": dense,
        "huge": dense * (float(info.max) / 16 / max(shape)),
        "tiny": dense * (float(info.tiny) / eps),
        "graded downwards": rows[:, None] * dense * columns,
        "graded upwards": rows[::-1, None] * dense * columns[::-1],
        "zeros": np.zeros(shape),
        "ones": np.ones(shape),
        "identity": np.eye(*shape),
        "zero rows and columns": dense * (np.arange(shape[0]) % 3 > 0)[:, None] * (np.arange(shape[1]) % 3 > 0),
        "Wilkinson's": banded(abs(steps - size // 2), 1, shape),
        "glued": banded(abs(steps % 7 - 3), np.where(steps[1:] % 7, 1, np.sqrt(eps)), shape),
        "second differences": banded(2, -1, shape),
        "no diagonal": banded(0, 1, shape),
        "nearly diagonal": banded(1, eps, shape),
    }
    a = np.stack(list(made.values())).astype(dtype)
    if hermitian:
        a = np.triu(a, 1) + adjoint(np.triu(a, 1)) + (a.real * np.eye(size)).astype(dtype)
    return list(made), a


def eigh_errors(a, values, vectors):
    assert (np.diff(values) >= 0).all()
    exact = np.linalg.eigvalsh(a)[..., None]
    unit = np.maximum(abs(exact).max((-2, -1)), 1e-300)
    return {
        "residual": abs(a @ vectors - vectors * values[..., None, :]).max((-2, -1)) / unit,
        "orthogonality": from_unitary(vectors),
        "values": distance(values[..., None], exact),
    }


def svd_errors(a, u, values, vh):
    assert (np.diff(values) <= 0).all() and (values >= 0).all()
    exact, size = np.linalg.svdvals(a)[..., None], values.shape[-1]
    product = u[..., :size] * values[..., None, :] @ vh[..., :size, :]
    return {
        "residual": abs(a - product).max((-2, -1)) / np.maximum(exact.max((-2, -1)), 1e-300),
        "orthogonality of u": from_unitary(u),
        "orthogonality of v": from_unitary(adjoint(vh)),
        "values": distance(values[..., None], exact),
    }


OTHER_TYPES = ("complex64", "float64", "complex128")


@slow
@pytest.mark.usefixtures("never_on_the_host")
@pytest.mark.parametrize(
    ("size", "dtype"), [*((x, "float32") for x in (1, 2, 21, 32, 67)), *((21, x) for x in OTHER_TYPES)]
)
def test_eigh_of_hard_matrices(device_for, size, dtype):
    names, a = hard_matrices((size, size), dtype, hermitian=True)
    assert_as_good_as_lapack(eigh_errors, a, *on_both(device_for(dtype), jnp.linalg.eigh, a), names)


@slow
@pytest.mark.usefixtures("never_on_the_host")
@pytest.mark.parametrize(
    ("shape", "dtype", "full"),
    [
        *(((size, size), "float32", False) for size in (1, 2, 21, 32, 67)),
        *((shape, "float32", full) for shape in ((40, 21), (21, 40)) for full in (False, True)),
        *(((21, 21), x, False) for x in OTHER_TYPES),
        ((12, 21), "complex64", True),
    ],
    ids=str,
)
def test_svd_of_hard_matrices(device_for, shape, dtype, full):
    names, a = hard_matrices(shape, dtype, hermitian=False)
    results = on_both(device_for(dtype), functools.partial(jnp.linalg.svd, full_matrices=full), a)
    assert_as_good_as_lapack(svd_errors, a, *results, names)


def tiny_matrices(shape, dtype, *, hermitian):
    """The hard ones, and many of -1, 0 and 1, which are full of ties and zeros."""
    names, a = hard_matrices(shape, dtype, hermitian=hermitian)
    signs = np.random.default_rng(0).integers(-1, 2, (1000, *shape)).astype(dtype)
    signs = np.triu(signs) + adjoint(np.triu(signs, 1)) if hermitian else signs
    return [*names, *["signs"] * len(signs)], np.concatenate([a, signs])


@pytest.mark.parametrize(
    ("size", "dtype"),
    [(3, "float32"), *(pytest.param(*x, marks=slow) for x in ((4, "float32"), (10, "float32"), (7, "float64")))],
)
def test_eigh_of_tiny_matrices(device_for, size, dtype):
    names, a = tiny_matrices((size, size), dtype, hermitian=True)
    assert_as_good_as_lapack(eigh_errors, a, *on_both(device_for(dtype), jnp.linalg.eigh, a), names)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((3, 3), "float32"),
        *(pytest.param(x, "float32", marks=slow) for x in ((4, 4), (7, 7), (9, 3), (2, 5))),
        pytest.param((5, 5), "float64", marks=slow),
    ],
    ids=str,
)
def test_svd_of_tiny_matrices(device_for, shape, dtype):
    names, a = tiny_matrices(shape, dtype, hermitian=False)
    assert_as_good_as_lapack(svd_errors, a, *on_both(device_for(dtype), jnp.linalg.svd, a), names)


@pytest.mark.usefixtures("never_on_the_host")
def test_an_export_of_eigh_serves_every_batch():
    device = jax.devices("xpu")[0]
    exported = export.export(jax.jit(jnp.linalg.eigh), platforms=["xpu"])(
        array_type(*export.symbolic_shape("b, 21, 21"), dtype="float32")
    )
    executable, (names, a) = jax_xpu.compile(exported), hard_matrices((21, 21), "float32", hermitian=True)
    for count in (len(a), 1):
        ours = map(np.asarray, executable(jax.device_put(a[:count], device)))
        assert_as_good_as_lapack(eigh_errors, a[:count], ours, run_on_cpu(jnp.linalg.eigh, [a[:count]]), names[:count])


@slow
@pytest.mark.usefixtures("never_on_the_host")
@pytest.mark.parametrize(
    ("function", "errors", "sides"),
    [(jnp.linalg.eigh, eigh_errors, "n, n"), (thin_svd, svd_errors, "n, n"), (thin_svd, svd_errors, "n + 3, n")],
    ids=["eigh", "svd", "tall svd"],
)
def test_an_export_serves_every_size(device, function, errors, sides):
    argument = array_type(*export.symbolic_shape(f"b, {sides}"), dtype="float32")
    saved = export.export(jax.jit(lambda a: tuple(function(a))), platforms=["xpu"])(argument).serialize()
    executable = jax_xpu.compile(export.deserialize(saved))
    for count, size in ((2, 19), (1, 1), (3, 8)):
        a = gaussian((count, size + 3 * ("+" in sides), size), "float32")
        a = a + a.mT if errors is eigh_errors else a
        ours = map(np.asarray, executable(jax.device_put(a, device)))
        assert_as_good_as_lapack(errors, a, ours, run_on_cpu(function, [a]))


@slow
@pytest.mark.usefixtures("never_on_the_host")
@pytest.mark.parametrize("lower", [True, False])
def test_eigh_reads_one_triangle_and_gives_a_subset(device, lower):
    a, used = gaussian((21, 21), "complex64"), np.tri(21, dtype=bool) if lower else np.tri(21, dtype=bool).T
    function = functools.partial(lax.linalg.eigh, lower=lower, symmetrize_input=False, subset_by_index=(3, 7))
    vectors, values = run(function, [np.where(used, a, np.nan)], device)
    wanted = np.linalg.eigh(a, "L" if lower else "U")
    np.testing.assert_allclose(values, wanted.eigenvalues[3:7], atol=1e-5)
    np.testing.assert_allclose(abs(adjoint(wanted.eigenvectors) @ vectors), np.eye(21)[:, 3:7], atol=1e-4)


@slow
@pytest.mark.usefixtures("never_on_the_host")
@pytest.mark.parametrize("function", [jnp.linalg.eigh, thin_svd], ids=["eigh", "svd"])
def test_a_value_that_is_not_finite_spoils_only_its_own_matrix(device, function):
    a = gaussian((3, 21, 21), "float32")
    a[0, 4, 2], a[2, 7, 7] = np.nan, -np.inf
    for result in run(function, [a], device):
        assert np.isnan(result[::2]).all() and np.isfinite(result[1]).all()


@slow
@pytest.mark.usefixtures("never_on_the_host")
def test_a_diagonal_matrix_keeps_its_values(device):
    values = np.random.default_rng(0).permutation(np.float32([0, *np.geomspace(1e-12, 3, 20)]))
    rising, falling = run(lambda a: (jnp.linalg.eigvalsh(a), jnp.linalg.svdvals(a)), [np.diag(values)], device)
    np.testing.assert_array_equal(rising, np.sort(values))
    np.testing.assert_allclose(falling[::-1], np.sort(values), rtol=1e-6)


@slow
@pytest.mark.usefixtures("never_on_the_host")
def test_gradients_and_16_bits(device):
    def loss(a):
        return (jnp.linalg.eigh(a)[1][0] ** 2 * jnp.arange(21)).sum() + jnp.linalg.norm(a, "nuc")

    a = gaussian((21, 21), "float32")
    np.testing.assert_allclose(*on_both(device, jax.grad(loss), a), atol=1e-4)
    values = run(lambda a: lax.linalg.svd(a, compute_uv=False), [a.astype("float16")], device)
    np.testing.assert_allclose(values, np.linalg.svdvals(a.astype("float16").astype("float64")), rtol=1e-3)


@pytest.mark.parametrize(
    ("chip", "shape", "is_on_host"),
    [("bmg", (30, 30), False), ("cpu", (300, 300), True), ("cpu", (5000, 10, 10), False)],
)
def test_only_the_cpu_device_keeps_the_host(chip, shape, is_on_host):
    program = program_for(chip, lambda a: (*jnp.linalg.eigh(a), *thin_svd(a)), array_type(*shape, dtype="float32"))
    assert sum(isinstance(command, HostCall) for command in walk(program.commands)) == 2 * is_on_host


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [("first = 0", "first = 1", "it has 30 values, not 31"), ("lower = ", "upper = ", "lacks lower")],
)
def test_a_call_that_does_not_fit_its_matrix_is_refused(old, new, message):
    text = export.export(jax.jit(jnp.linalg.eigh), platforms=["xpu"])(array_type(30, 30, dtype="float32")).mlir_module()
    with pytest.raises(CompileError, match=message):
        compile_module(text.replace(old, new), named_target("bmg"))
