"""Descriptions of well-conditioned inputs, so that two right results are close."""

from dataclasses import replace

import numpy as np

from benchmarks.case import Input


def normal(*shape: int, dtype: str = "float32", spread: float = 1.0, mean: float = 0.0) -> Input:
    return Input(shape, dtype, spread, mean)


def weights(*shape: int, dtype: str = "float32") -> Input:
    """Matrices that keep the size of the vectors that multiply them from the left."""
    return Input(shape, dtype, shape[-2] ** -0.5)


def positive(*shape: int, dtype: str = "float32") -> Input:
    return Input(shape, dtype, spread=0.3, form=np.exp)


def integers(*shape: int, below: int, least: int = 0, dtype: str = "int32") -> Input:
    return Input(shape, dtype, below - least, least)


def ascending(spec: Input) -> Input:
    return replace(spec, form=np.sort)


def constant(value: float, dtype: str = "int32") -> Input:
    return Input((), dtype, spread=0, mean=value)


def seed() -> Input:
    return constant(7, "uint32")


def _plus_identity(x: np.ndarray) -> np.ndarray:
    return x + np.eye(*x.shape[-2:], dtype=x.dtype)


def _symmetric_plus_identity(x: np.ndarray) -> np.ndarray:
    return _plus_identity((x + x.swapaxes(-1, -2)) / 2)


def _pivoting(x: np.ndarray) -> np.ndarray:
    return _plus_identity(x)[..., np.random.default_rng(0).permutation(x.shape[-2]), :]


def invertible(*shape: int, dtype: str = "float32") -> Input:
    """Matrices with singular values near 1, whose rows are shuffled so that a solver must pivot."""
    return Input(shape, dtype, 0.15 * shape[-2] ** -0.5, form=_pivoting)


def positive_definite(*shape: int, dtype: str = "float32") -> Input:
    return Input(shape, dtype, 0.2 * shape[-1] ** -0.5, form=_symmetric_plus_identity)


def _on_a_lattice(jitter: np.ndarray) -> np.ndarray:
    side = lattice_side(len(jitter))
    return jitter + np.stack(np.unravel_index(np.arange(len(jitter)), (side,) * 3), axis=-1)


def lattice_side(count: int) -> int:
    return int(np.ceil(np.cbrt(count)))


def particles(count: int, dtype: str = "float32") -> Input:
    """Positions near the points of a cubic lattice of spacing 1, so that no two are close."""
    return Input((count, 3), dtype, 0.03, form=_on_a_lattice)
