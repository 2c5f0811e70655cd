"""Data sets whose parts Dask holds. Workers run the ordinary kernels; only sums travel."""

import copy
import functools
import operator
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.sizeof import sizeof

from .dask_blocks import aligned_blocks, column_values, require_same_order
from .data.dataset import Dataset
from .io.archive import FilePath
from .io.libsvm import Rows, common_columns, read_rows

__all__ = ["DaskDataset", "connect", "read_libsvm"]

FAN_IN = 8  # of the tree that adds up the parts' sums
LabelCheck = Callable[[np.ndarray], np.ndarray]


def connect(address: str) -> Any:
    """A client of the scheduler at `address`, as a context manager."""
    from distributed import Client

    return Client(address, timeout=10)


@sizeof.register(Dataset)
def _bytes_held(part: Dataset) -> int:
    """Workers decide by this what to spill to disk."""
    arrays = (*part.matrix,) if part.is_sparse else (part.X,)
    return sum(array.nbytes for array in (*arrays, part.y, part.sample_weight) if array is not None)


def _task(function: Callable, *arguments: Any) -> Any:
    return dask.delayed(function, pure=False)(*arguments)


def _shared(value: Any) -> Any:
    """One node that all tasks refer to, and that Dask does not look inside."""
    return dask.delayed(_Box(value), traverse=False, pure=False)


class _Box:
    def __init__(self, value: Any) -> None:
        self.value = value


def _on_part(name: str, call: _Box, *inputs: Any) -> Any:
    function, arguments = call.value
    try:
        return function(*inputs, *arguments)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name}: {error}") from error


def _each(
    names: Sequence[str], inputs: Sequence[Any], function: Callable, *arguments: Any
) -> list[Any]:
    """A task for each part. Its errors name the part."""
    call = _shared((function, arguments))
    return [_task(_on_part, name, call, *own) for name, own in zip(names, inputs, strict=True)]


def _kept(tasks: Sequence[Any]) -> Sequence[Any]:
    """On a cluster, hold the results on the workers, which recompute any that they lose."""
    on_cluster = hasattr(getattr(dask.base.get_scheduler(), "__self__", None), "scheduler_info")
    return list(dask.persist(*tasks)) if on_cluster else tasks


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


def _in_turn(value: Any, calls: Any) -> Any:
    for function, arguments in calls:
        value = function(value, *arguments)
    return value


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


def _add(*terms: Any) -> Any:
    if isinstance(terms[0], tuple):
        return tuple(_add(*column) for column in zip(*terms, strict=True))
    return sum(terms[1:], terms[0])


def _evaluate(part: Dataset, sums: Callable, x: np.ndarray, damping: float, hessian: bool) -> Any:
    loss, gradient, curvature = sums(part).evaluate(x, damping)
    return loss, gradient, curvature.hessian() if hessian else 0


def _of_curvature(part: Dataset, sums: Callable, x: np.ndarray, damping: float, calls: Any) -> Any:
    """Each task finds the curvature anew and keeps nothing, so a lost worker loses nothing."""
    value = sums(part).evaluate(x, damping)[2]
    for call in calls:
        value = call(value)
    return tuple(value) if isinstance(value, tuple) else value


class _Sums:
    """Stands in for the `RowSums` of one process. A call is one round."""

    def __init__(self, dataset: DaskDataset, sums: Callable) -> None:
        self._dataset, self._sums = dataset, sums

    def total(self, function: Callable, *arguments: Any) -> Any:
        terms = self._dataset.tasks(function, self._sums, *arguments)
        while len(terms) > 1:
            terms = [_task(_add, *terms[i : i + FAN_IN]) for i in range(0, len(terms), FAN_IN)]
        return copy.deepcopy(terms[0].compute(optimize_graph=False))  # it may arrive read-only

    def evaluate(
        self, x: np.ndarray, damping: float = 1.0, with_hessian: bool = False
    ) -> tuple[float, np.ndarray, "_Curvature"]:
        loss, gradient, hessian = self.total(_evaluate, x, damping, with_hessian)
        ask = functools.partial(self.total, _of_curvature, x.copy(), damping)
        return loss, gradient, _Curvature(ask, hessian if with_hessian else None)


class _Curvature:
    """Stands in for a `Curvature`: any method's result is the sum of the parts' results."""

    def __init__(self, ask: Callable, hessian: np.ndarray | None) -> None:
        self._ask, self._hessian = ask, hessian

    def __getattr__(self, method: str) -> Callable:
        return lambda *arguments: self._ask([operator.methodcaller(method, *arguments)])

    def hessian(self) -> np.ndarray:
        return self.__getattr__("hessian")() if self._hessian is None else self._hessian.copy()

    def without_saturated(self, least: float) -> "_Curvature":
        change = operator.methodcaller("without_saturated", least)
        return _Curvature(lambda calls: self._ask([change, *calls]), None)


def _apply_to_block(X: Any, function: Callable, model: Any, like: np.ndarray) -> np.ndarray:
    part = _new_part(X)
    return like[:0] if part is None else function(model, part)


def apply_lazily(function: Callable, model: Any, X: Any) -> Any:
    """`function(model, rows)` for each block of X, as a Dask array."""
    features, inputs = aligned_blocks(X)
    if features.shuffles.through_disk:
        warnings.warn(
            "X comes from a shuffle, merge or sort whose order of rows can change from run to run, "
            "so these predictions may not line up with its other columns. "
            "Call frame = frame.persist() first.",
            stacklevel=4,
        )
    like = function(model, Dataset(np.zeros((1, X.shape[1]))))
    names = [f"partition {i}" for i in range(len(inputs))]
    tasks = _each(names, inputs, _apply_to_block, function, model, like)
    shapes = [(rows, *like.shape[1:]) for rows in features.rows]
    blocks = [da.from_delayed(*pair, meta=like[:0]) for pair in zip(tasks, shapes, strict=True)]
    return da.concatenate(blocks)


def _file_part(rows: Rows, base: int, width: int) -> Dataset | None:
    # The rows may be asked for again, and `matrix` renumbers its indices in place.
    return _new_part(rows._replace(indices=rows.indices.copy()).matrix(base, width), rows.labels)


def read_libsvm(paths: Sequence[FilePath]) -> tuple[DaskDataset, int]:
    """Have the workers read these files, one part each. Also returns the index base."""
    files = _kept([_task(read_rows, path) for path in paths])
    base, width = common_columns(dask.compute(*(_task(Rows.index_range, rows) for rows in files)))
    names = list(map(str, paths))
    parts = _each(names, [(rows,) for rows in files], _file_part, base, width)
    return DaskDataset.from_parts(names, parts), base
