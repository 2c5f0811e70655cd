"""Approximations to the inverse Hessian, from the cheapest to the exact one."""

import contextlib
from collections.abc import Callable

import numpy as np

from optim_kernels.triangles import scale_to_unit_diagonal, solve_scaled
from optim_kernels.vectors import divide_centred

from ..objective import LinearObjective

Solve = Callable[[np.ndarray], np.ndarray]


def factorised(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The upper Cholesky factor of a semidefinite matrix scaled to a unit diagonal, and the scale.

    The matrix is overwritten. The scaling hides the units of the columns.
    """
    matrix, scale = np.ascontiguousarray(matrix), np.empty(len(matrix))
    if scale_to_unit_diagonal(matrix, scale):
        for jitter in 1e-14, 1e-12, 1e-9, 1e-5, len(scale):
            matrix.flat[:: len(scale) + 1] = 1 + jitter
            # SciPy's LAPACK has threads of its own, which would fight those of NumPy's products.
            with contextlib.suppress(np.linalg.LinAlgError):
                return np.linalg.cholesky(matrix.T).T.copy(), scale
    raise OverflowError("the features are too large to square in float64; scale them down")


def cholesky(matrix: np.ndarray) -> Solve:
    factor, scale = factorised(matrix)

    def solve(vector: np.ndarray) -> np.ndarray:
        out = np.empty(len(scale))
        solve_scaled(factor, scale, np.ascontiguousarray(vector), out)
        return out

    return solve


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
