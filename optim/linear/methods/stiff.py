"""The few columns of a wide fit that dwarf the rest, such as times and amounts beside word counts.

If they are nearly collinear, no iterative solve gets their differences right. So they get a factor
of their own, together with the intercepts.
"""

from typing import NamedTuple

import numpy as np

from ..factor import Linear, restricted
from ..problem import Hessian, Problem

_STIFF = 1e8  # times the usual mean square; below it, conjugate gradients cope
_MOST_FEATURES = 64  # whose Hessian is formed at every step, and so must stay cheap
_SAMPLED = 100  # features, for the usual one


class Block(NamedTuple):
    chosen: np.ndarray
    matrix: np.ndarray
    times: Linear  # without the matrix's rounding


def stiff_variables(problem: Problem, squares: np.ndarray) -> np.ndarray | None:
    """`squares` has a row for each feature, with measures of its sum of squares."""
    usual = squares[:: max(len(squares) // _SAMPLED, 1)]
    usual = np.sort(usual[usual > 0])
    if not len(usual):
        return None
    least = _STIFF * usual[len(usual) // 2]
    if not squares.max() > least:
        return None
    squares = squares.max(axis=1)
    (features,) = (squares > least).nonzero()
    features = np.sort(features[np.argsort(-squares[features])[:_MOST_FEATURES]])
    if problem.intercept:
        features = np.append(features, problem.dataset.width)
    return (features[:, None] * problem.outputs + np.arange(problem.outputs)).reshape(-1)


def block_of(problem: Problem, hessian: Hessian, chosen: np.ndarray) -> Block:
    return Block(chosen, hessian.matrix_of(chosen), restricted(hessian.times, chosen, problem.size))
