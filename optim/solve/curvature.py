"""Conjugate gradients on the Hessian, to see how far the minimum is in its softest direction.

The iterates cannot show that: a direction that is far softer than the rest adds almost nothing to
the gradient, so descent never explores it.
"""

import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from optim_kernels.core.vectors import dot

Operator = Callable[[np.ndarray], np.ndarray]

# The norm to bring a random vector down to. Its part along any one direction is about 1, so this
# is also about the chance that a lone soft direction goes unseen.
_RANDOM_RESIDUAL = 0.01
_NEWTON_RESIDUAL = 1e-11  # the share of a gradient to leave, near the accuracy of the products
_BISECTIONS = 8  # of an eigenvalue's logarithm, which need not be exact


class _Step(NamedTuple):
    direction: np.ndarray  # overwritten by the next step
    curvature: float  # along it; the step is `direction / curvature`
    carried: float  # the weight of the last direction in this one
    residual: float  # the norm of what the step leaves


class _Row(NamedTuple):
    """Of a symmetric tridiagonal matrix."""

    diagonal: float
    beside: float  # the entry before it


def _conjugate_gradients(
    hessian: Operator, preconditioner: Operator, target: np.ndarray
) -> Iterator[_Step]:
    """Steps towards `hessian(sum) = target`. The caller must stop at a curvature of 0 or less."""
    residual, direction, last_energy = target.copy(), np.zeros(len(target)), math.inf
    while (energy := dot(residual, descent := preconditioner(residual))) > 0:
        carried, last_energy = energy / last_energy, energy
        direction *= carried
        direction += descent
        change = hessian(direction)
        curvature = dot(direction, change) / energy
        if curvature > 0:
            residual -= change / curvature
        yield _Step(direction, curvature, carried, math.sqrt(dot(residual, residual)))


def least_curvature(
    hessian: Operator, preconditioner: Operator, is_free: np.ndarray, floor: float, products: int
) -> float:
    """The least eigenvalue of `preconditioner` times `hessian`, on the free variables.

    It is 0 as soon as one below `floor` shows, and NaN if so many `products` do not settle it.
    A random vector has its share of every direction, so conjugate gradients must meet every
    curvature to remove it. Their coefficients make up Lanczos's tridiagonal matrix.
    """
    target = np.random.default_rng(0).choice([-1.0, 1.0], len(is_free)) * is_free
    if not is_free.all():
        hessian, preconditioner = _masked(hessian, is_free), _masked(preconditioner, is_free)
    steps = _conjugate_gradients(hessian, preconditioner, target)
    rows: list[_Row] = []
    pivot, last = math.inf, 0.0
    for step in islice(steps, products):
        diagonal, beside = step.curvature + step.carried * last, math.sqrt(step.carried) * last
        rows.append(_Row(diagonal, beside))
        pivot, last = diagonal - floor - beside * (beside / pivot), step.curvature
        if not (pivot > 0 and last > 0):
            return 0.0
        if step.residual <= _RANDOM_RESIDUAL:
            return _least_eigenvalue(rows, floor)
    return math.nan


def _masked(operator: Operator, mask: np.ndarray) -> Operator:
    return lambda vector: operator(vector) * mask


def _least_eigenvalue(rows: list[_Row], low: float) -> float:
    """Every eigenvalue is above a shift, as all are above `low`, if it leaves positive pivots."""
    high = rows[0].diagonal
    for _ in range(_BISECTIONS):
        middle, pivot = math.sqrt(low) * math.sqrt(high), math.inf
        for diagonal, beside in rows:
            pivot = diagonal - middle - beside * (beside / pivot)
            if pivot <= 0:
                break
        low, high = (middle, high) if pivot > 0 else (low, middle)
    return low


class LongStep(NamedTuple):
    move: np.ndarray
    curvature: float  # along it


def long_newton_step(
    hessian: Operator, gradient: np.ndarray, limits: np.ndarray, products: int
) -> LongStep | None:
    """The Newton step, cut short at `limits` on its entries, or None if it stays within them."""
    total, enough = np.zeros(len(gradient)), _NEWTON_RESIDUAL * math.sqrt(dot(gradient, gradient))
    for step in islice(_conjugate_gradients(hessian, lambda vector: vector, -gradient), products):
        if not step.curvature > 0:
            return LongStep(step.direction / abs(step.direction / limits).max(), 0.0)
        total += step.direction / step.curvature
        if (reach := abs(total / limits).max()) > 1:
            return LongStep(total / reach, -dot(total, gradient) / dot(total, total))
        if step.residual <= enough:
            break
    return None
