"""Minimising a quadratic with an L1 term, from its matrix."""

import functools
from typing import NamedTuple

import numpy as np

from optim_kernels.core.vectors import dot
from optim_kernels.linear import active_set

from ..certificate import Support
from ..factor import Factor, Linear, restricted

_MOST_ROUNDS = 100  # of choosing signs and solving for them; a few are usual
_SIGN_SWEEPS = 20  # of coordinate descent in a round
_SMALL_GAIN = 1e-3  # of the decrease so far
# Along dependent columns only the L1 term has a slope, and the step must reach its kink.
_SLIDING_PIVOT = 1e-13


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
    support: Support | None = None
    relaxed: np.ndarray | None = None  # the minimum if the weights could cross zero freely

    def within(self, others: np.ndarray, chosen: np.ndarray) -> "Minimum":
        """As the variables `chosen` among `others`, which stay as they are."""
        x, relaxed, support = others.copy(), None, None
        x[chosen] = self.x
        if self.relaxed is not None:
            relaxed = others.copy()
            relaxed[chosen] = self.relaxed
        if self.support is not None:
            support = self.support._replace(variables=chosen[self.support.variables])
        return Minimum(x, self.decrease, support, relaxed)


def by_matrix(
    H: np.ndarray,
    times: Linear,
    lasso: Lasso,
    goal: float,
    checks_null: bool = True,
    is_objective: bool = False,
) -> Minimum:
    """Coordinate descent finds the signs, and a factorisation the values.

    `times` multiplies by H without its rounding. Columns that look dependent nearly always are, so
    unless `checks_null`, that is only tested for a step within `goal`. A model that
    `is_objective` itself is worth solving to the end.
    """
    x, slopes, l1 = lasso.start.copy(), lasso.slopes.copy(), lasso.l1
    decrease, signs = 0.0, None
    for _ in range(_MOST_ROUNDS):
        active_set.descend_matrix(H, slopes, x, l1, _SIGN_SWEEPS)
        (free,) = ((x != 0) | (l1 == 0)).nonzero()
        rows, old = H[free], x[free]
        factor = Factor(rows[:, free], restricted(times, free, len(x)), _SLIDING_PIVOT, checks_null)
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
        if not checks_null and decrease <= goal and factor.rank < len(free):
            checks_null = True
            continue
        if not ((abs(slopes) > l1) & (x == 0)).any():
            break
        # Near the end a small gain does not do, as the proof needs every slope to be within l1.
        if decrease > goal and not is_objective and decrease - before <= _SMALL_GAIN * decrease:
            break
        earlier, signs = signs, np.sign(x)
        if earlier is not None and (earlier == signs).all():
            break

    if decrease > goal:  # then there will be no proof to need a support
        return Minimum(x, decrease)
    if factor.rank == len(free) and not factor.is_refined:  # it has left out the new zeros itself
        return Minimum(x, decrease, Support(free, (l1 * np.sign(x))[free], lambda: factor))
    (free,) = ((x != 0) | (l1 == 0)).nonzero()
    anew = functools.cache(lambda: Factor(H[free][:, free], restricted(times, free, len(x))))
    return Minimum(x, decrease, Support(free, (l1 * np.sign(x))[free], anew))
