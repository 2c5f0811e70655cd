"""The curvature of the rows' losses at one point, in each form that a method may ask for."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from optim.runtime.arrays import NOTHING
from optim_kernels.linear import stages
from optim_kernels.linear.sweeps import BACKWARD, FORWARD, SQUARES

from .columns import column_blocks, sampled_rows
from .factor import NullSpace, inner
from .gram import self_product, stacked_gram, weighted_gram
from .sweeps import Sweeps

EPSILON = 2.0**-53  # the largest relative error of rounding to float64
SATURATED = 1e-6  # a row with less curvature has no loss left to gain, and no longer shapes a fit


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


class RowArrays(NamedTuple):
    """What a loss's stage leaves for later sweeps, flat as in `stages.JOB`."""

    curvatures: np.ndarray
    anchors: np.ndarray  # each row's score, or under softmax its likeliest class


class Curvature:
    """The second derivatives of the rows' losses at one point, for `size` variables.

    This class is for one output, where a row's Hessian in its score is a number h.
    """

    def __init__(self, rows: Sweeps, dual_stage: Callable[[], int], size: int) -> None:
        self._dual_stage = dual_stage
        self._rows, self._size, self._memory = rows, size, rows.lend()
        count = rows.dataset.rows
        # These views are only valid while this object lives.
        self.arrays = RowArrays(self._memory[count:], self._memory[:count])
        self.of_rows = self.arrays.curvatures.reshape(count, -1)

    def __del__(self) -> None:
        self._rows.spare.append(self._memory)

    def times(self, v: np.ndarray) -> np.ndarray:
        stage = stages.address(stages.times_curvature)
        return self._rows.run(v, stage, FORWARD | BACKWARD, *self.arrays)[1]

    def _column_sums(self, factors: np.ndarray, squares: bool) -> np.ndarray:
        stage = stages.address(stages.take_from_work)
        halves = BACKWARD | SQUARES if squares else BACKWARD
        return self._rows.run(np.empty(self._size), stage, halves, scratch=factors.reshape(-1))[1]

    @functools.cached_property
    def _own(self) -> np.ndarray:
        """The diagonal of each row's Hessian in its scores."""
        return self.of_rows

    def moments(self, means: bool) -> tuple[np.ndarray, np.ndarray]:
        """The Hessian's diagonal, and if `means` each weight's entry with its intercept."""
        return self.diagonal(), self._column_sums(self._own, squares=False) if means else NOTHING

    def diagonal(self) -> np.ndarray:
        return self._column_sums(self._own, squares=True)

    def intercept_block(self) -> np.ndarray:
        return self.of_rows.sum(keepdims=True)

    def class_blocks(self) -> np.ndarray:
        """For each output, the Hessian in its own weights and intercept."""
        data, matrix = self._rows.dataset, self._rows.matrix
        return np.stack(
            [weighted_gram(data, matrix, own) for own in np.ascontiguousarray(self._own.T)]
        )

    def hessian(self) -> np.ndarray:
        whole = weighted_gram(self._rows.dataset, self._rows.matrix, self.arrays.curvatures)
        return whole[: self._size, : self._size]

    def hessian_of(self, chosen: np.ndarray) -> np.ndarray:
        """The Hessian of these variables, which are in rising order."""
        data = self._rows.dataset
        features, outputs = np.divmod(chosen, self._rows.outputs)
        columns, places = np.unique(features[features < data.width], return_inverse=True)
        total = np.zeros((len(chosen), len(chosen)))
        for rows, block in column_blocks(data, self._rows.matrix, columns):
            values = np.ones((len(block), len(chosen)))
            values[:, : len(places)] = block if len(places) == len(columns) else block[:, places]
            total += self._product(values, rows, outputs)
        return total

    def _product(self, values: np.ndarray, rows: slice, outputs: np.ndarray) -> np.ndarray:
        """The Hessian of some rows, given their `values` and the output for each variable."""
        return self_product(values * np.sqrt(self.of_rows[rows]))

    def by_output(self) -> tuple[np.ndarray, np.ndarray]:
        """h and the diagonals of the rows' Hessians, with a line for each output."""
        h = np.ascontiguousarray(self.of_rows.T)
        return h, h if len(h) == 1 else np.ascontiguousarray(self._own.T)

    def dual(self, steps: Sequence[np.ndarray], with_sizes: bool) -> Dual:
        """For the sum of `steps`. It is taken over their scores, which keeps a small one's digits.

        The intercepts' sizes are always given, and the weights' only `with_sizes`.
        """
        rows, memory = self._rows, self._rows.lend()
        work = memory[: self.of_rows.size]
        work.fill(0.0)
        for step in steps[:-1]:
            rows.add_scores(step, work)
        stage = self._dual_stage()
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

    def changes_along(
        self, null: NullSpace, share: float, least: float
    ) -> tuple[int, float, float]:
        """How a sample of the rows with over `least` curvature answers the `null` directions.

        Returns how many scores a line of the basis, cleaned or not, changes by over `share` of
        their terms. Then, for the mix, the weighted squares of the changes and of the terms' sizes.
        """
        variables = null.variables
        data, count = self._rows.dataset, self._rows.outputs
        features, outputs = np.divmod(variables, count)
        is_weight = features < data.width
        columns, places = np.unique(features[is_weight], return_inverse=True)
        rows, block = sampled_rows(data, self._rows.matrix, columns)
        values = np.ones((len(rows), len(variables)))
        values[:, is_weight] = block[:, places]
        directions = np.vstack([null.basis, null.cleaned, null.mix])
        changes, sizes = np.empty((2, count, len(rows), len(directions)))
        for k in range(count):
            own, parts = values[:, outputs == k], directions[:, outputs == k]
            changes[k], sizes[k] = inner(own, parts), inner(abs(own), abs(parts))
        if count > 1:  # only the differences from the likeliest class matter
            likeliest = self.arrays.anchors[rows].astype(np.intp), np.arange(len(rows))
            changes, sizes = changes - changes[likeliest], sizes + sizes[likeliest]
        h = np.where(self._is_saturated(least, rows), 0.0, self.of_rows[rows]).T
        as_found, as_cleaned = np.split((abs(changes) > share * sizes)[..., :-1], 2, axis=-1)
        is_moved = as_found & as_cleaned & (h[..., None] > 0)
        change, size = (float((h * each[..., -1] ** 2).sum()) for each in (changes, sizes))
        return int(is_moved.sum()), change, size

    def _is_saturated(self, least: float, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        weights = self._rows.dataset.sample_weight
        if not len(weights):
            return self.of_rows[rows] <= least
        return (self.of_rows[rows] <= least * weights[rows, None]) & (weights[rows, None] > 0)

    def count_saturated(self, least: float) -> int:
        """The rows, or their classes, with at most `least` curvature to a unit of weight."""
        return int(np.count_nonzero(self._is_saturated(least)))

    def without_saturated(self, least: float) -> "Curvature":
        other = type(self)(self._rows, self._dual_stage, self._size)
        other._memory[:] = self._memory
        other.of_rows[self._is_saturated(least)] = 0.0
        return other


class SoftmaxCurvature(Curvature):
    """A row's Hessian in its scores is diag(h) - s s', with s = h / sqrt(sum(h)).

    Its diagonal is never formed as that difference, which would lose a likely class's digits.
    """

    @functools.cached_property
    def _own(self) -> np.ndarray:
        own = np.empty(self.of_rows.shape)
        stages.softmax_diagonals(self.of_rows, self.arrays.anchors, own)
        return own

    def _shared(self, rows: np.ndarray | slice) -> np.ndarray:
        """The rows' s."""
        h = self.of_rows[rows]
        return h / np.sqrt(np.maximum(np.einsum("ik->i", h), np.finfo(float).tiny))[:, None]

    def intercept_block(self) -> np.ndarray:
        block = -self_product(self._shared(slice(None)))
        np.fill_diagonal(block, np.einsum("ik->k", self._own))
        return block

    def hessian(self) -> np.ndarray:
        data, matrix, outputs = self._rows.dataset, self._rows.matrix, self._rows.outputs
        side, rows = data.width + 1, np.flatnonzero(self.of_rows.any(axis=1))
        blocks = -stacked_gram(data, matrix, rows, self._shared, outputs)
        blocks = blocks.reshape(outputs, side, outputs, side)
        # Shifting every class alike changes nothing, which gives the diagonal without cancellation.
        own = np.arange(outputs)
        blocks[own, :, own] = 0
        blocks[own, :, own] = -blocks.sum(axis=2)
        return blocks.transpose(1, 0, 3, 2).reshape(side * outputs, -1)[: self._size, : self._size]

    def _product(self, values: np.ndarray, rows: slice, outputs: np.ndarray) -> np.ndarray:
        within = self_product(values * np.sqrt(self._own[rows])[:, outputs])
        between = self_product(values * self._shared(rows)[:, outputs])
        return np.where(outputs == outputs[:, None], within, -between)
