"""Plain sums over the rows that one process holds: loss, gradient and curvature.

Every result adds up over parts of the rows, so Dask runs the same methods on its partitions.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from optim.data.dataset import Dataset
from optim.runtime import threads
from optim.runtime.arrays import NOTHING, real_array
from optim_kernels.core.memory import address_of
from optim_kernels.linear import stages
from optim_kernels.linear.sweeps import BACKWARD, FORWARD, SQUARES

from .columns import column_blocks
from .gram import self_product, stacked_gram, weighted_gram
from .model import require_room
from .sweeps import Sweeps

EPSILON = 2.0**-53  # the largest relative error of rounding to float64


def require_room_to_fit(dataset: Dataset, outputs: int) -> None:
    # The solver's vectors, each thread's sums, and the rows' curvature at three points.
    copies: float = 16 + 2 * threads.get_num_threads()
    copies += 0 if dataset.is_distributed else 3 * dataset.rows / max(dataset.width, 1)
    require_room(outputs, dataset.width, copies)


def summing_error(terms: float) -> float:
    """How far a sum may be off, beside the sum of its terms' sizes.

    Random errors grow with the root of the count (Higham and Mary, 2019). Equal terms all round the
    same way, so their errors grow with the count.
    """
    return EPSILON * (16 + 2 * math.sqrt(terms) + terms / 8)


class Dual(NamedTuple):
    """Of the slopes `a` that a step predicts for the rows."""

    gap: float  # a bound on the sum of the rows' Fenchel-Young gaps
    change: np.ndarray  # X' a, less the gradient
    sizes: np.ndarray  # bounds on |X|' |a|, or 0 where they were not asked for
    rounding: np.ndarray  # what rounding may do to sums of those sizes


class RowSums(Sweeps):
    def __init__(
        self, dataset: Dataset, loss: Any, outputs: int, centres: np.ndarray | None = None
    ) -> None:
        super().__init__(dataset, outputs, centres)
        # A copy, since the kernels index by these labels.
        self._labels = real_array(dataset.y, "y").astype(np.float64)
        if self._labels.ndim != 1:
            raise ValueError(f"{loss} needs one label for each row")
        allowed = loss.allows(self._labels, outputs)
        if not allowed.all():
            found = f"row {allowed.argmin()} has {self._labels[allowed.argmin()]:g}"
            raise ValueError(f"the labels of {loss} must be {loss.allowed_labels}; {found}")
        self.job["labels"], self.job["parameter"] = address_of(self._labels), loss.parameter
        if len(dataset.sample_weight):
            self.job["weights"] = address_of(dataset.sample_weight)
        self.loss, self.stage = loss, loss.stage()
        self.spare: list[np.ndarray] = []  # fresh memory costs a page fault for every few rows

    def evaluate(
        self, x: np.ndarray, damping: float = 1.0, with_hessian: bool = False
    ) -> tuple[float, np.ndarray, "Curvature"]:
        """The loss, gradient and curvature. `with_hessian` lets a cluster save a round trip."""
        self.job["damping"] = damping
        curvature = Curvature(self, len(x))
        loss, gradient = self.run(x, self.stage, FORWARD | BACKWARD, *curvature.arrays)
        return loss, gradient, curvature

    def lend(self) -> np.ndarray:
        """Room for `outputs + 1` numbers to a row. Put it back in `spare` after use."""
        return self.spare.pop() if self.spare else np.empty(self.dataset.rows * (self.outputs + 1))


class Curvature:
    """The second derivatives of the rows' losses at one point, for `size` variables."""

    def __init__(self, rows: RowSums, size: int) -> None:
        self._rows, self._size, self._memory = rows, size, rows.lend()
        count = rows.dataset.rows
        self.arrays = self._memory[count:], self._memory[:count]  # as in `stages.JOB`
        self.of_rows = self.arrays[0].reshape(count, -1)  # only valid while this object lives

    def __del__(self) -> None:
        self._rows.spare.append(self._memory)

    def times(self, v: np.ndarray) -> np.ndarray:
        stage = stages.address(stages.times_curvature)
        return self._rows.run(v, stage, FORWARD | BACKWARD, *self.arrays)[1]

    def _column_sums(self, factors: np.ndarray, squares: bool) -> np.ndarray:
        stage, halves = stages.address(stages.take_from_work), BACKWARD | SQUARES * squares
        return self._rows.run(np.empty(self._size), stage, halves, work=factors.reshape(-1))[1]

    @functools.cached_property
    def _own(self) -> np.ndarray:
        """The diagonal of each row's Hessian in its scores."""
        if self._rows.outputs == 1:
            return self.of_rows
        own = np.empty(self.of_rows.shape)
        stages.softmax_diagonals(self.of_rows, self.arrays[1], own)
        return own

    def _shared(self, rows: np.ndarray | slice) -> np.ndarray:
        """Under softmax, s such that a row's Hessian is -s s' off its diagonal."""
        h = self.of_rows[rows]
        return h / np.sqrt(np.maximum(np.einsum("ik->i", h), np.finfo(float).tiny))[:, None]

    def moments(self, means: bool) -> tuple[np.ndarray, np.ndarray]:
        """The Hessian's diagonal, and if `means` each weight's entry with its intercept."""
        own = self._own
        return self._column_sums(own, True), self._column_sums(own, False) if means else NOTHING

    def intercept_block(self) -> np.ndarray:
        if self._rows.outputs == 1:
            return self.of_rows.sum(keepdims=True)
        block = -self_product(self._shared(slice(None)))
        np.fill_diagonal(block, np.einsum("ik->k", self._own))
        return block

    def class_blocks(self) -> np.ndarray:
        """For each output, the Hessian in its own weights and intercept."""
        data, matrix = self._rows.dataset, self._rows.matrix
        return np.stack(
            [weighted_gram(data, matrix, own) for own in np.ascontiguousarray(self._own.T)]
        )

    def hessian(self) -> np.ndarray:
        data, matrix, outputs = self._rows.dataset, self._rows.matrix, self._rows.outputs
        if outputs == 1:
            return weighted_gram(data, matrix, self.arrays[0])[: self._size, : self._size]
        side, rows = data.width + 1, np.flatnonzero(self.of_rows.any(axis=1))
        blocks = -stacked_gram(data, matrix, rows, self._shared, outputs)
        blocks = blocks.reshape(outputs, side, outputs, side)
        # Shifting every class alike changes nothing, which gives the diagonal without cancellation.
        own = np.arange(outputs)
        blocks[own, :, own] = 0
        blocks[own, :, own] = -blocks.sum(axis=2)
        return blocks.transpose(1, 0, 3, 2).reshape(side * outputs, -1)[: self._size, : self._size]

    def hessian_of(self, chosen: np.ndarray) -> np.ndarray:
        """The Hessian of these variables, which are in rising order."""
        data = self._rows.dataset
        features, outputs = np.divmod(chosen, self._rows.outputs)
        columns, places = np.unique(features[features < data.width], return_inverse=True)
        total = np.zeros((len(chosen), len(chosen)))
        for rows, block in column_blocks(data, self._rows.matrix, columns):
            values = np.ones((len(block), len(chosen)))
            values[:, : len(places)] = block if len(places) == len(columns) else block[:, places]
            own = np.sqrt(self._own[rows])
            if self._rows.outputs == 1:
                total += self_product(values * own)
            else:
                within = self_product(values * own[:, outputs])
                between = self_product(values * self._shared(rows)[:, outputs])
                total += np.where(outputs == outputs[:, None], within, -between)
        return total

    def dual(self, steps: Sequence[np.ndarray], with_sizes: bool) -> Dual:
        """For the sum of `steps`. It is taken over their scores, which keeps a small one's digits.

        The intercepts' sizes are always given, and the weights' only `with_sizes`.
        """
        rows, memory = self._rows, self._rows.lend()
        work = memory[: self.of_rows.size]
        work.fill(0.0)
        for step in steps[:-1]:
            rows.add_scores(step, work)
        stage = rows.loss.dual_stage()
        gap, change = rows.run(steps[-1], stage, FORWARD | BACKWARD, *self.arrays, work)
        count, weights = rows.dataset.rows, rows.dataset.width * rows.outputs
        sizes = np.zeros(self._size)
        if with_sizes:
            with np.errstate(all="ignore"):
                if 0 < gap < math.inf:  # a slope near 0 is still rounded like a typical change
                    work += self._own.reshape(-1) * math.sqrt(gap / self._own.sum())
                sizes = np.sqrt(count * self._column_sums(work * work, squares=True))
            sizes[~np.isfinite(sizes)] = 0.0
        if self._size > weights:
            sizes[weights:] = np.einsum("ik->k", work.reshape(count, -1))
        rows.spare.append(memory)
        return Dual(gap, change, sizes, summing_error(rows.longest_sum) * sizes)

    def _is_saturated(self, least: float) -> np.ndarray:
        weights = self._rows.dataset.sample_weight
        if not len(weights):
            return self.of_rows <= least
        return (self.of_rows <= least * weights[:, None]) & (weights[:, None] > 0)

    def count_saturated(self, least: float) -> int:
        """The rows, or their classes, with at most `least` curvature to a unit of weight."""
        return int(np.count_nonzero(self._is_saturated(least)))

    def without_saturated(self, least: float) -> "Curvature":
        other = Curvature(self._rows, self._size)
        other._memory[:] = self._memory
        other.of_rows[self._is_saturated(least)] = 0.0
        return other
