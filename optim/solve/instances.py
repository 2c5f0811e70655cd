"""The objective that a user's per-instance derivative function defines."""

import time
from collections.abc import Callable

import numpy as np

from optim.data.dataset import Dataset
from optim.data.inputs import read_only
from optim.runtime import threads, work
from optim_kernels.solve.instances import LOSS, UNREPORTED, instance_loops

from .objective import Batches, DataObjective, Penalty

IN_ORDER = np.empty(0, np.int64)
_ROW_NANOSECONDS = 1500  # a guess at the user's function. Each weight adds about one more.
# The rows are summed in parts: enough to share among threads, each long enough to repay clearing
# its sums, and with buffers of 8 MB in all unless there are more threads than that allows.
_MOST_PARTS, _LEAST_ROWS_TO_A_PART, _MOST_NUMBERS = 32, 16, 1 << 20
_CACHE_LINE = 8  # float64 numbers


class InstanceObjective(DataObjective):
    def __init__(
        self,
        dataset: Dataset,
        derivative: Callable[..., float | None],
        shape: tuple[int, ...],
        penalty: Penalty,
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
        most = max(min(_MOST_PARTS, _MOST_NUMBERS // self.size), threads.get_num_threads())
        parts = max(min(dataset.rows // _LEAST_ROWS_TO_A_PART, most), 1) if self._loops.epoch else 1
        padding = -self.size % _CACHE_LINE + 2 * _CACHE_LINE  # parts must not share a cache line
        self._flat = np.zeros((parts, self.size + padding))
        self._sums = np.empty((parts, self.size + padding))
        self._rows_to_a_call = work.items_to_a_call(_ROW_NANOSECONDS + self.size)
        self._nanoseconds = 0  # that the last pass took

    def _arguments(self, x: np.ndarray) -> tuple[object, ...]:
        return (*self._data, read_only(x.reshape(self._shape)))

    def sums(self, x: np.ndarray) -> tuple[float | None, np.ndarray]:
        started, rows = time.perf_counter_ns(), self.dataset.rows
        team = work.team_for(self._nanoseconds) if self._loops.epoch else 0
        self._sums[:] = 0
        for low in range(0, rows, self._rows_to_a_call):
            span, parts = min(self._rows_to_a_call, rows - low), len(self._sums)
            cuts = low + span * np.arange(parts + 1) // parts
            self._loops.add_parts(
                team, (self._arguments(x), self._flat, IN_ORDER, cuts, self._sums)
            )
        self._nanoseconds = time.perf_counter_ns() - started
        total = self._sums.sum(axis=0)
        return None if total[UNREPORTED] else float(total[LOSS]), total[: self.size]

    def batches(self, x: np.ndarray) -> Batches:
        flat = self._flat[0, : self.size]
        data = (*self._arguments(x), flat.reshape(self._shape), flat)
        return Batches(data, self._loops.add_rows, self._loops.epoch)
