"""A linear model's objective as the general solvers see it: values, gradients and mini-batches."""

import functools
from typing import NamedTuple

import numpy as np

from optim.data.dataset import Dataset
from optim.runtime import work
from optim.solve.objective import Batches, DataObjective, Penalty
from optim_kernels.core.memory import address_of
from optim_kernels.linear.stochastic import LinearRows, stochastic_kernels

from .room import require_room_to_fit
from .sums import RowLoss, RowSums

_LAZY_NANOSECONDS = 1.5  # for an entry and an output
_LEAST_SHRINK = 0.5  # a smaller shared factor would vanish within a few steps


class Past(NamedTuple):
    """In estimators pickled by 0.1: their rows' summed losses, as a quadratic around `x`."""

    x: np.ndarray
    loss: float
    gradient: np.ndarray
    curvature: np.ndarray  # a matrix, or only its diagonal
    offsets: np.ndarray | None  # that were taken off the columns


class _Job(NamedTuple):
    """A job for the stages whose curvatures go to scratch memory, which this keeps alive."""

    address: int
    record: np.ndarray
    scratch: np.ndarray


class LinearObjective(DataObjective):
    """`x` holds the outputs' weights feature by feature, then the `penalty.free` intercepts."""

    def __init__(self, dataset: Dataset, loss: RowLoss, outputs: int, penalty: Penalty) -> None:
        require_room_to_fit(dataset, outputs)
        super().__init__(dataset, dataset.width * outputs + penalty.free, penalty)
        self.outputs = outputs
        self.rows: RowSums = dataset.open(RowSums, loss, outputs)

    def sums(self, x: np.ndarray) -> tuple[float | None, np.ndarray]:
        loss, gradient, _ = self.rows.evaluate(x)
        return loss, gradient

    def _model(self, x: np.ndarray, batch: int) -> LinearRows:
        if self.dataset.is_distributed:
            raise ValueError("mini-batches need local data; on Dask use the full batch")
        rows = self.rows
        scores = np.zeros(batch * rows.stride)
        sizes = self.dataset.width, self.outputs, rows.stride
        return LinearRows(self.dataset.matrix, x, scores, rows.stage, self._job.address, *sizes)

    @functools.cached_property
    def _job(self) -> _Job:
        job, scratch = self.rows.job.copy(), np.empty(self.dataset.rows * (1 + self.outputs))
        job["anchors"] = address_of(scratch)
        job["curvatures"] = address_of(scratch[self.dataset.rows :])
        return _Job(address_of(job), job, scratch)

    def batches(self, x: np.ndarray) -> Batches:
        kernels = stochastic_kernels(self.outputs == 1)
        return Batches(self._model(x, 1), kernels.add_rows, kernels.epoch)

    def lazy_sgd(self, x: np.ndarray, order: np.ndarray, size: int, lr: float) -> float | None:
        data, decay = self.dataset, 1 - lr * self.penalty.l2
        if decay < _LEAST_SHRINK:
            return None
        threshold = lr * self.penalty.l1
        run, model = stochastic_kernels(self.outputs == 1).lazy_sgd, self._model(x, size)
        rate, paid = lr * data.rows / data.total_weight, np.zeros(data.width)
        batch_entries = size * self.outputs * (data.entries + 1) / data.rows
        step = size * work.items_to_a_call(_LAZY_NANOSECONDS * batch_entries)
        return sum(
            run(model, order[low : low + step], size, rate, decay, threshold, paid)
            for low in range(0, len(order), step)
        )
