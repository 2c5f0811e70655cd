"""From a data set to the problem that solvers see, and from their variables back to a model."""

import dataclasses

import numpy as np

from optim.data.dataset import Dataset

from .centres import find_centres
from .columns import used_columns
from .losses import Loss
from .model import LinearModel
from .penalty import ElasticNet
from .problem import Problem
from .room import require_room


def recentred(
    x: np.ndarray, outputs: int, old: np.ndarray | None, new: np.ndarray | None
) -> np.ndarray:
    """The variables of the same model, once the columns have `new` taken off in place of `old`."""
    x = x.copy()
    if old is not None or new is not None:
        shift = (0.0 if new is None else new) - (0.0 if old is None else old)
        x[-outputs:] += np.einsum("j,jk", shift, x[:-outputs].reshape(-1, outputs))
    return x


class Prepared:
    """The problem on the columns that are used, with the far ones centred."""

    def __init__(
        self, dataset: Dataset, loss: Loss, outputs: int, penalty: ElasticNet, intercept: bool
    ) -> None:
        if not dataset.width:
            raise ValueError("the data has no features")
        require_room(outputs, dataset.width)
        self.width = dataset.width
        dataset, self.used = used_columns(dataset)
        self.centres = find_centres(dataset) if intercept else None
        values = self.centres.values if self.centres else None
        self.problem = Problem(dataset, loss, outputs, penalty, intercept, values)

    def variables(self, model: LinearModel) -> np.ndarray:
        narrow = dataclasses.replace(model, coef=model.coef[:, self.used])
        return variables_of(narrow, self.problem.intercept, self.problem.centres)

    def model(self, x: np.ndarray) -> LinearModel:
        problem = self.problem
        model = model_of(x, problem.loss, problem.outputs, problem.intercept, problem.centres)
        if problem.dataset.width < self.width:
            narrow, model.coef = model.coef, np.zeros((problem.outputs, self.width))
            model.coef[:, self.used] = narrow
        if problem.outputs > 1:
            model.intercept -= model.intercept.mean()
        return model


def variables_of(model: LinearModel, intercept: bool, centres: np.ndarray | None) -> np.ndarray:
    parts = [model.coef.T, model.intercept] if intercept else [model.coef.T]
    x = np.vstack(parts, dtype=np.float64)
    return recentred(x.reshape(-1), len(model.coef), None, centres)


def model_of(
    x: np.ndarray, loss: Loss, outputs: int, intercept: bool, centres: np.ndarray | None
) -> LinearModel:
    rows = recentred(x, outputs, centres, None).reshape(-1, outputs)
    if intercept:
        return LinearModel(loss, np.ascontiguousarray(rows[:-1].T), rows[-1].copy())
    return LinearModel(loss, np.ascontiguousarray(rows.T), np.zeros(outputs))
