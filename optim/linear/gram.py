"""Weighted products of the data with itself, where each row ends in a 1 for the intercept.

Small ones are not left to BLAS, whose threads wait for each other by spinning: on a busy machine
each call then takes a time slice of the scheduler, or several.
"""

from collections.abc import Callable

import numpy as np

from optim.data.dataset import Dataset, read_only
from optim.runtime import threads, work
from optim.runtime.arrays import zeros
from optim_kernels.linear import gram
from optim_kernels.step.storage import FLOAT64

from .columns import Matrix, rows_to_a_block
from .costs import NARROW_SIDE, Shape, prefers_blas
from .sweeps import row_cuts, whole_lanes

_NARROW_NUMBERS, _LEAST_NARROW_ROWS = 4096, 32  # in a block of rows, to stay in the first cache
_TILE_NANOSECONDS = 1 / 3  # to multiply an entry by 16 others
_SCATTER_NANOSECONDS = 16  # to multiply an entry by its sparse row
_SUMS_OVERHEAD = 4  # each part clears and adds a matrix, so sharing pays later than usual
_CACHED_SUMS, _MOST_PARTS = 1 << 16, 8  # more parts balance the threads, while their sums are small
_SMALL_PRODUCT = 1 << 26  # multiplications, which take about as long as a time slice


def weighted_gram(data: Dataset, matrix: Matrix, h: np.ndarray) -> np.ndarray:
    """X' diag(h) X."""
    side, as_dense = data.width + 1, prefers_blas(Shape.of(data, 1))
    if as_dense and side > NARROW_SIDE:
        return stacked_gram(data, matrix, np.flatnonzero(h > 0), lambda i: np.sqrt(h[i, None]), 1)
    each_entry = _TILE_NANOSECONDS * (side // 16 + 1) if as_dense else _SCATTER_NANOSECONDS
    time = data.entries * each_entry
    parts, team, h = 1, 0, read_only(np.ascontiguousarray(h))
    if work.is_worth_sharing(time / _SUMS_OVERHEAD):
        parts = max(threads.get_num_threads(), min(_CACHED_SUMS // side**2, _MOST_PARTS))
        team = threads.team()
    calls = row_cuts(data, parts, work.count_calls(time))
    if as_dense:
        return _narrow_gram(matrix, h, side, calls, team)
    sums = np.zeros((parts, side, side))
    for cuts in calls:
        gram.add_half_gram(matrix, h, cuts, sums, team)
    half = sums.sum(axis=0)
    return half + half.T


def _narrow_gram(
    matrix: Matrix, h: np.ndarray, side: int, calls: list[np.ndarray], team: int
) -> np.ndarray:
    total, padded, parts = np.zeros((side, side)), whole_lanes(side), len(calls[0]) - 1
    blocks = zeros((parts, max(_NARROW_NUMBERS // padded, _LEAST_NARROW_ROWS), padded), FLOAT64)
    for cuts in calls:
        gram.narrow_gram(matrix, h, cuts, blocks, np.zeros((parts, padded, padded)), total, team)
    return total


def self_product(block: np.ndarray) -> np.ndarray:
    """B' B for a block of float64 rows."""
    rows, width = block.shape
    if width > 2 * NARROW_SIDE or rows * width**2 > _SMALL_PRODUCT:
        return block.T @ block
    matrix, ones = read_only(np.ascontiguousarray(block)), read_only(np.ones(rows))
    return _narrow_gram(matrix, ones, width + 1, [np.array([0, rows])], 0)[:width, :width]


def stacked_gram(
    data: Dataset,
    matrix: Matrix,
    rows: np.ndarray,
    factors: Callable[[np.ndarray], np.ndarray],
    copies: int,
) -> np.ndarray:
    """The sum of b b' over these rows, where b is `copies` multiples of a row, side by side."""
    side = (data.width + 1) * copies
    step = rows_to_a_block(side)
    block = np.empty((min(step, len(rows)), copies, data.width + 1))
    total, is_small = np.zeros((side, side)), len(rows) * side**2 <= _SMALL_PRODUCT
    for low in range(0, len(rows), step):
        some = rows[low : low + step]
        gram.expand_rows(matrix, some, factors(some), block)
        flat = block[: len(some)].reshape(len(some), -1)
        total += self_product(flat) if is_small else flat.T @ flat
    return total
