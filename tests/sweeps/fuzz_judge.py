"""Decides whether a program's results are right: no further from a float64 run than rounding explains."""

import functools

import jax.numpy as jnp
import numpy as np

from tests.reference import is_float, mismatches
from tests.sweeps.fuzz_float64 import Float64Run, widened
from tests.sweeps.fuzz_rounding import ShakenRun

_MOST_SHAKES = 60
_MARGIN = 3  # times the largest error of XLA and of the shaken runs
_MARGIN_OF_MANY = 1.5  # chance takes a few elements further than this, but not a quarter of them


def _distance(x, exact):
    """Infinite between unequal integers, and between a number and an infinity or NaN."""
    if not is_float(exact.dtype):
        return np.where(x == exact, 0, np.inf)
    with np.errstate(all="ignore"):
        distance = np.nan_to_num(abs(widened(x) - exact), nan=np.inf, posinf=np.inf)
        return np.where((widened(x) == exact) | (np.isnan(x) & np.isnan(exact)), 0, distance)


def _last_place(exact, dtype):
    """Since XLA:CPU flushes subnormals, all of them count as one place."""
    if not is_float(dtype):
        return 0
    info = jnp.finfo(dtype)
    least = float(info.smallest_subnormal if dtype == np.float16 else info.tiny)
    return float(info.eps) * np.nan_to_num(abs(exact), posinf=0) + least


class Judge:
    """Judges one call. Each stage runs only while some element is still in doubt, so right results cost little."""

    def __init__(self, traced, sizes, arguments, expected):
        self._traced, self._sizes, self._arguments = traced, sizes, arguments
        self.expected = expected  # from XLA:CPU
        self._shakes = 0

    @functools.cached_property
    def exact(self):
        return Float64Run(self._sizes)(self._traced, self._arguments)

    @functools.cached_property
    def _errors(self):
        """For each element, the largest error that a right run has shown so far."""
        return list(map(_distance, self.expected, self.exact))

    def fault(self, actual):
        """What is wrong with these results, if anything is."""
        types = [[(x.dtype.name, x.shape) for x in results] for results in (actual, self.expected)]
        if types[0] != types[1]:
            return f"the results are {types[0]}, not {types[1]}"
        for index, (x, expected) in enumerate(zip(actual, self.expected, strict=True)):
            wrong = mismatches(x, expected, ulps=2, signed_zeros=False)
            if wrong.any() and (wrong := self._unexplained(index, x, wrong)).any():
                at = tuple(np.argwhere(wrong)[0].tolist())
                return (
                    f"result {index} ({x.dtype.name}): {wrong.sum()} of {wrong.size} differ; at {list(at)} "
                    f"{widened(x)[at]:.9g}, where float64 gives {self.exact[index][at]:.9g} "
                    f"and XLA {widened(expected)[at]:.9g}"
                )
        return None

    def _unexplained(self, index, x, suspects):
        distance, slack = _distance(x, self.exact[index]), _last_place(self.exact[index], x.dtype)
        while True:
            wrong, far = (suspects & (distance > m * self._errors[index] + slack) for m in (_MARGIN, _MARGIN_OF_MANY))
            wrong = far if far.sum() > max(np.count_nonzero(x) / 4, 3) else wrong
            if not wrong.any() or self._shakes == _MOST_SHAKES:
                return wrong
            shaken = ShakenRun(self._sizes, self._shakes)(self._traced, self._arguments)
            self._errors = list(map(np.maximum, self._errors, map(_distance, shaken, self.exact)))
            self._shakes += 1
