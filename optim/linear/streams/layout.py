"""What a stream's variables mean, and its rows' losses as a quadratic in them."""

from typing import NamedTuple

import numpy as np

from optim.data.dataset import Dataset

from ..losses import Loss, Squared
from ..model import LinearModel
from ..prepared import model_of, variables_of
from ..quadratic import Quadratic
from ..sums import RowSums


class Layout(NamedTuple):
    """What the numbers in a point mean."""

    loss: Loss
    outputs: int
    intercept: bool
    centres: np.ndarray | None  # taken off the columns
    whole: bool  # curvature is a matrix, not a diagonal

    def side(self, width: int) -> int:
        """The variables of one output, for this many features."""
        return width + 1 if self.intercept else width

    def point_of(self, model: LinearModel) -> np.ndarray:
        return variables_of(model, self.intercept, self.centres)

    def model_at(self, point: np.ndarray) -> LinearModel:
        return model_of(point, self.loss, self.outputs, self.intercept, self.centres)


def squared_scores(dataset: Dataset, layout: Layout) -> np.ndarray:
    """The curvature of half the weighted sum of one output's squared scores."""
    point = np.zeros(layout.side(dataset.width))
    return expand(dataset, layout._replace(loss=Squared(), outputs=1), point).curvature


def expand(dataset: Dataset, layout: Layout, point: np.ndarray) -> Quadratic:
    """The Taylor expansion of the rows' summed losses."""
    sums = dataset.open(RowSums, layout.loss, layout.outputs, layout.centres)
    value, gradient, curvature = sums.evaluate(point, with_hessian=layout.whole)
    second = curvature.hessian().copy() if layout.whole else curvature.diagonal()
    return Quadratic(point, value, gradient, second)
