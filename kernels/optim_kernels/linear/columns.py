"""Copying some of the data's columns, and reading the copy."""

from typing import Any, NamedTuple

from numba.types import int64, uint64

from optim_kernels.core.jit import inlined, kernel
from optim_kernels.core.team import shared

from .rows import entry, span

LEFT_OUT, SPARSE, DENSE = range(3)  # the kinds of column in a copy


class Columns(NamedTuple):
    """Column j lies from `starts[j]` to `stops[j]`.

    One that starts past the end of `rows` is dense: it has a value for every row, and its loops
    vectorise.
    """

    starts: Any
    stops: Any
    rows: Any
    values: Any


@inlined
def column(columns: Any, j: int) -> Any:
    start, stop = columns.starts[j], columns.stops[j]
    return columns.rows[start:stop], columns.values[start:stop]


def _count(part: int, X: Any, cuts: Any, counts: Any, sizes: Any) -> None:
    counts, sizes = counts[part], sizes[part]
    for i in range(cuts[part], cuts[part + 1]):
        for k in range(*span(X, i)):
            j, value = entry(X, i, k)
            counts[j] += value != 0
            sizes[j] += abs(value)


def _copy(part: int, X: Any, cuts: Any, wanted: Any, cursors: Any, out: Any) -> None:
    (kinds, listed), (rows, values) = wanted, out
    cursors, spare = cursors[part], len(rows) - 1 - part
    for i in range(cuts[part], cuts[part + 1]):
        start, stop = (uint64(0), uint64(len(listed))) if len(listed) else span(X, i)
        for k in range(start, stop):
            j, value = entry(X, i, uint64(listed[k]) if len(listed) else k)
            if kinds[j] != LEFT_OUT and value != 0:
                # A dense column's row numbers go to a spare cell, which saves a branch.
                is_sparse, at = kinds[j] == SPARSE, int64(cursors[j])
                rows[uint64(at if is_sparse else spare)] = i
                values[uint64(at if is_sparse else at + i)] = value
                cursors[j] = at + 1 if is_sparse else at


_count_parts, _copy_parts = shared(_count), shared(_copy)


@kernel
def count(X: Any, cuts: Any, counts: Any, sizes: Any, team: int) -> None:
    """For each part of the rows, each column's number of non-zeros and the sum of their sizes."""
    _count_parts(team, len(counts), (X, cuts, counts, sizes))


@kernel
def copy(X: Any, cuts: Any, wanted: Any, cursors: Any, out: Any, team: int) -> None:
    """`wanted` is each column's kind and, for dense data, a list of those that are not left out.

    `cursors` says where each part starts writing each column. The rows end in a spare for each.
    """
    _copy_parts(team, len(cursors), (X, cuts, wanted, cursors, out))
