"""Fits along a range of penalties."""

from __future__ import annotations

import copy
from collections.abc import Iterable

from sklearn.base import clone

from optim.data.inputs import Column, Table

from .base import Estimator


def regularization_path(
    estimator: Estimator,
    X: Table,
    y: Column,
    values: Iterable[float],
    sample_weight: Column | None = None,
) -> list[Estimator]:
    """Fit an estimator at each of several strengths of its penalty.

    The fits run from the strongest penalty to the weakest, each from the one before, as in
    Friedman, Hastie and Tibshirani (2010), "Regularization paths for generalized linear models via
    coordinate descent".

    Args:
        estimator: A `LogisticRegression` or a `LinearRegressor`. It is left alone.
        X: The rows.
        y: Their labels.
        values: Of a classifier's `C` or a regressor's `alpha`, in any order.
        sample_weight: A weight for each row.

    Returns:
        A fitted copy of the estimator for each value, in the order given.

    Examples:
        >>> from optim.sklearn import LinearRegressor, regularization_path
        >>> X, y = [[1, 0], [-1, 0], [0, 1], [0, -1]], [3, -3, 1, -1]
        >>> path = regularization_path(LinearRegressor(l1_ratio=1), X, y, [4, 1])
        >>> [lasso.coef_.round(3).tolist() for lasso in path]
        [[1.0, 0.0], [2.5, 0.5]]
    """
    values, name = list(values), "C" if hasattr(estimator, "C") else "alpha"
    current, fitted = clone(estimator).set_params(warm_start=True, alpha=1.0), {}
    for value in sorted(set(values), reverse=name == "alpha"):
        current.set_params(**{name: value}).fit(X, y, sample_weight)
        fitted[value] = copy.copy(current).set_params(warm_start=estimator.warm_start)
    return [fitted[value] for value in values]
