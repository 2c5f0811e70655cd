"""A data set whose parts Dask holds."""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import dask
import numpy as np
from dask.sizeof import sizeof

from optim.data.dataset import Dataset

from .blocks import aligned_blocks, column_values, require_same_order
from .sums import _Sums
from .tasks import _each, _in_turn, _kept

LabelCheck = Callable[[np.ndarray], np.ndarray]


@sizeof.register(Dataset)
def _bytes_held(part: Dataset) -> int:
    """Workers decide by this what to spill to disk."""
    arrays = (*part.matrix,) if part.is_sparse else (part.X,)
    return sum(array.nbytes for array in (*arrays, part.y, part.sample_weight) if array is not None)


def _new_part(
    X: Any, y: Any = None, sample_weight: Any = None, check_labels: LabelCheck = np.asarray
) -> Dataset | None:
    if not X.shape[0] and (y is None or not len(y)):
        return None
    require_same_order(X, y, "y")
    require_same_order(X, sample_weight, "sample_weight")
    if y is not None:
        y = check_labels(column_values(y, "y"))
    if sample_weight is not None:
        sample_weight = column_values(sample_weight, "sample_weight")
    return Dataset(X, y, sample_weight)


def _describe(part: Dataset | None) -> Any:
    return part and (part.rows, part.entries, part.total_weight, part.width, part.is_sparse)


class DaskDataset(Dataset):
    """What `optim.Dataset` gives for a Dask array or DataFrame."""

    is_distributed = True

    def __init__(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        check_labels: LabelCheck = np.asarray,
    ) -> None:
        features, blocks = aligned_blocks(X, y=y, sample_weight=sample_weight)
        names = [f"partition {i}" for i in range(len(blocks))]
        parts = _each(names, blocks, _new_part, check_labels)
        # Every round must see the same rows, so such a shuffle runs once, even without a client.
        self._hold(names, dask.persist(*parts) if features.shuffles.through_disk else parts)

    @classmethod
    def from_parts(cls, names: Sequence[str], parts: list[Any]) -> "DaskDataset":
        """From tasks that each give a Dataset, or None for no rows."""
        dataset = object.__new__(cls)
        dataset._hold(names, parts)
        return dataset

    def _hold(self, names: Sequence[str], parts: Sequence[Any]) -> None:
        self._names, self._parts = names, _kept(parts)
        self._changes: tuple[Any, ...] = ()
        self._survey()

    def _survey(self) -> None:
        found = zip(self._names, self._parts, self.gather(_describe), strict=True)
        filled = [(name, part, facts) for name, part, facts in found if facts]
        if not filled:
            raise ValueError("X has no rows")
        self._names, self._parts, facts = zip(*filled, strict=True)
        rows, entries, weights, widths, sparse = zip(*facts, strict=True)
        for name, width in zip(self._names, widths, strict=True):
            if width != widths[0]:
                first = f"{self._names[0]} has {widths[0]}"
                raise ValueError(f"{name} has {width} features, but {first}")
        self.rows, self.entries, self.total_weight = sum(rows), sum(entries), sum(weights)
        self.width, self.is_sparse = widths[0], all(sparse)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (DaskDataset,), vars(self)

    def recheck(self) -> None:
        """Nobody but the workers holds the parts."""

    def tasks(self, function: Callable, *arguments: Any) -> list[Any]:
        calls = (*self._changes, (function, arguments))
        return _each(self._names, [(part,) for part in self._parts], _in_turn, calls)

    def map(
        self, function: Callable[..., Dataset], *arguments: Any, total_weight: float | None = None
    ) -> "DaskDataset":
        """Each task makes the change anew, as workers would count a kept one as a second copy."""
        changed = copy.copy(self)
        changed._changes += ((function, arguments),)
        if total_weight is None:
            changed._survey()
        else:
            changed.total_weight = float(total_weight)
        return changed

    def gather(self, function: Callable, *arguments: Any) -> list[Any]:
        return list(dask.compute(*self.tasks(function, *arguments)))

    def open(self, sums: Callable, *arguments: Any) -> Any:
        return _Sums(self, functools.partial(_in_turn, calls=[(sums, arguments)]))
