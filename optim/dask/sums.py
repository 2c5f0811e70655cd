"""Sums over rows, taken on the workers and added up in a tree."""

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from optim.data.dataset import Dataset

from .tasks import _task

FAN_IN = 8  # of the tree that adds up the parts' sums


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

    def __init__(self, dataset: Any, sums: Callable) -> None:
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
