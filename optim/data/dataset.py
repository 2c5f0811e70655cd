"""Rows of data, checked once so that kernels can trust them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from optim.runtime import work
from optim.runtime.arrays import require_unmasked
from optim_kernels.core import scan

from .inputs import (
    Column,
    Table,
    check_indices,
    checked_dense,
    checked_sparse,
    checked_weights,
    is_pydata_sparse,
    is_scipy_sparse,
    read_only,
)

T = TypeVar("T")

# Nanoseconds to check one value: in the cache, and in a memory map that is read from the disk.
_FASTEST_SCAN, _SLOWEST_SCAN = 0.04, 1.5
_COPIED_VALUES = 1 << 16  # at a time from a strided array, so that the copy stays in the cache


class Backend(NamedTuple):
    """A subclass of `Dataset` for rows that another library holds. It is loaded at first use."""

    accepts: Callable[[object], bool]
    load: Callable[[], type[Dataset]]


class Dataset:
    """Rows of features, dense or sparse, with optional labels and sample weights.

    float32 and float64 arrays in any layout, memory maps and CSR matrices are used where they lie.
    Anything else is converted once. NaN, infinity and damaged sparse indices are refused.

    Args:
        X: The rows: an array, a DataFrame, a sparse matrix, or a Dask array or DataFrame.
        y: A label for each row.
        sample_weight: A weight of at least 0 for each row, which multiplies its loss.

    Attributes:
        rows: The number of rows.
        width: The number of features.
        entries: The number of stored values.
        total_weight: The sum of the sample weights, or else the number of rows.
        is_sparse: Whether only the non-zeros are stored.

    Examples:
        >>> import optim
        >>> data = optim.Dataset([[1, 0], [0, 2], [3, 4]], [0, 1, 1], sample_weight=[1, 1, 2])
        >>> data.rows, data.width, data.total_weight
        (3, 2, 4.0)
    """

    backends: ClassVar[list[Backend]] = []
    is_distributed = False
    # `is_sparse` decides these two types, which no annotation can say.
    X: Any  # an array, or a SciPy CSR matrix
    matrix: Any  # for the kernels: that array, or the matrix's `CsrArrays`

    def __new__(
        cls, X: Table, y: Column | None = None, sample_weight: Column | None = None
    ) -> Dataset:
        if cls is Dataset:
            for backend in cls.backends:
                if backend.accepts(X):
                    return object.__new__(backend.load())
        return object.__new__(cls)

    def __init__(
        self, X: Table, y: Column | None = None, sample_weight: Column | None = None
    ) -> None:
        if is_pydata_sparse(X):
            X = X.asformat("coo").to_scipy_sparse()
        self.is_sparse: bool = is_scipy_sparse(X)
        if self.is_sparse:
            self.X = checked_sparse(X)
            self.matrix = (
                read_only(self.X.data),
                read_only(self.X.indices),
                read_only(self.X.indptr),
            )
            self.entries: int = int(self.X.indptr[-1])
        else:
            self.X = self.matrix = checked_dense(X)
            self.entries = self.X.size
        self.rows: int = self.X.shape[0]
        self.width: int = self.X.shape[1]
        if not self.rows:
            raise ValueError("X has no rows")
        self._check_values()
        self.y = None if y is None else self._checked_labels(y)
        self._set_weights(sample_weight)

    def _set_weights(self, sample_weight: Column | None) -> None:
        self.sample_weight = read_only(checked_weights(sample_weight, self.rows))
        self.total_weight = float(
            self.sample_weight.sum() if len(self.sample_weight) else self.rows
        )

    def __len__(self) -> int:
        return self.rows

    def __reduce__(self) -> tuple[object, ...]:
        return Dataset, (self.X, self.y, self.sample_weight if len(self.sample_weight) else None)

    def row(self, i: int) -> np.ndarray:
        """One row, dense.

        Args:
            i: Its number, from 0.
        """
        if not self.is_sparse:
            return self.X[i]
        values, indices, starts = self.matrix
        row = np.zeros(self.width)
        row[indices[starts[i] : starts[i + 1]]] = values[starts[i] : starts[i + 1]]
        return row

    def relabelled(self, y: np.ndarray, sample_weight: np.ndarray) -> Dataset:
        """The same rows, not checked again, with other labels and weights.

        Args:
            y: The new labels.
            sample_weight: The new weights, or an empty array for none.
        """
        twin = object.__new__(Dataset)
        vars(twin).update(vars(self), y=y)
        twin._set_weights(sample_weight if len(sample_weight) else None)
        return twin

    # Code that goes through these three also runs on a data set in many parts.

    def map(
        self,
        function: Callable[..., Dataset],
        *arguments: object,
        total_weight: float | None = None,
    ) -> Dataset:
        """The data set whose parts are `function(part, *arguments)`.

        Args:
            function: Makes a new part from a part.
            *arguments: Passed on to it.
            total_weight: That of the result, if its rows stay the same. It saves Dask a round.
        """
        return function(self, *arguments)

    def gather(self, function: Callable[..., T], *arguments: object) -> list[T]:
        """`function(part, *arguments)` for each part. Local data is one part.

        Args:
            function: Runs where the part is, so its result should be small.
            *arguments: Passed on to it.
        """
        return [function(self, *arguments)]

    def open(self, sums: Callable[..., T], *arguments: object) -> T:
        """An object whose methods add up those of `sums(part, *arguments)` over the parts.

        Args:
            sums: A class whose methods return sums over the rows of one part.
            *arguments: Passed on to it.
        """
        return sums(self, *arguments)

    def recheck(self) -> None:
        """Check a sparse matrix's indices again, since its owner may have changed them."""
        if self.is_sparse:
            check_indices(self.matrix, self.X.shape, "column")

    def _check_values(self) -> None:
        values = self.matrix[0][: self.entries, None] if self.is_sparse else self.X
        transposed = values.flags.f_contiguous and not values.flags.c_contiguous
        values = values.T if transposed else values
        piece = work.items_to_a_call(_SLOWEST_SCAN) if values.flags.c_contiguous else _COPIED_VALUES
        step = max(piece // max(values.shape[1], 1), 1)
        for low in range(0, len(values), step):
            flat = read_only(values[low : low + step].ravel())
            team = work.team_for(_FASTEST_SCAN * len(flat))
            found = scan.find_nonfinite(flat, np.empty(scan.count_pieces(len(flat))), team)
            if found >= 0:
                place = divmod(low * values.shape[1] + found, values.shape[1])
                row, column = place[::-1] if transposed else place
                if self.is_sparse:
                    _, indices, starts = self.matrix
                    row, column = starts.searchsorted(row, "right") - 1, indices[row]
                kind = "NaN" if np.isnan(flat[found]) else "infinity"
                raise ValueError(f"X contains {kind}, in row {row}, column {column}")

    def _checked_labels(self, y: Column) -> np.ndarray:
        require_unmasked(y, "y")
        y = np.asarray(y)
        if y.shape[:1] != (self.rows,):
            raise ValueError(f"X has {self.rows} rows, but y has shape {y.shape}")
        if y.dtype.kind == "f" and not np.isfinite(y).all():
            raise ValueError(
                f"y contains NaN or infinity, in row {np.argwhere(~np.isfinite(y))[0, 0]}"
            )
        return read_only(y)
