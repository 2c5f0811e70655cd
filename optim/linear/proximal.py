"""Proximal Newton steps, for objectives with an L1 term."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

from optim.solve.objective import NOTHING
from optim_kernels import coordinate
from optim_kernels.vectors import dot

from .newton import SecondOrder
from .objective import LinearObjective
from .preconditioners import cholesky

_FIRST_WORKING_SET = 200


class ProximalNewton(SecondOrder):
    """Each step minimises the quadratic model plus the L1 term, so its zeros are exact."""

    keeps_orthant = False

    def __init__(self, objective: LinearObjective, x: np.ndarray, gap: float) -> None:
        super().__init__(objective, x, gap)
        self._l1 = np.zeros(len(x))
        self._l1[: objective.penalised] = objective.penalty.l1


class WithHessian(ProximalNewton):
    """For few weights. Coordinate descent finds the signs, and a factorisation the values."""

    def solve_model(self, enough: float) -> float:
        H = self.objective.hessian(self.objective.diagonal_terms(self.x))
        x, slopes, decrease = self.x.copy(), self.g.copy(), 0.0
        for _ in range(100):
            coordinate.descend_matrix(H, slopes, x, self._l1, 20)
            self._solve_on_support(H, slopes, x)
            step = x - self.x
            before = decrease
            decrease = -dot(step, (slopes + self.g) / 2) - dot(self._l1, abs(x) - abs(self.x))
            violated = (abs(slopes) > self._l1)[x == 0].any()
            if not violated or decrease - before <= 1e-3 * max(decrease, enough):
                break
        self.direction[:] = step
        return decrease

    def _solve_on_support(self, H: np.ndarray, slopes: np.ndarray, x: np.ndarray) -> None:
        """Head for the minimum with these signs, dropping each weight that reaches zero."""
        while len(free := np.flatnonzero((x != 0) | (self._l1 == 0))):
            values, l1, rows = x[free], self._l1[free], H[free]
            block = rows[:, free]
            block.flat[:: len(free) + 1] *= 1 + 1e-12  # dependent columns give a flat direction
            step = cholesky(block)(-slopes[free] - l1 * np.sign(values))
            crossing = np.flatnonzero((l1 > 0) & (values * (values + step) <= 0))
            if len(crossing):
                first = crossing[np.argmin(-values[crossing] / step[crossing])]
                step *= -values[first] / step[first]
                step[first] = -values[first]
            x[free] += step
            slopes += step @ rows
            if not len(crossing):
                break


class WithColumns(ProximalNewton):
    """For many weights: coordinate descent on a float32 copy of the columns that matter.

    The copy only shapes the model. Gradients come from the data itself, so the optimum is exact.
    """

    def __init__(self, objective: LinearObjective, x: np.ndarray, gap: float) -> None:
        super().__init__(objective, x, gap)
        data = objective.dataset
        self._counts = np.zeros(data.width + 1, np.int64)
        coordinate.count_columns(data.matrix, data.rows, self._counts)
        self._counts[-1] = data.rows
        self._copied = np.zeros(data.width + 1, bool)
        self._columns: tuple[np.ndarray, ...] = ()
        self._random = np.random.default_rng(0)

    def _working_set(self) -> tuple[np.ndarray, bool]:
        """The non-zero weights and the zeros that most want to move, and whether that is all."""
        active = (self.x != 0) | (self._l1 == 0)
        wanting = np.flatnonzero((self.steepest != 0) & ~active)
        room = max(int(active.sum()), _FIRST_WORKING_SET)
        complete = len(wanting) <= room
        if not complete:
            wanting = wanting[np.argpartition(-abs(self.steepest[wanting]), room)[:room]]
        active[wanting] = True
        return np.flatnonzero(active), complete

    def _copy(self, features: np.ndarray) -> None:
        if self._copied[features].all():
            return
        data, outputs = self.objective.dataset, self.objective.outputs
        # Features that nearly want to move come along, which saves most of the later copies.
        near: Any = (abs(self.g) > 0.7 * self._l1).reshape(-1, outputs).any(axis=1)
        self._copied[:] = False
        self._copied[: len(near)] = near & (np.count_nonzero(near) < 4 * len(features))
        self._copied[features] = True
        counts = self._counts * self._copied
        stops = np.cumsum(counts)
        starts, total = stops - counts, stops[-1]
        self._columns = ()
        rows = np.empty(total + 1, np.uint16 if data.rows <= 1 << 16 else np.uint32)
        values = np.empty(total + 1, np.float32)
        cursors = np.where(self._copied, starts, total)
        coordinate.copy_columns(data.matrix, data.rows, cursors, self._copied, rows, values)
        rows[starts[-1] : total], values[starts[-1] : total] = np.arange(counts[-1]), 1
        self._columns = starts, stops, rows, values

    def solve_model(self, enough: float) -> float:
        objective = self.objective
        chosen, complete = self._working_set()
        self._copy(chosen // objective.outputs)
        h = np.ascontiguousarray(objective.rows.kept.T) / objective.dataset.total_weight
        # A weight whose rows are all saturated has no curvature, and would fly off.
        h += 0.5 * min(self.last_fall, 1.0) * h.mean()
        ridge = objective.diagonal_terms(self.x)[chosen]
        model = _ColumnModel(
            self._columns, chosen, h, self.x[chosen], self.g[chosen], ridge, self._l1[chosen]
        )
        decrease = model.minimise(self._random.permutation(len(chosen)), enough)
        self.direction[:] = 0
        self.direction[chosen] = model.x - model.start
        return decrease if complete else math.inf


class _ColumnModel:
    """The quadratic model in the `chosen` weights, and the change `u` of the rows' scores."""

    def __init__(
        self,
        columns: tuple[np.ndarray, ...],
        chosen: np.ndarray,
        h: np.ndarray,
        start: np.ndarray,
        slopes: np.ndarray,
        ridge: np.ndarray,
        l1: np.ndarray,
    ) -> None:
        self._columns, self._chosen, self._h, self._root = columns, chosen, h, np.sqrt(h).ravel()
        self.start, self._slopes, self._ridge, self._l1 = start, slopes, ridge, l1
        self.x, self._u = start.copy(), np.zeros(h.shape)
        self._mean = self._share = NOTHING
        if len(h) > 1:
            self._mean, self._share = np.zeros(h.shape[1]), 1 / np.maximum(h.sum(axis=0), 1e-300)
        self._curvatures = np.empty(len(chosen))
        coordinate.column_curvatures(columns, chosen, h, self._share, self._curvatures)

    def minimise(self, order: np.ndarray, enough: float) -> float:
        """Sweep until the gains dwindle. Returns the model's decrease."""
        model = self.start, self._slopes, self._curvatures, self._ridge, self._l1
        earlier: deque[tuple[np.ndarray, np.ndarray]] = deque(maxlen=3)
        decreases = [0.0]
        for sweep in range(1, 1000):
            earlier.append((self.x.copy(), self._u.ravel().copy()))
            coordinate.descend_columns(
                self._columns, self._chosen, order, model, self.x, self._rows(self._u)
            )
            decreases.append(self._extrapolate(earlier, self._decrease(self.x, self._u)))
            recent = decreases[-1] - decreases[max(sweep - 2, 0)]
            slack = 0.2 if decreases[-1] > enough else 0.1  # the last step must not stop short
            if sweep * recent <= slack * decreases[-1] or recent <= 1e-5 * enough:
                break
        return decreases[-1]

    def _rows(self, u: np.ndarray) -> tuple[np.ndarray, ...]:
        return self._h, u, self._mean, self._share

    def _decrease(self, x: np.ndarray, u: np.ndarray) -> float:
        """The model's decrease at `x`. It also folds the mean into `u`."""
        if len(self._mean):
            u -= self._mean
            self._mean[:] = 0
        step, scaled = x - self.start, self._root * u.ravel()
        linear = dot(step, self._slopes + self._ridge * step / 2)
        return -linear - dot(scaled, scaled) / 2 - dot(self._l1, abs(x) - abs(self.start))

    def _extrapolate(
        self, earlier: Sequence[tuple[np.ndarray, np.ndarray]], decrease: float
    ) -> float:
        """Jump to the best mix of the last sweeps' results, which makes this a Krylov method."""
        x, u = self.x, self._u.ravel()
        steps, shifts = (
            np.array([pair[i] for pair in earlier]) - now for i, now in enumerate((x, u))
        )
        scaled = shifts * self._root
        slopes = self._slopes + self._ridge * (x - self.start) + self._l1 * np.sign(x)
        curvature = np.einsum("ik,jk", scaled, scaled) + (steps * self._ridge) @ steps.T
        mix = -cholesky(curvature)(steps @ slopes + np.einsum("ik,k", scaled, self._root * u))
        new_x, new_u = x + mix @ steps, (u + np.einsum("i,ik", mix, shifts)).reshape(self._u.shape)
        coordinate.keep_signs(self._columns, self._chosen, self._l1, x, new_x, self._rows(new_u))
        better = self._decrease(new_x, new_u)
        if not better > decrease:
            return decrease
        self.x, self._u = new_x, new_u
        return better
