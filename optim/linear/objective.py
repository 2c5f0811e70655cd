"""The objective of a linear model, with the curvature that Newton's method needs."""

from typing import Any, NamedTuple

import numpy as np

from optim.runtime import threads
from optim.solve.objective import Batches, DataObjective, Penalty
from optim_kernels.stochastic import stochastic_kernels

from .costs import Shape
from .model import require_room
from .sums import RowSums

_LAZY_ENTRIES = 1 << 27  # to a call, so that Ctrl-C is heard
_PAST_SIDE = 512  # with more weights, past rows leave only the diagonal of their Hessian


class Past(NamedTuple):
    """The summed losses of rows that are gone, as a quadratic around the point `x`."""

    x: np.ndarray
    loss: float
    gradient: np.ndarray
    curvature: np.ndarray  # a matrix, or only its diagonal
    offsets: np.ndarray | None  # that were taken off the columns

    def at(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        step = x - self.x
        change = self.curvature @ step if self.curvature.ndim == 2 else self.curvature * step
        return self.loss + float(step @ (self.gradient + change / 2)), self.gradient + change


class LinearObjective(DataObjective):
    """`x` holds the outputs' weights feature by feature, then the `penalty.free` intercepts."""

    def __init__(
        self, dataset: Any, loss: Any, outputs: int, penalty: Penalty, past: Past | None = None
    ) -> None:
        size = dataset.width * outputs + penalty.free
        # The solver's vectors, each thread's sums, and the curvature of each row.
        copies = 16 + 2 * threads.get_num_threads()
        copies += 0 if dataset.is_distributed else dataset.rows / max(dataset.width, 1)
        require_room(outputs, dataset.width, copies)
        super().__init__(dataset, size, penalty)
        self.loss, self.outputs, self.past = loss, outputs, past
        self.shape, self.caution = Shape.of(dataset, outputs), 1.0
        self._hessian: np.ndarray | None = None
        self.rows: Any = dataset.open(RowSums, loss, outputs)

    def sums(self, x: np.ndarray) -> tuple[float | None, np.ndarray]:
        loss, gradient = self.rows.loss_and_gradient(x, self.caution)
        if self.past is not None:
            earlier, slopes = self.past.at(x)
            loss, gradient = loss + earlier, gradient + slopes
        self._last = loss, gradient.copy()
        return loss, gradient

    def as_past(self, x: np.ndarray, afresh: bool, offsets: np.ndarray | None) -> Past:
        """All rows so far as a quadratic around `x`, the last point evaluated.

        Unless `afresh`, a Hessian is used only if the fit has formed one, however long ago.
        """
        if afresh and self.size <= _PAST_SIDE:
            self.hessian_sum()
        if self._hessian is not None:
            earlier = np.diag(self.past.curvature) if self.past and self._diagonal_past else 0.0
            return Past(x.copy(), *self._last, self._hessian + earlier, offsets)
        diagonal = self.rows.moments(self.penalty.free > 0, False)[0]
        if self.past is not None:
            diagonal += self.past.curvature
        return Past(x.copy(), *self._last, diagonal, offsets)

    @property
    def _diagonal_past(self) -> bool:
        return self.past is not None and self.past.curvature.ndim == 1

    @property
    def needs_hessian(self) -> bool:
        """Whether there is curvature that products with the rows cannot supply."""
        return self.past is not None and self.past.curvature.ndim == 2

    def hessian_sum(self) -> np.ndarray:
        """The Hessian of `sums` at the last point evaluated, less a diagonal past."""
        hessian = self.rows.hessian()[: self.size, : self.size]
        if self.past and self.needs_hessian:
            hessian = hessian + self.past.curvature
        self._hessian = hessian if self.size <= _PAST_SIDE else None
        return hessian

    def hessian(self, diagonal: np.ndarray | float) -> np.ndarray:
        hessian = self.hessian_sum() / self.dataset.total_weight
        hessian.flat[:: self.size + 1] += diagonal
        return hessian

    def diagonal_terms(self, x: np.ndarray) -> np.ndarray:
        """The curvature that does not come from the rows."""
        diagonal = np.zeros(self.size)
        self.add_smooth_penalty(x, np.zeros(self.size), diagonal)
        if self.past and self._diagonal_past:
            diagonal += self.past.curvature / self.dataset.total_weight
        return diagonal

    def _model(self, x: np.ndarray, batch: int) -> tuple[Any, ...]:
        if self.dataset.is_distributed:
            raise ValueError("mini-batches need local data; on Dask use the full batch")
        rows = self.rows
        scores = np.zeros(batch * rows.stride)
        sizes = self.dataset.width, self.outputs, rows.stride
        return self.dataset.matrix, x, scores, rows.stage, rows.job_address, *sizes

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
