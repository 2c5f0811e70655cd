"""L-BFGS on finite differences, which allows for their error before it claims success."""

import math

import numpy as np

from .curvature import Operator
from .differences import DifferenceObjective, FixedSteps
from .lbfgs import QuasiNewton
from .line_search import Failure
from .result import Stop
from .sensitivity import PROBE_LENGTH, Sample, Sensitivity, active_set, hessian_at

# The bias of forward differences matters once a step is within this factor of theirs.
_BIASED_STEPS = 1e2
_LEAST_DISTANCE = 1e-4  # to ask for, since each digit of `x` costs many evaluations
_FORWARD_TRIALS = 10  # a longer search is more likely misled by the differences than hard
# A probe is this many difference steps long, to stand clear of their error, but still local.
_STEPS_TO_A_PROBE, _LONGEST_PROBE = 10.0, 0.03
_FALL_BETWEEN_TESTS = 2.0  # of a gradient within its errors, which may never fall tenfold


class DifferenceQuasiNewton(QuasiNewton):
    objective: DifferenceObjective
    attainable_distance = 1e-3  # values locate a minimum only to the root of their precision

    def start(self) -> None:
        self._central_trials, self.trials = self.trials, min(self.trials, _FORWARD_TRIALS)
        self._test_below = math.inf  # the gradient at which to test for success again
        super().start()

    def _refine(self) -> None:
        """Take the gradient again, by central differences that suit the noise here."""
        objective, step_norm = self.objective, self.step_norm
        objective.refine(self.x, self.smooth_value or 0.0)
        self.value_noise, self.trials = objective.noise, self._central_trials
        self.refresh()
        self.step_norm = step_norm

    def _accept(self) -> None:
        self._errors = self.objective.errors
        super()._accept()

    def check_optimality(self) -> None:
        objective = self.objective
        if self.has_descended():
            objective.least_size = self.least_size
        if not objective.is_central:
            is_biased = self.step_norm <= _BIASED_STEPS * np.linalg.norm(objective.steps)
            is_flat = self.gradient_norm <= self.tolerance and self._step_is_short()
            if not (
                is_biased or is_flat or objective.is_lost_in_rounding or self.gradient_norm == 0
            ):
                return
            self._refine()
        elif objective.noise_is_stale(self.smooth_value or 0.0):
            self._refine()
        if not (abs(self.slopes) <= self._errors).all():
            super().check_optimality()
        elif self.gradient_norm < self._test_below:
            self._test_below = self.gradient_norm / _FALL_BETWEEN_TESTS
            distance = self.attainable_distance
            if self.is_near_minimum(distance) or self.is_near_stationary(distance):
                raise self.converged()

    def _step_is_short(self) -> bool:
        step = self.inverse_hessian(self.slopes) / self.sizes()
        return self.memory.count > 0 and abs(step).max() <= self.wanted_distance()

    def wanted_distance(self) -> float:
        return max(super().wanted_distance(), _LEAST_DISTANCE)

    def after_failed_search(self, failure: Failure) -> None:
        if self.objective.is_central or failure == "unbounded":
            super().after_failed_search(failure)
        else:
            self._refine()

    def recover(self, failure: Failure) -> None:
        self._refine()
        super().recover("precision" if failure == "bad_gradient" else failure)

    def check_rounding(self) -> None:
        """The errors of the differences are larger, and `check_optimality` has tested those."""

    def is_at_infimum(self) -> bool:
        return False  # differences cannot show a slope that leaves the value as it is

    def worst_slopes(self) -> np.ndarray:
        """So a slope that is lost in the noise does not pass as zero."""
        signs = np.where(self.slopes, np.sign(self.slopes), (-1.0) ** np.arange(len(self.x)))
        is_active = active_set(self.objective, self.x, self.slopes)
        return np.where(is_active, 0.0, self.slopes + signs * self._errors)

    def _probe_setting(self, sizes: np.ndarray) -> tuple[FixedSteps, Sample, float]:
        """What a probe evaluates, its centre, and a length that stands clear of the noise."""
        objective = FixedSteps(self.objective, PROBE_LENGTH * sizes)
        steps = np.where(self._errors, self.objective.steps, 0.0) / self.sizes()
        length = min(max(_STEPS_TO_A_PROBE * steps.max(), PROBE_LENGTH), _LONGEST_PROBE)
        return objective, Sample(self.x, *objective.evaluate(self.x)), length

    def hessian(self) -> Operator:
        objective, centre, length = self._probe_setting(self.sizes())
        return hessian_at(objective, centre, self.sizes(), length)

    def probe(self, sizes: np.ndarray, directions: int, central: bool = False) -> Sensitivity:
        objective, centre, length = self._probe_setting(sizes)
        slopes = self.worst_slopes()
        probe = Sensitivity(objective, centre, slopes, sizes, directions, central, length)
        probe.value_noise = self.objective.noise  # its own estimate needs exact gradients
        return probe

    def converged(self) -> Stop:
        is_free = ~active_set(self.objective, self.x, self.slopes)
        if self.smooth_value and is_free.all() and not self._errors.any():
            return Stop(
                "stalled",
                "The objective has the same value at every point tried. If it is not constant, "
                "remove any large constant from it, or pass its gradient.",
            )
        return super().converged()
