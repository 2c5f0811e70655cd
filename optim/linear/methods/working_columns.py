"""A float32 copy of the columns that an L1 fit is working on."""

import numpy as np

from optim.data.dataset import Dataset
from optim.runtime import threads, work
from optim_kernels.linear import columns as kernels

from ..columns import Matrix

_ENTRY_NANOSECONDS, _COLUMN_NANOSECONDS = 0.5, 4  # to count an entry, and to clear a column's count
_DENSE_SHARE = 0.5  # of the rows; such a column is faster to sweep whole
_SMALL_COPY = 1 << 25  # entries. A larger copy must be small beside the data, which may be on disk.
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_NO_COLUMNS = kernels.Columns(*[np.empty(0)] * 4)


class WorkingColumns:
    """The last column is the intercept's. `sizes` is the mean size of each one's non-zeros."""

    def __init__(self, data: Dataset, matrix: Matrix) -> None:
        self._data, self._matrix = data, matrix
        # Each part has counts of its own for every column.
        parts = work.threads_for(
            _ENTRY_NANOSECONDS * data.entries, _COLUMN_NANOSECONDS * data.width
        )
        self._cuts = np.arange(parts + 1) * data.rows // parts
        self._team = threads.team() if parts > 1 else 0
        self._counts = np.zeros((parts, data.width + 1), np.int64)
        sizes = np.zeros(self._counts.shape)
        kernels.count(matrix, self._cuts, self._counts, sizes, self._team)
        self._counts[0, -1] = sizes[0, -1] = data.rows
        self.entries = self._counts.sum(axis=0)
        self.sizes = sizes.sum(axis=0) / np.maximum(self.entries, 1)
        self._kinds = np.zeros(data.width + 1, np.uint8)
        self.held = _NO_COLUMNS
        self._can_hold_all = data.entries < _SMALL_COPY and sizes.sum() < _FLOAT32_MAX

    def can_hold(self, features: np.ndarray) -> bool:
        """Whether these columns fit in float32, and in the memory that a fit may take."""
        if self._can_hold_all:
            return True
        entries = self.entries[features]
        is_small = entries.sum() <= max(_SMALL_COPY, self._data.entries / 4)
        return is_small and (entries * self.sizes[features]).max() < _FLOAT32_MAX

    def has(self, features: np.ndarray) -> bool:
        return bool(self._kinds[features].all())

    def copy(self, features: np.ndarray) -> None:
        """Hold these columns, which are in rising order, and no others."""
        data, self.held, parts = self._data, _NO_COLUMNS, len(self._counts)
        is_dense = self.entries[features] >= _DENSE_SHARE * data.rows
        sparse, dense = features[~is_dense], features[is_dense]
        self._kinds[:] = kernels.LEFT_OUT
        self._kinds[sparse], self._kinds[dense] = kernels.SPARSE, kernels.DENSE
        starts, stops = np.zeros((2, data.width + 1), np.int64)
        stops[sparse] = np.cumsum(self.entries[sparse])
        starts[sparse] = stops[sparse] - self.entries[sparse]
        first_dense = self.entries[sparse].sum() + parts
        starts[dense] = first_dense + data.rows * np.arange(len(dense))
        stops[dense] = starts[dense] + data.rows
        cursors = np.tile(starts, (parts, 1))
        cursors[1:, sparse] += np.cumsum(self._counts[:-1, sparse], axis=0)
        rows = np.empty(first_dense, np.uint16 if data.rows <= 1 << 16 else np.uint32)
        values = np.zeros(first_dense + data.rows * len(dense), np.float32)
        # Dense rows are read at the listed columns alone. The intercept's is filled in below.
        listed = np.empty(0, features.dtype) if data.is_sparse else features[features < data.width]
        wanted = self._kinds, listed
        kernels.copy(self._matrix, self._cuts, wanted, cursors, (rows, values), self._team)
        values[starts[-1] : stops[-1]] = 1
        self.held = kernels.Columns(starts, stops, rows, values)
