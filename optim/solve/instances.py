"""The objective that a user's per-instance derivative function defines."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from optim.data.dataset import Dataset, read_only
from optim.runtime import threads
from optim_kernels.solve.instances import instance_loops

from .objective import Batches, DataObjective, Penalty

IN_ORDER = np.empty(0, np.int64)
_ROWS_TO_A_CALL = 1 << 17  # so that Ctrl-C is heard
_SHARED_SECONDS = 50e-6


class InstanceObjective(DataObjective):
    def __init__(
        self, dataset: Dataset, derivative: Callable, shape: tuple[int, ...], penalty: Penalty
    ) -> None:
        if not callable(derivative):
            raise TypeError(f"derivative_func must be a function or a loss, not {derivative!r}")
        if type(dataset) is not Dataset:
            raise TypeError("a derivative function needs local data; on Dask use a built-in loss")
        super().__init__(dataset, int(np.prod(shape)), penalty)
        self._shape, self._loops = shape, instance_loops(derivative, dataset.is_sparse)
        columns = IN_ORDER if dataset.is_sparse else np.arange(dataset.width)
        labels = np.zeros(dataset.rows) if dataset.y is None else dataset.y
        self._data = dataset.matrix, read_only(columns), labels, dataset.sample_weight
        # The parts are fixed by the data where memory allows, so threads do not change the sums.
        most = max(min(32, (1 << 20) // self.size), threads.get_num_threads())
        parts = max(min(dataset.rows // 16, most), 1) if self._loops.epoch else 1
        padding = -self.size % 8 + 16  # parts must not share a cache line
        self._flat = np.zeros((parts, self.size + padding))
        self._sums = np.empty((parts, self.size + padding))
        self._seconds = 0.0

    def _weights(self, x: np.ndarray) -> tuple[Any, ...]:
        return (*self._data, read_only(x.reshape(self._shape)))

    def sums(self, x: np.ndarray) -> tuple[float | None, np.ndarray]:
        started, rows = time.perf_counter(), self.dataset.rows
        team = threads.team() if self._seconds > _SHARED_SECONDS and self._loops.epoch else 0
        self._sums[:] = 0
        for low in range(0, rows, _ROWS_TO_A_CALL):
            span, parts = min(_ROWS_TO_A_CALL, rows - low), len(self._sums)
            cuts = low + span * np.arange(parts + 1) // parts
            self._loops.add_parts(team, (self._weights(x), self._flat, IN_ORDER, cuts, self._sums))
        self._seconds = time.perf_counter() - started
        total = self._sums.sum(axis=0)
        return None if total[-1] else float(total[-2]), total[: self.size]

    def batches(self, x: np.ndarray) -> Batches:
        flat = self._flat[0, : self.size]
        data = (*self._weights(x), flat.reshape(self._shape), flat)
        return Batches(data, self._loops.add_rows, self._loops.epoch)
