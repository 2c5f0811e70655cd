"""A strong Wolfe line search that also works from derivatives alone."""

import math
from collections.abc import Callable
from typing import Literal

# What trying a step length gives. Each number is a change of the objective over the whole step:
# the one that was seen (None if there are no values, NaN if the point is not finite), and those
# that the slopes at the start and at the end predict. Last, whether the point was projected.
Trial = tuple[float | None, float, float, bool]
Failure = Literal["nonfinite", "unbounded", "bad_gradient", "precision"]
_Point = tuple[float, float, float]  # step length, change, slope

SUFFICIENT_DECREASE = 1e-4


def search(
    attempt: Callable[[float], Trial], t: float, noise: float, flatness: float, trials: int
) -> Failure | None:
    """Find a step, starting with length `t`. On success, the last attempt is the one to take.

    A step must lower the objective and leave at most `flatness` of the slope. Changes within
    `noise` are rounding, and the trapezoid rule on the slopes stands in for them.
    """
    low: _Point = (0.0, 0.0, math.nan)
    high: _Point | None = None
    contradictions, any_finite = 0, False
    for _ in range(trials):
        change, first, last, projected = attempt(t)
        estimate = (first + last) / 2
        if change is None or (abs(change) <= noise and abs(estimate) <= noise):
            change = estimate
        falls = first < 0 and change <= SUFFICIENT_DECREASE * first
        if falls and (abs(last) <= -flatness * first or (projected and last < 0)):
            return None
        if first == 0 and last == 0 and not projected:  # the step is too short to move anything
            break
        any_finite |= math.isfinite(change)
        if not low[0]:
            low = (0.0, 0.0, first / t)
        point, earlier = (t, change, last / t), low
        if falls and last < 0 and change <= low[1]:
            low = point
        else:
            high = point
            contradictions += last < 0 and first < 0 and -0.01 * first < change < -100 * first
        if high is None:
            guess = _cubic_minimum(earlier, low)
            t = min(max(guess, 2 * t), 10 * t) if guess > t else 5 * t
        elif high[0] - low[0] > 1e-3 * high[0]:
            t = _inside(low, high)
        else:
            break
    if high is None:
        return "unbounded" if low[0] else "precision"
    if low[1] < -noise:  # a kink or a cliff: the slope never flattens, but the value falls
        change = attempt(low[0])[0]
        if change is None or change < 0:
            return None
    if not any_finite or not math.isfinite(high[1]):
        return "nonfinite"
    return "bad_gradient" if contradictions >= 3 else "precision"


def _inside(low: _Point, high: _Point) -> float:
    """The next step to try between a point that falls and one that is too far."""
    start, width = low[0], high[0] - low[0]
    if not math.isfinite(high[1]):
        return start + width * (0.5 if start else 0.2)
    guess = _cubic_minimum(low, high)
    rise = high[1] - low[1] - low[2] * width
    if high[1] > low[1] and rise > 0:
        # A steep far end drags the cubic's minimum out; a parabola ignores that slope.
        parabola = start - low[2] * width * width / (2 * rise)
        if not guess < parabola:
            guess = (guess + parabola) / 2 if guess < high[0] else parabola
    if not start < guess < high[0]:
        return start + width / 2
    return min(max(guess, start + width * (0.1 if start else 0.001)), start + 0.9 * width)


def _cubic_minimum(a: _Point, b: _Point) -> float:
    """Where the cubic through two points and their slopes is least, or NaN."""
    width = b[0] - a[0]
    bend = a[2] + b[2] - 3 * (b[1] - a[1]) / width
    scale = max(abs(bend), abs(a[2]), abs(b[2]))
    radicand = (bend / scale) ** 2 - (a[2] / scale) * (b[2] / scale) if scale else -1.0
    if not radicand >= 0:
        return math.nan
    root = scale * math.sqrt(radicand)
    divisor = b[2] - a[2] + 2 * root
    return b[0] - width * (b[2] + root - bend) / divisor if divisor else math.nan
