"""Rough costs, in nanoseconds, by which a fit chooses its method from the data's shape.

Only their ratios matter. They are fixed numbers and not timings, so that a fit repeats exactly.
Each plain factor below is the measured time of the step that it multiplies.
"""

import math
from typing import NamedTuple

import numpy as np

from optim.data.dataset import Dataset

_CALL = 30_000  # the Python around a pass
_ROUND = 30_000_000  # a round trip to the workers of a cluster
_BLAS, _SCATTER = 0.015, 0.35  # a multiplication
NARROW_SIDE = 200  # up to which our own product of the data with itself beats BLAS
MAX_SIDE = 4096  # of a Hessian that is held in memory
_SMALL_MATRIX = 1 << 20  # numbers, or 8 MB, which any fit may take
_LAST_RESORT = 10.0  # times its time, for a matrix that takes much memory


class Shape(NamedTuple):
    rows: int
    side: int  # features, and the intercept
    outputs: int
    entries: int
    is_sparse: bool
    is_distributed: bool

    @classmethod
    def of(cls, data: Dataset, outputs: int) -> "Shape":
        return cls(
            data.rows, data.width + 1, outputs, data.entries, data.is_sparse, data.is_distributed
        )


def _overhead(shape: Shape, numbers: float) -> float:
    return _ROUND + 20 * numbers if shape.is_distributed else _CALL + 3 * numbers


def product(shape: Shape) -> float:
    """A product with the Hessian."""
    lanes = 1 if shape.outputs == 1 else 1.2 * math.ceil(shape.outputs / 8)
    each_entry = 0.5 if shape.is_sparse else 0.15
    sweep = each_entry * shape.entries * lanes + 2 * shape.rows * shape.outputs
    return sweep + _overhead(shape, shape.side * shape.outputs)


def _by_blas(shape: Shape, copies: int) -> float:
    side = shape.side * copies
    return shape.rows * (side * (0.5 + _BLAS * side / 2) + 5)


def _by_scatter(shape: Shape) -> float:
    return _SCATTER * shape.entries * (shape.entries / shape.rows / 2 + 4) + 2 * shape.side**2


def prefers_blas(shape: Shape) -> bool:
    return not shape.is_sparse or _by_blas(shape, 1) < _by_scatter(shape)


def _factors(shape: Shape, side: int, count: int) -> float:
    numbers = count * side**2
    if side > MAX_SIDE or numbers > max(MAX_SIDE**2, shape.entries / 4):
        return math.inf
    return count * (_CALL + _BLAS * side**3 / 3) + _overhead(shape, numbers)


def _memory_surcharge(shape: Shape, numbers: float) -> float:
    """A matrix that is large beside the data is a last resort."""
    return 1.0 if numbers <= max(_SMALL_MATRIX, shape.entries / 4) else _LAST_RESORT


def class_blocks(shape: Shape) -> float:
    """Forming and factoring one block of the Hessian for each output."""
    gram = _by_blas(shape, 1) if prefers_blas(shape) else _by_scatter(shape)
    time = shape.outputs * gram + _factors(shape, shape.side, shape.outputs)
    return time * _memory_surcharge(shape, shape.outputs * shape.side**2)


def hessian(shape: Shape) -> float:
    """Forming and factoring the whole Hessian."""
    if shape.outputs == 1:
        return class_blocks(shape)
    side = shape.side * shape.outputs
    return (_by_blas(shape, shape.outputs) + _factors(shape, side, 1)) * _memory_surcharge(
        shape, side**2
    )


def working_hessian(shape: Shape, weights: int) -> float:
    """Forming the Hessian of some weights, and solving with it under L1."""
    if weights > MAX_SIDE:
        return math.inf
    products = min(shape.outputs, 2) * weights * shape.rows * (2 + _BLAS * weights / 2)
    gathering = shape.entries if shape.is_sparse else 0
    time = products + gathering + 4 * _BLAS * weights**3 + 20 * weights**2
    return (time + _overhead(shape, weights**2)) * _memory_surcharge(shape, weights**2 / 4)


def column_sweep(shape: Shape, entries: np.ndarray) -> float:
    """Coordinate descent over columns with these numbers of entries."""
    cells = np.minimum(2 * entries, shape.rows / 2).sum()  # a dense column vectorises
    scores = shape.outputs * shape.rows
    return min(shape.outputs, 2) * cells + 50 * len(entries) + 10 * scores + _CALL
