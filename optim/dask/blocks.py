"""Cutting Dask collections into blocks of rows, so that each row keeps its label and weight.

Two things can part them. Dask optimises each collection alone, so `frame[features]` and `frame.y`
would each shuffle their own columns. And its shuffle through the disk, the default without a
client, orders the rows of a partition anew on every run.
"""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, TypeGuard

import dask
import dask.array as da
import numpy as np
from dask.base import collections_to_expr
from dask.core import istask
from dask.delayed import Delayed
from dask.task_spec import Alias

from optim.data.inputs import Column, is_lazy, is_pandas, is_pydata_sparse
from optim.runtime.arrays import require_unmasked

if TYPE_CHECKING:
    import dask.dataframe as dd
    import pandas as pd
    from scipy.sparse import sparray, spmatrix

Frame: TypeAlias = "dd.DataFrame | dd.Series"
Collection: TypeAlias = "da.Array | Frame"
Block: TypeAlias = "np.ndarray | pd.DataFrame | pd.Series | sparray | spmatrix"  # once computed

# The names of the tasks that move rows in a DataFrame's shuffle, merge or sort.
_SHUFFLE = re.compile(
    r"(disk|task|simple|p2p)shuffle-|(shuffle|hash-join)-transfer-|hashjoinp2p-|broadcastjoin-"
)
_REMEDY = (
    "Pass columns of one DataFrame, as in fit(frame[features], frame[label]), "
    "or call frame = frame.persist() before taking them apart."
)


class Shuffles(NamedTuple):
    """The shuffles that a collection depends on."""

    names: frozenset[str] = frozenset()
    tasks: int = 0
    through_disk: frozenset[str] = frozenset()


class Blocks(NamedTuple):
    """One collection, as blocks of whole rows."""

    tasks: list[Delayed]
    rows: tuple[float, ...]  # in each block; NaN where Dask has not counted them
    shuffles: Shuffles = Shuffles()

    @property
    def is_counted(self) -> bool:
        return not np.isnan(self.rows).any()


def _is_frame(collection: object) -> TypeGuard[Frame]:
    """Whether it is a Dask DataFrame, Series or Index."""
    return hasattr(collection, "to_dask_array")


def _has_rows(column: object) -> TypeGuard[Collection | Block]:
    """Unlike None or one number for all rows."""
    return is_lazy(column) or is_pydata_sparse(column) or np.asarray(column).ndim > 0


def _shuffles(collection: Collection | Delayed) -> Shuffles:
    # A persisted shuffle keeps its name, but only refers to its results.
    graph = collection.__dask_graph__()
    tasks = (key for key, node in graph.items() if istask(node) and not isinstance(node, Alias))
    names = Counter(str(key[0]) for key in tasks if isinstance(key, tuple))
    found = frozenset(filter(_SHUFFLE.search, names))
    through_disk = frozenset(name for name in found if "diskshuffle" in name)
    return Shuffles(found, sum(names[name] for name in found), through_disk)


def _frame_blocks(frames: dict[str, Frame]) -> dict[str, Blocks]:
    """Optimised together, the columns of one frame go through one shuffle."""
    if not frames:
        return {}
    from dask.dataframe.dask_expr import new_collection

    blocks = {}
    plans = collections_to_expr(list(frames.values())).optimize().operands
    for name, plan in zip(frames, plans, strict=True):
        tasks = new_collection(plan).to_delayed(optimize_graph=False)
        blocks[name] = Blocks(tasks, (np.nan,) * len(tasks), _shuffles(tasks[0]))
    return blocks


def _array_blocks(array: da.Array | Block, name: str) -> Blocks:
    if not isinstance(array, da.Array):
        array = column_values(array, name)
        return Blocks([dask.delayed(array, traverse=False)], (len(array),))
    array = array.rechunk({1: -1}) if array.ndim == 2 and array.numblocks[1] > 1 else array
    shuffles = _shuffles(array)
    # Fusing tasks would give each array its own run of a shuffle that they share.
    tasks = list(array.to_delayed(optimize_graph=not shuffles.names).ravel())
    return Blocks(tasks, array.chunks[0], shuffles)


def _in_one_order(
    X: Collection, column: Collection | Block, ours: Shuffles, theirs: Shuffles
) -> bool:
    """Whether the shuffles under X and those under the column leave their rows in one order."""
    if ours.names == theirs.names:
        return True
    if _is_frame(X) and _is_frame(column):
        from dask.dataframe.dask_expr._expr import are_co_aligned

        # A further shuffle does no harm if it only feeds a summary, such as a count of values.
        nested = ours.names < theirs.names or theirs.names < ours.names
        if nested and are_co_aligned(X.expr, column.expr):
            return True
    if ours.through_disk != theirs.through_disk:
        return False
    # The other kinds repeat their order, given the same partitions in and out. Those can depend
    # on the columns, as Dask reads more files to a partition when it needs fewer of them.
    return ours.tasks == theirs.tasks or not is_lazy(column)


def _count_rows(block: Block) -> int:
    return block.shape[0]


def _counted(collections: dict[str, Blocks]) -> dict[str, Blocks]:
    """Count the rows that Dask has not, in one round."""
    tasks = {
        name: [dask.delayed(_count_rows)(task) for task in blocks.tasks]
        for name, blocks in collections.items()
        if not blocks.is_counted
    }
    counts = dask.compute(tasks)[0] if tasks else {}
    return {
        name: blocks._replace(rows=tuple(counts.get(name, blocks.rows)))
        for name, blocks in collections.items()
    }


def _joined(name: str, start: int, stop: int, *blocks: Block) -> np.ndarray:
    pieces = [column_values(block, name) for block in blocks]
    return (pieces[0] if len(pieces) == 1 else np.concatenate(pieces))[start:stop]


def _recut(name: str, column: Blocks, rows: Sequence[float]) -> list[Delayed]:
    """The column in blocks of these sizes."""
    if sum(column.rows) != sum(rows):
        raise ValueError(f"X has {sum(rows)} rows, but {name} has {sum(column.rows)}")
    if column.rows == rows:
        return column.tasks
    starts, tasks = np.cumsum([0, *column.rows[:-1]]), []
    for start, stop in itertools.pairwise(np.cumsum([0, *rows])):
        first = starts.searchsorted(start, "right") - 1
        sources = column.tasks[first : max(starts.searchsorted(stop), first + 1)]
        span = int(start - starts[first]), int(stop - starts[first])
        tasks.append(dask.delayed(_joined)(name, *span, *sources))
    return tasks


def aligned_blocks(
    X: Collection, **columns: Column | None
) -> tuple[Blocks, list[tuple[object, ...]]]:
    """The blocks of X; and for each, itself and the same rows of every column.

    A column may be a Dask collection, a local array, a number or None.
    """
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions, rows and features, not shape {X.shape}")
    arrays = {name: each for name, each in columns.items() if _has_rows(each)}
    given = {"X": X, **arrays}
    blocks = _frame_blocks({name: each for name, each in given.items() if _is_frame(each)})
    blocks |= {name: _array_blocks(given[name], name) for name in given if name not in blocks}
    features = blocks["X"]

    paired = {name: [column] * len(features.tasks) for name, column in columns.items()}
    to_cut = {}
    for name, column in arrays.items():
        own = blocks[name]
        if not _in_one_order(X, column, features.shuffles, own.shuffles):
            raise ValueError(
                f"the rows of X cannot be matched with those of {name}, since they do not come "
                f"from one run of the same shuffle, merge or sort. {_REMEDY}"
            )
        # Partitions of one DataFrame pair up without being counted.
        if len(own.tasks) == len(features.tasks) and not (own.is_counted or features.is_counted):
            paired[name] = own.tasks
        else:
            to_cut[name] = own
    if to_cut:
        counted = _counted({"X": features, **to_cut})
        paired |= {name: _recut(name, counted[name], counted["X"].rows) for name in to_cut}
    return features, list(zip(features.tasks, *paired.values(), strict=True))


def column_values(block: Block, name: str) -> np.ndarray:
    """A block of labels or weights as a NumPy array."""
    require_unmasked(block, name)
    return np.asarray(block.todense() if is_pydata_sparse(block) else block)


def require_same_order(X: Block, column: Block | None, name: str) -> None:
    """Refuse partitions whose indexes show the same rows in two orders.

    That is all that is left to see of shuffles that were run apart, and persisted.
    """
    if not (is_pandas(X) and is_pandas(column)) or X.index.equals(column.index):
        return
    # An index that was reset only numbers the rows, and does not identify them.
    if any(np.array_equal(each.index, np.arange(len(each))) for each in (X, column)):
        return
    if len(X) == len(column) and X.index.isin(column.index).all():
        raise ValueError(f"X and {name} have the same index in different orders. {_REMEDY}")
