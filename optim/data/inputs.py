"""The forms in which users pass rows and labels, and their conversion for the kernels."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Protocol, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from optim.runtime.arrays import NOTHING, real_array, require_unmasked
from optim_kernels.core import scan

if TYPE_CHECKING:
    from pandas import DataFrame, Series
    from scipy.sparse import csr_matrix, sparray, spmatrix


class SparseMatrix(Protocol):
    """A SciPy sparse matrix or array."""

    def tocsr(self) -> csr_matrix: ...


class PydataSparse(Protocol):
    """An array of the `sparse` package."""

    ndim: int
    shape: tuple[int, ...]
    dtype: np.dtype

    def asformat(self, format: str) -> PydataSparse: ...
    def to_scipy_sparse(self) -> SparseMatrix: ...
    def todense(self) -> np.ndarray: ...


class DaskCollection(Protocol):
    """A Dask array, DataFrame or Series."""

    @property
    def ndim(self) -> int: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    def __dask_graph__(self) -> Mapping[Hashable, object]: ...


Table: TypeAlias = ArrayLike | SparseMatrix | PydataSparse | DaskCollection  # rows by features
Column: TypeAlias = ArrayLike | DaskCollection  # one value for each row
# A CSR matrix's data, indices and indptr. Kernels take a plain tuple faster than a named one.
CsrArrays: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]


def is_lazy(X: object) -> TypeGuard[DaskCollection]:
    return hasattr(X, "__dask_graph__")


def is_pandas(X: object) -> TypeGuard[DataFrame | Series]:
    return hasattr(X, "iloc")


def is_scipy_sparse(X: object) -> TypeGuard[sparray | spmatrix]:
    return hasattr(X, "tocsr")


def is_pydata_sparse(X: object) -> TypeGuard[PydataSparse]:
    return hasattr(X, "asformat") and hasattr(X, "fill_value")


def read_only(array: np.ndarray) -> np.ndarray:
    """A view that cannot be written. Kernels compile once for all such views of a layout."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def checked_weights(sample_weight: Column | None, rows: int) -> np.ndarray:
    """One weight for each row, or none at all."""
    if sample_weight is None:
        return NOTHING
    weights = numeric_array(sample_weight, "sample_weight")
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


def numeric_array(values: object, what: str) -> np.ndarray:
    """`real_array`, which also takes numbers that are held as Python objects."""
    require_unmasked(values, what)
    try:
        array = np.asarray(values)
        array = array.astype(np.float64) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise type(error)(f"{what} must hold numbers: {error}") from error
    return real_array(array, what)


def require_numeric_columns(frame: DataFrame) -> None:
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


def _frame_values(frame: DataFrame) -> np.ndarray:
    require_numeric_columns(frame)
    dtypes = set(frame.dtypes)
    if dtypes and all(isinstance(dtype, np.dtype) and dtype.kind != "O" for dtype in dtypes):
        return frame.to_numpy(np.result_type(*dtypes))
    values = np.empty(frame.shape, order="F")
    for position, (_, column) in enumerate(frame.items()):
        values[:, position] = column.to_numpy(np.float64, na_value=np.nan)
    return values


def _float_dtype(dtype: np.dtype) -> type[np.floating]:
    """float32 where it holds every value exactly."""
    return np.float32 if np.can_cast(dtype, np.float32) else np.float64


def checked_dense(X: Table) -> np.ndarray:
    """X as a read-only matrix of floats, which is copied only if its dtype requires it."""
    array = numeric_array(_frame_values(X) if is_pandas(X) and X.ndim == 2 else X, "X")
    if array.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows and features, not shape {array.shape}")
    return read_only(np.require(array, _float_dtype(array.dtype), "A"))


def checked_sparse(X: sparray | spmatrix) -> csr_matrix:
    """X as a CSR matrix of floats, with indices that are in range and do not repeat."""
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows and features, not shape {X.shape}")
    # SciPy's conversions trust the indices too, so they are checked first.
    if X.format == "csc":
        check_indices((X.data, X.indices, X.indptr), X.shape[::-1], "row")
    elif X.format != "csr":
        X = X.tocoo()
        X = type(X)((X.data, (X.row, X.col)), X.shape)
    X = X.tocsr()
    dtype = _float_dtype(real_array(X.data, "X").dtype)
    is_sorted = check_indices((X.data, X.indices, X.indptr), X.shape, "column")
    index_dtype = X.indices.dtype
    parts = (X.data, dtype), (X.indices, index_dtype), (X.indptr, index_dtype)
    usable = [np.require(array, kind, ["C", "A"]) for array, kind in parts]
    if any(new is not old for new, (old, _) in zip(usable, parts, strict=True)):
        X = type(X)(tuple(usable), X.shape)
    if not is_sorted and scan.has_duplicates(
        read_only(X.indices), read_only(X.indptr), np.zeros(X.shape[1], index_dtype)
    ):
        X = X.copy()
        X.sum_duplicates()
    return X


def check_indices(matrix: CsrArrays, shape: tuple[int, int], axis: str) -> bool:
    """Refuse indices that would lead a kernel outside an array. Returns whether they are sorted."""
    (values, indices, starts), (lines, width) = matrix, shape
    if (
        {indices.dtype, starts.dtype} - {np.dtype(np.int32), np.dtype(np.int64)}
        or (starts.shape, indices.ndim, values.ndim) != ((lines + 1,), 1, 1)
        or starts[0] != 0
        or starts[-1] > min(len(indices), len(values))
        or (starts[1:] < starts[:-1]).any()
    ):
        raise ValueError("X is a damaged sparse matrix: its indptr does not describe its entries")
    least, greatest, is_sorted = scan.inspect_indices(read_only(indices), read_only(starts))
    if least < 0 or greatest >= width:
        index = least if least < 0 else greatest
        raise ValueError(f"X has the {axis} index {index}, out of range for {width} {axis}s")
    return is_sorted
