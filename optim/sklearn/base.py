"""What the estimators share: their parameters, the checks on input, fitting and scoring."""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from optim.data.dataset import (
    Dataset,
    is_lazy,
    is_pandas,
    is_pydata_sparse,
    require_numeric_columns,
    unboxed,
)
from optim.data.labels import as_classes, as_targets
from optim.linear.evaluation import score
from optim.linear.fit import Fit, Streaming
from optim.linear.model import LinearModel
from optim.linear.settings import AUTO, Settings
from optim.linear.streams.resuming import Earlier, FitSummary
from optim.runtime.arrays import require_unmasked
from optim.runtime.checks import count, flag, number
from optim.solve.options import OptimizerOptions
from optim.solve.result import Result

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
            from optim.dask import DaskDataset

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
        from optim.dask.predictions import apply_lazily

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
