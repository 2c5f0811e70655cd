"""Proximal Newton steps, for objectives with an L1 term."""

import math
from typing import Any

import numpy as np

from .. import costs
from ..objective import LinearObjective
from . import l1_models
from .newton import SecondOrder
from .working_columns import WorkingColumns

_FIRST_WORKING_SET, _GROWTH = 200, 3
_MOST_SWEEPS = 1000
_RESTRAINT = 0.3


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
        self._left_out = np.zeros(len(x), bool)
        self._restraint = _RESTRAINT * objective.loss.saturates
        self._sweeps = 10  # that the last step took

    def _working_set(self) -> tuple[np.ndarray, bool]:
        """The non-zero weights and the zeros that most want to move, and whether that is all."""
        active = (self.x != 0) | (self._l1 == 0)
        wanting = np.flatnonzero((self.steepest != 0) & ~active)
        room = max(_GROWTH * int(active.sum()), _FIRST_WORKING_SET)
        complete = len(wanting) <= room
        if not complete:
            wanting = wanting[np.argpartition(-abs(self.steepest[wanting]), room)[:room]]
        active[wanting] = True
        if complete:  # those that the step may tip over come along
            active |= abs(self.g) > 0.98 * self._l1
        self._left_out = ~active
        return np.flatnonzero(active), complete

    def check_optimality(self) -> None:
        # Even a tiny step can make a weight want to move that the model had left out.
        is_whole = not (self._restraint or self.steepest[self._left_out].any())
        if is_whole or self.gradient_norm == 0:
            super().check_optimality()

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
            # it to a few units of score, until the last steps.
            sizes = self._columns.sizes[chosen // objective.outputs]
            if 0 < self.length < 1 and self.estimate > 1e-9:
                self._restraint = _RESTRAINT
            elif self.estimate < 1e-4:
                self._restraint = 0.0
            elif self.curvature < 0.4:
                self._restraint /= 3
            model.ridge[:] += self._restraint * abs(self.steepest[chosen]) * sizes
        x, decrease = self._minimise(chosen, h, model, enough)
        self.direction[:] = 0
        self.direction[chosen] = x - model.start
        return decrease if complete else math.inf

    def _minimise(
        self, chosen: np.ndarray, h: np.ndarray, model: l1_models.Model, enough: float
    ) -> tuple[np.ndarray, float]:
        """Sweep the columns, until the sweeps of one step have cost as much as a Hessian."""
        objective, columns = self.objective, self._columns
        of_all, of_chosen = (
            costs.hessian(objective.shape),
            costs.working_hessian(len(chosen), *h.shape),
        )
        entries = columns.entries[chosen // objective.outputs]
        affordable = min(of_all, of_chosen) / costs.column_sweep(entries, *h.shape)
        most = min(affordable, _MOST_SWEEPS)
        if (before := self._sweeps) < most or affordable == math.inf:

            def is_settled(decreases: list[float]) -> bool:
                self._sweeps = len(decreases) - 1
                spent = self._sweeps >= most
                # A step that ends the fit must not look small only for having had less work.
                hasty = 0 < decreases[-1] <= enough and self._sweeps < before
                return spent or (
                    not hasty and l1_models.has_settled(decreases, enough, self.rigour)
                )

            x, decrease = l1_models.by_columns(columns.arrays, chosen, h, model, is_settled)
            return x, decrease if self._sweeps < most else 1000 * decrease  # there is much more
        if of_all < of_chosen:
            H = objective.hessian(0.0)[np.ix_(chosen, chosen)]
        else:
            H = l1_models.hessian_of_columns(columns.arrays, chosen, h)
        return l1_models.by_hessian(H, model, enough)
