"""Sums over rows, taken on the workers and added up in a tree."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from operator import methodcaller
from typing import Any, Protocol

import numpy as np
from dask.delayed import Delayed

from optim.data.dataset import Dataset

from .tasks import pipe, task

FAN_IN = 8  # of the tree that adds up the parts' sums: few levels, and little for a task to hold

# A number, an array, or a tuple of such, as the method that was asked returns.
Sum = Any


class LocalCurvature(Protocol):
    def hessian(self) -> np.ndarray: ...


class LocalSums(Protocol):
    """The sums over the rows of one part."""

    def evaluate(
        self, x: np.ndarray, damping: float
    ) -> tuple[float, np.ndarray, LocalCurvature]: ...


OpenSums = Callable[[Dataset], LocalSums]


def _add(*terms: Sum) -> Sum:
    if isinstance(terms[0], tuple):
        return tuple(_add(*column) for column in zip(*terms, strict=True))
    return sum(terms[1:], terms[0])


def _evaluate(
    part: Dataset, sums: OpenSums, x: np.ndarray, damping: float, with_hessian: bool
) -> Sum:
    loss, gradient, curvature = sums(part).evaluate(x, damping)
    return loss, gradient, curvature.hessian() if with_hessian else 0


def _of_curvature(
    part: Dataset, sums: OpenSums, x: np.ndarray, damping: float, calls: Sequence[methodcaller]
) -> Sum:
    """Each task finds the curvature anew and keeps nothing, so a lost worker loses nothing."""
    _, _, curvature = sums(part).evaluate(x, damping)
    value = pipe(curvature, calls)
    return tuple(value) if isinstance(value, tuple) else value


class DistributedSums:
    """Stands in for the `RowSums` of one process. A call is one round."""

    def __init__(self, tasks: Callable[..., list[Delayed]], sums: OpenSums) -> None:
        self._tasks, self._sums = tasks, sums

    def total(self, function: Callable[..., Sum], *arguments: object) -> Sum:
        """The sum of `function(part, sums, *arguments)` over the parts."""
        terms = self._tasks(function, self._sums, *arguments)
        while len(terms) > 1:
            terms = [task(_add, *terms[i : i + FAN_IN]) for i in range(0, len(terms), FAN_IN)]
        return copy.deepcopy(terms[0].compute(optimize_graph=False))  # it may arrive read-only

    def evaluate(
        self, x: np.ndarray, damping: float = 1.0, with_hessian: bool = False
    ) -> tuple[float, np.ndarray, DistributedCurvature]:
        loss, gradient, hessian = self.total(_evaluate, x, damping, with_hessian)
        total = functools.partial(self.total, _of_curvature, x.copy(), damping)
        return loss, gradient, DistributedCurvature(total, hessian if with_hessian else None)


class DistributedCurvature:
    """Stands in for a `Curvature`: any method's result is the sum of the parts' results."""

    def __init__(
        self, total: Callable[[Sequence[methodcaller]], Sum], hessian: np.ndarray | None
    ) -> None:
        self._total, self._hessian = total, hessian

    def __getattr__(self, method: str) -> Callable[..., Sum]:
        return lambda *arguments: self._total([methodcaller(method, *arguments)])

    def hessian(self) -> np.ndarray:
        if self._hessian is None:
            return self._total([methodcaller("hessian")])
        return self._hessian.copy()

    def without_saturated(self, least: float) -> DistributedCurvature:
        change = methodcaller("without_saturated", least)
        return DistributedCurvature(lambda calls: self._total([change, *calls]), None)
