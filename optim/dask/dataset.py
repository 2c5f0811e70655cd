"""A data set whose parts Dask holds."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar, cast

import dask
import numpy as np
from dask.delayed import Delayed
from dask.sizeof import sizeof

from optim.data.dataset import Dataset
from optim.data.inputs import Column, DaskCollection

from .blocks import Block, aligned_blocks, column_values, require_same_order
from .sums import DistributedSums, OpenSums
from .tasks import Call, partition_names, persist_on_cluster, pipe, task_for_each

T = TypeVar("T")
LabelCheck = Callable[[np.ndarray], np.ndarray]


@sizeof.register(Dataset)
def _bytes_held(part: Dataset) -> int:
    """Workers decide by this what to spill to disk."""
    arrays = (*part.matrix,) if part.is_sparse else (part.X,)
    return sum(array.nbytes for array in (*arrays, part.y, part.sample_weight) if array is not None)


def new_part(
    X: Block,
    y: Block | None = None,
    sample_weight: Block | None = None,
    check_labels: LabelCheck = np.asarray,
) -> Dataset | None:
    """One block's rows, or None if it has none."""
    if not X.shape[0] and (y is None or not len(y)):
        return None
    require_same_order(X, y, "y")
    require_same_order(X, sample_weight, "sample_weight")
    if y is not None:
        y = check_labels(column_values(y, "y"))
    if sample_weight is not None:
        sample_weight = column_values(sample_weight, "sample_weight")
    return Dataset(X, y, sample_weight)


def named_parts(
    X: DaskCollection,
    y: Column | None,
    sample_weight: Column | None,
    check_labels: LabelCheck = np.asarray,
) -> tuple[list[str], Sequence[Delayed]]:
    """The arguments of `DaskDataset.from_parts`. Workers pass their labels to `check_labels`."""
    features, blocks = aligned_blocks(X, y=y, sample_weight=sample_weight)
    names = partition_names(len(blocks))
    parts = task_for_each(names, blocks, new_part, check_labels)
    # Every round must see the same rows, so such a shuffle runs once, even without a client.
    return names, dask.persist(*parts) if features.shuffles.through_disk else parts


class _Size(NamedTuple):
    rows: int
    entries: int
    total_weight: float
    width: int
    is_sparse: bool


def _size_of(part: Dataset | None) -> _Size | None:
    if part is None:
        return None
    return _Size(part.rows, part.entries, part.total_weight, part.width, part.is_sparse)


class DaskDataset(Dataset):
    """Rows in partitions that Dask holds. `optim.Dataset` gives one for a Dask collection.

    With a client the workers keep the partitions, and recompute any that they lose. Without one,
    Dask's local scheduler reads them anew in each round.

    Args:
        X: A Dask array or DataFrame. An array's blocks may be dense or sparse.
        y: A label for each row, lazy or local. Rows meet their labels by position.
        sample_weight: A weight for each row, likewise.

    Examples:
        >>> import dask.array as da
        >>> import optim
        >>> data = optim.Dataset(da.ones((6, 2), chunks=(4, 2)), [0, 1, 0, 1, 0, 1])
        >>> type(data).__name__, data.rows, data.gather(len)
        ('DaskDataset', 6, [4, 2])
    """

    is_distributed = True

    def __init__(
        self, X: DaskCollection, y: Column | None = None, sample_weight: Column | None = None
    ) -> None:
        self._hold(*named_parts(X, y, sample_weight))

    @classmethod
    def from_parts(cls, names: Sequence[str], parts: Sequence[Delayed]) -> DaskDataset:
        """A data set from tasks that make its parts.

        Args:
            names: What errors call each part.
            parts: Tasks that each give a `Dataset`, or None for no rows.
        """
        dataset = object.__new__(cls)
        dataset._hold(names, parts)
        return dataset

    def _hold(self, names: Sequence[str], parts: Sequence[Delayed]) -> None:
        self._names, self._parts = names, persist_on_cluster(parts)
        self._changes: tuple[Call, ...] = ()
        self._survey()

    def _survey(self) -> None:
        """Drop the empty parts, and add up the sizes of the others."""
        found = self.gather(_size_of)
        self._names = [name for name, size in zip(self._names, found, strict=True) if size]
        self._parts = [part for part, size in zip(self._parts, found, strict=True) if size]
        sizes = [size for size in found if size]
        if not sizes:
            raise ValueError("X has no rows")
        self.width = sizes[0].width
        for name, size in zip(self._names, sizes, strict=True):
            if size.width != self.width:
                first = f"{self._names[0]} has {self.width}"
                raise ValueError(f"{name} has {size.width} features, but {first}")
        self.rows = sum(size.rows for size in sizes)
        self.entries = sum(size.entries for size in sizes)
        self.total_weight = sum(size.total_weight for size in sizes)
        self.is_sparse = all(size.is_sparse for size in sizes)

    def __reduce__(self) -> tuple[object, ...]:
        return object.__new__, (DaskDataset,), vars(self)

    def recheck(self) -> None:
        """Do nothing, since only the workers hold the parts."""

    def tasks(self, function: Callable[..., object], *arguments: object) -> list[Delayed]:
        """What `gather` computes, as lazy tasks.

        Args:
            function: Takes a part.
            *arguments: Passed on to it.
        """
        calls = (*self._changes, Call(function, arguments))
        return task_for_each(self._names, [(part,) for part in self._parts], pipe, calls)

    def map(
        self,
        function: Callable[..., Dataset],
        *arguments: object,
        total_weight: float | None = None,
    ) -> DaskDataset:
        # Each task makes the change anew, as workers would count a kept one as a second copy.
        changed = copy.copy(self)
        changed._changes += (Call(function, arguments),)
        if total_weight is None:
            changed._survey()
        else:
            changed.total_weight = float(total_weight)
        return changed

    def gather(self, function: Callable[..., T], *arguments: object) -> list[T]:
        return list(dask.compute(*self.tasks(function, *arguments)))

    def open(self, sums: Callable[..., T], *arguments: object) -> T:
        return cast(T, DistributedSums(self.tasks, cast(OpenSums, Call(sums, arguments))))
