"""Changes of the columns that leave the objective as it is, and make it easier to solve."""

from typing import Any

import numpy as np

from optim.solve.dataset import Dataset

from .labels import row_weights


def with_matrix(dataset: Dataset, X: Any) -> Dataset:
    return Dataset(X, dataset.y, row_weights(dataset))


def used_columns(dataset: Dataset) -> tuple[Dataset, Any]:
    """Leave out the empty columns, if they would take much of the time.

    Also returns an index of those that stay.
    """
    if (
        dataset.is_distributed
        or not dataset.is_sparse
        or dataset.width < dataset.entries / 4 + 1000
    ):
        return dataset, slice(None)
    X, used = dataset.X, np.zeros(dataset.width, bool)
    indices = X.indices[: dataset.entries]
    used[indices] = used[0] = True
    columns = np.flatnonzero(used)
    if len(columns) > 0.7 * dataset.width:
        return dataset, slice(None)
    numbers = np.empty(dataset.width, indices.dtype)  # only the pages that are written take memory
    numbers[columns] = np.arange(len(columns))
    parts = X.data[: dataset.entries], numbers[indices], X.indptr
    return with_matrix(dataset, type(X)(parts, (dataset.rows, len(columns)))), columns


def _column_ranges(part: Dataset) -> np.ndarray:
    """Each column's least and greatest value, or zeros if a few rows show that none is far out."""
    first, *others = (part.row(i) for i in (0, part.rows // 2, part.rows - 1))
    close = np.all([abs(other - first) < 1e-3 * abs(first) for other in others], axis=0)
    ranges = np.zeros((2, part.width))
    # Indicators that are 1 in all three rows are common, and never far from zero.
    if len(columns := np.flatnonzero(close & (abs(first) > 2))):
        values = part.X[:, columns]
        for side, found in zip(ranges, (values.min(axis=0), values.max(axis=0)), strict=True):
            side[columns] = found.toarray().ravel() if part.is_sparse else found
    return ranges


def far_offsets(dataset: Dataset) -> np.ndarray | None:
    """What to take off the columns whose spread is tiny beside their size, as with timestamps.

    Beside an intercept, their curvature would otherwise be lost in rounding.
    """
    ranges = np.array(dataset.gather(_column_ranges))
    low, high = ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0)
    far = high - low < 1e-3 * np.minimum(abs(low), abs(high))
    return np.where(far, low, 0.0) if far.any() else None


def shifted(part: Dataset, offsets: np.ndarray) -> Dataset:
    """A copy with `offsets` taken off. The differences are exact, since the values are so close."""
    if not part.is_sparse:
        return with_matrix(part, part.X - offsets.astype(part.X.dtype))
    ones, row = (type(part.X)(array) for array in (np.ones((part.rows, 1)), offsets[None]))
    return with_matrix(part, part.X - ones @ row)
