"""Linear regression under several losses."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING

from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from optim.data.dataset import Dataset
from optim.data.inputs import Column, Table
from optim.linear.fit import Fit, Streaming, fit_regressor
from optim.linear.losses import Loss, regression_loss
from optim.linear.model import LinearModel
from optim.runtime.checks import number

from .base import LinearEstimator, with_shared_docs

if TYPE_CHECKING:
    from typing_extensions import Self


@with_shared_docs
@dataclass(eq=False, repr=False)
class LinearRegressor(RegressorMixin, LinearEstimator):
    """Ridge, lasso and elastic-net regression under the squared, Huber or Poisson loss.

    It minimises

        sum of losses + alpha * (l1_ratio * |w|₁ + (1 - l1_ratio) * |w|² / 2)

    which is the elastic net of Zou and Hastie (2005), "Regularization and variable selection via
    the elastic net". The losses are summed, not averaged. The features need no scaling.

    Args:
        loss: `"squared"`, which is half the squared error; `"huber"`, which grows only linearly
            past `delta`; or `"poisson"`, half the deviance of counts with a mean of `exp(score)`.
        alpha: The penalty's strength. 0 is no penalty.
        delta: The error at which the Huber loss turns linear.

    Attributes:
        coef_: A weight for each feature.
        intercept_: The score of a row of zeros.

    Examples:
        >>> from optim.sklearn import LinearRegressor
        >>> model = LinearRegressor(alpha=0).fit([[0], [1], [2]], [1, 3, 5])
        >>> model.coef_.round(3).tolist(), round(model.intercept_, 3)
        ([2.0], 1.0)
    """

    loss: str = "squared"
    _: KW_ONLY
    alpha: float = 1.0
    delta: float = 1.0

    score = LinearEstimator.score  # in place of the mixin's, which would gather Dask's rows

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _fit(self, dataset: Dataset, start: LinearModel | None, streaming: Streaming | None) -> Fit:
        settings = self._settings(number("alpha", self.alpha), self.l1_ratio, streaming)
        return fit_regressor(
            dataset, regression_loss(self.loss, self.delta), settings, start, streaming
        )

    def partial_fit(self, X: Table, y: Column, sample_weight: Column | None = None) -> Self:
        """Fit these rows together with a bounded summary of all the earlier ones.

        It goes on from `fit` or from the last call, so data of any length can come in batches.

        Args:
            X: The rows of this batch.
            y: Their labels.
            sample_weight: A weight of at least 0 for each row, which multiplies its loss.

        Returns:
            This estimator.
        """
        return self._train(X, y, sample_weight, Streaming(self._earlier()))

    def _set_model(self, model: LinearModel) -> None:
        self.coef_, self.intercept_ = model.coef[0], float(model.intercept[0])
        self._loss: Loss = model.loss

    def _model(self) -> LinearModel:
        loss = self._loss if hasattr(self, "_loss") else regression_loss(self.loss, self.delta)
        return LinearModel(loss, *self._weights())
