"""A start for a ridge fit with few rows and many features."""

from collections.abc import Callable

import numpy as np

from optim_kernels.linear import triangles

from ..columns import with_matrix
from ..factor import Factor
from ..problem import Problem

_MOST_ROWS = 500  # beyond which their products with each other cost more than the fit
_WIDE = 4  # features to a row, from which the small problem is much smaller
_LEAST_DENSITY = 0.25  # since the rows are made dense
_BLOCK_NUMBERS = 1 << 19  # that are made dense at once, which is 4 MB


def suits(problem: Problem) -> bool:
    data, penalty = problem.dataset, problem.penalty
    if penalty.l1 or not penalty.l2 or problem.quadratic or problem.centres is not None:
        return False
    cells = data.rows * data.width
    is_dense_enough = cells <= max(data.entries / _LEAST_DENSITY, _BLOCK_NUMBERS // 2)
    is_wide = data.rows <= min(_MOST_ROWS, data.width // _WIDE)
    return is_dense_enough and is_wide and not data.is_distributed


def start_in_row_space(
    problem: Problem, x: np.ndarray, solve: Callable[[Problem, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Under a ridge the weights are a mix of the rows, so a few wide rows are a small problem.

    Its solution is only a start: squaring the data costs digits, which the real fit restores.
    `x` has zero weights, and the intercepts' start.
    """
    data, outputs = problem.dataset, problem.outputs
    products, step = np.zeros((data.rows, data.rows)), max(_BLOCK_NUMBERS // data.rows, 1)
    for low in range(0, data.width, step):
        part = data.X if step >= data.width else data.X[:, low : low + step]
        rows = np.asarray(part.toarray() if data.is_sparse else part, np.float64)
        products += rows @ rows.T
    factor = Factor(products)
    rank, order, scale = factor.rank, factor.order, factor.scale[factor.order]
    if not rank:
        return x
    features = np.empty((data.rows, rank))
    features[order] = np.triu(factor.R[:rank]).T / scale[:, None]
    small = Problem(
        with_matrix(data, features), problem.loss, outputs, problem.penalty, problem.intercept
    )
    solved = solve(small, np.concatenate([np.zeros(rank * outputs), x[problem.penalised :]]))
    by_output = np.ascontiguousarray(solved[: rank * outputs].reshape(rank, outputs).T)
    triangles.substitute(factor.R, by_output, rank, False)
    mix = np.zeros((data.rows, outputs))
    mix[order[:rank]] = (by_output * scale[:rank]).T
    return np.concatenate([(data.X.T @ mix).reshape(-1), solved[rank * outputs :]])
