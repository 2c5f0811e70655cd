"""When a method that sees only gradients has converged.

A small gradient proves nothing, since a small factor on the objective makes any gradient small. Nor
does one that is small beside the first, which a far start or one stiff variable makes huge. So
besides the tolerance on the slopes, success needs evidence that `x` is near a stationary point,
which uses only ratios of slopes to their changes nearby. Either of two kinds will do:

- The gradient, divided by the least curvature in any direction, is a short distance.
- Where there is no least curvature, as when some direction is flat: the slopes are far smaller, or
  down to rounding, and a Newton step from them is short.
"""

import math
from typing import NamedTuple

import numpy as np

from .curvature import Operator, least_curvature
from .loop import Method
from .objective import Objective
from .result import Stop
from .sensitivity import Sample, Sensitivity, active_set, hessian_at, slope_rounding

# The distance asked for is the tolerance, down to this. More digits of `x` cost iterations and no
# longer show in the objective, so only a tolerance that is smaller by the margin asks for them.
_FINE_DISTANCE, _FINE_MARGIN = 1e-5, 1e3
_LOCAL = 3e-3  # the relative distance over which a measured curvature is taken to hold
# With a flat direction there is no least curvature, and a soft one can show only in the gradient.
# So each slope must be this much smaller than the distance requires.
_FLAT_MARGIN = 1e-3
_PRODUCT_LENGTH = 1e-5  # the relative move for a product, good to 1% on float32
# A test may take this many products with the Hessian, and one more for each iteration of the run.
_LEAST_PRODUCTS = 20
_PRODUCTS_TO_A_VARIABLE = 3  # at most. In exact arithmetic one would do.
# A relative step or distance below this is taken for rounding, as amplified by a long sum.
NEGLIGIBLE = 1e-11
_DIRECTIONS = 8  # to probe for the response of each slope, which they give to about a quarter
# Each round halves the digits by which the units are off. They need only be right to a factor.
_EQUILIBRATION_ROUNDS, _EQUILIBRATION_DIRECTIONS, _EQUILIBRATED = 8, 4, 10.0
# After a probe that proved nothing, the gradient must fall by this factor before the next.
FALL_BETWEEN_PROBES = 10.0
_FALL_BETWEEN_BOUNDS = 100.0  # likewise for measuring the least curvature, which costs more


class _Bound(NamedTuple):
    """Near `x`, the relative distance from the minimum is at most `factor` times the gradient."""

    x: np.ndarray
    factor: float


class GradientMethod(Method):
    """A subclass keeps `g` and `slopes` current, and calls `observe` after each move."""

    objective: Objective
    g: np.ndarray  # the gradient of all but the L1 term
    slopes: np.ndarray  # the pseudo-gradient: the slopes that descent can use
    # How near a stationary point, relatively, the probes must put `x`. A gradient that is computed
    # in float32 can get there.
    attainable_distance = 1e-4

    def __init__(self, objective: Objective, x: np.ndarray, tolerance: float) -> None:
        super().__init__(objective, x, tolerance)
        self.smooth_value: float | None = None
        self.first_slopes = np.empty(0)
        # A variable near zero is measured against this size: 1, unless all have always been less.
        self.least_size = 0.0
        self._iteration = 0
        self._bound: _Bound | None = None
        # The gradients at which to measure the curvature, the responses and the rounding again.
        self._bound_below = self._probe_below = self._measure_below = math.inf
        self._rounding, self._rounding_level = np.zeros(1), 0.0  # in each slope, and the most

    def observe(self) -> None:
        """Take in a new iterate."""
        self._iteration += 1
        if self.least_size < 1:
            self.least_size = min(max(self.least_size, self.weight_norm), 1.0)

    def check_optimality(self) -> None:
        norm = self.gradient_norm
        if norm == 0:
            raise Stop(
                "optimal", "Converged: the gradient is zero to the limit of precision.", True
            )
        if norm <= self.tolerance and self.is_near_minimum(self.wanted_distance()):
            raise self.converged()
        is_still = self.step_norm <= NEGLIGIBLE * max(self.weight_norm, self.least_size)
        if is_still or norm <= self._rounding_level:
            self.check_rounding()

    def wanted_distance(self) -> float:
        return max(self.tolerance, min(_FINE_DISTANCE, _FINE_MARGIN * self.tolerance))

    def is_near_minimum(self, distance: float) -> bool:
        """Whether the Newton step is within this relative distance.

        A measurement that falls short is kept, to tell when the gradient has fallen enough.
        """
        slopes, bound = self.worst_slopes(), self._bound
        norm = float(abs(slopes).max())
        is_known = bound is not None and (abs(self.x - bound.x) <= _LOCAL * self.sizes()).all()
        if bound is not None and is_known and bound.factor * norm <= distance:
            return True
        if not norm < self._bound_below:
            return False
        is_first, self._bound_below = self._bound_below == math.inf, norm / _FALL_BETWEEN_BOUNDS
        step = float((abs(self.inverse_hessian(slopes)) / self.sizes()).max())
        if not is_first and step <= _FLAT_MARGIN * distance:
            probe = self.probe(self.sizes(), _DIRECTIONS)
            is_deep = probe.distances.max() <= _FLAT_MARGIN * distance
            return bool(is_deep) and probe.is_within(distance, self.products())
        if is_known or not step:
            return False
        is_free, floor = (
            ~active_set(self.objective, self.x, self.slopes),
            step / max(_LOCAL, distance),
        )
        curvature = least_curvature(
            self.hessian(), self.inverse_hessian, is_free, floor, self.products()
        )
        if not curvature > 0:
            return False
        self._bound = _Bound(self.x.copy(), step / curvature / norm)
        return step / curvature <= distance

    def worst_slopes(self) -> np.ndarray:
        """The slopes, at the largest that their errors allow."""
        return self.slopes

    def hessian(self) -> Operator:
        return hessian_at(self.objective, self._sample(), self.sizes(), _PRODUCT_LENGTH)

    def inverse_hessian(self, vector: np.ndarray) -> np.ndarray:
        """The method's own estimate, up to a factor, which makes the measurement shorter."""
        return vector

    def check_rounding(self) -> None:
        """Raise Stop if every slope is down to its rounding or the tolerance, and probes agree."""
        norm = self.gradient_norm
        if not self.tolerance:
            return
        if self.tolerance < norm < self._measure_below:
            self._measure_below = norm / FALL_BETWEEN_PROBES
            self._rounding = slope_rounding(self.objective, self._sample())
            self._rounding_level = float(self._rounding.max())
        is_small = (abs(self.slopes) <= np.maximum(self._rounding, self.tolerance)).all()
        if is_small and norm < self._probe_below:
            self._probe_below = norm / FALL_BETWEEN_PROBES
            probe = self.probe(self.sizes(), _DIRECTIONS)
            is_negligible = probe.distances.max() <= min(self.tolerance, NEGLIGIBLE)
            if is_negligible and probe.is_within(self.attainable_distance, self.products()):
                raise self.converged()

    def _sample(self) -> Sample:
        return Sample(self.x, self.smooth_value, self.g)

    def sizes(self) -> np.ndarray:
        return np.maximum(abs(self.x), self.least_size or 1.0)

    def products(self) -> int:
        """How many products with the Hessian a test may take."""
        return min(_LEAST_PRODUCTS + self._iteration, _PRODUCTS_TO_A_VARIABLE * len(self.x))

    def careful_probe(self, sizes: np.ndarray) -> Sensitivity:
        return self.probe(sizes, _DIRECTIONS, central=True)

    def is_near_stationary(self, distance: float) -> bool:
        """Whether a relative move of `distance` accounts for the slopes."""
        return self.careful_probe(self.sizes()).is_within(distance, self.products())

    def probe(self, sizes: np.ndarray, directions: int, central: bool = False) -> Sensitivity:
        return Sensitivity(self.objective, self._sample(), self.slopes, sizes, directions, central)

    def probe_each_variable(self) -> Sensitivity:
        """Probe each variable at its own size, however small, where that accounts for its slope.

        The others may be small only because they have yet to move, so they get a size of 1.
        """
        sizes = abs(self.x)
        probe = self.careful_probe(sizes)
        too_small = (probe.distances > self.attainable_distance) & (sizes < 1)
        if too_small.any():
            return self.careful_probe(np.where(too_small, 1.0, sizes))
        return probe

    def gradient_has_fallen(self, share: float) -> bool:
        if super().gradient_has_fallen(share):
            # That may be the work of one stiff variable, so compare them in like units too.
            scales = self.equilibrate()
            now, first = (abs(scales * part).max() for part in (self.slopes, self.first_slopes))
            if now <= math.sqrt(share) * first:
                return True
        return self.is_near_stationary(share)

    def equilibrate(self) -> np.ndarray:
        """Units in which the variables are equally stiff, by Ruiz's iteration on the probes."""
        scales = np.ones(len(self.x))
        for _ in range(_EQUILIBRATION_ROUNDS):
            sizes = scales * (abs(self.x / scales).max() or 1.0)
            earlier, scales = scales, self.probe(sizes, _EQUILIBRATION_DIRECTIONS).scales()
            if np.ptp(np.log(scales / earlier)) <= math.log(_EQUILIBRATED):
                break
        return scales

    def converged(self) -> Stop:
        norm = self.gradient_norm
        if norm <= self.tolerance:
            message = f"Converged: the gradient is {norm:.2g}, within the tolerance."
        else:
            message = f"Converged to the limit of precision, with a gradient of {norm:.2g}."
        return Stop("optimal", message, True)
