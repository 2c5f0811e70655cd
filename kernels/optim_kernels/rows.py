"""Reading the rows of a matrix: a 2-D array in any layout, or CSR's (values, indices, starts).

    for k in range(*span(X, i)):
        j, value = entry(X, i, k)

Positions are unsigned, so that indexing by them needs no test for negatives and can vectorise.
"""

from typing import Any

from numba import types
from numba.types import float64, uint64

from .jit import by_type


def is_dense(X: Any) -> bool:
    return isinstance(X, types.Array)


@by_type
def span(X: Any, i: Any) -> Any:
    if is_dense(X):
        return lambda X, i: (uint64(0), uint64(X.shape[1]))
    return lambda X, i: (uint64(X[2][uint64(i)]), uint64(X[2][uint64(i + 1)]))


@by_type
def entry(X: Any, i: Any, k: Any) -> Any:
    if is_dense(X):
        return lambda X, i, k: (uint64(k), float64(X[uint64(i), uint64(k)]))
    return lambda X, i, k: (uint64(X[1][uint64(k)]), float64(X[0][uint64(k)]))
