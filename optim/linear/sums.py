"""Plain sums over the rows that one process holds: loss, gradient and curvature."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from optim.runtime import threads
from optim.runtime.arrays import real_array, zeros
from optim.solve.dataset import Dataset, read_only
from optim_kernels import gram, stages
from optim_kernels.lanes import LANES
from optim_kernels.memory import address_of
from optim_kernels.storage import FLOAT64
from optim_kernels.sweeps import BACKWARD, FORWARD, SPARE_ROWS, SQUARES, sweeper

from .costs import NARROW_SIDE, Shape, prefers_blas

_SHARED_WORK = 60_000  # multiplications
_WORK_TO_A_CALL = 1 << 29  # so that Ctrl-C is heard
_BLOCK_NUMBERS = 1 << 14  # of the data, so that the product back finds them in the cache
_BLAS_NUMBERS = 1 << 18


class Sweeps:
    """Passes over a data set with weights of shape (features, outputs), and maybe intercepts."""

    def __init__(self, dataset: Dataset, outputs: int) -> None:
        self.dataset, self.outputs = dataset, outputs
        self.stride = stride = 1 if outputs == 1 else -(-outputs // LANES) * LANES
        self.kept = np.empty((dataset.rows, outputs))
        self.job = np.array((0, 0, address_of(self.kept), outputs, stride, 0.0, 1.0), stages.JOB)
        self.job_address = address_of(self.job)
        size = (dataset.width + 1) * stride
        work = (dataset.entries + 8 * dataset.rows) * max(stride // 4, 1)
        self._shares = work >= _SHARED_WORK
        # More parts balance the threads, but each has sums of its own to clear and add up.
        parts = min(work // (32 * size + _SHARED_WORK // 4), 16)
        parts = max(parts, min(threads.get_num_threads(), work // size)) if self._shares else 1
        self._cuts = list(self._cut(max(parts, 1), work // _WORK_TO_A_CALL + 1))
        block = _BLOCK_NUMBERS * dataset.rows // (dataset.entries + 1) // 4 * 4
        by_columns = not dataset.is_sparse and not dataset.X.flags.c_contiguous
        block = min(max(block, 64 if by_columns else 4), max(2048 // stride, 4))
        parts = len(self._cuts[0]) - 1
        self._scores = zeros((parts, (block + SPARE_ROWS) * stride), FLOAT64)
        self._sums = zeros((parts, size + -size % 8 + 8), FLOAT64)
        self._padded, self._sweep = zeros((size,), FLOAT64), sweeper(outputs == 1)

    def _cut(self, parts: int, calls: int) -> Iterator[np.ndarray]:
        """Row boundaries that give each part of each call the same number of entries."""
        data, pieces = self.dataset, parts * calls
        if pieces == 1:
            return iter([np.array([0, data.rows])])
        cuts = np.arange(pieces + 1) * data.rows // pieces
        if data.is_sparse:
            shares = (np.arange(1, pieces) * (data.entries / pieces)).astype(data.X.indptr.dtype)
            cuts[1:-1] = data.X.indptr.searchsorted(shares)
        return (cuts[call * parts : (call + 1) * parts + 1] for call in range(calls))

    def run(self, x: np.ndarray, stage: int, halves: int) -> tuple[float, np.ndarray]:
        """The loss and the product back, which has the size of `x`."""
        x = x.reshape(-1, self.outputs)
        out, loss = np.zeros(x.shape), 0.0
        task, team = (stage, self.job_address, self.stride, halves), self._shares and threads.team()
        for cuts in self._cuts:
            scratch = self._scores, self._sums
            loss += self._sweep(
                self.dataset.matrix, x, self._padded, task, cuts, *scratch, out, +team
            )
        return loss, out.reshape(-1)


def scores(dataset: Dataset, x: np.ndarray, outputs: int) -> np.ndarray:
    sweeps = Sweeps(dataset, outputs)
    sweeps.run(x, stages.address(stages.keep_scores), FORWARD)
    return sweeps.kept


class RowSums(Sweeps):
    """The curvature is that of the last point given to `loss_and_gradient`."""

    def __init__(self, dataset: Dataset, loss: Any, outputs: int) -> None:
        super().__init__(dataset, outputs)
        # A copy, since the kernels index by these labels.
        self._labels = real_array(dataset.y, "y").astype(np.float64)
        if self._labels.ndim != 1:
            raise ValueError(f"{loss} needs one label for each row")
        for row in np.flatnonzero(~loss.allows(self._labels, outputs))[:1]:
            found = f"row {row} has {self._labels[row]:g}"
            raise ValueError(f"the labels of {loss} must be {loss.allowed_labels}; {found}")
        self.job["labels"], self.job["parameter"] = address_of(self._labels), loss.parameter
        if len(dataset.sample_weight):
            self.job["weights"] = address_of(dataset.sample_weight)
        self.stage = loss.stage()

    def loss_and_gradient(self, x: np.ndarray, caution: float) -> tuple[float, np.ndarray]:
        self.job["caution"] = caution
        return self.run(x, self.stage, FORWARD | BACKWARD)

    def hessian_times(self, v: np.ndarray) -> np.ndarray:
        return self.run(v, stages.address(stages.times_curvature), FORWARD | BACKWARD)[1]

    def moments(self, intercepts: bool, means: bool) -> np.ndarray:
        """The Hessian's diagonal, then if `means` each weight's entry with its intercept."""
        like = np.empty((self.dataset.width + intercepts) * self.outputs)
        stage = stages.address(stages.own_curvature)
        passes = [BACKWARD | SQUARES] + [BACKWARD] * means
        return np.stack([self.run(like, stage, halves)[1] for halves in passes])

    def class_blocks(self) -> np.ndarray:
        """For each output, the Hessian in its own weights and intercept."""
        h = self.kept
        if self.outputs == 1:
            return self._gram(h[:, 0])[None]
        mass = np.maximum(h.sum(axis=1), 1e-300)
        return np.stack([self._gram(own * np.maximum(1 - own / mass, 0)) for own in h.T])

    def hessian(self) -> np.ndarray:
        """The whole Hessian, with the intercepts."""
        if self.outputs == 1:
            return self._gram(self.kept[:, 0])
        side, outputs, h = self.dataset.width + 1, self.outputs, self.kept
        mass = h.sum(axis=1)
        rows = np.flatnonzero(mass > 0)
        blocks = -self._by_blas(rows, lambda some: h[some] / np.sqrt(mass[some, None]), outputs)
        blocks = blocks.reshape(outputs, side, outputs, side)
        # Shifting every class alike changes nothing, which gives the diagonal without cancellation.
        own = np.arange(outputs)
        blocks[own, :, own] = 0
        blocks[own, :, own] = -blocks.sum(axis=2)
        return blocks.transpose(1, 0, 3, 2).reshape(side * outputs, -1)

    @functools.cached_property
    def _prefers_blas(self) -> bool:
        return prefers_blas(Shape.of(self.dataset, self.outputs))

    def _gram(self, h: np.ndarray) -> np.ndarray:
        data, side = self.dataset, self.dataset.width + 1
        if self._prefers_blas and side > NARROW_SIDE:
            return self._by_blas(np.flatnonzero(h > 0), lambda some: np.sqrt(h[some, None]), 1)
        work = data.entries * (side // 16 + 1 if self._prefers_blas else 50)
        parts, team, h = 1, 0, read_only(np.ascontiguousarray(h))
        if work >= 4 * _SHARED_WORK:
            parts, team = (
                max(threads.get_num_threads(), min((1 << 16) // side**2, 8)),
                threads.team(),
            )
        calls = self._cut(parts, work // _WORK_TO_A_CALL + 1)
        if self._prefers_blas:
            total, padded = np.zeros((side, side)), side + -side % LANES
            blocks = zeros((parts, max(4096 // padded, 32), padded), FLOAT64)
            for cuts in calls:
                sums = np.zeros((parts, padded, padded))
                gram.narrow_gram(data.matrix, h, cuts, blocks, sums, total, team)
            return total
        sums = np.zeros((parts, side, side))
        for cuts in calls:
            gram.add_half_gram(data.matrix, h, cuts, sums, team)
        half = sums.sum(axis=0)
        return half + half.T

    def _by_blas(self, rows: np.ndarray, factors: Any, copies: int) -> np.ndarray:
        """The sum of b b', where b is `copies` multiples of a row, side by side."""
        side = self.dataset.width + 1
        step = max(_BLAS_NUMBERS // (side * copies), min(side * copies, 1024))
        block = np.empty((min(step, len(rows)), copies, side))
        total = np.zeros((side * copies, side * copies))
        for low in range(0, len(rows), step):
            some = rows[low : low + step]
            gram.expand_rows(self.dataset.matrix, some, factors(some), block)
            flat = block[: len(some)].reshape(len(some), -1)
            total += flat.T @ flat
        return total
