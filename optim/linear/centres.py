"""Centring the columns whose spread is tiny beside their size, such as timestamps.

Beside an intercept this changes nothing but the rounding, which would otherwise take their digits.
The kernels subtract as they read, so the data is not copied.
"""

from typing import NamedTuple

import numpy as np

from optim.data.dataset import Dataset, read_only
from optim_kernels.linear.rows import Centred

from .columns import Matrix, column_blocks

_NEAR = 1e-3  # values that differ by less than this share have three digits in common
_SAMPLED_PAIRS = 4  # of rows; two must be near, so that a few missing values do not matter
_SMALL = 2.0  # a checkpoint's format leaves a column of this size or less uncentred


class Centres(NamedTuple):
    values: np.ndarray  # 0 for a column that is left as it is
    is_plain: np.ndarray  # whether all of the column is near its centre, and that is not small


def find_centres(dataset: Dataset) -> Centres | None:
    """Each centre is the least of its column's usual values. None if no column needs one."""
    parts = dataset.gather(_usual_ranges)
    ranges = [part for part in parts if part is not None]
    if len(ranges) < len(parts):
        return None
    lows, highs, outliers = np.stack(ranges, axis=1)
    low, high = lows.min(axis=0), highs.max(axis=0)
    size = np.minimum(abs(low), abs(high))
    chosen = high - low < 2 * _NEAR * size
    is_plain = ~outliers.any(axis=0) & (high - low < _NEAR * size) & (size > _SMALL)
    return Centres(np.where(chosen, low, 0.0), is_plain) if chosen.any() else None


def _sample(part: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """A few rows as a dense array, and the columns that it stands for."""
    last = 2 * _SAMPLED_PAIRS - 1
    rows = [i * (part.rows - 1) // last for i in range(last + 1)]
    if not part.is_sparse:
        return part.X[rows], np.arange(part.width)
    values, indices, starts = part.matrix
    spans = [slice(starts[i], starts[i + 1]) for i in rows]
    stored = np.concatenate([indices[span] for span in spans])
    is_long = len(stored) > part.width // _SAMPLED_PAIRS  # then sorting them costs more than zeros
    columns = np.arange(part.width) if is_long else np.unique(stored).astype(np.int64)
    sample = np.zeros((len(rows), len(columns)))
    for row, span in zip(sample, spans, strict=True):
        row[indices[span] if is_long else columns.searchsorted(indices[span])] = values[span]
    return sample, columns


def _candidates(part: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The columns that look far from zero in a sample, and a usual value of each."""
    sample, columns = _sample(part)
    first = sample[:_SAMPLED_PAIRS]
    with np.errstate(over="ignore"):
        distance = abs(first - sample[_SAMPLED_PAIRS:])
    near = distance < _NEAR * abs(first)
    (found,) = (np.add.reduce(near.view(np.uint8), axis=0, dtype=np.uint8) >= 2).nonzero()
    if not len(found):
        return found, np.empty(0)
    columns, first, distance = columns[found], first[:, found], distance[:, found]
    # Equal values alone say little, since small codes and counts repeat.
    near = near[:, found] & ((distance > 0) | (abs(first) > 1 / _NEAR))
    pairs = near.sum(axis=0)
    (found,) = (pairs >= 2).nonzero()
    found = found[(pairs[found] == _SAMPLED_PAIRS) | (near * distance)[:, found].any(axis=0)]
    return columns[found], first[near[:, found].argmax(axis=0), found].astype(np.float64)


def _usual_ranges(part: Dataset) -> np.ndarray | None:
    """Each column's least and greatest usual value and its number of outliers, or three zeros."""
    columns, usual = _candidates(part)
    if not len(columns):
        return None
    low, high, outliers = usual.copy(), usual.copy(), np.zeros(len(columns))
    is_exact, unit = np.ones(len(columns), bool), 2 * np.spacing(abs(usual))
    for _, block in column_blocks(part, part.matrix, columns):
        block = np.ascontiguousarray(block.T)  # NumPy is slow along a short last axis
        near = abs(block - usual[:, None]) < _NEAR * abs(usual[:, None])
        low = np.minimum(low, np.where(near, block, np.inf).min(axis=1))
        high = np.maximum(high, np.where(near, block, -np.inf).max(axis=1))
        places, rows = np.nonzero(~near)
        outliers += np.bincount(places, minlength=len(columns))
        # Taking a large centre off a small outlier must not round away the outlier's digits.
        values = block[places, rows]
        is_small = abs(values) < abs(usual[places]) / 2
        is_exact[places[is_small & (np.fmod(values, unit[places]) != 0)]] = False
    ranges = np.zeros((3, part.width))
    ranges[:, columns] = np.where(is_exact & (outliers < part.rows / 2), [low, high, outliers], 0.0)
    return ranges


def centred(part: Dataset, centres: np.ndarray | None) -> Matrix:
    """The part's matrix as the kernels take it, with `centres` taken off."""
    if centres is None:
        return part.matrix
    absent = _absent_entries(part, centres) if part.is_sparse else ()
    return Centred(part.matrix, read_only(centres), (part.rows, part.width), absent)


def _absent_entries(part: Dataset, centres: np.ndarray) -> tuple[np.ndarray, ...]:
    columns = np.flatnonzero(centres)
    indices, counts = [], [np.zeros(1, np.int64)]
    for _, block in column_blocks(part, part.matrix, columns, absent=np.nan):
        rows, places = np.isnan(block).nonzero()
        indices.append(columns[places])
        counts.append(np.bincount(rows, minlength=len(block)))
    missing = np.concatenate(indices)
    return -centres[missing], missing, np.concatenate(counts).cumsum()
