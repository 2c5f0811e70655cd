"""What the estimators share: their parameters, the checks on input, fitting and scoring."""

from __future__ import annotations

import inspect
import textwrap
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, TypeAlias, TypeGuard, TypeVar

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from optim.data.dataset import Dataset
from optim.data.inputs import (
    Column,
    DaskCollection,
    Table,
    is_lazy,
    is_pandas,
    is_pydata_sparse,
    is_scipy_sparse,
    numeric_array,
    require_numeric_columns,
)
from optim.data.labels import as_classes, as_targets
from optim.io.archive import FilePath
from optim.linear.evaluation import score
from optim.linear.fit import Fit, Streaming
from optim.linear.model import LinearModel
from optim.linear.settings import AUTO, Settings
from optim.linear.streams.resuming import Earlier, FitSummary
from optim.runtime.arrays import require_unmasked
from optim.runtime.checks import count, flag, number
from optim.solve.options import OptimizerOptions
from optim.solve.result import Result

if TYPE_CHECKING:
    from typing_extensions import Self

Predictions: TypeAlias = np.ndarray | DaskCollection  # lazy if the rows are
Estimator = TypeVar("Estimator", bound="LinearEstimator")

# They all seek the same optimum, so each means: reach it by the best method.
_SKLEARN_SOLVERS = ("liblinear", "newton-cg", "newton-cholesky", "sag", "saga")
_TOL_PER_GAP = 100  # so that scikit-learn's default `tol` of 1e-4 gives six digits of the minimum

_SHARED_ARGUMENTS = """\
l1_ratio: The L1 term's share of the penalty: 0 is ridge, 1 is lasso, and between is elastic net.
fit_intercept: Whether to fit an intercept, which is never penalised.
tol: A hundredth of it is the relative gap to the minimum that the fit must reach.
solver: `"auto"`, `"lbfgs"`, `"gd"`, or the name of a step rule. scikit-learn's other solver
    names mean `"auto"`.
max_iter: The most passes or Newton steps to take. None is no limit.
warm_start: Whether `fit` starts from the present `coef_` and `intercept_`.
verbose: Whether to show a progress bar.
random_state: Seeds the order of the mini-batches.
learning_rate: For a solver chosen by name. 0 means 1.
characteristic_time: The passes after which that rate has halved. 0 keeps it constant.
batch_size: Rows to a step of such a solver. 0 means all.
checkpoint: A file in which to save progress, and from which to resume."""

_SHARED_ATTRIBUTES = """\
objective_: The objective at the fitted weights.
result_: The solver's `Result`, with its status, gap and history.
n_iter_: The number of iterations.
n_features_in_: The number of features.
feature_names_in_: Their names, if X was a DataFrame with names that are strings."""


def _is_plain_matrix(X: object) -> TypeGuard[np.ndarray | scipy.sparse.sparray]:
    if type(X) is np.ndarray or is_scipy_sparse(X) or is_pydata_sparse(X):
        return X.ndim == 2 and 0 not in X.shape and X.dtype.kind in "fiub"
    return False


def _column_sample(X: DaskCollection) -> Table:
    """Something local with the same columns."""
    if hasattr(X, "columns") and hasattr(X, "_meta"):
        return X._meta
    return np.empty((1, X.shape[-1]))


def with_shared_docs(cls: type[Estimator]) -> type[Estimator]:
    """Add the shared entries at the ends of the docstring's Args and Attributes."""
    text = inspect.cleandoc(cls.__doc__ or "")
    for entries, heading in (_SHARED_ARGUMENTS, "Attributes:"), (_SHARED_ATTRIBUTES, "Examples:"):
        text = text.replace(f"\n{heading}", f"{textwrap.indent(entries, '    ')}\n\n{heading}")
    cls.__doc__ = text
    return cls


@dataclass(eq=False, repr=False)
class LinearEstimator(BaseEstimator):
    """A subclass fits a `Dataset`, and converts between a `LinearModel` and its own attributes."""

    _: KW_ONLY
    l1_ratio: float | None = 0.0
    fit_intercept: bool = True
    tol: float = 1e-4
    solver: str = "auto"
    max_iter: int | None = None
    warm_start: bool = False
    verbose: int = 0
    random_state: int | np.random.RandomState | None = None
    learning_rate: float = 0.0
    characteristic_time: float = 0.0
    batch_size: int = 0
    checkpoint: FilePath | None = None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _settings(
        self, strength: float, l1_ratio: float | None, streaming: Streaming | None
    ) -> Settings:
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
            gap=number("tol", self.tol) / _TOL_PER_GAP,
            options=options,
            checkpoint=self.checkpoint,
            progress=bool(self.verbose),
            max_iterations=None if self.max_iter is None else count("max_iter", self.max_iter),
        )

    def _dataset(self, X: Table, y: Column, sample_weight: Column | None, reset: bool) -> Dataset:
        if y is None:
            raise ValueError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        if is_lazy(X):
            from optim.dask.dataset import DaskDataset, named_parts

            check_labels = as_classes if is_classifier(self) else as_targets
            self._features(X, reset)
            return DaskDataset.from_parts(*named_parts(X, y, sample_weight, check_labels))
        require_unmasked(y, "y")
        y = self._labels(y if type(y) is np.ndarray and y.ndim == 1 else column_or_1d(y, warn=True))
        return Dataset(self._features(X, reset), y, sample_weight)

    def _labels(self, y: np.ndarray) -> np.ndarray:
        return as_targets(y)

    def _features(self, X: Table, reset: bool) -> Table:
        """Check the number and names of the columns. `Dataset` checks the values."""
        if is_lazy(X):
            sample = _column_sample(X)
            validate_data(self, sample, reset=reset, skip_check_array=True)
            return X
        # scikit-learn's own check takes longer than a small prediction, so plain arrays skip it.
        if _is_plain_matrix(X):
            width = X.shape[1]
            is_as_before = reset or width == getattr(self, "n_features_in_", width)
            if hasattr(self, "feature_names_in_") or not is_as_before:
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

    def _train(
        self, X: Table, y: Column, sample_weight: Column | None, streaming: Streaming | None
    ) -> Self:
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
        self._set_model(fit.model)
        self._past: Earlier | None = fit.earlier
        self.result_: Result = fit.result
        self.objective_: float = fit.result.fun * fit.total_weight
        self.n_iter_: int | np.ndarray = (
            fit.result.nit if fit.model.classes is None else np.array([fit.result.nit])
        )
        if not fit.result.success:
            warnings.warn(fit.result.message, ConvergenceWarning, stacklevel=3)
        return self

    def _fit(self, dataset: Dataset, start: LinearModel | None, streaming: Streaming | None) -> Fit:
        raise NotImplementedError

    def _model(self) -> LinearModel:
        raise NotImplementedError

    def _set_model(self, model: LinearModel) -> None:
        raise NotImplementedError

    def _weights(self) -> tuple[np.ndarray, np.ndarray]:
        """A row of `coef_` and an intercept for each output, in whatever form they were set."""
        coef = self.coef_.toarray() if is_scipy_sparse(self.coef_) else self.coef_
        coef = np.atleast_2d(numeric_array(coef, "coef_"))
        given = self.intercept_ if self.fit_intercept else getattr(self, "intercept_", 0.0)
        intercept = numeric_array(given, "intercept_").ravel()
        if coef.ndim != 2 or not coef.size or len(intercept) not in (1, len(coef)):
            raise ValueError(
                f"coef_ of shape {coef.shape} and intercept_ of shape {intercept.shape} "
                "do not give a row of weights and an intercept for each output"
            )
        return coef, intercept if len(intercept) == len(coef) else intercept.repeat(len(coef))

    def sparsify(self) -> Self:
        """Hold `coef_` as a SciPy sparse matrix, until `densify` or the next fit."""
        check_is_fitted(self, "coef_")
        self.coef_: np.ndarray | scipy.sparse.csr_matrix = scipy.sparse.csr_matrix(
            self._weights()[0]
        )
        return self

    def densify(self) -> Self:
        """Hold `coef_` as an array again."""
        check_is_fitted(self, "coef_")
        if is_scipy_sparse(self.coef_):
            coef = self.coef_.toarray()
            self.coef_ = coef if is_classifier(self) else coef.ravel()
        return self

    def fit(self, X: Table, y: Column, sample_weight: Column | None = None) -> Self:
        """Minimise the objective on these rows.

        A fit that does not converge gives a `ConvergenceWarning`. One that raises leaves the
        estimator as it was.

        Args:
            X: The rows: an array, a DataFrame, a sparse matrix, or a Dask array or DataFrame.
            y: A label for each row.
            sample_weight: A weight of at least 0 for each row, which multiplies its loss.

        Returns:
            This estimator.
        """
        return self._train(X, y, sample_weight, None)

    def _apply(
        self, method: Callable[[LinearModel, Dataset], np.ndarray], X: Table, *needs: str
    ) -> Predictions:
        check_is_fitted(self, ("coef_", *needs))
        X, model = self._features(X, reset=False), self._model()
        if not is_lazy(X):
            return method(model, Dataset(X))
        from optim.dask.predictions import apply_lazily

        return apply_lazily(method, model, X)

    def predict(self, X: Table) -> Predictions:
        """The expected label of each row.

        Args:
            X: The rows. If Dask holds them, the result is a lazy Dask array.
        """
        return self._apply(LinearModel.predict, X)

    def score(self, X: Table, y: Column, sample_weight: Column | None = None) -> float:
        """The accuracy of a classifier, or the R² of a regressor.

        Args:
            X: The rows. If Dask holds them, they stay with the workers.
            y: Their true labels.
            sample_weight: How much each row counts.
        """
        if not is_lazy(X):
            require_unmasked(y, "y")
            require_unmasked(sample_weight, "sample_weight")
            mixin = ClassifierMixin if is_classifier(self) else RegressorMixin
            return mixin.score(self, X, y, sample_weight)
        check_is_fitted(self, "classes_" if is_classifier(self) else "coef_")
        return score(self._dataset(X, y, sample_weight, reset=False), self._model())
