"""Linear regression under several losses."""

from dataclasses import KW_ONLY
from typing import Any

from sklearn.base import RegressorMixin

from optim.data.dataset import (
    Dataset,
)
from optim.linear.fit import Fit, Streaming, fit_regressor
from optim.linear.losses import Loss, regression_loss
from optim.linear.model import LinearModel
from optim.runtime.checks import number

from .base import _Linear, _parameters


@_parameters
class LinearRegressor(RegressorMixin, _Linear):
    """Regression under the "squared", "huber" or "poisson" loss. See docs/linear-models.md.

    It minimises `sum of losses + alpha * (l1_ratio * |w|_1 + (1 - l1_ratio) * |w|² / 2)`.
    """

    loss: Any = "squared"
    _: KW_ONLY
    alpha: Any = 1.0
    delta: Any = 1.0

    score = _Linear.score

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _fit(self, dataset: Dataset, start: LinearModel | None, streaming: Streaming | None) -> Fit:
        settings = self._settings(number("alpha", self.alpha), self.l1_ratio, streaming)
        return fit_regressor(
            dataset, regression_loss(self.loss, self.delta), settings, start, streaming
        )

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        """Fit these rows together with a bounded summary of all the earlier ones."""
        return self._train(X, y, sample_weight, Streaming(self._earlier()))

    def _keep(self, model: LinearModel) -> None:
        self.coef_, self.intercept_ = model.coef[0], float(model.intercept[0])
        self._loss: Loss = model.loss

    def _model(self) -> LinearModel:
        loss = self._loss if hasattr(self, "_loss") else regression_loss(self.loss, self.delta)
        return LinearModel(loss, *self._weights())
