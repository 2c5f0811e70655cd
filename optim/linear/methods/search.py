"""The line search of Newton's method.

The objective is convex, so it has fallen wherever its slope is still negative. That holds even when
its values have drowned in rounding.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from optim_kernels.core.vectors import dot
from optim_kernels.solve.search import absolute_change

from ..problem import Point, Problem

_SUFFICIENT_DECREASE, _FLAT_ENOUGH = 1e-4, 0.9  # the strong Wolfe conditions, as usual for Newton
_VALUE_ROUNDING = 1e-13  # relative; a smaller rise says nothing
_WORST_ROUNDING = 1e-4  # likewise, in a model that float64 can barely hold
# On an exponential tail a Newton step leaves 1 / e of the slope, and longer steps pay.
_TAIL = 0.35
_LONGEST_TAIL = 256  # steps, after which exp gives 0; a longer step must lower the value too
_STEEP = 10  # times the slope on the other side
_AFTER_OVERFLOW = 0.1  # of the length; each further overflow squares it
_NEAR_HIGH = 0.9  # of a bracket, so that it always shrinks
_LOST = 1e-12  # of a bracket; a kink this near its start is within rounding of it
_NEAR_LOW = 1e-3  # of a bracket, which is then tried in its place
_MOST_TRIALS = 100  # enough to halve a bracket down to rounding, from a step that is far too long


class Move(NamedTuple):
    point: Point
    length: float  # in units of the step
    slope_left: float  # as a share of the slope at the start; 0 at the minimum along the line


class _Trial(NamedTuple):
    length: float
    value: float
    slope: float


def l1_change(problem: Problem, old: np.ndarray, new: np.ndarray) -> float:
    l1, weights = problem.penalty.l1, slice(problem.penalised)
    if not l1:
        return 0.0
    _, change = absolute_change(old[weights], new[weights])
    return l1 * change


def search(
    problem: Problem,
    evaluate: Callable[[np.ndarray], Point],
    start: Point,
    step: np.ndarray,
    may_extend: bool,
) -> Move | None:
    """A better point along `step`, or None if there is none within rounding."""
    target = start.x + step
    # Up to the full step, the L1 term lies below its chord, which has no kinks.
    chord = l1_change(problem, start.x, target)
    step = target - start.x
    first = dot(start.gradient, step) + chord
    if not -math.inf < first < 0:
        return None
    low, high = _Trial(0.0, start.value, first), None
    length, best = 1.0, None
    for _ in range(_MOST_TRIALS):
        point = evaluate(start.x + length * step if high else target)
        slope = dot(point.gradient, step) + chord if math.isfinite(point.value) else math.nan
        move = Move(point, length, slope / first)
        allowed = _SUFFICIENT_DECREASE * length * first + _VALUE_ROUNDING * abs(start.value)
        has_fallen = _slope_shows_fall(start, point, slope) or point.value - start.value <= allowed
        if has_fallen and may_extend and high is None and slope < _TAIL * first:
            return _extend(problem, evaluate, start, move)
        if has_fallen and (abs(slope) <= -_FLAT_ENOUGH * first or (slope < 0 and high is None)):
            return move
        if has_fallen and slope < 0:
            low, best = _Trial(length, point.value, slope), move
        else:
            high = _Trial(length, point.value, slope)
        del point, move  # each holds the curvature of every row
        if high is None:
            break
        length = _between(low, high)
        if not low.length < length < high.length:
            break
    return best


def _slope_shows_fall(start: Point, end: Point, slope: float) -> bool:
    """Unless the step is so long that the slope, too, is rounding."""
    return slope <= 0 and end.value - start.value <= _WORST_ROUNDING * abs(start.value)


def _between(low: _Trial, high: _Trial) -> float:
    """Where the two tangents meet, which finds a kink at once."""
    width = high.length - low.length
    if not high.slope > low.slope:  # an overflow, which says nothing of how far off it is
        return low.length + width * (0.5 if low.length else min(_AFTER_OVERFLOW, high.length))
    meeting = (high.slope * width - (high.value - low.value)) / (high.slope - low.slope)
    if not meeting > _LOST * width:
        return low.length + _NEAR_LOW * width
    # On a steep exponential the tangents meet just before the high end, trial after trial.
    furthest = 0.5 if high.slope > -_STEEP * low.slope else _NEAR_HIGH
    return low.length + min(meeting, width * furthest)


def _extend(
    problem: Problem, evaluate: Callable[[np.ndarray], Point], start: Point, best: Move
) -> Move:
    """Double a full step while the objective still falls at its end."""
    step, signs = best.point.x - start.x, np.sign(best.point.x[: problem.penalised])
    for _ in range(_MOST_TRIALS):
        x = start.x + 2 * best.length * step
        if problem.penalty.l1:  # zeros stay, and other weights stop there
            weights = x[: problem.penalised]
            weights[np.sign(weights) != signs] = 0.0
        point = evaluate(x)
        slope = dot(point.gradient, x - best.point.x) + l1_change(problem, best.point.x, x)
        noise = _VALUE_ROUNDING * abs(start.value)
        allowed = noise if best.length < _LONGEST_TAIL else -noise
        if not (slope <= 0 and point.value - best.point.value <= allowed):
            break
        best = Move(point, 2 * best.length, best.slope_left)
        if slope == 0:
            break
    return best
