"""Fits along a range of penalties."""

import copy
from collections.abc import Iterable
from typing import Any

from sklearn.base import clone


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
