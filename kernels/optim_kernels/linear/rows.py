"""Reading the rows of a matrix: a 2-D array, CSR's (values, indices, starts), or `Centred`.

    for k in range(*span(X, i)):
        j, value = entry(X, i, k)

Positions are unsigned, so that indexing by them needs no test for negatives and can vectorise.
"""

from typing import Any, NamedTuple

from numba import types
from numba.types import float64, uint64

from optim_kernels.core.elementary import difference
from optim_kernels.core.jit import Function, by_type, helper, inlined, kernel


class Centred(NamedTuple):
    """A matrix that is read with `centres` taken off its columns, entry by entry.

    Taking them off after a product would be too late: their digits would have displaced the data's.
    """

    matrix: Any
    centres: Any
    shape: tuple[int, int]
    absent: Any  # for a sparse matrix, CSR of minus the centres where it stores nothing


def _is_centred(X: Any) -> bool:
    return getattr(X, "instance_class", None) is Centred


def _stored(X: Any) -> Any:
    """The Numba type of the matrix itself."""
    return X.types[Centred._fields.index("matrix")] if _is_centred(X) else X


def is_dense(X: Any) -> bool:
    return isinstance(_stored(X), types.Array)


def is_by_columns(X: Any) -> bool:
    return is_dense(X) and _stored(X).layout == "F"


@by_type
def span(X: Any, i: Any) -> Any:
    def with_absent(X: Any, i: int) -> Any:
        start, stop = _csr_span(X.matrix, i)
        first, last = _csr_span(X.absent, i)
        return start, stop + (last - first)

    if is_dense(X):
        return lambda X, i: (uint64(0), uint64(X.shape[1]))
    return with_absent if _is_centred(X) else lambda X, i: _csr_span(X, i)


@by_type
def entry(X: Any, i: Any, k: Any) -> Any:
    def centred_dense(X: Any, i: int, k: int) -> Any:
        j = uint64(k)
        return j, difference(float64(X.matrix[uint64(i), j]), X.centres[j])

    def centred_sparse(X: Any, i: int, k: int) -> Any:
        stop = _csr_span(X.matrix, i)[1]
        if uint64(k) >= stop:
            return _csr_entry(X.absent, _csr_span(X.absent, i)[0] + (uint64(k) - stop))
        j, value = _csr_entry(X.matrix, k)
        return j, difference(value, X.centres[j])

    if _is_centred(X):
        return centred_dense if is_dense(X) else centred_sparse
    if is_dense(X):
        return lambda X, i, k: (uint64(k), float64(X[uint64(i), uint64(k)]))
    return lambda X, i, k: _csr_entry(X, k)


@inlined
def _csr_span(X: Any, i: Any) -> Any:
    _, _, starts = X
    return uint64(starts[uint64(i)]), uint64(starts[uint64(i + 1)])


@inlined
def _csr_entry(X: Any, k: Any) -> Any:
    values, indices, _ = X
    return uint64(indices[uint64(k)]), float64(values[uint64(k)])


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
    def plain(X: Any, i: int, w: Any) -> float:
        total = 0.0
        for k in range(*span(X, i)):
            j, value = entry(X, i, k)
            total += value * w[j]
        return total

    if is_dense(X) or _is_centred(X):
        return plain
    return lambda X, i, w: _sparse_product((X, w), *span(X, i))


@kernel
def gather_columns(X: Any, first: int, columns: Any, places: Any, out: Any) -> None:
    """Write the entries of `columns` into `out`, for as many rows from `first` as it has.

    For a sparse matrix, `places` gives each column's place in `columns`, or -1, and cells for which
    it stores nothing are left alone. For a dense one it is empty.
    """
    for r in range(len(out)):
        if len(places):
            for k in range(*span(X, first + r)):
                j, value = entry(X, first + r, k)
                if places[j] >= 0:
                    out[r, places[j]] = value
        else:
            for place in range(len(columns)):
                out[r, place] = entry(X, first + r, columns[place])[1]
