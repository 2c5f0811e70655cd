"""Logistic regression."""

from __future__ import annotations

import math
import warnings
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from optim.data.dataset import Dataset
from optim.data.inputs import Column, Table
from optim.data.labels import ClassWeight, find_classes
from optim.linear.fit import Fit, Streaming, fit_classifier
from optim.linear.losses import Logistic, Softmax
from optim.linear.model import LinearModel
from optim.runtime.checks import number

from .base import LinearEstimator, Predictions, with_shared_docs

if TYPE_CHECKING:
    from typing_extensions import Self


@with_shared_docs
@dataclass(eq=False, repr=False)
class LogisticRegression(ClassifierMixin, LinearEstimator):
    """Logistic regression with scikit-learn's parameters, and softmax on more than two classes.

    It minimises

        C * sum of log-losses + l1_ratio * |w|₁ + (1 - l1_ratio) * |w|² / 2

    which is the elastic net of Zou and Hastie (2005), "Regularization and variable selection via
    the elastic net". The features need no scaling.

    Args:
        penalty: `"l1"`, `"l2"`, `"elasticnet"` or None. Left alone, `l1_ratio` and `C` decide.
        C: The inverse of the penalty's strength. Infinity is no penalty.
        alpha: Another way to give `1 / C`. Set only one of the two.
        class_weight: A dict of factors on each class's losses, or `"balanced"` to give every
            class the same total weight.
        dual: Accepted, with no effect.
        intercept_scaling: Accepted, with no effect.
        n_jobs: Accepted, with no effect. Threads follow `optim.set_num_threads`.

    Attributes:
        classes_: The labels, sorted.
        coef_: A row of weights for each class, or one row for two classes.
        intercept_: One for each row of `coef_`.

    Examples:
        >>> from optim.sklearn import LogisticRegression
        >>> model = LogisticRegression().fit([[-2], [-1], [1], [2]], ["no", "no", "yes", "yes"])
        >>> model.predict([[-3], [3]]).tolist()
        ['no', 'yes']
        >>> model.predict_proba([[0]]).round(3).tolist()
        [[0.5, 0.5]]
    """

    penalty: Literal["l1", "l2", "elasticnet", "deprecated"] | None = "deprecated"
    _: KW_ONLY
    C: float = 1.0
    alpha: float = 1.0
    class_weight: ClassWeight = None
    dual: bool = False
    intercept_scaling: float = 1
    n_jobs: int | None = None

    score = LinearEstimator.score  # in place of the mixin's, which would gather Dask's rows

    def _labels(self, y: np.ndarray) -> np.ndarray:
        if y.dtype.kind not in "iubU" and not (y.dtype.kind == "f" and (y == np.rint(y)).all()):
            check_classification_targets(y)
        return y

    def _fit(self, dataset: Dataset, start: LinearModel | None, streaming: Streaming | None) -> Fit:
        ratios = {"l1": 1.0, "l2": 0.0, None: 0.0, "elasticnet": self.l1_ratio}
        ratios["deprecated"] = 0.0 if self.l1_ratio is None else self.l1_ratio
        if self.penalty not in ratios:
            raise ValueError(
                f"penalty must be 'l1', 'l2', 'elasticnet' or None, not {self.penalty!r}"
            )
        if self.alpha != 1 and self.C != 1:
            raise ValueError("alpha is 1 / C, so set only one of them")
        strength = number("alpha", self.alpha) / number("C", self.C, above=0.0, most=math.inf)
        if self.penalty is None:
            strength = 0.0
        settings = self._settings(strength, ratios[self.penalty], streaming)
        self._warn_of_ignored_settings()
        if start is not None and start.classes is None:  # only the weights were set by hand
            start.classes = streaming.classes if streaming else find_classes(dataset).classes
        return fit_classifier(dataset, settings, self.class_weight, start, streaming)

    def _warn_of_ignored_settings(self) -> None:
        """Each warning begins as scikit-learn's does, so that the same filters catch it."""
        penalty, ratio = self.penalty, self.l1_ratio
        if penalty == "deprecated" and math.isinf(self.C):
            penalty = None
        messages = []
        if penalty in ("l1", "l2", None) and ratio is not None and 0 < ratio < 1:
            messages.append(
                f"l1_ratio parameter is only used when penalty is 'elasticnet'. Got ({penalty=!s})"
            )
        if penalty in ("l1", "l2") and ratio != {"l1": 1, "l2": 0}[penalty]:
            messages.append(
                f"Inconsistent values: {penalty=!s} with l1_ratio={ratio}. "
                "The fit follows penalty; set l1_ratio alone to avoid this warning."
            )
        if self.penalty is None and (self.C != 1 or self.alpha != 1):
            messages.append("Setting penalty=None will ignore the C and l1_ratio parameters")
        for message in messages:
            warnings.warn(message, stacklevel=5)

    def partial_fit(
        self,
        X: Table,
        y: Column,
        classes: ArrayLike | None = None,
        sample_weight: Column | None = None,
    ) -> Self:
        """Fit these rows together with a bounded summary of all the earlier ones.

        It goes on from `fit` or from the last call, so data of any length can come in batches.

        Args:
            X: The rows of this batch.
            y: Their labels.
            classes: Every label that will ever come. The first call needs them.
            sample_weight: A weight of at least 0 for each row, which multiplies its loss.

        Returns:
            This estimator.
        """
        known = getattr(self, "classes_", None)
        classes = known if classes is None else classes
        if classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        classes = np.unique(classes)
        if known is not None and not np.array_equal(classes, known):
            raise ValueError(f"classes={classes} is not the same as on the last call: {known}")
        if self.class_weight == "balanced":
            raise ValueError("partial_fit cannot balance classes that it has not seen; pass a dict")
        return self._train(X, y, sample_weight, Streaming(self._earlier(), classes))

    def _set_model(self, model: LinearModel) -> None:
        self.coef_, self.intercept_, self.classes_ = model.coef, model.intercept, model.classes

    def _model(self) -> LinearModel:
        coef, intercept = self._weights()
        classes = np.asarray(self.classes_) if hasattr(self, "classes_") else None
        if classes is not None and classes.shape != (max(len(coef), 2),):
            raise ValueError(
                f"coef_ of shape {coef.shape} does not fit classes_ of shape {classes.shape}"
            )
        return LinearModel(Logistic() if len(coef) == 1 else Softmax(), coef, intercept, classes)

    def predict(self, X: Table) -> Predictions:
        """The most probable class of each row.

        Args:
            X: The rows. If Dask holds them, the result is a lazy Dask array.
        """
        return self._apply(LinearModel.predict, X, "classes_")

    def decision_function(self, X: Table) -> Predictions:
        """The scores `X @ coef_.T + intercept_`. With two classes, the log-odds of the second.

        Args:
            X: The rows. If Dask holds them, the result is a lazy Dask array.
        """
        return self._apply(LinearModel.scores, X)

    def predict_proba(self, X: Table) -> Predictions:
        """For each row, the probability of each of `classes_`.

        Args:
            X: The rows. If Dask holds them, the result is a lazy Dask array.
        """
        return self._apply(LinearModel.expected, X)

    def predict_log_proba(self, X: Table) -> Predictions:
        """The logarithm of `predict_proba`, which stays finite where that rounds to 0.

        Args:
            X: The rows. If Dask holds them, the result is a lazy Dask array.
        """
        return self._apply(LinearModel.log_probabilities, X)
