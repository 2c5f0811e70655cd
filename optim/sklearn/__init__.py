"""Linear models as scikit-learn estimators. They also take Dask arrays and DataFrames."""

from .classifier import LogisticRegression
from .path import regularization_path
from .regressor import LinearRegressor

__all__ = ["LinearRegressor", "LogisticRegression", "regularization_path"]

# Pickles hold this name, so they do not depend on the files below it.
LinearRegressor.__module__ = LogisticRegression.__module__ = __name__
