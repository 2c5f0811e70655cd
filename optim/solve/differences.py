"""Gradients from values alone.

Forward differences are cheap, and serve while their error is small beside the slopes. Central
differences then take over. Each variable gets a step just long enough for its differences to stand
clear of the noise in the values, which is measured. They also give its curvature, so that at points
nearby a forward difference, corrected for that, is as good.
"""

import math
from collections.abc import Callable

import numpy as np

from .objective import Objective, Penalty
from .sensitivity import NOISE_MARGIN

DEFAULT_STEP = 1e-8  # about the root of float64's precision
_FIRST_CENTRAL_STEP = 6e-6  # relative, and about its cube root
_EPSILON = float(np.finfo(np.float64).eps)
_LEAST_RELATIVE_STEP = 1e-12  # which a large x does not absorb
# The ratio of a difference to the noise: that to aim for, and the least for a forward difference.
_SIGNAL_TO_NOISE, _FORWARD_SIGNAL_TO_NOISE = 1e3, 1e2
_STEP_GROWTH = 10.0  # of a step that is lost in the noise: a digit for each two evaluations
# Over this relative distance, curvatures are taken as constant. A step that noise has made longer
# is checked against a shorter one.
_NEARBY = 1e-4
_STEP_CUT = 3.0  # to that shorter step, which has about a tenth of the truncation error
_STEPS_TO_A_BOX = 4  # at least, so that from any point two steps fit to one side
# The noise is what is left in the fourth differences of values on a line. Their relative spacing
# starts above the rounding of float32, and widens while the values hardly differ.
_NOISE_POINTS, _NOISE_ORDER, _NOISE_SPACINGS = 8, 4, (1e-6, 3e-5, 1e-3)
# Noise below this share of the values' spread comes from rounding the points on that line.
_SPACING_NOISE = 1e-9
_STALE = 4.0  # the factor by which the value may change before its noise is measured again


class DifferenceObjective(Objective):
    """`steps(x)` gives the forward steps, if the user chose them; no step is then shorter.

    `evaluations` counts the calls of `fun`.
    """

    def __init__(
        self,
        fun: Callable[[np.ndarray], float],
        l1: float,
        lower: np.ndarray,
        upper: np.ndarray,
        steps: Callable[[np.ndarray], np.ndarray] | None,
    ) -> None:
        is_bounded = np.isfinite(lower).any() or np.isfinite(upper).any()
        super().__init__(len(lower), Penalty(l1), *((lower, upper) if is_bounded else ()))
        self._fun, self._lower, self._upper, self._chosen_steps = fun, lower, upper, steps
        self._movable = np.flatnonzero(lower < upper).tolist()
        self.steps = np.full(self.size, DEFAULT_STEP)
        self.gradients = 0
        self.least_size = 1.0  # what a variable near zero is measured against
        self.is_central = False
        self._curvatures, self._curved_at = np.zeros(self.size), np.full(self.size, np.nan)
        self.is_lost_in_rounding = False  # true of the last forward differences
        self.errors = np.zeros(self.size)  # of the last central differences
        self.noise, self._noisy_value = 0.0, math.nan

    def _value(self, x: np.ndarray) -> float:
        self.evaluations += 1
        return self._fun(x)

    def _moved(self, x: np.ndarray, j: int, step: float) -> tuple[float, float]:
        """The step that variable `j` can really take, and the value there."""
        point = x.copy()
        point[j] = min(max(x[j] + step, self._lower[j]), self._upper[j])
        taken = float(point[j] - x[j])
        return taken, self._value(point)

    def _sides(self, x: np.ndarray, j: int, reach: float) -> list[float]:
        """The directions with room for this reach, forward first, or else the one with the most."""
        room = {1.0: self._upper[j] - x[j], -1.0: x[j] - self._lower[j]}
        sides = [side for side in room if room[side] >= reach]
        return sides or [1.0 if room[1.0] >= room[-1.0] else -1.0]

    def evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        if not self.is_central:
            self.steps = self._least_steps(x, DEFAULT_STEP)
            value, gradient = self.forward_differences(x, self.steps)
            if math.isfinite(value):
                signal = abs(gradient * self.steps).max()
                self.is_lost_in_rounding = bool(
                    signal <= _FORWARD_SIGNAL_TO_NOISE * _EPSILON * abs(value)
                )
            return value, gradient
        value, gradient = self._value(x.copy()), np.zeros(self.size)
        if math.isfinite(value):
            self.gradients += 1
            self._accurate_gradient(x, value, gradient)
        return value, gradient

    def _accurate_gradient(self, x: np.ndarray, value: float, gradient: np.ndarray) -> None:
        noise = max(self.noise, _EPSILON * abs(value))
        least = self._least_steps(x, DEFAULT_STEP * np.clip(abs(x), DEFAULT_STEP, 1.0))
        nearby = _NEARBY * np.maximum(abs(x), self.least_size)
        if not (abs(x - self._curved_at) <= nearby).all():
            self._curvatures[:], self._curved_at = 0.0, x.copy()
        self.errors = np.zeros(self.size)
        for j in self._movable:
            step, curvature = self.steps[j], self._curvatures[j]
            if step <= nearby[j] and abs(curvature) * step**2 >= _SIGNAL_TO_NOISE * noise > 0:
                gradient[j] = self._forward(x, value, j, step, curvature)
                self.errors[j] = 2 * noise / step
            else:
                gradient[j] = self._central(x, value, j, noise, least[j])

    def _least_steps(self, x: np.ndarray, default: float | np.ndarray) -> np.ndarray:
        steps = default if self._chosen_steps is None else self._chosen_steps(x)
        steps = np.maximum(steps, _LEAST_RELATIVE_STEP * abs(x))
        return np.where(steps > 0, steps, DEFAULT_STEP)

    def _forward(
        self, x: np.ndarray, value: float, j: int, step: float, curvature: float = 0.0
    ) -> float:
        step = max(step, _LEAST_RELATIVE_STEP * abs(x[j]))
        for side in self._sides(x, j, step):
            taken, moved = self._moved(x, j, side * step)
            if math.isfinite(moved):
                return (moved - value) / taken - curvature * taken / 2
        return math.nan

    def _central(self, x: np.ndarray, value: float, j: int, noise: float, least: float) -> float:
        """The slope of variable `j`. Sets its error, and its step for the next time."""
        size = max(abs(x[j]), self.least_size)
        longest = min(max(size, least), (self._upper[j] - self._lower[j]) / _STEPS_TO_A_BOX)
        step, wanted = min(max(self.steps[j], least), longest), _SIGNAL_TO_NOISE * noise
        while True:
            slope, curvature = self._parabola(x, value, j, step)
            signal = max(abs(slope) * step, abs(curvature) * step * step)
            if not signal < wanted or step == longest:
                break
            step = min(_STEP_GROWTH * step, longest)
        while signal and step > max(_NEARBY * size, _STEP_CUT * least):
            shorter, _ = self._parabola(x, value, j, step / _STEP_CUT)
            if not abs(shorter - slope) > noise / (step / _STEP_CUT):
                break
            slope, step = shorter, step / _STEP_CUT  # truncation was the larger error
        # With no signal at the longest step, the objective does not depend on this variable.
        self.errors[j], self._curvatures[j] = noise / step if signal else 0.0, curvature
        if abs(curvature) * step * step > _STEP_GROWTH**2 * wanted:
            step = max(math.sqrt(_STEP_GROWTH * wanted / abs(curvature)), least)
        self.steps[j] = step
        return slope

    def _parabola(self, x: np.ndarray, value: float, j: int, step: float) -> tuple[float, float]:
        """The slope and curvature through two more points: around `x`, or else to one side."""
        stencils = [(side * step, side * 2 * step) for side in self._sides(x, j, 2 * step)]
        if len(self._sides(x, j, step)) == 2:
            stencils.insert(0, (step, -step))
        for stencil in stencils:
            (a, value_a), (b, value_b) = (self._moved(x, j, offset) for offset in stencil)
            if a == 0 or a == b:  # bounds only a few units in the last place apart
                return 0.0, 0.0
            if math.isfinite(value_a + value_b):
                slope_a, slope_b = (value_a - value) / a, (value_b - value) / b
                return (slope_a * b - slope_b * a) / (b - a), 2 * (slope_b - slope_a) / (b - a)
        return math.nan, math.nan

    def refine(self, x: np.ndarray, value: float) -> None:
        """Go over to central differences, or start them afresh, at a point with this value."""
        if not self.is_central:
            self.steps = np.maximum(self.steps, _FIRST_CENTRAL_STEP * abs(x))
        self.is_central, self._curvatures[:] = True, 0.0
        self.noise, self._noisy_value = self._measure_noise(x, value), abs(value)

    def _measure_noise(self, x: np.ndarray, value: float) -> float:
        """The noise in the values near `x`, from a table of differences, or 0 if none shows."""
        ahead, behind = self._upper - x, x - self._lower
        room = np.maximum(ahead, behind) / _NOISE_POINTS
        # Uneven lengths, so that the points do not fall in step with a grid of rounded numbers.
        line = np.random.default_rng(0).uniform(0.5, 1.0, self.size) * np.maximum(
            abs(x), self.least_size
        )
        for spacing in _NOISE_SPACINGS:
            move = np.where(ahead >= behind, 1.0, -1.0) * np.minimum(spacing * line, room)
            values = [value, *(self._value(x + i * move) for i in range(1, _NOISE_POINTS))]
            if len(set(values)) > _NOISE_POINTS // 2:
                break
        if not np.isfinite(values).all():
            return 0.0
        differences = np.diff(values, _NOISE_ORDER)
        gain = math.sqrt(math.comb(2 * _NOISE_ORDER, _NOISE_ORDER))  # on independent noise
        noise = NOISE_MARGIN * float(abs(differences).max()) / gain
        alternates = differences.min() < 0 < differences.max()  # as a smooth function's do not
        return noise if alternates and noise > _SPACING_NOISE * np.ptp(values) else 0.0

    def noise_is_stale(self, value: float) -> bool:
        is_alike = self._noisy_value / _STALE <= abs(value) <= self._noisy_value * _STALE
        return self.noise > 0 and not is_alike

    def forward_differences(self, x: np.ndarray, steps: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = self._value(x.copy()), np.zeros(self.size)
        if math.isfinite(value):
            self.gradients += 1
            for j in self._movable:
                gradient[j] = self._forward(x, value, j, steps[j])
        return value, gradient


class FixedSteps(Objective):
    """Forward differences at fixed steps, whose bias cancels between two nearby gradients."""

    def __init__(self, objective: DifferenceObjective, least_steps: np.ndarray) -> None:
        super().__init__(objective.size, objective.penalty, objective.lower, objective.upper)
        self._objective, self._steps = objective, np.maximum(objective.steps, least_steps)

    def evaluate(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        return self._objective.forward_differences(x, self._steps)
