"""Approximations to the inverse Hessian that cost less than its factor."""

import numpy as np

from optim_kernels.core.vectors import divide_centred, invert_variances

from ..factor import Factor, Linear
from ..problem import Hessian, Problem
from .stiff import block_of, stiff_variables

# Of the rows' curvature, so that the many weights that the ridge alone holds stay one cluster.
_ROWS_SHARE = 0.1


def by_class(problem: Problem, hessian: Hessian) -> Linear:
    """Exact within each class, and blind between classes."""
    extra = problem.diagonal.reshape(-1, problem.outputs)
    side, factors = len(extra), []
    for block, own in zip(hessian.rows.class_blocks(), extra.T, strict=True):
        block = block[:side, :side]
        block.flat[:: side + 1] += own
        factors.append(Factor(block))

    def solve(vector: np.ndarray) -> np.ndarray:
        parts = zip(factors, vector.reshape(side, -1).T, strict=True)
        return np.stack([factor.solve(part) for factor, part in parts], axis=1).reshape(-1)

    return solve


def diagonal(problem: Problem, hessian: Hessian) -> Linear:
    """The diagonal that the Hessian would have if each column had its mean taken off."""
    shape = -1, problem.outputs
    squares, means = (each.reshape(shape) for each in hessian.moments())
    inverse = np.empty(squares.shape)
    invert_variances(squares, means, _ROWS_SHARE, problem.diagonal.reshape(shape), inverse)
    stiff = stiff_variables(problem, squares[: problem.dataset.width])
    if stiff is not None:
        inverse.flat[stiff] = 0.0
        block = block_of(problem, hessian, stiff)
        factor = Factor(block.matrix, block.times)

    def solve(vector: np.ndarray) -> np.ndarray:
        if problem.intercept:
            out = np.empty(len(vector))
            divide_centred(vector.reshape(shape), inverse, means, out.reshape(shape))
        else:
            out = vector * inverse.reshape(-1)
        if stiff is not None:
            out[stiff] += factor.solve(vector[stiff]) / _ROWS_SHARE
        return out

    return solve
