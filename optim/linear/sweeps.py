"""Passes over the rows that one process holds, shared among threads."""

import math

import numpy as np

from optim.data.dataset import Dataset
from optim.runtime import threads, work
from optim.runtime.arrays import NOTHING, zeros
from optim_kernels.core.lanes import LANES
from optim_kernels.core.memory import address_of
from optim_kernels.linear import stages
from optim_kernels.linear.sweeps import FORWARD, SPARE_ROWS, sweeper
from optim_kernels.step.storage import FLOAT64

from .centres import centred

_MULTIPLICATION = 1 / 3  # nanoseconds
_ROW_WORK = 8  # the stage, in multiplications
_PART_WORK, _SUM_WORK = 15_000, 32  # likewise: starting a part, and clearing and adding one sum
_BLOCK_NUMBERS = 1 << 14  # of the data, so that the product back finds them in the cache
_BLOCK_SCORES = 2048  # likewise, for the first cache
_COLUMN_RUN = 64  # rows, so that reading a column fills whole cache lines
_MOST_PARTS = 16  # which is enough to balance the threads
_ROWS_TO_A_SUM = 4096  # longer sums of equal terms, as in sorted data, drift by their rounding


def whole_lanes(count: int) -> int:
    """`count`, rounded up to fill vector registers."""
    return math.ceil(count / LANES) * LANES


def row_cuts(data: Dataset, parts: int, calls: int) -> list[np.ndarray]:
    """For each call of a kernel, row boundaries that give its parts the same number of entries."""
    pieces = parts * calls
    if pieces == 1:
        return [np.array([0, data.rows])]
    cuts = np.arange(pieces + 1) * data.rows // pieces
    if data.is_sparse:
        shares = (np.arange(1, pieces) * (data.entries / pieces)).astype(data.X.indptr.dtype)
        cuts[1:-1] = data.X.indptr.searchsorted(shares)
    return [cuts[call * parts : (call + 1) * parts + 1] for call in range(calls)]


class Sweeps:
    """Passes over a data set with weights of shape (features, outputs), and maybe intercepts."""

    def __init__(self, dataset: Dataset, outputs: int, centres: np.ndarray | None = None) -> None:
        self.dataset, self.outputs, self.matrix = dataset, outputs, centred(dataset, centres)
        self.stride = stride = 1 if outputs == 1 else whole_lanes(outputs)
        self.job = np.zeros((), stages.JOB)
        self.job["outputs"], self.job["stride"], self.job["damping"] = outputs, stride, 1.0
        self.job_address = address_of(self.job)
        size = (dataset.width + 1) * stride
        amount = (dataset.entries + _ROW_WORK * dataset.rows) * max(stride // 4, 1)
        self._time = _MULTIPLICATION * amount
        # More parts balance the threads, but each has sums of its own to clear and add up.
        affordable, parts = max(amount // (_SUM_WORK * size + _PART_WORK), 1), 1
        if work.is_worth_sharing(self._time):
            parts = max(
                min(affordable, _MOST_PARTS), min(threads.get_num_threads(), amount // size)
            )
        calls = min(affordable, dataset.rows // _ROWS_TO_A_SUM) // parts
        self._cuts = row_cuts(dataset, parts, max(calls, work.count_calls(self._time)))
        pieces = parts * len(self._cuts)
        self.longest_sum = dataset.rows / pieces + pieces  # of terms added one after another
        # Dense rows go four at a time, so a block is a multiple of that.
        block = _BLOCK_NUMBERS * dataset.rows // (dataset.entries + 1) // 4 * 4
        by_columns = not dataset.is_sparse and not dataset.X.flags.c_contiguous
        block = min(max(block, _COLUMN_RUN if by_columns else 4), max(_BLOCK_SCORES // stride, 4))
        self._scores = zeros((parts, (block + SPARE_ROWS) * stride), FLOAT64)
        # Each part's loss follows its sums, in a cache line of its own.
        self._sums = zeros((parts, whole_lanes(size) + LANES), FLOAT64)
        self._padded, self._sweep = zeros((size,), FLOAT64), sweeper(outputs == 1)
        self.spare: list[np.ndarray] = []  # fresh memory costs a page fault for every few rows

    def run(
        self,
        x: np.ndarray,
        stage: int,
        halves: int,
        curvatures: np.ndarray = NOTHING,
        anchors: np.ndarray = NOTHING,
        scratch: np.ndarray = NOTHING,
    ) -> tuple[float, np.ndarray]:
        """The stage's sum, and the product back, which has the size of `x`.

        The last three are the flat arrays of `stages.JOB`. Each that the stage uses must be given.
        """
        out, total = np.zeros(len(x)), 0.0
        team = work.team_for(self._time)
        for cuts in self._cuts:
            total += self._sweep(
                self.matrix, x, out, stage, halves, self.job_address, curvatures, anchors, scratch,
                cuts, self._padded, self._scores, self._sums, team,
            )  # fmt: skip
        return total, out

    def lend(self) -> np.ndarray:
        """Room for `outputs + 1` numbers to a row. Put it back in `spare` after use."""
        return self.spare.pop() if self.spare else np.empty(self.dataset.rows * (self.outputs + 1))

    def add_scores(self, x: np.ndarray, scores: np.ndarray) -> None:
        self.run(x, stages.address(stages.add_to_work), FORWARD, scratch=scores)


def scores(dataset: Dataset, x: np.ndarray, outputs: int) -> np.ndarray:
    found = np.zeros(dataset.rows * outputs)
    Sweeps(dataset, outputs).add_scores(x, found)
    return found.reshape(-1, outputs)
