"""Going on from a fit with a stream. A fit keeps no rows, and little more than its weights."""

import math
from typing import NamedTuple

import numpy as np

from optim.data.dataset import Dataset

from ..model import LinearModel
from ..objective import Past
from ..penalty import ElasticNet
from ..quadratic import Quadratic
from ..settings import Settings
from .labels import LabelHistory
from .layout import Layout, expand
from .stream import Stream


class FitSummary(NamedTuple):
    """What a fit knows of its rows, beyond its model. The arrays are for the `used` columns."""

    weight: float
    penalty: ElasticNet | None = None
    loss: float = 0.0
    curvature: np.ndarray | None = None  # a small Hessian, or its diagonal
    centres: np.ndarray | None = None
    used: np.ndarray | None = None  # None for all


Earlier = Stream | FitSummary | Past


def as_stream(earlier: Earlier, model: LinearModel, settings: Settings, batch: Dataset) -> Stream:
    if isinstance(earlier, Stream):
        return earlier
    if isinstance(earlier, Past):  # it has no count of its rows, which their loss stands in for
        losses = Quadratic(earlier.x, earlier.loss, earlier.gradient, earlier.curvature)
        weight, centres = max(float(earlier.loss), 1.0), earlier.offsets
    else:
        weight, centres = earlier.weight, earlier.centres
        if centres is not None:
            centres = _widened(centres, earlier.used, model.coef.shape[1], 1)
        layout = Layout(model.loss, len(model.coef), settings.intercept, centres, False)
        losses = _losses(earlier, model, layout, settings, batch)
    return Stream(math.ceil(weight), weight, LabelHistory.complete(), centres, losses.bounded())


def _losses(
    fit: FitSummary, model: LinearModel, layout: Layout, settings: Settings, batch: Dataset
) -> Quadratic:
    """At the fit's optimum the losses' slope cancels the penalty's."""
    point, penalty = layout.point_of(model), fit.penalty
    penalty = ElasticNet(settings.l1, settings.l2) if penalty is None else penalty
    # The penalty's slope over the weight, which is the curvature of a ridge with that slope.
    sizes, ridge = abs(point[: model.coef.size]), np.zeros(len(point))
    ridge[: len(sizes)] = penalty.l2 + penalty.l1 / np.where(sizes > 0, sizes, np.inf)
    if fit.curvature is not None:
        curvature = _widened(fit.curvature, fit.used, model.coef.shape[1], layout.outputs)
        if len(curvature) != len(point):
            raise ValueError("fit_intercept has changed; begin the stream with a new estimator")
        return Quadratic(point, fit.loss, -ridge * point, curvature)
    # Take it to be as in the batch, plus as much as holds the weights against the penalty.
    scale = fit.weight / batch.total_weight if batch.total_weight else 0.0
    curvature = ridge + scale * expand(batch, layout, point).curvature
    return Quadratic(point, float(np.sum(ridge * point**2)) / 2, -ridge * point, curvature)


def _widened(values: np.ndarray, used: np.ndarray | None, width: int, outputs: int) -> np.ndarray:
    """With zeros for the columns that were not used. Intercepts stay at the end."""
    if used is None:
        return values
    rows, wide = values.reshape(-1, outputs), np.zeros((width, outputs))
    wide[used] = rows[: len(used)]
    return np.vstack([wide, rows[len(used) :]]).reshape(-1)
