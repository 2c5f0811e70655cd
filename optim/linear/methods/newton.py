"""Newton's method: minimise a quadratic model, search along the step, and stop on a proof."""

import math

import numpy as np

from optim.solve.loop import Method
from optim.solve.result import Stop
from optim_kernels.core.vectors import dot

from .. import verdicts
from ..certificate import Certificate, Step, certify, rounding_loss
from ..curvature import EPSILON, summing_error
from ..problem import Point, Problem
from .model import LastStep, Model
from .search import l1_change, search

_LEAST_TOLERANCE = 1e-12  # the sums over the rows are no more exact than this
_LEAST_DAMPING = 1e-12  # keeps a step along the flat parts of a loss finite
# As in Levenberg and Marquardt's method, and faster once only the proof is missing.
_AFTER_SHORT_STEP, _AFTER_FULL_STEP, _NEAR_THE_END = 4.0, 0.25, 0.01
_NEGLIGIBLE = 1e-4  # of the goal, even if the curvature has grown since
# An iteration makes progress if it sets a record by these shares. Near the limit of precision,
# slopes would lead on for ever.
_LOWER_VALUE, _LOWER_GRADIENT, _PATIENCE = 1e-12, 0.1, 12
_FAILED_SEARCH = 4  # idle iterations that it counts as


class Newton(Method):
    """Stops once the duality gap is within `tolerance` of the objective."""

    def __init__(self, problem: Problem, model: Model, x: np.ndarray, tolerance: float) -> None:
        super().__init__(problem, x, max(tolerance, _LEAST_TOLERANCE))
        self.problem, self._model = problem, model
        self.damping = 1.0
        self._last = LastStep()
        self._bound = Certificate(math.inf)
        self._rounding = 0.0
        self._verdict: Stop | None = None
        self._least_value = self._least_gradient = math.inf
        self._idle = 0
        self.summary: np.ndarray | None = None  # of the Hessian, near the last point

    @property
    def gap(self) -> float:
        """A bound on (objective - minimum) / objective. The minimum is at least 0."""
        value = abs(self.point.value)
        return min((self._bound.gap + self._rounding) / value, 1.0) if value else 0.0

    def _evaluate(self, x: np.ndarray) -> Point:
        return self.problem.evaluate(x, self.damping, self._model.forms_hessian)

    def _move_to(self, point: Point) -> None:
        step, total = point.x - self.x, self.problem.dataset.total_weight or 1.0
        self.step_norm, self.weight_norm = dot(step, step) ** 0.5, dot(point.x, point.x) ** 0.5
        self.value, self.gradient_norm = point.value / total, point.gradient_norm / total
        self.point, self.x = point, point.x

    def start(self) -> None:
        self._move_to(self._evaluate(self.x))
        if not math.isfinite(self.value):
            raise verdicts.overflow()
        self._first_value = self.point.value

    def check_optimality(self) -> None:
        if verdict := self._verdict:  # a kept exception would tie this frame's arrays to itself
            raise Stop(verdict.status, str(verdict), verdict.success)

    def iterate(self, iteration: int) -> None:
        step = self._model.minimise(self.point, self._goal, self._last)
        self._verdict = self._at_zero()
        if self._verdict is not None:
            self._move_to(self.point)
        elif self._certify(step, self._goal + max(step.decrease, 0.0)):
            self._take_last_step(step.direction)
            self._verdict = self._by_bound()
        else:
            self._search(step)
        if self._verdict is None and self._is_idle():
            self._verdict = self._stalled()

    def judge(self) -> Stop | None:
        """In place of a run: the verdict on the starting point, if a fit may end there."""
        self.damping = _LEAST_DAMPING
        self.start()
        if verdict := self._exact_fit():
            return verdict
        step = self._model.minimise(self.point, self._goal, self._last)
        return self._by_bound() if self._certify(step, self._goal) else None

    @property
    def _goal(self) -> float:
        return self.tolerance * abs(self.point.value)

    def _search(self, step: Step) -> None:
        self._adapt_damping(step)
        move = search(
            self.problem, self._evaluate, self.point, step.direction, not self._model.holds_back
        )
        if move is None:  # it is tried again, as the model may have a better way by then
            self._idle += _FAILED_SEARCH
            self._move_to(self.point)
            return
        decrease = step.decrease / abs(self.point.value) if self.point.value else math.inf
        self._last = self._last.followed_by(move.length, move.slope_left, decrease)
        rise = max(move.point.value - self.point.value, 0.0)
        self._bound = self._bound._replace(gap=self._bound.gap + rise)
        self._move_to(move.point)

    def _at_zero(self) -> Stop | None:
        """The verdict if the objective is 0 or falls to it, where no relative gap can be shown."""
        if self.point.value > verdicts.EXACT_FIT * self._first_value:
            return None
        return self._exact_fit() or self.separation()

    def _certify(self, step: Step, goal: float) -> bool:
        """Whether the step proves that the gap is within `goal`, but for the model's rounding."""
        if not step.decrease <= self._goal:
            return False
        self._bound = certify(self.problem, self.point, step, goal)
        if self._bound.gap > goal:
            return False
        self._measure_rounding(step.summary, goal)
        return True

    def _by_bound(self) -> Stop | None:
        if self._bound.gap + self._rounding <= self._goal:
            is_proof = self.problem.loss.is_built_in and not self._bound.is_estimate
            return self.separation() or verdicts.converged(self.problem, self.gap, is_proof)
        return self._stalled() if self._rounding > self._goal / 2 else None

    def _measure_rounding(self, recent: np.ndarray | None, goal: float) -> None:
        """A recent summary saves a pass, and will do if it shows that rounding is far off."""
        self._rounding = math.inf if recent is None else rounding_loss(self.problem, self.x, recent)
        self.summary = recent
        if not self._rounding <= _NEGLIGIBLE * goal:
            self.summary = self.point.hessian.summary()
            self._rounding = rounding_loss(self.problem, self.x, self.summary)

    def _exact_fit(self) -> Stop | None:
        rounding = rounding_loss(self.problem, self.x, self.point.hessian.summary())
        if not verdicts.fits_exactly(self.problem, self.point, rounding):
            return None
        self._bound, self._rounding = Certificate(0.0), 0.0
        return self.separation() or verdicts.exact_fit()

    def separation(self, has_stalled: bool = False) -> Stop | None:
        def step_from(point: Point) -> np.ndarray:
            return self._model.minimise(point, math.inf, LastStep()).direction

        return verdicts.separation(self.problem, self.point, self.tolerance, step_from, has_stalled)

    def _stalled(self) -> Stop:
        """Why no proof can be had from here."""
        self._measure_rounding(None, 0.0)
        stalled = verdicts.stalled(self.gap, is_rounding=self._rounding > self._goal / 2)
        return self._exact_fit() or self.separation(has_stalled=True) or stalled

    def _take_last_step(self, step: np.ndarray) -> None:
        """It costs one pass, squares the error of the weights, and makes L1's zeros exact."""
        problem, old = self.problem, self.point
        if not problem.penalty.l1 and self._bound.gap <= EPSILON * abs(old.value):
            self._move_to(old)
            return
        new = problem.evaluate(old.x + step, self.damping)
        # By convexity the slope at the end bounds the change. So do the values, less their noise.
        by_slope = dot(new.gradient, new.x - old.x) + l1_change(problem, old.x, new.x)
        noise = summing_error(problem.dataset.rows) * abs(old.value)
        noise += verdicts.NOISE_MARGIN * math.sqrt(self._rounding * abs(old.value))
        gap = max(self._bound.gap + min(by_slope, new.value - old.value + noise), 0.0)
        if math.isfinite(new.value) and gap <= max(self._bound.gap, self._goal / 2):
            self._bound = self._bound._replace(gap=gap)
            self._move_to(new)
        else:
            self._move_to(old)

    def _adapt_damping(self, step: Step) -> None:
        """Flat parts of a loss need curvature while steps overshoot, and a proof needs none."""
        if self.problem.loss.has_flat_parts:
            if self._last.length < 1:
                factor = _AFTER_SHORT_STEP
            elif step.decrease <= self._goal:
                factor = _NEAR_THE_END
            else:
                factor = _AFTER_FULL_STEP
            self.damping = min(max(self.damping * factor, _LEAST_DAMPING), 1.0)

    def _is_idle(self) -> bool:
        """Whether the last iterations have all failed to set a record."""
        value, gradient = self.point.value, self.point.gradient_norm
        is_record = value + _LOWER_VALUE * abs(value) < self._least_value
        if is_record:
            self._least_value = value
        if gradient < (1 - _LOWER_GRADIENT) * self._least_gradient:
            self._least_gradient, is_record = gradient, True
        self._idle = 0 if is_record else self._idle + 1
        return self._idle >= _PATIENCE
