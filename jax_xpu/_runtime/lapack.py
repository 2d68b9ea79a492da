"""Factorisations in the host's LAPACK, which SciPy brings. As on JAX's CPU backend, one that fails gives NaN."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import scipy.linalg
import scipy.sparse.linalg

_Config = Mapping[str, Any]


def _call(names: tuple[str, str], a: np.ndarray, **options: Any) -> list[np.ndarray]:
    """The routine for a real or a complex matrix, without its status."""
    (routine,) = scipy.linalg.get_lapack_funcs([names[np.iscomplexobj(a)]], [a])
    *results, status = routine(a, **options)
    if status:
        raise np.linalg.LinAlgError
    return results


def _eig(config: _Config, a: np.ndarray) -> Sequence[np.ndarray]:
    left, right = config["compute_left_eigenvectors"], config["compute_right_eigenvectors"]
    results = scipy.linalg.eig(a, left=left, right=right, check_finite=False)
    return results if left or right else [results]


def _eigh(config: _Config, a: np.ndarray) -> Sequence[np.ndarray]:
    values, vectors = _call(("syevd", "heevd"), a, lower=config["lower"])
    return vectors[:, config["first"] :], values[config["first"] :]


def _svd(config: _Config, a: np.ndarray) -> Sequence[np.ndarray]:
    first = config["first"]
    if not config["compute_uv"]:
        return [scipy.linalg.svdvals(a, check_finite=False)[first:]]
    left, values, right = scipy.linalg.svd(a, full_matrices=config["full_matrices"], check_finite=False)
    return values[first:], left[:, first:], right[first:]


def _schur(_: _Config, a: np.ndarray) -> Sequence[np.ndarray]:
    return scipy.linalg.schur(a, check_finite=False)


def _hessenberg(_: _Config, a: np.ndarray) -> Sequence[np.ndarray]:
    return _call(("gehrd", "gehrd"), a, lwork=64 * len(a) + 4160) if len(a) > 1 else (a, np.zeros(0))


def _tridiagonal(config: _Config, a: np.ndarray) -> Sequence[np.ndarray]:
    if len(a) == 1:
        return a.real, a[0].real, np.zeros(0), np.zeros(0)
    return _call(("sytrd", "hetrd"), a, lower=config["lower"], lwork=64 * len(a))


def _geqp3(_: _Config, a: np.ndarray, fixed: np.ndarray) -> Sequence[np.ndarray]:
    if fixed.any():
        raise NotImplementedError("geqp3 cannot hold columns in place on xpu; pass zeros as jpvt.")
    return _call(("geqp3", "geqp3"), a) if a.size else (a, np.arange(len(fixed)) + 1, np.zeros(0))


def _spsolve(_: _Config, data: np.ndarray, columns: np.ndarray, rows: np.ndarray, b: np.ndarray) -> list[np.ndarray]:
    matrix = scipy.sparse.csr_array((data, columns, rows), shape=(len(b), len(b)))
    matrix.check_format()  # the solver trusts the indices
    return [scipy.sparse.linalg.spsolve(matrix, b)]


_ROUTINES: dict[str, Callable[..., Sequence[np.ndarray]]] = {
    "eig": _eig,
    "eigh": _eigh,
    "geqp3": _geqp3,
    "hessenberg": _hessenberg,
    "schur": _schur,
    "spsolve": _spsolve,
    "svd": _svd,
    "tridiagonal": _tridiagonal,
}
_ITERATIVE = ("eig", "schur", "svd")  # these may never end on NaN or infinity


def factorise(
    name: str, config: _Config, inputs: list[np.ndarray], types: list[jax.ShapeDtypeStruct]
) -> list[np.ndarray]:
    """Each matrix of a batch in turn, and 16-bit ones in float32. What a result has beyond its shape is dropped."""
    routine = functools.partial(_ROUTINES[name], config)
    inputs = [x.astype(np.float32) if x.itemsize < 4 and x.dtype.kind not in "iu" else x for x in inputs]
    outputs = [np.zeros(type_.shape, type_.dtype) for type_ in types]
    for index in np.ndindex(inputs[0].shape[:-2]):
        try:
            if name in _ITERATIVE and not np.isfinite(inputs[0][index]).all():
                raise np.linalg.LinAlgError
            for output, result in zip(outputs, routine(*(x[index] for x in inputs))):
                output[index] = result[tuple(map(slice, output.shape[len(index) :]))]
        except np.linalg.LinAlgError:
            for output in outputs:
                output[index] = complex(np.nan, np.nan) if np.iscomplexobj(output) else np.nan
    return outputs
