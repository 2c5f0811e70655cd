"""Passes over the rows that one process holds, shared among threads."""

import numpy as np

from optim.data.dataset import Dataset
from optim.runtime import threads
from optim.runtime.arrays import NOTHING, zeros
from optim_kernels.core.lanes import LANES
from optim_kernels.core.memory import address_of
from optim_kernels.linear import stages
from optim_kernels.linear.sweeps import FORWARD, SPARE_ROWS, sweeper
from optim_kernels.step.storage import FLOAT64

from .centres import centred

SHARED_WORK = 60_000  # multiplications; less is done before a second thread has started
_WORK_TO_A_CALL = 1 << 29  # so that Ctrl-C is heard
_BLOCK_NUMBERS = 1 << 14  # of the data, so that the product back finds them in the cache
_MOST_PARTS = 16
_ROWS_TO_A_SUM = 4096  # longer sums of equal terms, as in sorted data, drift by their rounding


def row_cuts(data: Dataset, parts: int, work: int, least_calls: int = 1) -> list[np.ndarray]:
    """For each call of a kernel, row boundaries that give its parts the same number of entries."""
    calls = max(work // _WORK_TO_A_CALL + 1, least_calls)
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
        self.stride = stride = 1 if outputs == 1 else -(-outputs // LANES) * LANES
        self.job = np.array((0, 0, 0, 0, 0, outputs, stride, 0.0, 1.0), stages.JOB)
        self.job_address = address_of(self.job)
        size = (dataset.width + 1) * stride
        work = (dataset.entries + 8 * dataset.rows) * max(stride // 4, 1)
        self._shares = work >= SHARED_WORK
        # More parts balance the threads, but each has sums of its own to clear and add up.
        affordable = max(work // (32 * size + SHARED_WORK // 4), 1)
        parts = max(min(affordable, _MOST_PARTS), min(threads.get_num_threads(), work // size))
        parts = parts if self._shares else 1
        calls = min(affordable, dataset.rows // _ROWS_TO_A_SUM) // parts
        self._cuts = row_cuts(dataset, parts, work, calls)
        pieces = parts * len(self._cuts)
        self.longest_sum = dataset.rows / pieces + pieces  # of terms added one after another
        block = _BLOCK_NUMBERS * dataset.rows // (dataset.entries + 1) // 4 * 4
        by_columns = not dataset.is_sparse and not dataset.X.flags.c_contiguous
        block = min(max(block, 64 if by_columns else 4), max(2048 // stride, 4))
        parts = len(self._cuts[0]) - 1
        self._scores = zeros((parts, (block + SPARE_ROWS) * stride), FLOAT64)
        self._sums = zeros((parts, size + -size % 8 + 8), FLOAT64)
        self._padded, self._sweep = zeros((size,), FLOAT64), sweeper(outputs == 1)

    def run(
        self,
        x: np.ndarray,
        stage: int,
        halves: int,
        curvatures: np.ndarray = NOTHING,
        anchors: np.ndarray = NOTHING,
        work: np.ndarray = NOTHING,
    ) -> tuple[float, np.ndarray]:
        """The stage's sum, and the product back, which has the size of `x`.

        The last three are the flat arrays of `stages.JOB`. Each that the stage uses must be given.
        """
        out, total = np.zeros(len(x)), 0.0
        team = threads.team() if self._shares else 0
        for cuts in self._cuts:
            total += self._sweep(
                self.matrix, x, out, stage, halves, self.job_address, curvatures, anchors, work,
                cuts, self._padded, self._scores, self._sums, team,
            )  # fmt: skip
        return total, out

    def add_scores(self, x: np.ndarray, scores: np.ndarray) -> None:
        self.run(x, stages.address(stages.add_to_work), FORWARD, work=scores)


def scores(dataset: Dataset, x: np.ndarray, outputs: int) -> np.ndarray:
    found = np.zeros(dataset.rows * outputs)
    Sweeps(dataset, outputs).add_scores(x, found)
    return found.reshape(-1, outputs)
