"""Proximal Newton steps, for objectives with an L1 term."""

import math
from typing import Any

import numpy as np

from . import l1_models
from .newton import SecondOrder
from .objective import LinearObjective
from .working_columns import WorkingColumns

_FIRST_WORKING_SET, _GROWTH = 200, 3
_SMALL_SIDE, _SMALL_BLOCK = 700, 1 << 18  # of a working set whose Hessian is cheap


class ProximalNewton(SecondOrder):
    """Each step minimises the quadratic model plus the L1 term, so its zeros are exact."""

    keeps_orthant = False

    def __init__(self, objective: LinearObjective, x: np.ndarray, gap: float) -> None:
        super().__init__(objective, x, gap)
        self._l1 = np.zeros(len(x))
        self._l1[: objective.penalised] = objective.penalty.l1

    def model(self, chosen: Any) -> l1_models.Model:
        ridge = self.objective.diagonal_terms(self.x)
        return l1_models.Model(*(part[chosen] for part in (self.x, self.g, ridge, self._l1)))


class WithHessian(ProximalNewton):
    """For few weights."""

    def solve_model(self, enough: float) -> float:
        H = self.objective.hessian(0.0)
        x, decrease = l1_models.by_hessian(H, self.model(slice(None)), enough)
        np.subtract(x, self.x, self.direction)
        return decrease


class WithColumns(ProximalNewton):
    """For many weights: coordinate descent on a float32 copy of the columns that matter.

    The copy only shapes the model. Gradients come from the data itself, so the optimum is exact.
    """

    def __init__(self, objective: LinearObjective, x: np.ndarray, gap: float) -> None:
        super().__init__(objective, x, gap)
        self._columns = WorkingColumns(objective.dataset)

    def _working_set(self) -> tuple[np.ndarray, bool]:
        """The non-zero weights and the zeros that most want to move, and whether that is all."""
        active = (self.x != 0) | (self._l1 == 0)
        wanting = np.flatnonzero((self.steepest != 0) & ~active)
        room = max(_GROWTH * int(active.sum()), _FIRST_WORKING_SET)
        complete = len(wanting) <= room
        if not complete:
            wanting = wanting[np.argpartition(-abs(self.steepest[wanting]), room)[:room]]
        active[wanting] = True
        return np.flatnonzero(active), complete

    def _copy(self, features: np.ndarray) -> None:
        if not self._columns.has(features):
            # Features that nearly want to move come along, which saves most of the later copies.
            near = np.flatnonzero(abs(self.g) > 0.6 * self._l1) // self.objective.outputs
            self._columns.copy(
                np.union1d(features, near[: len(near) * (len(near) < 4 * len(features))])
            )

    def solve_model(self, enough: float) -> float:
        objective = self.objective
        chosen, complete = self._working_set()
        self._copy(chosen // objective.outputs)
        h = np.ascontiguousarray(objective.rows.kept.T) / objective.dataset.total_weight
        model = self.model(chosen)
        if objective.loss.saturates:
            # A weight whose rows are all saturated has no curvature, and would fly off. This holds
            # it to a few units of score, and vanishes at the optimum.
            sizes = self._columns.sizes[chosen // objective.outputs]
            model.ridge[:] += 0.3 * abs(self.steepest[chosen]) * sizes
        if len(chosen) <= _SMALL_SIDE and len(chosen) * h.shape[1] <= _SMALL_BLOCK:
            H = l1_models.hessian_of_columns(self._columns.arrays, chosen, h)
            x, decrease = l1_models.by_hessian(H, model, enough)
        else:
            x, decrease = l1_models.by_columns(self._columns.arrays, chosen, h, model, enough)
        self.direction[:] = 0
        self.direction[chosen] = x - model.start
        return decrease if complete else math.inf
