"""Minimising a quadratic with an L1 term, from its matrix."""

import functools
from typing import NamedTuple

import numpy as np

from optim_kernels.core.vectors import dot
from optim_kernels.linear import active_set

from ..factor import Correction, Factor, Linear, restricted

_MOST_ROUNDS = 100  # of choosing signs and solving for them; a few are usual
_SIGN_SWEEPS = 20  # of coordinate descent in a round
_SMALL_GAIN = 1e-3  # of the decrease so far
# Along dependent columns only the L1 term has a slope, and the step must reach its kink.
_NULL_PIVOT = 1e-13


class Lasso(NamedTuple):
    """All of the quadratic but its curvature."""

    start: np.ndarray
    slopes: np.ndarray
    l1: np.ndarray

    def decrease(self, x: np.ndarray, slopes: np.ndarray) -> float:
        """From the start to `x`, where the quadratic has these slopes."""
        return -dot(x - self.start, slopes + self.slopes) / 2 - self.l1_change(x)

    def l1_change(self, x: np.ndarray) -> float:
        return dot(self.l1, abs(x) - abs(self.start))

    def least_slopes(self, x: np.ndarray, slopes: np.ndarray) -> np.ndarray:
        """The subgradient that is nearest to zero."""
        return slopes + np.where(x == 0, np.clip(-slopes, -self.l1, self.l1), self.l1 * np.sign(x))


class Minimum(NamedTuple):
    x: np.ndarray
    decrease: float
    correct: Correction | None = None  # as in a Step
    relaxed: np.ndarray | None = None  # the minimum if the weights could cross zero freely

    def within(self, others: np.ndarray, chosen: np.ndarray) -> "Minimum":
        """As the variables `chosen` among `others`, which stay as they are."""
        correct = self.correct

        def among(values: np.ndarray, rest: np.ndarray) -> np.ndarray:
            whole = rest.copy()
            whole[chosen] = values
            return whole

        return Minimum(
            among(self.x, others),
            self.decrease,
            correct and (lambda left, whole: among(correct(left[chosen], whole), 0 * others)),
            None if self.relaxed is None else among(self.relaxed, others),
        )


def by_matrix(
    H: np.ndarray, times: Linear, lasso: Lasso, goal: float, is_careful: bool = True
) -> Minimum:
    """Coordinate descent finds the signs, and a factorisation the values.

    `times` multiplies by H without its rounding. Columns that look dependent nearly always are, so
    unless `is_careful`, that is only checked for a step within `goal`.
    """
    x, slopes, l1 = lasso.start.copy(), lasso.slopes.copy(), lasso.l1
    decrease, signs = 0.0, None
    for _ in range(_MOST_ROUNDS):
        active_set.descend_matrix(H, slopes, x, l1, _SIGN_SWEEPS)
        (free,) = ((x != 0) | (l1 == 0)).nonzero()
        rows, old = H[free], x[free]
        factor = Factor(rows[:, free], restricted(times, free, len(x)), _NULL_PIVOT, is_careful)
        moved, scale = free[factor.order], factor.scale[factor.order]
        values = x[moved] / scale
        scaled = slopes[moved] * scale, l1[moved] * scale
        active_set.descend_support(factor.R, values, *scaled, np.empty(len(free)))
        x[moved] = values * scale
        if factor.is_refined:
            slopes = lasso.slopes + times(x - lasso.start)
        else:
            slopes += np.einsum("i,ij", x[free] - old, rows)
        before, decrease = decrease, lasso.decrease(x, slopes)
        if not is_careful and decrease <= goal and factor.rank < len(free):
            is_careful = True
            continue
        if not ((abs(slopes) > l1) & (x == 0)).any():
            break
        # Near the end a small gain does not do, as the proof needs every slope to be within l1.
        if decrease > goal and decrease - before <= _SMALL_GAIN * decrease:
            break
        earlier, signs = signs, np.sign(x)
        if earlier is not None and (earlier == signs).all():
            break

    @functools.cache
    def on_support() -> tuple[np.ndarray, Factor]:
        if (
            factor.rank == len(free) and not factor.is_refined
        ):  # it has left out the weights that went to zero
            return free, factor
        (support,) = ((x != 0) | (l1 == 0)).nonzero()
        return support, Factor(H[support][:, support], restricted(times, support, len(x)))

    def correct(left: np.ndarray, is_whole: bool) -> np.ndarray:
        (support, exact), step = on_support(), np.zeros(len(x))
        step[support] = exact.correction((left + l1 * np.sign(x))[support], is_whole)
        return step

    return Minimum(x, decrease, correct)
