"""Approximations to the inverse Hessian, from the cheapest to the exact one."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs

from optim_kernels.vectors import divide_centred

from .objective import LinearObjective

Solve = Callable[[np.ndarray], np.ndarray]


def factorised(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The lower Cholesky factor of a semidefinite matrix scaled to a unit diagonal, and the scale.

    The matrix is overwritten. The scaling hides the units of the columns.
    """
    diagonal = matrix.diagonal()
    if not np.isfinite(diagonal).all():
        raise OverflowError("the features are too large to square in float64; scale them down")
    # Where there is no curvature at all, the step is a plain gradient step.
    scale = 1 / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    matrix *= scale
    matrix *= scale[:, None]
    for jitter in 1e-14, 1e-12, 1e-9, 1e-5, len(scale):
        matrix.flat[:: len(scale) + 1] = 1 + jitter
        factor, failed = dpotrf(matrix.T, lower=True, clean=False)
        if not failed:
            break
    return factor, scale


def cholesky(matrix: np.ndarray) -> Solve:
    factor, scale = factorised(matrix)
    return lambda vector: scale * dpotrs(factor, scale * vector, lower=True)[0]


def whole(objective: LinearObjective, extra: np.ndarray) -> Solve:
    return cholesky(objective.hessian(extra))


def by_class(objective: LinearObjective, extra: np.ndarray) -> Solve:
    """Exact within each class, and blind between classes."""
    extra = extra.reshape(-1, objective.outputs)
    side, solves = len(extra), []
    for block, own in zip(objective.rows.class_blocks(), extra.T, strict=True):
        block = block[:side, :side] / objective.dataset.total_weight
        block.flat[:: side + 1] += own
        solves.append(cholesky(block))

    def solve(vector: np.ndarray) -> np.ndarray:
        parts = zip(solves, vector.reshape(side, -1).T, strict=True)
        return np.stack([each(part) for each, part in parts], axis=1).reshape(-1)

    return solve


def diagonal(objective: LinearObjective, extra: np.ndarray) -> Solve:
    """The diagonal that the Hessian would have if each column had its mean taken off."""
    outputs, intercepts = objective.outputs, objective.penalty.free > 0
    moments = objective.rows.moments(intercepts, intercepts).reshape(1 + intercepts, -1, outputs)
    moments /= objective.dataset.total_weight
    own = moments[0]
    if intercepts:
        means = moments[1] / np.maximum(own[-1], 1e-300)
        own[:-1] = np.maximum(own[:-1] - means[:-1] * moments[1, :-1], 1e-14 * own[:-1])
    # Scaled down, so that the many weights that the ridge alone holds stay one cluster.
    own = 0.1 * own + extra.reshape(own.shape)
    inverse = 1 / np.where(own > 0, own, 1.0)
    if not intercepts:
        return lambda vector: vector * inverse.reshape(-1)

    def solve(vector: np.ndarray) -> np.ndarray:
        out = np.empty(own.shape)
        divide_centred(vector.reshape(own.shape), inverse, means, out)
        return out.reshape(-1)

    return solve
