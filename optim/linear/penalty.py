"""The penalty of a linear fit."""

import math
from dataclasses import dataclass

import numpy as np

from optim_kernels.core.vectors import dot
from optim_kernels.linear import duals


@dataclass(frozen=True)
class ElasticNet:
    """`l1 * |w|_1 + l2 * |w|² / 2`. With both at 0 there is no penalty."""

    l1: float = 0.0
    l2: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.l1 or self.l2)

    def add_to(self, x: np.ndarray, gradient: np.ndarray, penalised: int) -> tuple[float, float]:
        """Add the ridge's slopes. Returns the penalty, and the largest slope that descent can use.

        The penalty is infinite if the gradient is not finite.
        """
        return duals.add_elastic_net(x, gradient, penalised, self.l1, self.l2)

    def duality_gap(
        self, w: np.ndarray, slopes: np.ndarray, loss: float, row_gap: float, rounding: np.ndarray
    ) -> float:
        """The whole gap between the weights `w` and the rows' slopes `a`, or a multiple of those.

        `slopes` is `X' a + l2 w`, known to within `rounding`. `loss` and `row_gap` are the sums of
        the rows' losses and Fenchel-Young gaps.
        """
        gap, surplus, product, largest = duals.elastic_net_gaps(
            w, slopes, rounding, self.l1, self.l2
        )
        # Without a ridge, X' a must lie within l1. Since a loss is convex and at least 0, scaling
        # `a` to fit keeps at least that share of the dual objective.
        share = self.l1 / largest if largest > self.l1 else 1.0
        scaled = (1 - share) * (abs(loss) + product) + share * row_gap + surplus
        gaps = [each for each in (row_gap + gap, scaled) if not math.isnan(each)]
        return max(min(gaps, default=math.inf), 0.0)

    def gap_of_slopes(self, slopes: np.ndarray, objective: float) -> float:
        """About what a step adds to the gap by leaving these least slopes."""
        scaled = abs(slopes).max() / self.l1 * objective if self.l1 else math.inf
        return min(scaled, dot(slopes, slopes) / (2 * self.l2) if self.l2 else math.inf)
