"""Under softmax, adding one number to every class's weight for a feature changes no loss.

Along such a shift the rows' slope is pure rounding, which must not drown that of a weak penalty.
"""

import numpy as np

from .problem import Problem


def has_shifts(problem: Problem) -> bool:
    return problem.outputs > 1 and not problem.quadratic


def without_rounding(
    problem: Problem, x: np.ndarray, slopes: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    """The `slopes` at `x`, with the rows' part summing to zero over the classes, as it should.

    The excess is taken off in proportion to `sizes`, since large terms bring most of the rounding.
    """
    if not has_shifts(problem):
        return slopes
    shares = sizes.reshape(-1, problem.outputs) + np.finfo(float).tiny
    excess = (slopes - problem.diagonal * x).reshape(shares.shape).sum(axis=1, keepdims=True)
    return slopes - (shares / shares.sum(axis=1, keepdims=True) * excess).reshape(-1)


def best_shifted(problem: Problem, x: np.ndarray) -> np.ndarray:
    """`x` with the shifts that give it the least penalty, which has an L1 term.

    Each is a median, of the weights and of the points where the slope between two would be zero
    (Li and Osher, 2009).
    """
    if not has_shifts(problem):
        return x
    x, classes, penalty = x.copy(), problem.outputs, problem.penalty
    weights = x[: problem.penalised].reshape(-1, classes)
    used = np.unique(np.flatnonzero(weights) // classes)
    rows, surplus = weights[used], np.arange(classes, -classes - 1, -2)
    if penalty.l2:
        levels = rows.mean(axis=1, keepdims=True) + penalty.l1 / penalty.l2 * surplus / classes
    else:
        levels = np.tile(np.where(surplus == 0, 0.0, np.copysign(np.inf, surplus)), (len(rows), 1))
    weights[used] -= np.sort(np.hstack([rows, levels]), axis=1)[:, [classes]]
    if problem.intercept:
        x[problem.penalised :] -= x[problem.penalised :].mean()
    return x
