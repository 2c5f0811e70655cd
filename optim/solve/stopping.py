"""When a method that sees only gradients has converged.

A small gradient proves nothing, since a small factor on the objective makes any gradient small. Nor
does one that is small beside the first, which a far start or one stiff variable makes huge. So
besides the tolerance on the slopes, success needs evidence that `x` is near a stationary point, and
that evidence uses only ratios of a slope to the same slope nearby. It has two parts:

- The iterates have stayed in a small box while every slope fell many times over. Where the slopes
  are down to rounding, and cannot fall, this is waived.
- Probes of the gradient around `x` show that a short move accounts for what is left of the slopes.
"""

import math

import numpy as np

from optim_kernels.search import track_slopes

from .loop import Method
from .objective import Objective
from .result import Stop
from .sensitivity import Sample, Sensitivity, slope_rounding

_FINE_DISTANCE = 1e-5
# A relative step or distance below this is taken for rounding, as amplified by a long sum.
NEGLIGIBLE = 1e-11
# The directions to probe, past `complete_size` variables. They can tell one fewer stiff
# combinations of variables from the rest. A last verdict takes the most; before that, a run earns
# one for so many iterations.
_LEAST_DIRECTIONS, _MOST_DIRECTIONS, _ITERATIONS_TO_A_DIRECTION = 2, 10, 10
# Where probes are incomplete, the tolerance on the slopes guards the other directions. It cannot if
# every response is below this, and the run then goes on until the slopes are rounding.
_SMALL_RESPONSE = 1e-3
# Each round halves the digits by which the units are off. They need only be right to a factor.
_EQUILIBRATION_ROUNDS, _EQUILIBRATION_DIRECTIONS, _EQUILIBRATED = 8, 4, 10.0
# After a probe that proved nothing, the gradient must fall by this factor before the next.
FALL_BETWEEN_PROBES = 10.0


def _share(tolerance: float) -> float:
    """The size of the box, and the fall within it. Their product is the distance left.

    That equals the tolerance down to `_FINE_DISTANCE`. Below, it follows the root of the tolerance:
    more digits of `x` cost iterations and no longer show in the objective.
    """
    return max(tolerance**0.5, (_FINE_DISTANCE * tolerance) ** 0.25)


class Neighbourhood:
    """A box that the latest iterates have stayed in, and the peak of each slope within it.

    If `x` moves by at most a share of its size while the gradient falls to that share of its peak,
    then about that share squared of its size is left to go.
    """

    def __init__(self, x: np.ndarray, slopes: np.ndarray, gradient_norm: float) -> None:
        self.centre, self.peaks, self.highest_peak = x.copy(), abs(slopes), gradient_norm
        self.tolerance = math.nan  # for which the streak was counted
        self.streak = 0  # iterates in a row at which the gradient has fallen enough
        self.every_slope_fell = self.includes_rounding = False


class GradientMethod(Method):
    """A subclass keeps `g` and `slopes` current, and calls `observe` after each move."""

    g: np.ndarray  # the gradient of all but the L1 term
    slopes: np.ndarray  # the pseudo-gradient: the slopes that descent can use
    # How near a stationary point, relatively, the probes must put `x`. A gradient that is computed
    # in float32 can get there.
    attainable = 1e-4
    complete_size = 64  # variables, up to which every direction is probed

    def __init__(self, objective: Objective, x: np.ndarray, tolerance: float) -> None:
        super().__init__(objective, x, tolerance)
        self.smooth_value: float | None = None
        self.first_slopes = np.empty(0)
        # A variable near zero is measured against this size: 1, unless all have always been less.
        self.least_size = 0.0
        self._neighbourhood: Neighbourhood | None = None
        self._iteration = 0
        self._probe_below = self._measure_below = math.inf  # gradients, for the next try
        self._rounding, self._rounding_level = np.zeros(1), 0.0  # in each slope, and the most
        self._needs_rounding = False
        self._is_moving, self._reach, self._root_size = False, _share(tolerance), math.sqrt(len(x))

    def confirmations(self) -> int:
        """For how many iterates in a row the slopes must stay down.

        A shallow valley shows only some steps after its steep sides have been descended, and on an
        ill-conditioned problem the gradient has dips, which last longer the longer the run.
        """
        return 2 + self._iteration // 20

    def observe(self) -> None:
        """Take in a new iterate."""
        self._iteration += 1
        if self.least_size < 1:
            self.least_size = min(max(self.least_size, self.weight_norm), 1.0)
        self._is_moving = self.step_norm > self._reach * (self.weight_norm + self._root_size)
        if self._is_moving:  # a quick test, which spares most iterations the rest
            self._neighbourhood = None
            return
        share = _share(self.tolerance)
        near, inside, ratio = self._neighbourhood, False, 1.0
        if near is not None:
            inside, ratio = track_slopes(
                self.x, self.slopes, near.centre, near.peaks, share, self.least_size
            )
        if near is None or not inside:
            self._neighbourhood = Neighbourhood(self.x, self.slopes, self.gradient_norm)
            return
        if near.tolerance != self.tolerance:
            near.tolerance, near.streak = self.tolerance, 0
        near.highest_peak = max(near.highest_peak, self.gradient_norm)
        near.streak = near.streak + 1 if self.gradient_norm <= share * near.highest_peak else 0
        # Single slopes are erratic, so less is asked of them. A hidden one does not fall at all.
        slope_share = math.sqrt(share)
        near.every_slope_fell = ratio <= slope_share
        lags = near.streak > self.confirmations() and not near.every_slope_fell
        if lags and self.gradient_norm <= self.tolerance and not near.includes_rounding:
            # A slope that was down to rounding before the box was entered cannot fall any more.
            near.includes_rounding = True
            rounding = NEGLIGIBLE * self.quick_probe().response
            np.maximum(near.peaks, rounding / slope_share, out=near.peaks)

    def forget_iterates(self) -> None:
        self._neighbourhood = None

    def check_optimality(self) -> None:
        if self._is_moving and self.gradient_norm:
            return
        norm, near = self.gradient_norm, self._neighbourhood
        if norm == 0:
            raise Stop(
                "optimal", "Converged: the gradient is zero to the limit of precision.", True
            )
        if norm <= self.tolerance and near is not None:
            has_fallen = near.tolerance == self.tolerance and near.every_slope_fell
            if has_fallen and near.streak >= self.confirmations() and not self._needs_rounding:
                probe = self.quick_probe()
                is_small = probe.response.max() < _SMALL_RESPONSE
                self._needs_rounding = is_small and not probe.is_complete
                distance = max(self.tolerance, self.attainable)
                if not self._needs_rounding and probe.is_within(distance):
                    raise self.converged()
                self.forget_iterates()
        is_still = self.step_norm <= NEGLIGIBLE * max(self.weight_norm, self.least_size)
        starts_flat = norm <= self.tolerance and math.isnan(self.step_norm)
        if is_still or norm <= self._rounding_level or (starts_flat and self._may_be_rounding()):
            self.check_rounding()

    def _may_be_rounding(self) -> bool:
        """A glance along one direction, which spares a small objective the full probe."""
        response = self.probe(self.sizes(), 1).response
        return bool(self.gradient_norm <= self.attainable * response.max())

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
            probe = self.quick_probe()
            is_negligible = probe.distances.max() <= min(self.tolerance, NEGLIGIBLE)
            if is_negligible and probe.is_within(self.attainable):
                raise self.converged()

    def _sample(self) -> Sample:
        return Sample(self.x, self.smooth_value, self.g)

    def sizes(self) -> np.ndarray:
        return np.maximum(abs(self.x), self.least_size or 1.0)

    def quick_probe(self) -> Sensitivity:
        earned = _LEAST_DIRECTIONS + self._iteration // _ITERATIONS_TO_A_DIRECTION
        return self.probe(self.sizes(), self._directions(min(earned, _MOST_DIRECTIONS)))

    def _directions(self, otherwise: int) -> int:
        return len(self.x) if len(self.x) <= self.complete_size else otherwise

    def careful_probe(self, sizes: np.ndarray) -> Sensitivity:
        directions = self._directions(_MOST_DIRECTIONS)
        return self.probe(sizes, directions, central=True)

    def is_near_stationary(self, distance: float) -> bool:
        """Whether a relative move of `distance` accounts for the slopes."""
        return self.careful_probe(self.sizes()).is_within(distance)

    def probe(self, sizes: np.ndarray, directions: int, central: bool = False) -> Sensitivity:
        return Sensitivity(self.objective, self._sample(), self.slopes, sizes, directions, central)

    def probe_each_variable(self) -> Sensitivity:
        """Probe each variable at its own size, however small, where that accounts for its slope.

        The others may be small only because they have yet to move, so they get a size of 1.
        """
        sizes = abs(self.x)
        probe = self.careful_probe(sizes)
        too_small = (probe.distances > self.attainable) & (sizes < 1)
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
