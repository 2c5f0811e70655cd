"""Proximal Newton steps: each minimises the quadratic model plus the L1 term."""

import math
from typing import NamedTuple

import numpy as np

from .. import costs, shifts
from ..certificate import Step
from ..factor import Linear, restricted
from ..problem import Point, Problem
from . import l1_models
from .coordinate import ColumnHessian
from .l1_models import Lasso, Minimum
from .model import LastStep, Model
from .orthants import Products, Target, by_products
from .stiff import Block, block_of, stiff_variables
from .working_columns import WorkingColumns

_FIRST_WORKING_SET, _GROWTH = 200, 3  # zeros that may join, at first and for each non-zero
# Shares of l1. A zero whose slope is above the first may be tipped over by the next step, and one
# above the second by a later step.
_NEXT_TO_MOVE, _SOON_TO_MOVE = 0.98, 0.6
_MOST_SWEEPS, _LATE_SWEEPS = 1000, 3  # to a step, before and after the signs are found
_FEWEST_PRODUCTS = 30  # that conjugate gradients need to be worth a try
_COLUMN_COST = 5  # of copying a column, in entries
_PRODUCT_SHARE = 0.4  # of the cost of a sweep
_FIRST_PROXIMITY = 0.3  # holds a weight's step to about three units of score
_SIGNS_FOUND, _NEAR, _SETTLED = 3e-3, 1e-4, 1e-9  # decreases, as shares of the objective
_HELD_BACK, _RELAXING = 0.6, 1 / 3  # after a step that leaves this share of the slope, relax
_SLOPES_SHARE = 0.5  # of the gap, for what a step's slopes lack


def _slopes(problem: Problem, point: Point) -> np.ndarray:
    """The gradient, as exact as a factor of the Hessian needs it."""
    if not shifts.has_shifts(problem):
        return point.gradient
    return shifts.without_rounding(problem, point.x, point.gradient, point.hessian.rows_diagonal())


def _step_to(problem: Problem, point: Point, found: Minimum) -> Step:
    x = shifts.best_shifted(problem, found.x)
    dual = None if found.relaxed is None else found.relaxed - point.x
    return Step(x - point.x, found.decrease, found.support, dual_direction=dual)


class WholeHessian(Model):
    """For few weights."""

    forms_hessian = True

    def __init__(self, problem: Problem) -> None:
        self._problem, self._l1 = problem, problem.on_weights(problem.penalty.l1)

    def minimise(self, point: Point, goal: float, last: LastStep) -> Step:
        problem, H = self._problem, point.hessian.matrix()
        lasso = Lasso(point.x, _slopes(problem, point), self._l1)
        found = l1_models.by_matrix(
            H, point.hessian.times, lasso, goal, last.was_off, problem.is_quadratic
        )
        return _step_to(problem, point, found)._replace(summary=point.hessian.summary())


class _Subproblem(NamedTuple):
    """The quadratic model in the variables of the working set."""

    point: Point
    chosen: np.ndarray
    lasso: Lasso
    proximal: np.ndarray  # curvature that is added to the diagonal
    times: Linear
    target: Target


class WorkingSet(Model):
    """For many weights: a step moves the non-zero ones, and the zeros that most want to move.

    It sweeps a float32 copy of their columns until the work of one step has cost as much as their
    Hessian, and then takes that. Without a copy, as on a cluster, products stand in for sweeps.
    The copy only shapes the step: the gradient and the proof come from the data itself.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, self._l1 = problem, problem.on_weights(problem.penalty.l1)
        self._columns = None
        if not problem.dataset.is_distributed:
            self._columns = WorkingColumns(problem.dataset, problem.rows.matrix)
        self._proximity = _FIRST_PROXIMITY if problem.loss.saturates else 0.0
        self._stiff: np.ndarray | None = None
        self._is_first_step = True
        self._spent = 0.0  # on the last step that did without the Hessian

    def _stiff_variables(self, point: Point) -> np.ndarray | None:
        problem, columns = self._problem, self._columns
        if columns:
            return stiff_variables(problem, (columns.sizes**2 * columns.entries)[:-1, None])
        diagonal = point.hessian.rows_diagonal()[: problem.penalised]
        return stiff_variables(problem, diagonal.reshape(-1, problem.outputs))

    def _choose(self, point: Point, stiff: np.ndarray | None) -> tuple[np.ndarray, bool]:
        """The working set, and whether it has every weight that wants to move."""
        active, excess = (point.x != 0) | (self._l1 == 0), abs(point.gradient) - self._l1
        if stiff is not None:
            active[stiff] = True
        wanting = np.flatnonzero((excess > 0) & ~active)
        room = max(_GROWTH * int(np.count_nonzero(active)), _FIRST_WORKING_SET)
        is_complete = len(wanting) <= room
        if is_complete:
            active |= excess > (_NEXT_TO_MOVE - 1) * self._problem.penalty.l1
        else:
            active[wanting[np.argpartition(-excess[wanting], room)[:room]]] = True
        if not active.any():  # the solves need a variable
            active[0] = True
        return np.flatnonzero(active), is_complete

    def minimise(self, point: Point, goal: float, last: LastStep) -> Step:
        problem = self._problem
        if self._is_first_step:
            self._stiff, self._is_first_step = self._stiff_variables(point), False
        chosen, is_complete = self._choose(point, self._stiff)
        lasso = Lasso(point.x[chosen], point.gradient[chosen], self._l1[chosen])
        proximal = self._proximal_term(chosen, lasso, last)
        product = restricted(point.hessian.times, chosen, problem.size)

        def is_exact(slopes: np.ndarray) -> bool:
            return problem.penalty.gap_of_slopes(slopes, abs(point.value)) <= _SLOPES_SHARE * goal

        target = Target(goal if is_complete else 0.0, is_exact, last.effort)
        sub = _Subproblem(
            point, chosen, lasso, proximal, lambda v: product(v) + proximal * v, target
        )
        of_all = costs.hessian(problem.shape)
        price = min(of_all, costs.working_hessian(problem.shape, len(chosen)))
        found = self._iterate(sub, last, price) if self._spent < price else None
        if found is None:
            found = self._by_hessian(sub, last, is_cut_from_whole=price == of_all)
        step = _step_to(problem, point, found.within(point.x, chosen))
        return step if is_complete else step._replace(decrease=math.inf)

    def _by_hessian(self, sub: _Subproblem, last: LastStep, is_cut_from_whole: bool) -> Minimum:
        hessian, chosen = sub.point.hessian, sub.chosen
        if is_cut_from_whole:
            H = hessian.matrix()[np.ix_(chosen, chosen)]
        else:
            H = hessian.matrix_of(chosen)
        H.flat[:: len(H) + 1] += sub.proximal
        lasso = sub.lasso._replace(slopes=_slopes(self._problem, sub.point)[chosen])
        return l1_models.by_matrix(
            H, sub.times, lasso, sub.target.goal, last.was_off, self._problem.is_quadratic
        )

    def _iterate(self, sub: _Subproblem, last: LastStep, price: float) -> Minimum | None:
        """Minimise without the Hessian, or give None if that would cost more than its `price`."""
        problem, columns = self._problem, self._columns
        point, chosen, lasso = sub.point, sub.chosen, sub.lasso
        x, spent, ridge = lasso.start, 0.0, problem.diagonal[chosen] + sub.proximal
        features = chosen // problem.outputs
        if columns and self._stiff is None and columns.can_hold(features):
            self._copy(columns, point, features)
            copy = ColumnHessian(columns.held, chosen, point.hessian.rows, ridge)
            sweep = costs.column_sweep(problem.shape, columns.entries[features])
            # Sweeps are faster to find the signs, and conjugate gradients to make the slopes exact.
            most = _LATE_SWEEPS if last.decrease < _SIGNS_FOUND else _MOST_SWEEPS
            found, sweeps = copy.descend(lasso, sub.target.effort, min(price / sweep, most))
            self._spent = spent = sweeps * sweep
            if found.decrease > sub.target.goal and sweeps < most:
                return found
            x, product = found.x, _PRODUCT_SHARE * sweep
            curvature = Products(copy.times, copy.diagonal)
        else:
            diagonal, product = point.hessian.rows_diagonal(), costs.product(problem.shape)
            curvature = Products(sub.times, diagonal[chosen] + ridge, self._stiff_block(sub))
            lasso = lasso._replace(slopes=_slopes(problem, point)[chosen])
        budget = (price - spent) / product
        if budget < _FEWEST_PRODUCTS:
            return None
        found, products = by_products(curvature, lasso, x, sub.target, budget)
        self._spent = spent + products * product
        if found.decrease == math.inf and price < math.inf:
            self._spent = max(self._spent, price)
        return found

    def _stiff_block(self, sub: _Subproblem) -> Block | None:
        if self._stiff is None:
            return None
        block = block_of(self._problem, sub.point.hessian, self._stiff)
        return block._replace(chosen=sub.chosen.searchsorted(self._stiff))

    def _proximal_term(self, chosen: np.ndarray, lasso: Lasso, last: LastStep) -> np.ndarray:
        """Curvature for the early steps. A weight whose rows are all saturated would fly off."""
        if not (self._columns and self._problem.loss.saturates):
            return np.zeros(len(chosen))
        if last.length < 1 and last.decrease > _SETTLED:  # the last step was far too long
            self._proximity = _FIRST_PROXIMITY
        elif last.decrease < _NEAR:  # where it would only slow the steps
            self._proximity = 0.0
        elif last.slope_left > _HELD_BACK:
            self._proximity *= _RELAXING
        self.holds_back = self._proximity > 0
        if not self.holds_back:
            return np.zeros(len(chosen))
        sizes = self._columns.sizes[chosen // self._problem.outputs]
        if self._stiff is not None:
            sizes[chosen.searchsorted(self._stiff)] = 0.0
        return self._proximity * abs(lasso.least_slopes(lasso.start, lasso.slopes)) * sizes

    def _copy(self, columns: WorkingColumns, point: Point, features: np.ndarray) -> None:
        """Features that will soon want to move come along, which saves most of the later copies."""
        if columns.has(features):
            return
        is_wanted = (abs(point.gradient) > _SOON_TO_MOVE * self._l1) | (self._l1 == 0)
        more = np.zeros(len(columns.entries), bool)
        if np.count_nonzero(is_wanted) <= (1 + _GROWTH) * len(features):
            more[np.flatnonzero(is_wanted) // self._problem.outputs] = True
        more[features] = True
        entries = columns.entries[more].sum()
        if entries > columns.entries.sum() / 2 + _COLUMN_COST * len(more):  # then the rest is cheap
            more[: self._problem.dataset.width] = True
        wanted = np.flatnonzero(more)
        columns.copy(wanted if columns.can_hold(wanted) else np.unique(features))
