"""Reading the rows of a matrix: a 2-D array in any layout, or CSR's (values, indices, starts).

    for k in range(*span(X, i)):
        j, value = entry(X, i, k)

Positions are unsigned, so that indexing by them needs no test for negatives and can vectorise.
"""

from typing import Any

from numba import types
from numba.types import float64, uint64

from .jit import Function, by_type, helper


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


def scattered_sum(term: Function) -> Any:
    """Make `total(arguments, start, stop)`, the sum of `term(arguments, k)` for scattered reads.

    Four plain sums side by side beat the gather instructions that the compiler would choose.
    """
    options: dict[str, Any] = {"forceinline": True, "fastmath": {"contract"}}
    term = helper(term, **options)

    def total(arguments: Any, k: Any, stop: Any) -> float:
        a = b = c = d = 0.0
        while k + uint64(3) < stop:
            a, b = a + term(arguments, k), b + term(arguments, k + uint64(1))
            c, d = c + term(arguments, k + uint64(2)), d + term(arguments, k + uint64(3))
            k += uint64(4)
        while k < stop:
            a, k = a + term(arguments, k), k + uint64(1)
        return (a + b) + (c + d)

    return helper(total, variant=term.__name__, **options)


@scattered_sum
def _sparse_product(arguments: Any, k: Any) -> float:
    (values, indices, _), w = arguments
    return values[k] * w[uint64(indices[k])]


@by_type
def row_times(X: Any, i: Any, w: Any) -> Any:
    def dense(X: Any, i: int, w: Any) -> float:
        total = 0.0
        for k in range(*span(X, i)):
            total += entry(X, i, k)[1] * w[k]
        return total

    return dense if is_dense(X) else lambda X, i, w: _sparse_product((X, w), *span(X, i))
