"""The losses of linear models, as scalar code.

`loss(z, y, parameter, damping)` gives the value, slope and curvature at the score `z` for the label
`y`. The least value is 0. A loss with flat parts adds curvature there in proportion to `damping`,
which Newton's method lowers from 1 as its steps succeed.
"""

import math
from typing import Any

from .core.elementary import exp, exp_of_negative, log, log1p_of_fraction
from .core.jit import helper

loss = helper(forceinline=True)


@loss
def logistic(z: float, y: float, parameter: float, damping: float) -> Any:
    """`log(1 + exp(-s z))`, where s is the sign of the label."""
    sign = 1.0 if y > 0 else -1.0
    margin = sign * z
    odds = exp_of_negative(-abs(margin))
    likelier = 1 / (1 + odds)
    wrong = odds * likelier if margin > 0 else likelier
    value = log1p_of_fraction(odds) + (0.0 if margin > 0 else -margin)
    return value, -sign * wrong, odds * likelier * likelier


@loss
def squared(z: float, y: float, parameter: float, damping: float) -> Any:
    """`(z - y)² / 2`."""
    residual = z - y
    return 0.5 * residual * residual, residual, 1.0


@loss
def huber(z: float, y: float, delta: float, damping: float) -> Any:
    """The squared loss within `delta` of the label, and its tangent beyond."""
    size = abs(z - y)
    if size <= delta:
        return 0.5 * size * size, z - y, 1.0
    return delta * (size - 0.5 * delta), math.copysign(delta, z - y), damping * delta / size


@loss
def poisson(z: float, y: float, parameter: float, damping: float) -> Any:
    """`exp(z) - y + y (log(y) - z)`."""
    mean = exp(z)
    # Near its minimum the value is a small difference, which keeps its digits as a ratio.
    is_near = y < 2 * mean < 4 * y
    ratio = mean / y
    logarithm = log(ratio if is_near else y)
    value = y * (ratio - 1 - logarithm) if is_near else mean - y + y * (logarithm - z)
    return value if y > 0 else mean, mean - y, mean
