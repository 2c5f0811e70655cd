"""Rows of data, checked once so that kernels can trust them."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from optim.runtime import threads
from optim.runtime.arrays import NOTHING, real_array, require_unmasked
from optim_kernels.core import scan

_SHARED_VALUES = 500_000
_SCAN_VALUES = 1 << 27  # to a call, so that Ctrl-C is heard


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that cannot be written. Kernels compile once for all such views of a layout."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def is_lazy(X: Any) -> bool:
    return hasattr(X, "__dask_graph__")


def is_pandas(X: Any) -> bool:
    return hasattr(X, "iloc")


def is_pydata_sparse(X: Any) -> bool:
    return hasattr(X, "asformat") and hasattr(X, "fill_value")


class Dataset:
    """Rows `X`, dense or sparse, with optional labels and sample weights.

    float32 and float64 arrays and CSR matrices are used where they lie, memory-mapped ones too.
    """

    is_distributed = False

    def __new__(cls, X: Any = None, *rest: Any, **keywords: Any) -> "Dataset":
        if cls is Dataset and is_lazy(X):
            cls = importlib.import_module("optim.dask").DaskDataset  # a plug-in, loaded on demand
        return super().__new__(cls)

    def __init__(self, X: Any, y: Any = None, sample_weight: Any = None) -> None:
        X = X.asformat("coo").to_scipy_sparse() if is_pydata_sparse(X) else X
        self.is_sparse = hasattr(X, "tocsr")
        self.X = _checked_sparse(X) if self.is_sparse else _checked_dense(X)
        self.rows, self.width = self.X.shape
        if not self.rows:
            raise ValueError("X has no rows")
        self.matrix: Any = self.X
        if self.is_sparse:
            self.matrix = tuple(map(read_only, (self.X.data, self.X.indices, self.X.indptr)))
        self.entries = int(self.X.indptr[-1]) if self.is_sparse else self.X.size
        self._check_values()
        self.y = None if y is None else self._checked_labels(y)
        self._weigh(sample_weight)

    def _weigh(self, sample_weight: Any) -> None:
        self.sample_weight = read_only(checked_weights(sample_weight, self.rows))
        self.total_weight = float(
            self.sample_weight.sum() if len(self.sample_weight) else self.rows
        )

    def __len__(self) -> int:
        return self.rows

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self.X, self.y, self.sample_weight if len(self.sample_weight) else None)

    def row(self, i: int) -> np.ndarray:
        """One row, dense."""
        if not self.is_sparse:
            return self.X[i]
        values, indices, starts = self.matrix
        row = np.zeros(self.width)
        row[indices[starts[i] : starts[i + 1]]] = values[starts[i] : starts[i + 1]]
        return row

    def relabelled(self, y: np.ndarray, sample_weight: np.ndarray) -> "Dataset":
        """The same rows, not checked again, with other labels and weights."""
        twin = object.__new__(Dataset)
        vars(twin).update(vars(self), y=y)
        twin._weigh(sample_weight if len(sample_weight) else None)
        return twin

    # Code that goes through these three also runs on a data set in many parts.

    def map(
        self, function: Callable[..., "Dataset"], *arguments: Any, total_weight: float | None = None
    ) -> "Dataset":
        """The data set whose parts are `function(part, *arguments)`.

        If only labels and weights change, giving the new `total_weight` saves Dask a round.
        """
        return function(self, *arguments)

    def gather(self, function: Callable, *arguments: Any) -> list[Any]:
        """`function(part, *arguments)` for each part."""
        return [function(self, *arguments)]

    def open(self, sums: Callable, *arguments: Any) -> Any:
        """An object whose methods add up those of `sums(part, *arguments)` over the parts."""
        return sums(self, *arguments)

    def recheck(self) -> None:
        """The arrays are the user's, and their indices may have been changed since."""
        if self.is_sparse:
            _check_indices(self.matrix, self.X.shape, "column")

    def _check_values(self) -> None:
        values = self.matrix[0][: self.entries, None] if self.is_sparse else self.X
        transposed = values.flags.f_contiguous and not values.flags.c_contiguous
        values = values.T if transposed else values
        # A strided array is copied, a small piece at a time.
        piece = _SCAN_VALUES if values.flags.c_contiguous else 1 << 16
        step = max(piece // max(values.shape[1], 1), 1)
        for low in range(0, len(values), step):
            flat = read_only(values[low : low + step].ravel())
            team = threads.team() if len(flat) >= _SHARED_VALUES else 0
            found = scan.find_nonfinite(flat, np.empty(scan.count_pieces(len(flat))), team)
            if found >= 0:
                place = divmod(low * values.shape[1] + found, values.shape[1])
                row, column = place[::-1] if transposed else place
                if self.is_sparse:
                    row, column = self.X.indptr.searchsorted(row, "right") - 1, self.X.indices[row]
                kind = "NaN" if np.isnan(flat[found]) else "infinity"
                raise ValueError(f"X contains {kind}, in row {row}, column {column}")

    def _checked_labels(self, y: Any) -> np.ndarray:
        require_unmasked(y, "y")
        y = np.asarray(y)
        if y.shape[:1] != (self.rows,):
            raise ValueError(f"X has {self.rows} rows, but y has shape {y.shape}")
        if y.dtype.kind == "f" and not np.isfinite(y).all():
            raise ValueError(
                f"y contains NaN or infinity, in row {np.argwhere(~np.isfinite(y))[0, 0]}"
            )
        return read_only(y)


def checked_weights(sample_weight: Any, rows: int) -> np.ndarray:
    """One weight for each row, or none at all."""
    if sample_weight is None:
        return NOTHING
    weights = unboxed(sample_weight, "sample_weight")
    if weights.shape not in ((), (rows,)):
        raise ValueError(f"X has {rows} rows, but sample_weight has shape {weights.shape}")
    weights = np.require(np.broadcast_to(weights, rows), np.float64, ["C", "A"])
    valid = (weights >= 0) & (weights < np.inf)
    if not valid.all():
        row = valid.argmin()
        raise ValueError(
            f"sample_weight must be finite and at least 0; row {row} has {weights[row]}"
        )
    return weights


def unboxed(values: Any, what: str) -> np.ndarray:
    """`real_array`, which also takes numbers that are held as Python objects."""
    require_unmasked(values, what)
    try:
        array = np.asarray(values)
        array = array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise type(error)(f"{what} must hold numbers: {error}") from error
    return real_array(array, what)


def require_numeric_columns(frame: Any) -> None:
    """Name the first column of a pandas DataFrame that cannot be read as numbers."""
    for position, (name, dtype) in enumerate(frame.dtypes.items()):
        if dtype.kind in "fiub":
            continue
        problem = f"the column {name!r} of X, of dtype {dtype}, does not hold real numbers"
        if dtype.kind in "cmM":  # complex numbers and times, which NumPy would cast
            raise ValueError(f"{problem}; convert it or leave it out")
        try:
            frame.iloc[:, position].to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{problem} ({error}); encode it or leave it out") from error


def _frame_values(frame: Any) -> np.ndarray:
    require_numeric_columns(frame)
    dtypes = set(frame.dtypes)
    if dtypes and all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in dtypes):
        return frame.to_numpy(np.result_type(*dtypes))
    values = np.empty(frame.shape, order="F")
    for position, (_, column) in enumerate(frame.items()):
        values[:, position] = column.to_numpy(np.float64, na_value=np.nan)
    return values


def _float_dtype(dtype: np.dtype) -> Any:
    """float32 where it holds every value exactly."""
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def _checked_dense(X: Any) -> Any:
    array = unboxed(_frame_values(X) if is_pandas(X) and X.ndim == 2 else X, "X")
    if array.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows and features, not shape {array.shape}")
    return read_only(np.require(array, _float_dtype(array.dtype), "A"))


def _checked_sparse(X: Any) -> Any:
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows and features, not shape {X.shape}")
    # SciPy's conversions trust the indices too, so they are checked first.
    if X.format == "csc":
        _check_indices((X.data, X.indices, X.indptr), X.shape[::-1], "row")
    elif X.format != "csr":
        X = X.tocoo()
        X = type(X)((X.data, (X.row, X.col)), X.shape)
    X = X.tocsr()
    dtype = _float_dtype(real_array(X.data, "X").dtype)
    rising = _check_indices((X.data, X.indices, X.indptr), X.shape, "column")
    index_dtype = X.indices.dtype
    parts = (X.data, dtype), (X.indices, index_dtype), (X.indptr, index_dtype)
    usable = [np.require(array, kind, ["C", "A"]) for array, kind in parts]
    if any(new is not old for new, (old, _) in zip(usable, parts, strict=True)):
        X = type(X)(tuple(usable), X.shape)
    if not rising and scan.has_duplicates(
        read_only(X.indices), read_only(X.indptr), np.zeros(X.shape[1], index_dtype)
    ):
        X = X.copy()
        X.sum_duplicates()
    return X


def _check_indices(matrix: Any, shape: tuple[int, int], axis: str) -> bool:
    """Returns whether the indices rise within each line."""
    (values, indices, starts), (lines, width) = matrix, shape
    if (
        {indices.dtype, starts.dtype} - {np.dtype(np.int32), np.dtype(np.int64)}
        or (starts.shape, indices.ndim, values.ndim) != ((lines + 1,), 1, 1)
        or starts[0] != 0
        or starts[-1] > min(len(indices), len(values))
        or (starts[1:] < starts[:-1]).any()
    ):
        raise ValueError("X is a damaged sparse matrix: its indptr does not describe its entries")
    least, greatest, rising = scan.inspect_indices(read_only(indices), read_only(starts))
    if least < 0 or greatest >= width:
        index = least if least < 0 else greatest
        raise ValueError(f"X has the {axis} index {index}, out of range for {width} {axis}s")
    return rising
