"""Descent with a line search. A subclass chooses the direction."""

import math
from abc import abstractmethod

import numpy as np

from optim.runtime import threads
from optim_kernels import search as kernels

from .line_search import Failure, Trial, search
from .loop import Method
from .objective import Objective
from .result import Stop

# How much of the objective's value may be rounding: in float64, and where float32 is inside it.
_FINE_NOISE, _COARSE_NOISE = 1e-11, 1e-6
_SHARED_SIZE = 100_000  # variables

_FAILURES = {
    "nonfinite": (
        "nonfinite",
        "The objective or its gradient is NaN or infinite wherever the search went next; the last "
        "finite point is kept. Check the function there, or add bounds.",
    ),
    "unbounded": (
        "diverged",
        "Diverged: the objective seems to fall without end. Check the gradient's sign, or add a "
        "penalty or bounds.",
    ),
    "bad_gradient": (
        "bad_gradient",
        "The objective rises where its gradient says that it falls. Check the gradient, its sign "
        "first, against finite differences.",
    ),
}


class Descent(Method):
    """After a step, `old_x` and `old_g` hold the point before it, until the next one is tried."""

    flatness = 0.9
    trials = 50
    keeps_orthant = True  # whether the search stops each variable at zero, under an L1 term

    def __init__(self, objective: Objective, x: np.ndarray, tolerance: float) -> None:
        super().__init__(objective, x, tolerance)
        size = len(x)
        self.g, self.old_x, self.old_g, self.direction = (np.zeros(size) for _ in range(4))
        self.steepest = np.zeros(size) if objective.is_constrained else self.g
        self.curvature = math.nan  # the last step times the change in gradient, over its slope
        self.length = math.nan  # of the last step, in units of the direction
        self._team = threads.team() if size >= _SHARED_SIZE else 0
        self._sums = np.empty((size // kernels.BLOCK + 1, kernels.MEASURES))
        self._smooth: float | None = None
        self._noise = _FINE_NOISE
        self._fallen = self._fallen_lately = 0.0
        self._idle, self._least_gradient = 0, math.inf

    @abstractmethod
    def aim(self, iteration: int) -> float:
        """Fill `direction`, and return the step length to try first."""

    def restart(self) -> bool:
        """Drop whatever may have spoiled the direction. False if there is nothing to drop."""
        return False

    def retry(self) -> None:
        """Get ready to aim again from the same point."""

    def start(self) -> None:
        if not math.isfinite(self._attempt(0.0)[2]):
            raise self.bad_start()
        self._accept()
        self.first_gradient_norm = self.gradient_norm

    def iterate(self, iteration: int) -> None:
        while True:
            scale = self._fallen if self._smooth is None else abs(self.value)
            noise = self._noise * scale
            failure = search(self._attempt, self.aim(iteration), noise, self.flatness, self.trials)
            if failure is None:
                break
            self.curvature = math.nan
            if failure == "precision" and self._noise == _FINE_NOISE and self._smooth is not None:
                self._noise = _COARSE_NOISE
            elif failure == "unbounded" or not self.restart():
                raise self.failed(failure)
            self.retry()
        fall = self._accept()
        # Slopes can lead on for ever in rounding noise, so something must keep improving.
        self._fallen_lately += fall
        if self._fallen_lately > 1e-15 * scale or self.gradient_norm < self._least_gradient:
            if self.gradient_norm < self._least_gradient:
                self._least_gradient = 0.99 * self.gradient_norm
            self._idle, self._fallen_lately = 0, 0.0
        else:
            self._idle += 1
            if self._idle > 20 + iteration // 10:
                raise self.failed("precision")

    def _attempt(self, length: float) -> Trial:
        """Evaluate a trial point, which is left in `old_x`."""
        objective, x, trial = self.objective, self.x, self.old_x
        kernels.move(x, self.direction, length, trial, self._team)
        self.length, projected = length, False
        if not self.keeps_orthant:
            projected = length >= 1  # a proximal step ends at the kinks of its model
        elif objective.is_constrained and length:
            projected = kernels.project(x, self.steepest, trial, objective.constraints)
        smooth, gradient = objective.evaluate(trial)
        first, last, step, size, peak = kernels.measure(
            x, self.g, trial, gradient, self.old_g, self._sums, self._team
        )
        l1_term = l1_change = 0.0
        if objective.is_constrained and (l1 := objective.penalty.l1):
            end = objective.penalised
            l1_term, l1_change = (
                l1 * part for part in kernels.absolute_change(x[:end], trial[:end])
            )
            first, last = first + l1_change, last + l1_change
        self._trial = smooth, l1_term, first, last, step, size, peak
        if not math.isfinite(last + peak + (smooth or 0.0)):
            return math.nan, first, math.nan, projected
        if smooth is None or self._smooth is None:
            return None, first, last, projected
        return smooth - self._smooth + l1_change, first, last, projected

    def _accept(self) -> float:
        """Move to the trial point. Returns how far the slopes say that the objective fell."""
        smooth, l1_term, first, last, self.step_norm, self.weight_norm, peak = self._trial
        self.x, self.old_x, self.g, self.old_g = self.old_x, self.x, self.old_g, self.g
        self._smooth, self.value = smooth, math.nan if smooth is None else smooth + l1_term
        if self.objective.is_constrained:
            peak = kernels.pseudo_gradient(
                self.x, self.g, self.steepest, self.objective.constraints
            )
        else:
            self.steepest = self.g
        self.gradient_norm = peak
        self.curvature = 1 - last / first if first else math.nan
        fall = -(first + last) / 2 if first + last < 0 else 0.0
        self._fallen += fall
        return fall

    def failed(self, failure: Failure) -> Stop:
        gradient = self.gradient_norm
        if failure != "precision" and not (
            failure == "bad_gradient" and gradient <= self.tolerance
        ):
            return Stop(*_FAILURES[failure])  # type: ignore[arg-type]
        # No step is left to take. Where the objective's scale is large, so is its least gradient.
        relative = min(self.tolerance, 1e-10) * self.first_gradient_norm
        if gradient <= max(self.tolerance, relative):
            message = f"Converged to the limit of precision, with a gradient of {gradient:.2g}."
            return Stop("optimal", message, True)
        return Stop(
            "stalled",
            f"Stalled at the limit of precision, with a gradient of {gradient:.2g}. If that is not "
            "small enough, scale the variables and check that the gradient is exact and smooth.",
        )
