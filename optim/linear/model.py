"""A fitted linear model."""

from dataclasses import dataclass

import numpy as np

from optim.data.dataset import Dataset

from .columns import used_columns
from .losses import Loss, log_softmax
from .sweeps import scores

_MOSTLY_EMPTY = 4  # columns to an entry; with fewer, one pass is not worth the renumbering


@dataclass
class LinearModel:
    loss: Loss
    coef: np.ndarray  # (outputs, features)
    intercept: np.ndarray  # (outputs,)
    classes: np.ndarray | None = None
    index_base: int = 1  # the LIBSVM index of the first feature

    def scores(self, dataset: Dataset) -> np.ndarray:
        """One for each row, or with several outputs a row of them."""
        if dataset.width != self.coef.shape[1]:
            raise ValueError(f"X has {dataset.width} features, but the model {self.coef.shape[1]}")
        columns: np.ndarray | slice = slice(None)
        if dataset.width > _MOSTLY_EMPTY * dataset.entries:
            dataset, columns = used_columns(dataset)
        x = np.vstack([self.coef.T[columns], self.intercept], dtype=np.float64)
        found = scores(dataset, x.reshape(-1), len(self.coef))
        return found[:, 0] if len(self.coef) == 1 else found

    def expected(self, dataset: Dataset) -> np.ndarray:
        """The probabilities of the classes, or the expected label."""
        return self.loss.predict(self.scores(dataset))

    def log_probabilities(self, dataset: Dataset) -> np.ndarray:
        return log_softmax(self.scores(dataset))

    def predict(self, dataset: Dataset) -> np.ndarray:
        if self.classes is None:
            return self.expected(dataset)
        found = self.scores(dataset)
        return self.classes[(found > 0).view(np.uint8) if found.ndim == 1 else found.argmax(axis=1)]
