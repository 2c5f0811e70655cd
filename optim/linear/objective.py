"""A linear model's objective as the general solvers see it: values, gradients and mini-batches."""

import functools
from typing import Any, NamedTuple

import numpy as np

from optim.solve.objective import Batches, DataObjective, Penalty
from optim_kernels.core.memory import address_of
from optim_kernels.linear.stochastic import stochastic_kernels

from .sums import RowSums, require_room_to_fit

_LAZY_ENTRIES = 1 << 27  # to a call, so that Ctrl-C is heard


class Past(NamedTuple):
    """In estimators pickled by 0.1: their rows' summed losses, as a quadratic around `x`."""

    x: np.ndarray
    loss: float
    gradient: np.ndarray
    curvature: np.ndarray  # a matrix, or only its diagonal
    offsets: np.ndarray | None  # that were taken off the columns


class LinearObjective(DataObjective):
    """`x` holds the outputs' weights feature by feature, then the `penalty.free` intercepts."""

    def __init__(self, dataset: Any, loss: Any, outputs: int, penalty: Penalty) -> None:
        require_room_to_fit(dataset, outputs)
        super().__init__(dataset, dataset.width * outputs + penalty.free, penalty)
        self.outputs = outputs
        self.rows: Any = dataset.open(RowSums, loss, outputs)

    def sums(self, x: np.ndarray) -> tuple[float | None, np.ndarray]:
        return self.rows.evaluate(x)[:2]

    def _model(self, x: np.ndarray, batch: int) -> tuple[Any, ...]:
        if self.dataset.is_distributed:
            raise ValueError("mini-batches need local data; on Dask use the full batch")
        rows = self.rows
        scores = np.zeros(batch * rows.stride)
        sizes = self.dataset.width, self.outputs, rows.stride
        return self.dataset.matrix, x, scores, rows.stage, self._job[0], *sizes

    @functools.cached_property
    def _job(self) -> tuple[int, np.ndarray, np.ndarray]:
        """The address of a job whose curvatures go to a scratch array, and the memory behind it."""
        job, scratch = self.rows.job.copy(), np.empty(self.dataset.rows * (1 + self.outputs))
        job["anchors"] = address_of(scratch)
        job["curvatures"] = address_of(scratch[self.dataset.rows :])
        return address_of(job), job, scratch

    def batches(self, x: np.ndarray) -> Batches:
        kernels = stochastic_kernels(self.outputs == 1)
        return Batches(self._model(x, 1), kernels.add_rows, kernels.epoch)

    def lazy_sgd(self, x: np.ndarray, order: np.ndarray, size: int, lr: float) -> float | None:
        data, shrinks = self.dataset, (1 - lr * self.penalty.l2, lr * self.penalty.l1)
        if shrinks[0] < 0.5:  # the shared factor would vanish within a few steps
            return None
        run, model = stochastic_kernels(self.outputs == 1).lazy_sgd, self._model(x, size)
        rate, paid = lr * data.rows / data.total_weight, np.zeros(data.width)
        step = size * (_LAZY_ENTRIES * data.rows // (size * self.outputs * (data.entries + 1)) + 1)
        return sum(
            run(model, order[low : low + step], size, rate, shrinks, paid)
            for low in range(0, len(order), step)
        )
