"""Logistic regression."""

import math
import warnings
from dataclasses import KW_ONLY
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from optim.data.dataset import (
    Dataset,
)
from optim.data.labels import find_classes
from optim.linear.fit import Fit, Streaming, fit_classifier
from optim.linear.losses import Logistic, Softmax
from optim.linear.model import LinearModel
from optim.runtime.checks import number

from .base import _Linear, _parameters


@_parameters
class LogisticRegression(ClassifierMixin, _Linear):
    """Logistic regression with scikit-learn's parameters. See docs/linear-models.md.

    It minimises `C * sum of log-losses + l1_ratio * |w|_1 + (1 - l1_ratio) * |w|² / 2`, to within
    a relative `tol / 100`. `alpha` is another way to give 1 / C. The intercept is never penalised.
    `dual`, `intercept_scaling` and `n_jobs` are accepted and have no effect.
    """

    penalty: Any = "deprecated"
    _: KW_ONLY
    C: Any = 1.0
    alpha: Any = 1.0
    class_weight: Any = None
    dual: Any = False
    intercept_scaling: Any = 1
    n_jobs: Any = None

    score = _Linear.score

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
        strength *= self.penalty is not None
        settings = self._settings(strength, ratios[self.penalty], streaming)
        self._warn_of_ignored_settings()
        if start is not None and start.classes is None:  # only the weights were set by hand
            start.classes = streaming.classes if streaming else find_classes(dataset)[0]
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

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Any:
        """Fit these rows together with a bounded summary of all the earlier ones."""
        known: Any = getattr(self, "classes_", None)
        if classes is None and known is None:
            raise ValueError("classes must be passed on the first call to partial_fit")
        classes = np.unique(known if classes is None else classes)
        if known is not None and not np.array_equal(classes, known):
            raise ValueError(f"classes={classes} is not the same as on the last call: {known}")
        if self.class_weight == "balanced":
            raise ValueError("partial_fit cannot balance classes that it has not seen; pass a dict")
        return self._train(X, y, sample_weight, Streaming(self._earlier(), classes))

    def _keep(self, model: LinearModel) -> None:
        self.coef_, self.intercept_, self.classes_ = model.coef, model.intercept, model.classes

    def _model(self) -> LinearModel:
        coef, intercept = self._weights()
        classes = np.asarray(self.classes_) if hasattr(self, "classes_") else None
        if classes is not None and classes.shape != (max(len(coef), 2),):
            raise ValueError(
                f"coef_ of shape {coef.shape} does not fit classes_ of shape {classes.shape}"
            )
        return LinearModel(Logistic() if len(coef) == 1 else Softmax(), coef, intercept, classes)

    def predict(self, X: Any) -> Any:
        return self._apply(LinearModel.predict, X, "classes_")

    def decision_function(self, X: Any) -> Any:
        return self._apply(LinearModel.scores, X)

    def predict_proba(self, X: Any) -> Any:
        return self._apply(LinearModel.expected, X)

    def predict_log_proba(self, X: Any) -> Any:
        return self._apply(LinearModel.log_probabilities, X)
