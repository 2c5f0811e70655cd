"""Penalties, as scalar code. The whole penalty is `l1 * |w| + l2 * smooth(w)`."""

import functools
from typing import Any

from .core.jit import SUMS, Function, helper, is_ours, kernel

# Each returns its value, slope and curvature at `w`, the slope in the precision of `w`.
SMOOTH_PENALTIES: dict[str, Function] = {}


def smooth_penalty(function: Function) -> Function:
    """Offer a function as the `penalty` of every rule and solver, by its name."""
    SMOOTH_PENALTIES[function.__name__] = helper(function)
    return function


@smooth_penalty
def ridge(w: Any) -> Any:
    return 0.5 * w * w, w, 1.0


@helper
def soft_threshold(w: Any, amount: Any) -> Any:
    """Move `w` towards zero by `amount`, stopping at exactly zero."""
    capped = w if w < amount else amount  # selects, which cannot be mispredicted
    return w - (capped if capped > -amount else -amount)


@helper(forceinline=True)
def least_slope(w: float, g: float, l1: float) -> float:
    """The subgradient nearest zero, where `g` is the slope of all but the L1 term."""
    return g + l1 if w > 0 else g - l1 if w < 0 else soft_threshold(g, l1)


@functools.cache
def penalty_adder(smooth: Function) -> Any:
    """Make `add(w, l2, gradient, curvature)`, which returns the penalty's value.

    It adds to `gradient`, and fills `curvature` unless that is empty.
    """

    def add(w: Any, l2: float, gradient: Any, curvature: Any) -> float:
        total = 0.0
        for j in range(len(w)):
            value, slope, _ = smooth(w[j])
            total += value
            gradient[j] += l2 * slope
        for j in range(len(curvature)):
            curvature[j] = l2 * smooth(w[j])[2]
        return l2 * total

    return kernel(add, variant=smooth.__qualname__, cache=is_ours(smooth), **SUMS)


@kernel
def shrink(w: Any, amount: float) -> None:
    for j in range(len(w)):
        w[j] = soft_threshold(w[j], amount)
