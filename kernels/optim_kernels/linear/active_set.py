"""Minimising a quadratic model with an L1 term, with its Hessian at hand."""

from math import copysign
from typing import Any

from optim_kernels.core.jit import SUMS, kernel
from optim_kernels.core.vectors import add_times

from .coordinate import best_value
from .triangles import leave_out, solve


@kernel(**SUMS)
def descend_matrix(H: Any, slopes: Any, x: Any, l1: Any, sweeps: int) -> None:
    """Coordinate descent until the signs settle, keeping `slopes` true to `x`."""
    for _ in range(sweeps):
        switched = False
        for j in range(len(x)):
            new = best_value(x[j], slopes[j], H[j, j], l1[j])
            if new != x[j]:
                switched |= l1[j] > 0 and not new * x[j] > 0
                add_times(slopes, new - x[j], H[j])
                x[j] = new
        if not switched:
            break


@kernel
def descend_support(R: Any, x: Any, slopes: Any, l1: Any, step: Any) -> None:
    """Head for the minimum with these signs, dropping each weight that reaches zero on the way.

    R' R is the Hessian. `slopes` and R are used up, and `step` is scratch.
    """
    for j in range(len(x)):
        slopes[j] += copysign(l1[j], x[j])
    for _ in range(len(x) + 1):
        for j in range(len(x)):
            step[j] = -slopes[j]
        solve(R, step)
        length, first = 1.0, -1
        for j in range(len(x)):
            if l1[j] > 0 and x[j] * step[j] < 0 and -x[j] / step[j] <= length:
                length, first = -x[j] / step[j], j
        for j in range(len(x)):
            x[j] += length * step[j]
            slopes[j] *= 1 - length
        if first < 0:
            break
        x[first] = 0.0
        leave_out(R, first)
