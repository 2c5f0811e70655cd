"""Penalties, as scalar code. The whole penalty is `l1 * |w| + l2 * smooth(w)`."""

from typing import Any

from .jit import Function, helper

# Each returns its value, slope and curvature at `w`, the slope in the precision of `w`.
SMOOTH_PENALTIES: dict[str, Function] = {}


def smooth_penalty(function: Function) -> Function:
    SMOOTH_PENALTIES[function.__name__] = helper(function)
    return function


@smooth_penalty
def ridge(w: Any) -> Any:
    return 0.5 * w * w, w, 1.0


@helper
def soft_threshold(w: Any, amount: Any) -> Any:
    """Move `w` towards zero by `amount`, stopping at exactly zero."""
    return w - amount if w > amount else w + amount if w < -amount else w - w
