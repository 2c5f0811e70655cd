"""Linear models as scikit-learn estimators. They also take Dask arrays and DataFrames."""

import copy
import math
import warnings
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from .data.dataset import (
    Dataset,
    is_lazy,
    is_pandas,
    is_pydata_sparse,
    require_numeric_columns,
    unboxed,
)
from .data.labels import as_classes, as_targets, find_classes
from .linear.evaluation import score
from .linear.fit import Fit, Streaming, fit_classifier, fit_regressor
from .linear.losses import Logistic, Loss, Softmax, regression_loss
from .linear.model import LinearModel
from .linear.settings import AUTO, Settings
from .linear.streams.resuming import Earlier, FitSummary
from .runtime.arrays import require_unmasked
from .runtime.checks import count, flag, number
from .solve.options import OptimizerOptions
from .solve.result import Result

__all__ = ["LinearRegressor", "LogisticRegression", "regularization_path"]

# They all seek the same optimum, so each means: reach it by the best method.
_SKLEARN_SOLVERS = ("liblinear", "newton-cg", "newton-cholesky", "sag", "saga")
_parameters = dataclass(eq=False, repr=False)


@_parameters
class _Linear(BaseEstimator):
    _: KW_ONLY
    l1_ratio: Any = 0.0
    fit_intercept: Any = True
    tol: Any = 1e-4
    solver: Any = AUTO
    max_iter: Any = None
    warm_start: Any = False
    verbose: Any = 0
    random_state: Any = None
    learning_rate: Any = 0.0
    characteristic_time: Any = 0.0
    batch_size: Any = 0
    checkpoint: Any = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _settings(self, strength: float, l1_ratio: Any, streaming: Streaming | None) -> Settings:
        share = number("l1_ratio", l1_ratio, most=1.0)
        options = OptimizerOptions(
            AUTO if self.solver in _SKLEARN_SOLVERS else self.solver,
            learning_rate=self.learning_rate,
            characteristic_time=self.characteristic_time,
            gd_batch_size=count("batch_size", self.batch_size),
        )
        if self.batch_size:
            options.seed = check_random_state(self.random_state).randint(2**31)
        if streaming and (options.optimizer_name not in (AUTO, "lbfgs") or self.checkpoint):
            raise ValueError("partial_fit needs solver='auto' or 'lbfgs', and takes no checkpoint")
        return Settings(
            l1=strength * share,
            l2=strength * (1 - share),
            intercept=flag("fit_intercept", self.fit_intercept),
            gap=number("tol", self.tol) / 100,
            options=options,
            checkpoint=self.checkpoint,
            progress=bool(self.verbose),
            max_iterations=None if self.max_iter is None else count("max_iter", self.max_iter),
        )

    def _dataset(self, X: Any, y: Any, sample_weight: Any, reset: bool) -> Dataset:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        if is_lazy(X):
            from .dask import DaskDataset

            check_labels = as_classes if is_classifier(self) else as_targets
            return DaskDataset(self._features(X, reset), y, sample_weight, check_labels)
        require_unmasked(y, "y")
        y = self._labels(y if type(y) is np.ndarray and y.ndim == 1 else column_or_1d(y, warn=True))
        return Dataset(self._features(X, reset), y, sample_weight)

    def _labels(self, y: np.ndarray) -> np.ndarray:
        return as_targets(y)

    def _features(self, X: Any, reset: bool) -> Any:
        """Check the number and names of the columns. `Dataset` checks the values."""
        if is_lazy(X):
            sample = X._meta if hasattr(X, "columns") else np.empty((1, X.shape[-1]))
            validate_data(self, sample, reset=reset, skip_check_array=True)
            return X
        plain = type(X) is np.ndarray or hasattr(X, "tocsr") or is_pydata_sparse(X)
        if plain and X.ndim == 2 and min(X.shape) and X.dtype.kind in "fiub":
            width = X.shape[1]
            if hasattr(self, "feature_names_in_") or not (
                reset or width == getattr(self, "n_features_in_", width)
            ):
                validate_data(self, X, reset=reset, skip_check_array=True)
            if reset:
                self.n_features_in_: int = width
            return X
        require_unmasked(X, "X")
        if is_pandas(X) and X.ndim == 2:
            require_numeric_columns(X)
        return validate_data(self, X, reset=reset, accept_sparse=True, ensure_all_finite=False)

    def _earlier(self) -> Earlier | None:
        """What is known of the rows behind `coef_`. Weights that were set by hand have none."""
        if not (hasattr(self, "coef_") and hasattr(self, "_past")):
            return None
        if self._past is None:  # 0.1 kept no summary of some fits
            return FitSummary(self.objective_ / self.result_.fun if self.result_.fun > 0 else 1.0)
        return self._past

    def _train(self, X: Any, y: Any, sample_weight: Any, streaming: Streaming | None) -> Any:
        is_warm = hasattr(self, "coef_") and (streaming or self.warm_start)
        before = dict(vars(self))
        try:
            dataset = self._dataset(
                X, y, sample_weight, reset=not (streaming and streaming.earlier)
            )
            fit = self._fit(dataset, self._model() if is_warm else None, streaming)
        except BaseException:
            self.__dict__ = before  # a failed fit leaves the estimator as it was
            raise
        self._keep(fit.model)
        self._past: Earlier | None = fit.earlier
        self.result_: Result = fit.result
        self.objective_: float = fit.result.fun * fit.total_weight
        self.n_iter_: Any = (
            fit.result.nit if fit.model.classes is None else np.array([fit.result.nit])
        )
        if not fit.result.success:
            warnings.warn(fit.result.message, ConvergenceWarning, stacklevel=3)
        return self

    def _fit(self, dataset: Dataset, start: LinearModel | None, streaming: Streaming | None) -> Fit:
        raise NotImplementedError

    def _model(self) -> LinearModel:
        raise NotImplementedError

    def _keep(self, model: LinearModel) -> None:
        raise NotImplementedError

    def _weights(self) -> tuple[np.ndarray, np.ndarray]:
        """A row of `coef_` and an intercept for each output, in whatever form they were set."""
        coef = self.coef_.toarray() if scipy.sparse.issparse(self.coef_) else self.coef_
        coef = np.atleast_2d(unboxed(coef, "coef_"))
        given = self.intercept_ if self.fit_intercept else getattr(self, "intercept_", 0.0)
        intercept = unboxed(given, "intercept_").ravel()
        if coef.ndim != 2 or not coef.size or len(intercept) not in (1, len(coef)):
            raise ValueError(
                f"coef_ of shape {coef.shape} and intercept_ of shape {intercept.shape} "
                "do not give a row of weights and an intercept for each output"
            )
        return coef, intercept if len(intercept) == len(coef) else intercept.repeat(len(coef))

    def sparsify(self) -> Any:
        """Hold `coef_` as a SciPy sparse matrix, until `densify` or the next fit."""
        check_is_fitted(self, "coef_")
        self.coef_: Any = scipy.sparse.csr_matrix(self._weights()[0])
        return self

    def densify(self) -> Any:
        """Hold `coef_` as an array again."""
        check_is_fitted(self, "coef_")
        if scipy.sparse.issparse(self.coef_):
            coef = self.coef_.toarray()
            self.coef_ = coef if is_classifier(self) else coef.ravel()
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Any:
        return self._train(X, y, sample_weight, None)

    def _apply(self, method: Callable[[LinearModel, Dataset], Any], X: Any, *needs: str) -> Any:
        check_is_fitted(self, ("coef_", *needs))
        X, model = self._features(X, reset=False), self._model()
        if not is_lazy(X):
            return method(model, Dataset(X))
        from .dask import apply_lazily

        return apply_lazily(method, model, X)

    def predict(self, X: Any) -> Any:
        return self._apply(LinearModel.predict, X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy of a classifier, or R². Dask's rows stay with the workers."""
        if not is_lazy(X):
            require_unmasked(y, "y")
            require_unmasked(sample_weight, "sample_weight")
            mixin = ClassifierMixin if is_classifier(self) else RegressorMixin
            return mixin.score(self, X, y, sample_weight)
        check_is_fitted(self, "classes_" if is_classifier(self) else "coef_")
        return score(self._dataset(X, y, sample_weight, reset=False), self._model())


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


def regularization_path(
    estimator: Any, X: Any, y: Any, values: Iterable[float], sample_weight: Any = None
) -> list[Any]:
    """A fitted copy of `estimator` for each `C` of a classifier, or `alpha` of a regressor.

    The fits run from the strongest penalty to the weakest, each from the one before.
    """
    values, name = list(values), "C" if hasattr(estimator, "C") else "alpha"
    current, fitted = clone(estimator).set_params(warm_start=True, alpha=1.0), {}
    for value in sorted(set(values), reverse=name == "alpha"):
        current.set_params(**{name: value}).fit(X, y, sample_weight)
        fitted[value] = copy.copy(current).set_params(warm_start=estimator.warm_start)
    return [fitted[value] for value in values]
