"""A linear model's objective, prepared once to be solved many times.

The variables `x` are the outputs' weights, feature by feature, and then any intercepts. Values are
plain sums over the rows.
"""

import copy
from typing import NamedTuple

import numpy as np

from optim.data.dataset import Dataset
from optim_kernels.core import vectors

from .costs import Shape
from .curvature import Curvature
from .factor import require_finite
from .losses import Loss, Squared
from .penalty import ElasticNet
from .quadratic import Quadratic, diagonal_of
from .room import require_room_to_fit
from .sums import RowSums

# Added to a stored matrix, whose rows are gone, so that its rounding is not taken for curvature.
_MATRIX_ROUNDING = 1e-12
_SMALL_SIDE = 16  # of a Hessian that is worth keeping whole in a fitted model


class Point(NamedTuple):
    x: np.ndarray
    value: float  # not finite if the gradient is not
    loss: float  # the value without the penalty
    gradient: np.ndarray  # of all but the L1 term
    gradient_norm: float  # the largest slope that descent can use
    hessian: "Hessian"


class Problem:
    """The rows' losses, with `centres` taken off the columns, plus `penalty` and `quadratic`."""

    def __init__(
        self,
        dataset: Dataset,
        loss: Loss,
        outputs: int,
        penalty: ElasticNet,
        intercept: bool,
        centres: np.ndarray | None = None,
        quadratic: Quadratic | None = None,
    ) -> None:
        require_room_to_fit(dataset, outputs)
        self.dataset, self.loss, self.outputs = dataset, loss, outputs
        if quadratic and quadratic.curvature.ndim == 2:
            floor = _MATRIX_ROUNDING * np.diag(quadratic.curvature.diagonal())
            quadratic = quadratic._replace(curvature=quadratic.curvature + floor)
        self.intercept, self.centres, self.quadratic = intercept, centres, quadratic
        self.penalised = dataset.width * outputs
        self.size = self.penalised + outputs if intercept else self.penalised
        self.is_quadratic = isinstance(loss, Squared)
        self.shape = Shape.of(dataset, outputs)
        self.rows: RowSums = dataset.open(RowSums, loss, outputs, centres)
        # Curvature that does not come from the rows is either a whole matrix, or in `diagonal`.
        self.full_quadratic = quadratic if quadratic and quadratic.curvature.ndim == 2 else None
        self._constant_hessian: list[np.ndarray] = []  # shared with `with_penalty`'s copies
        self._penalise(penalty)

    def _penalise(self, penalty: ElasticNet) -> None:
        self.penalty, self.evaluations = penalty, 0
        self.diagonal = self.on_weights(penalty.l2)
        if self.quadratic and not self.full_quadratic:
            self.diagonal += self.quadratic.curvature

    def with_penalty(self, penalty: ElasticNet) -> "Problem":
        """Another problem on the same prepared rows."""
        other = copy.copy(self)
        other._penalise(penalty)
        return other

    def rows_hessian(self, curvature: Curvature) -> np.ndarray:
        """A matrix of the caller's own. Under the squared loss it is only formed once."""
        if not self.is_quadratic:
            return np.ascontiguousarray(curvature.hessian())
        if not self._constant_hessian:
            self._constant_hessian.append(curvature.hessian())
        return self._constant_hessian[0].copy()

    def on_weights(self, value: float) -> np.ndarray:
        """`value` for each weight, and 0 for each intercept."""
        values = np.zeros(self.size)
        if value:
            values[: self.penalised] = value
        return values

    def evaluate(self, x: np.ndarray, damping: float = 0.0, with_hessian: bool = False) -> Point:
        """`damping` is the curvature that a loss lends to its flat parts, from 0 to 1."""
        self.evaluations += 1
        loss, gradient, curvature = self.rows.evaluate(
            x, damping, with_hessian and not self._constant_hessian
        )
        if self.quadratic:
            term = self.quadratic.about(x)
            loss, gradient = loss + term.value, gradient + term.gradient
        penalty, largest = self.penalty.add_to(x, gradient, self.penalised)
        return Point(x, loss + penalty, loss, gradient, largest, Hessian(self, curvature))


class Hessian:
    """Of all but the L1 term, at one point. Each form of it is computed when it is asked for."""

    def __init__(self, problem: Problem, rows: Curvature) -> None:
        self._problem, self.rows = problem, rows
        self._summary: np.ndarray | None = None

    def times(self, v: np.ndarray) -> np.ndarray:
        product = self.rows.times(v)
        vectors.add_products(product, self._problem.diagonal, v)
        if quadratic := self._problem.full_quadratic:
            product += quadratic.times(v)
        return product

    def matrix(self) -> np.ndarray:
        matrix = self._problem.rows_hessian(self.rows)
        self._keep((matrix if len(matrix) <= _SMALL_SIDE else matrix.diagonal()).copy())
        if quadratic := self._problem.full_quadratic:
            matrix += quadratic.curvature
        matrix.flat[:: len(matrix) + 1] += self._problem.diagonal
        return matrix

    def matrix_of(self, chosen: np.ndarray) -> np.ndarray:
        """Its rows and columns `chosen`, for a problem with no full quadratic."""
        matrix = self.rows.hessian_of(chosen)
        matrix.flat[:: len(matrix) + 1] += self._problem.diagonal[chosen]
        return matrix

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows' diagonal, then any entries of the weights with their intercepts."""
        diagonal, with_intercepts = self.rows.moments(self._problem.intercept)
        return self._keep(diagonal), with_intercepts

    def summary(self) -> np.ndarray:
        """Of the rows alone: the diagonal, or the matrix if that is small and has been formed."""
        if self._summary is None:
            return self._keep(self.rows.diagonal())
        return self._summary

    def _keep(self, summary: np.ndarray) -> np.ndarray:
        require_finite(diagonal_of(summary).max() < np.inf)
        self._summary = summary
        return summary

    def rows_diagonal(self) -> np.ndarray:
        return diagonal_of(self.summary())
