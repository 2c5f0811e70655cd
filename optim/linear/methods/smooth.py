"""Newton steps with no L1 term, paying for as much of the Hessian as turns out to be needed."""

import math

import numpy as np

from optim_kernels.core import vectors

from .. import costs, shifts
from ..certificate import Step, Support, balance
from ..curvature import EPSILON
from ..factor import Factor, Linear
from ..problem import Point, Problem
from ..quadratic import diagonal_of
from . import preconditioners
from .conjugate import Iterate, conjugate_gradients
from .model import LastStep, Model

_CHEAP_HESSIAN = 200_000  # nanoseconds, which buy the most exact weights
# In products with the Hessian.
_FIRST_CREDIT, _LEAST_CREDIT = 12, 3  # what the first step, and any step, would cost at the least
_LEAST_BUDGET, _MOST_BUDGET = 10, 1000  # of one solve
_DEEP_REDUCTION = 1e-12  # of the squared residual, where no ridge says what is enough
_NEAR = 0.9  # of the goal; a larger decrease leaves no room for the residual
_RESIDUAL_SHARE = 0.75  # of that room, the rest being for the intercepts and for rounding
_LAST_EFFORT = 8.0  # the last step sets how exact the weights are
_FAR_WITHIN = 1e-2  # of the goal, where they are exact enough already
_LAST_BUT_ONE = 1e-5  # a decrease, as a share of the objective


class SmoothModel(Model):
    """Solves by conjugate gradients, unless it has a fresh factor of the Hessian.

    It starts with a diagonal preconditioner, and buys a factorisation whenever the products since
    the last one have cost as much, so it spends at most about twice what hindsight would.
    """

    def __init__(self, problem: Problem) -> None:
        self._problem, shape = problem, problem.shape
        product = costs.product(shape)
        # Prices and credits are in products.
        is_free = problem.full_quadratic or costs.hessian(shape) <= _CHEAP_HESSIAN
        self._whole_price = 0.0 if is_free else costs.hessian(shape) / product
        self._blocks_price = costs.class_blocks(shape) / product if shape.outputs > 1 else math.inf
        self._whole_credit = self._blocks_credit = _FIRST_CREDIT
        self.forms_hessian = self._whole_price <= _LEAST_CREDIT
        self._preconditioner: Linear | None = None
        self._summary: np.ndarray | None = None

    def _centre(self, vector: np.ndarray) -> np.ndarray:
        """Shifting every class alike leaves the loss as it is, and a ridge wants no shift."""
        if shifts.has_shifts(self._problem):
            vectors.centre_rows(vector.reshape(-1, self._problem.outputs))
        return vector

    def minimise(self, point: Point, goal: float, last: LastStep) -> Step:
        # What is likely to be the last step is not worth a new factor.
        is_last = self._summary is not None and last.decrease < _LAST_BUT_ONE and not last.was_off
        credit = _LEAST_CREDIT if is_last and self._problem.penalty else self._whole_credit
        if self._whole_price <= credit:
            return self._by_factor(point)
        if self._blocks_price <= self._blocks_credit:
            self._preconditioner = preconditioners.by_class(self._problem, point.hessian)
            self._blocks_credit = _LEAST_CREDIT
        return self._by_products(point, goal, last.effort)

    def _by_factor(self, point: Point) -> Step:
        factor = Factor(point.hessian.matrix(), point.hessian.times)
        # A ridge leaves no direction null, but for the shift of all intercepts.
        solve = factor.solve if self._problem.penalty else factor.solve_evenly
        self._preconditioner, self._summary = solve, point.hessian.summary()
        self._whole_credit = self._blocks_credit = _LEAST_CREDIT

        slopes = point.gradient
        if shifts.has_shifts(self._problem):
            slopes = shifts.without_rounding(
                self._problem, point.x, slopes, diagonal_of(self._summary)
            )
        step = self._centre(solve(-slopes))
        support = Support(np.arange(len(step)), 0.0, lambda: factor)
        return Step(step, abs(vectors.dot(step, slopes)) / 2, support, self._summary)

    def _by_products(self, point: Point, goal: float, effort: float) -> Step:
        problem, ridge = self._problem, self._problem.penalty.l2
        # The ridge shows that only rounding is left to gain.
        if vectors.dot(point.gradient, point.gradient) <= EPSILON * ridge * abs(point.value):
            step = self._centre(balance(problem, point, point.gradient))
            return Step(step, 0.0, None, self._summary)
        can_factor = self._whole_price < math.inf
        solve = self._preconditioner or preconditioners.diagonal(problem, point.hessian)
        near = _NEAR * goal
        was_near = False

        def is_sharp(state: Iterate) -> bool:
            return state.decrease <= _FAR_WITHIN * goal or state.is_enough(_LAST_EFFORT)

        def is_done(state: Iterate) -> bool:
            nonlocal was_near
            was_near = state.decrease <= near
            if not was_near:
                return state.is_enough(effort)
            if ridge:  # the residual adds its square over twice the ridge to the gap
                room = _RESIDUAL_SHARE * (goal - state.decrease)
                return state.squared_residual <= 2 * ridge * room and is_sharp(state)
            return state.is_enough(effort) if can_factor else state.reduction <= _DEEP_REDUCTION

        price = min(self._whole_price, self._blocks_price)
        step, residual, decrease, products = conjugate_gradients(
            point.hessian.times,
            lambda vector: self._centre(solve(vector)),
            self._centre(-point.gradient),
            is_done,
            min(max(price, _LEAST_BUDGET), _MOST_BUDGET),
        )
        self._whole_credit += products
        self._blocks_credit += products
        if not was_near:  # then it is too rough for a proof, however small
            return Step(step, max(decrease, math.nextafter(goal, math.inf)) if products else 0.0)
        if can_factor and (not ridge or decrease == math.inf):
            return self._by_factor(point)  # nothing else can give the proof
        step += self._centre(balance(problem, point, -residual))
        return Step(step, decrease, None, self._summary)
