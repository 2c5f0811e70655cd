"""How far a point is from stationary, measured by how the gradient responds to small moves.

A slope alone says nothing: its size depends on the units of the objective and of its variable.
Divided by its response to a relative move of the variables, it is a relative distance.
"""

import math
from typing import NamedTuple

import numpy as np

from optim_kernels.core.vectors import dot

from .curvature import Operator, long_newton_step
from .objective import Objective

# The relative move of a probe: above the rounding of float32, and short enough to be linear.
PROBE_LENGTH = 1e-6
# A slope is rounding if a relative move of this, a few units in the last place, accounts for it.
_ROUNDING = 4 * np.finfo(np.float64).eps
_ROUNDING_SAMPLES = 3  # each costs an evaluation, and the margin below makes up for so few
NOISE_MARGIN = 4.0  # on the largest of a few samples of noise, which miss its extremes
# Curvature below this share of that of single variables may be noise in a flat direction.
_RESOLVED = 1e-4
_MOST_NOISE = 0.1  # beside a real slope; noise alone is all but never so smooth
# On many variables there are fewer directions, to bound the memory.
_MOST_NUMBERS, _DIRECTIONS_AT_ANY_SIZE = 1 << 20, 3


class Sample(NamedTuple):
    """A point, with the value and gradient there of all but the L1 term."""

    x: np.ndarray
    value: float | None
    gradient: np.ndarray


class Sensitivity:
    """Differences of the gradient along `directions` random, orthogonal directions.

    Each variable moves in proportion to its entry of `sizes`. A direction costs one evaluation, or
    two if `central`, which is not misled by the bend of a valley.
    `slopes` is the pseudo-gradient at the centre.
    """

    def __init__(
        self,
        objective: Objective,
        centre: Sample,
        slopes: np.ndarray,
        sizes: np.ndarray,
        directions: int,
        central: bool,
        length: float = PROBE_LENGTH,
    ) -> None:
        self._objective, self._centre = objective, centre
        self._x = x = centre.x
        is_active = active_set(objective, x, slopes)
        free = np.flatnonzero(~is_active) if is_active.any() else slice(None)
        self._sizes, self._slopes = sizes, slopes
        self._length, self.value_noise = length, 0.0
        self._change = self._central_change if central else self._forward_change
        count = len(slopes[free])
        directions = min(directions, count, max(_MOST_NUMBERS // len(x), _DIRECTIONS_AT_ANY_SIZE))
        changes = _orthogonal_directions(directions, count)
        for row in changes:
            move = np.zeros(len(x))
            move[free] = length * sizes[free] * row
            row[:] = self._change(move)[free] / length
        # What each slope would typically change by if every variable changed by its own size.
        self.response = np.zeros(len(x))
        if count:
            self.response[free] = _root_mean_square(changes)
        with np.errstate(divide="ignore", over="ignore"):
            self.distances = np.divide(
                abs(slopes), self.response, out=np.zeros(len(x)), where=slopes != 0
            )

    def _forward_change(self, move: np.ndarray) -> np.ndarray:
        ahead = self._evaluate(self._x + move)
        if ahead is self._centre or not self._is_inside(self._x + move):
            return self._central_change(move)
        return ahead.gradient - self._centre.gradient

    def _is_inside(self, x: np.ndarray) -> bool:
        lower, upper = self._objective.lower, self._objective.upper
        return not len(lower) or bool(((lower <= x) & (x <= upper)).all())

    def _central_change(self, move: np.ndarray) -> np.ndarray:
        centre = self._centre
        behind, ahead = self._evaluate(centre.x - move), self._evaluate(centre.x + move)
        if behind.value is not None and ahead.value is not None:
            # Simpson's rule is all but exact over so short a move. What it misses is noise.
            step = ahead.x - behind.x
            first, middle, last = (dot(step, end.gradient) for end in (behind, centre, ahead))
            change = (first + 4 * middle + last) / 6
            noise = NOISE_MARGIN * abs(ahead.value - behind.value - change)
            self.value_noise = max(self.value_noise, noise)
        return (ahead.gradient - behind.gradient) / 2

    def _evaluate(self, x: np.ndarray) -> Sample:
        return _sample_near(self._objective, self._centre, x)

    def is_within(self, distance: float, products: int) -> bool:
        """Whether a relative move of `distance` accounts for the whole pseudo-gradient.

        It must do so for each variable, so that a stiff variable hides no other. And the Newton
        step must be as short, or lead nowhere, so that a stiff combination of variables hides none.
        """
        if not self.distances.max() <= distance:
            return False
        responds = np.flatnonzero((self.response > 0) & (self._sizes > 0))
        if not len(responds):
            return True
        # Units in which every variable has a curvature of about 1.
        sizes = self._sizes[responds]
        units = np.sqrt(sizes) / np.sqrt(self.response[responds])

        def as_move(vector: np.ndarray) -> np.ndarray:
            move = np.zeros(len(self._x))
            move[responds] = units * vector
            return move

        def hessian(vector: np.ndarray) -> np.ndarray:
            factor = self._length / abs(units * vector / sizes).max()
            return units * self._change(as_move(factor * vector))[responds] / factor

        slopes, limits = units * self._slopes[responds], distance * sizes / units
        step = long_newton_step(hessian, slopes, limits, products)
        if step is None:
            return True
        return step.curvature < _RESOLVED and not self._slopes_along(as_move(step.move))

    def _slopes_along(self, move: np.ndarray) -> bool:
        """Whether the objective really slopes along this move, by its gradients or its values.

        In a flat direction, noise in the gradient also makes a long Newton step.
        """
        centre = self._centre
        samples = [self._evaluate(self._x + i * move) if i else centre for i in range(-2, 3)]
        slopes = [dot(move, self._slopes + (each.gradient - centre.gradient)) for each in samples]
        l1, penalised = self._objective.penalty.l1, self._objective.penalised
        values = [(value or 0.0) + l1 * abs(x[:penalised]).sum() for x, value, _ in samples]
        return _are_clear_of_noise(np.array(slopes)) or _are_clear_of_noise(np.diff(values))

    def rounding(self) -> np.ndarray:
        """The part of each slope that the rounding of `x` can explain."""
        return _ROUNDING * abs(self._x) * self._curvatures()

    def scales(self) -> np.ndarray:
        """A diagonal preconditioner: units in which the variables are about equally stiff.

        They are relative to the median, which also stands in for a variable with no response.
        """
        roots, scales = np.sqrt(self._curvatures()), np.ones(len(self._x))
        known = (roots > 0) & np.isfinite(roots)
        if known.any():
            scales[known] = np.median(roots[known]) / roots[known]
        return scales

    def _curvatures(self) -> np.ndarray:
        with np.errstate(over="ignore"):
            unknown = np.zeros(len(self._x))
            return np.divide(self.response, self._sizes, out=unknown, where=self._sizes > 0)


def hessian_at(objective: Objective, centre: Sample, sizes: np.ndarray, length: float) -> Operator:
    """Products with the Hessian, each from the gradient after a relative move of `length`."""

    def product(vector: np.ndarray) -> np.ndarray:
        factor = length / abs(vector / sizes).max()
        sample = _sample_near(objective, centre, centre.x + factor * vector)
        return (sample.gradient - centre.gradient) / factor

    return product


def slope_rounding(objective: Objective, centre: Sample) -> np.ndarray:
    """How much each slope changes when the last digits of `x` do."""
    rounding = np.zeros(len(centre.x))
    for row in np.random.default_rng(0).uniform(-1, 1, (_ROUNDING_SAMPLES, len(rounding))):
        sample = _sample_near(objective, centre, centre.x * (1 + _ROUNDING * row))
        np.maximum(rounding, abs(sample.gradient - centre.gradient), out=rounding)
    return NOISE_MARGIN * rounding


def _sample_near(objective: Objective, centre: Sample, x: np.ndarray) -> Sample:
    """A sample stays within the bounds, and one outside the domain falls back on the centre."""
    if len(objective.lower):
        x = np.clip(x, objective.lower, objective.upper)
    value, gradient = objective.evaluate(x)
    if math.isfinite(value or 0.0) and np.isfinite(gradient).all():
        return Sample(x, value, gradient.copy())
    return centre


def _are_clear_of_noise(slopes: np.ndarray) -> bool:
    """Slopes at even intervals are on a line, but for noise."""
    return bool(abs(np.diff(slopes, 2)).max() < _MOST_NOISE * abs(slopes.mean()))


def _root_mean_square(rows: np.ndarray) -> np.ndarray:
    """Of each column. The squares are taken beside the largest entry, so that none overflows."""
    peaks = abs(rows).max(axis=0)
    shares = rows / np.where(peaks > 0, peaks, 1.0)
    return peaks * np.sqrt(np.einsum("ij,ij->j", shares, shares) / len(rows))


def _orthogonal_directions(directions: int, size: int) -> np.ndarray:
    """Random rows, the same in every run, whose entries have a mean square of 1."""
    rows = np.random.default_rng(0).standard_normal((directions, size))
    for i, row in enumerate(rows):
        for earlier in rows[:i]:
            row -= dot(row, earlier) / size * earlier
        row *= math.sqrt(size / dot(row, row))
    return rows


def active_set(objective: Objective, x: np.ndarray, slopes: np.ndarray) -> np.ndarray:
    """A mask of the variables that a bound or the L1 term holds where they are."""
    l1, penalised, lower, upper = objective.constraints
    at_kink = (x == lower) | (x == upper) if len(lower) else np.zeros(len(x), bool)
    if l1:
        at_kink[:penalised] |= x[:penalised] == 0
    return at_kink & (slopes == 0)
