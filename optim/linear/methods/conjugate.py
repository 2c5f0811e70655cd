"""Preconditioned conjugate gradients."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from optim_kernels.core import vectors

from ..factor import Linear

_USUAL_REDUCTION = 1e-3  # a rough step does as well, until Newton's own error is smaller


class Iterate(NamedTuple):
    products: int
    decrease: float  # of the quadratic, so far
    gain: float  # the last product's share of that
    reduction: float  # of the residual's squared norm, under the preconditioner
    squared_residual: float
    step: np.ndarray
    residual: np.ndarray

    def is_enough(self, effort: float) -> bool:
        """Whether as many products again would add little (Nash and Sofer, 1990)."""
        is_slowing = self.reduction <= 1 and effort * self.products * self.gain <= self.decrease / 2
        return is_slowing or self.reduction <= _USUAL_REDUCTION / effort


class Solution(NamedTuple):
    step: np.ndarray
    residual: np.ndarray
    decrease: float  # infinite if the solve was cut short
    products: int


def conjugate_gradients(
    times: Linear,
    precondition: Linear,
    residual: np.ndarray,
    is_done: Callable[[Iterate], bool],
    budget: float,
) -> Solution:
    """Solve for the step whose product is `residual`, which is overwritten."""
    step, v = np.zeros(len(residual)), precondition(residual)
    size = first_size = vectors.dot(residual, v)
    decrease, products = 0.0, 0
    while size > 0:
        product = times(v)
        curvature, products = vectors.dot(product, v), products + 1
        if not curvature > 0:
            if products == 1:  # a slope with no curvature: the line search must find its end
                return Solution(v, residual, math.inf, products)
            break
        gain = size * (size / curvature) / 2
        decrease += gain
        squared = vectors.advance(step, residual, size / curvature, v, product)
        z = precondition(residual)
        old_size, size = size, vectors.dot(residual, z)
        if is_done(Iterate(products, decrease, gain, size / first_size, squared, step, residual)):
            break
        if products >= budget:
            return Solution(step, residual, math.inf, products)
        vectors.next_direction(v, size / old_size, z)
    return Solution(step, residual, decrease, products)
