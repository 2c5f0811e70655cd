"""Working on some of the data's columns."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from optim.data.dataset import Dataset
from optim.data.labels import row_weights
from optim_kernels.linear.rows import Centred, gather_columns

if TYPE_CHECKING:
    import scipy.sparse

Matrix = np.ndarray | tuple[np.ndarray, ...] | Centred  # as the kernels take it
# Renumbering pays where the weights outnumber a quarter of the entries, and enough of them go.
_ENTRIES_TO_A_WEIGHT, _FEW_WEIGHTS, _MOST_USED = 4, 1000, 0.7
_SAMPLED_RUNS, _SAMPLED_RUN = 8, 32  # of rows: what holds for most rows shows in that many
_LEAST_BLOCK_ROWS = 1024  # or as many as it has columns, so that adding its product costs little
_BLOCK_NUMBERS = 1 << 18  # enough for BLAS to be fast on, and little beside the data


def with_matrix(dataset: Dataset, X: "np.ndarray | scipy.sparse.csr_array") -> Dataset:
    return Dataset(X, dataset.y, row_weights(dataset))


def used_columns(dataset: Dataset) -> tuple[Dataset, np.ndarray | slice]:
    """Leave out the empty columns, if they would take much of the time.

    Also returns an index of those that stay.
    """
    if (
        dataset.is_distributed
        or not dataset.is_sparse
        or dataset.width < dataset.entries / _ENTRIES_TO_A_WEIGHT + _FEW_WEIGHTS
    ):
        return dataset, slice(None)
    X, used = dataset.X, np.zeros(dataset.width, bool)
    indices = X.indices[: dataset.entries]
    used[indices] = True
    used[0] = True  # so that one column is left even of an empty matrix
    columns = np.flatnonzero(used)
    if len(columns) > _MOST_USED * dataset.width:
        return dataset, slice(None)
    numbers = np.empty(dataset.width, indices.dtype)  # only the pages that are written take memory
    numbers[columns] = np.arange(len(columns))
    parts = X.data[: dataset.entries], numbers[indices], X.indptr
    return with_matrix(dataset, type(X)(parts, (dataset.rows, len(columns)))), columns


def rows_to_a_block(width: int) -> int:
    return max(_BLOCK_NUMBERS // max(width, 1), min(width, _LEAST_BLOCK_ROWS))


def column_blocks(
    part: Dataset, matrix: Matrix, columns: np.ndarray, absent: float = 0.0
) -> Iterator[tuple[slice, np.ndarray]]:
    """These columns of the part's `matrix` as dense float64, a block of rows at a time.

    `absent` stands where a sparse matrix stores nothing.
    """
    places = _places(part, columns)
    step = rows_to_a_block(len(columns))
    for first in range(0, part.rows, step):
        block = np.full((min(step, part.rows - first), len(columns)), absent)
        gather_columns(matrix, first, columns, places, block)
        yield slice(first, first + len(block)), block


def sampled_rows(
    part: Dataset, matrix: Matrix, columns: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Some runs of rows from all over the part, and these columns of them as dense float64."""
    run = min(_SAMPLED_RUN, part.rows)
    firsts = np.linspace(0, part.rows - run, min(_SAMPLED_RUNS, -(-part.rows // run))).astype(int)
    blocks, places = np.zeros((len(firsts), run, len(columns))), _places(part, columns)
    for first, block in zip(firsts.tolist(), blocks, strict=True):
        gather_columns(matrix, first, columns, places, block)
    rows = (firsts[:, None] + np.arange(run)).reshape(-1)
    return rows, blocks.reshape(len(rows), len(columns))


def _places(part: Dataset, columns: np.ndarray) -> np.ndarray:
    """Each column's place in `columns`, or -1. Only a sparse matrix needs them."""
    if not part.is_sparse:
        return np.empty(0, np.int64)
    places = np.full(part.width, -1)
    places[columns] = np.arange(len(columns))
    return places
