"""Least squares for a few unknowns. SciPy would add 100 MB to a robot for this one function."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_STEP = 1e-6
_MAX_ROUNDS = 40


class Fit(NamedTuple):
    """`covariance` holds if each residual was divided by its standard deviation."""

    values: Array
    cost: float  # the sum of squares
    covariance: Array
    slopes: Array  # of each residual, by each unknown


def least_squares(residuals: Callable[[Array], Array], start: Sequence[float], enough: float = 1e-6) -> Fit:
    """Levenberg-Marquardt, until a round gains less than the share `enough` of the cost.

    The unknowns should be of about unit size, as metres and radians are.
    """
    values, damping, unit = np.array(start, dtype=float), 1e-3, np.eye(len(start))
    errors = residuals(values)
    for _ in range(_MAX_ROUNDS):
        slopes = np.stack([(residuals(values + _STEP * axis) - errors) / _STEP for axis in unit], axis=1)
        normal, cost = slopes.T @ slopes + 1e-9 * unit, errors @ errors
        while damping < 1e6:
            tried = values - np.linalg.solve(normal + damping * np.diag(np.diag(normal)), slopes.T @ errors)
            left = residuals(tried)
            if left @ left < cost:
                values, errors, damping = tried, left, damping / 10
                break
            damping *= 10
        if cost - errors @ errors <= enough * cost:
            break
    return Fit(values, float(errors @ errors), np.asarray(np.linalg.inv(normal), dtype=float), slopes)
