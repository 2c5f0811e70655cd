"""A strong Wolfe line search that also works from derivatives alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

Failure = Literal["nonfinite", "unbounded", "bad_gradient", "precision"]


@dataclass(slots=True)
class Trial:
    """What trying a step length gives. Each number is a change of the objective over the step."""

    change: float | None  # as seen: None if there are no values, NaN if the point is not finite
    first: float  # as the slope at the start predicts it
    last: float  # as the slope at the end does
    projected: bool  # whether bounds or an orthant cut the step short


class _Point(NamedTuple):
    length: float
    change: float
    slope: float


SUFFICIENT_DECREASE = 1e-4  # Armijo's share of the decrease that the first slope predicts
_NARROWEST = 1e-3  # a bracket this narrow, beside the step, holds a kink or only noise
# A rise contradicts the slopes if it is within this factor of the fall that they predict. Noise
# does that by chance, but seldom this many times in one search.
_COMPARABLE, _CONTRADICTIONS = 100.0, 3
# Factors on a step that is too short: the least, the most, and that for want of a model.
_LEAST_GROWTH, _MOST_GROWTH, _BLIND_GROWTH = 2.0, 10.0, 5.0
# Shares of a bracket that a trial keeps clear of its ends, so that the bracket shrinks. The first
# step can be far too long, so the margin beside a length of zero is less.
_MARGIN, _MARGIN_AT_ZERO = 0.1, 0.001
_RETREAT = 0.2  # the share to try of a first step that left the domain


def search(
    attempt: Callable[[float], Trial], t: float, noise: float, slope_share: float, trials: int
) -> Failure | None:
    """Find a step, starting with length `t`. On success, the last attempt is the one to take.

    A step must lower the objective and leave at most `slope_share` of the slope. Changes within
    `noise` are rounding, and the trapezoid rule on the slopes stands in for them. "unbounded" says
    that every trial fell and none flattened; the last one can then be taken too.
    """
    low = _Point(0.0, 0.0, math.nan)
    high: _Point | None = None
    contradictions, any_finite = 0, False
    for _ in range(trials):
        trial = attempt(t)
        change, first, last = trial.change, trial.first, trial.last
        estimate = (first + last) / 2
        if change is None or (abs(change) <= noise and abs(estimate) <= noise):
            change = estimate
        falls = first < 0 and change <= SUFFICIENT_DECREASE * first
        if falls and (abs(last) <= -slope_share * first or (trial.projected and last < 0)):
            return None
        if first == 0 and last == 0 and not trial.projected:  # too short to move anything
            if high is None:
                return "precision"
            break
        any_finite |= math.isfinite(change)
        if not low.length:
            low = _Point(0.0, 0.0, first / t)
        point, earlier = _Point(t, change, last / t), low
        if falls and last < 0 and change <= low.change:
            low = point
        else:
            high = point
            comparable = -first / _COMPARABLE < change < -first * _COMPARABLE
            if last < 0 and comparable:
                contradictions += 1
        if high is None:
            guess = _cubic_minimum(earlier, low)
            growth = guess / t if guess > t else _BLIND_GROWTH
            t *= min(max(growth, _LEAST_GROWTH), _MOST_GROWTH)
        elif high.length - low.length > _NARROWEST * high.length:
            t = _inside(low, high)
        else:
            break
    if high is None:
        return "unbounded"
    if low.change < -noise:  # a kink or a cliff: the slope never flattens, but the value falls
        change = attempt(low.length).change
        if change is None or change < 0:
            return None
    if not any_finite or not math.isfinite(high.change):
        return "nonfinite"
    return "bad_gradient" if contradictions >= _CONTRADICTIONS else "precision"


def _inside(low: _Point, high: _Point) -> float:
    """The next step to try between a point that falls and one that is too far."""
    start, width = low.length, high.length - low.length
    if not math.isfinite(high.change):
        return start + width * (0.5 if start else _RETREAT)
    guess = _cubic_minimum(low, high)
    rise = high.change - low.change - low.slope * width
    if high.change > low.change and rise > 0:
        # A steep far end drags the cubic's minimum out; a parabola ignores that slope.
        parabola = start - low.slope * width * width / (2 * rise)
        if not guess < parabola:
            guess = (guess + parabola) / 2 if guess < high.length else parabola
    if not start < guess < high.length:
        return start + width / 2
    nearest = start + width * (_MARGIN if start else _MARGIN_AT_ZERO)
    return min(max(guess, nearest), start + (1 - _MARGIN) * width)


def _cubic_minimum(a: _Point, b: _Point) -> float:
    """Where the cubic through two points and their slopes is least, or NaN."""
    width = b.length - a.length
    theta = a.slope + b.slope - 3 * (b.change - a.change) / width
    scale = max(abs(theta), abs(a.slope), abs(b.slope))
    radicand = (theta / scale) ** 2 - (a.slope / scale) * (b.slope / scale) if scale else -1.0
    if not radicand >= 0:
        return math.nan
    root = scale * math.sqrt(radicand)
    divisor = b.slope - a.slope + 2 * root
    return b.length - width * (b.slope + root - theta) / divisor if divisor else math.nan
