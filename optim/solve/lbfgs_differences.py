"""L-BFGS on finite differences, which allows for their error before it claims success."""

import math

import numpy as np

from .differences import DifferenceObjective
from .lbfgs import QuasiNewton
from .line_search import Failure
from .result import Stop
from .sensitivity import PROBE_LENGTH, Sample, Sensitivity, held

# The bias of forward differences matters once a step is within this factor of theirs.
_BIASED_STEPS = 1e2
_FORWARD_TRIALS = 10  # a longer search is more likely misled by the differences than hard
# A probe is this many difference steps long, to stand clear of their error, but still local.
_STEPS_TO_A_PROBE, _LONGEST_PROBE = 10.0, 0.03


class DifferenceQuasiNewton(QuasiNewton):
    objective: DifferenceObjective
    attainable = 1e-3  # values locate a minimum only to the root of their precision
    complete_size = 12  # a direction costs an evaluation for each variable

    def start(self) -> None:
        self._central_trials, self.trials = self.trials, min(self.trials, _FORWARD_TRIALS)
        self._doubted = math.inf  # the gradient at which a probe last denied success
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
            if not (is_biased or objective.is_drowned or self.gradient_norm == 0):
                return
            self._refine()
        elif objective.noise_is_stale(self.smooth_value or 0.0):
            self._refine()
        if not (abs(self.slopes) <= self._errors).all():
            super().check_optimality()
        elif self.gradient_norm < self._doubted:
            self._doubted = self.gradient_norm / 2
            if self.quick_probe().is_within(self.attainable):
                raise self.converged()

    def after_failed_search(self, failure: Failure) -> None:
        if self.objective.is_central or failure == "unbounded":
            super().after_failed_search(failure)
        else:
            self.forget_iterates()
            self._refine()

    def recover(self, failure: Failure) -> None:
        self._refine()
        super().recover("precision" if failure == "bad_gradient" else failure)

    def check_rounding(self) -> None:
        """The errors of the differences are larger, and `check_optimality` has tested those."""

    def is_at_infimum(self) -> bool:
        return False  # differences cannot show a slope that leaves the value as it is

    def probe(self, sizes: np.ndarray, directions: int, central: bool = False) -> Sensitivity:
        """Each slope is taken at its worst, so that one lost in the noise does not pass as zero."""
        objective, x = self.objective, self.x
        signs = np.where(self.slopes, np.sign(self.slopes), (-1.0) ** np.arange(len(x)))
        slopes = np.where(held(objective, x, self.slopes), 0.0, self.slopes + signs * self._errors)
        steps = np.where(self._errors, objective.steps, 0.0) / self.sizes()
        length = min(max(_STEPS_TO_A_PROBE * steps.max(), PROBE_LENGTH), _LONGEST_PROBE)
        with objective.probing(PROBE_LENGTH * sizes):
            centre = Sample(x, *objective.evaluate(x))
            probe = Sensitivity(objective, centre, slopes, sizes, directions, central, length)
        probe.value_noise = objective.noise  # its own estimate needs exact gradients
        return probe

    def converged(self) -> Stop:
        is_free = ~held(self.objective, self.x, self.slopes)
        if self.smooth_value and is_free.all() and not self._errors.any():
            return Stop(
                "stalled",
                "The objective has the same value at every point tried. If it is not constant, "
                "remove any large constant from it, or pass its gradient.",
            )
        return super().converged()
