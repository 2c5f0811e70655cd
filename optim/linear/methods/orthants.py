"""Minimising a quadratic with an L1 term from products with its matrix, an orthant at a time."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from optim_kernels.core.vectors import dot

from ..factor import Factor, Linear, restricted
from .conjugate import Iterate, Solution, conjugate_gradients
from .l1_models import Lasso, Minimum, by_matrix
from .stiff import Block

_MOST_PRODUCTS = 2000  # to a step, for when there is no Hessian to fall back on
_BACKTRACKING = 0.25 ** np.arange(20)  # lengths to try, down to where a step is all but rounding


class Products(NamedTuple):
    """A matrix that is known by its products, its diagonal and perhaps one block."""

    times: Linear
    diagonal: np.ndarray
    stiff: Block | None = None


class Target(NamedTuple):
    """While the decrease is within `goal`, the solve goes on until its slopes pass `is_exact`."""

    goal: float
    is_exact: Callable[[np.ndarray], bool]
    effort: float


def by_products(
    curvature: Products, lasso: Lasso, x: np.ndarray, target: Target, budget: float
) -> tuple[Minimum, int]:
    """Conjugate gradients from `x`, with each change of signs as a restart.

    Also returns the products taken. The decrease is infinite if they ran out.
    """
    times, stiff, budget = curvature.times, curvature.stiff, min(budget, _MOST_PRODUCTS)
    slopes = lasso.slopes + times(x - lasso.start) if (x != lasso.start).any() else lasso.slopes
    decrease, products, support = lasso.decrease(x, slopes), 0, None
    while products < budget:
        if stiff:  # only a factor can tell their signs, and make their slopes exact
            own = Lasso(x[stiff.chosen], slopes[stiff.chosen], lasso.l1[stiff.chosen])
            found = by_matrix(stiff.matrix, stiff.times, own, math.inf).within(x, stiff.chosen)
            x, slopes, support = found.x, slopes + times(found.x - x), found.support
            decrease, products = decrease + found.decrease, products + len(stiff.chosen)
        here = Lasso(x, slopes, lasso.l1)
        orthant = _Orthant(curvature, here, target._replace(goal=target.goal - decrease))
        solution = orthant.minimise(budget - products)
        relaxed, products, gain = x + solution.step, products + solution.products, 0.0
        most = decrease + solution.decrease
        lengths = [1.0] if most <= target.goal else _BACKTRACKING.tolist()
        for length in lengths:
            new = orthant.confine(x + length * solution.step)
            new_slopes, products = slopes + times(new - x), products + 1
            if (gain := here.decrease(new, new_slopes)) > 0:
                x, slopes, decrease = new, new_slopes, decrease + gain
                break
        if most <= target.goal:
            return Minimum(x, most, support, relaxed), products
        is_slowing = target.effort * products * gain <= solution.products * decrease / 2
        if not gain > 0 or (decrease > target.goal and is_slowing):
            return Minimum(x, most), products
    return Minimum(x, math.inf), products


class _Orthant:
    """Where the weights keep their signs, and zeros that want to move take theirs."""

    def __init__(self, curvature: Products, lasso: Lasso, target: Target) -> None:
        self._times, self._lasso, self._target = curvature.times, lasso, target
        self._signs = np.where(lasso.l1 > 0, np.sign(lasso.start), 0.0)
        self._is_held = (self._signs == 0) & (lasso.l1 > 0)
        self._was_stopped = np.zeros(len(self._signs), bool)
        self._diagonal = np.where(curvature.diagonal > 0, curvature.diagonal, 1.0)
        self._inverse = np.where(self._is_held, 0.0, 1 / self._diagonal)
        self._stiff: tuple[np.ndarray, Factor] | None = None
        if block := curvature.stiff:
            (free,) = (~self._is_held[block.chosen]).nonzero()
            times = restricted(block.times, free, len(block.chosen))
            self._stiff = block.chosen[free], Factor(block.matrix[free][:, free], times)
            self._inverse[block.chosen], self._is_held[block.chosen] = 0.0, False

    def minimise(self, budget: float) -> Solution:
        """A step within the goal may cross zeros by a little, as a proof needs only its slopes."""
        l1, x = self._lasso.l1, self._lasso.start
        residual = -(self._lasso.slopes + l1 * self._signs)
        decrease, products, goal = 0.0, 0, self._target.goal
        while True:
            may_move = self._is_held & (~self._was_stopped | self._is_exact_inside(residual))
            (freed,) = (may_move & (abs(residual) > l1)).nonzero()
            self._set_signs(freed, np.sign(residual[freed]), residual)
            is_done = functools.partial(self._is_done, x, goal - decrease)
            found = conjugate_gradients(
                self._times, self.precondition, residual, is_done, budget - products
            )
            x = x + found.step
            decrease += found.decrease
            products += found.products
            (crossed,) = self._is_far_across(x).nonzero()
            if decrease <= goal and len(crossed):
                decrease -= self._stop_at_zero(x, crossed, residual)
            elif decrease > goal or not found.products or self._is_exact(residual):
                return Solution(x - self._lasso.start, residual, decrease, products)

    def _stop_at_zero(self, x: np.ndarray, crossed: np.ndarray, residual: np.ndarray) -> float:
        """Returns what it costs. A weight is stopped only once, so that nothing can cycle."""
        back = np.zeros(len(x))
        back[crossed], x[crossed], self._was_stopped[crossed] = -x[crossed], 0.0, True
        product = self._times(back)
        cost = dot(back, product) / 2 - dot(back, residual)
        residual -= product
        self._set_signs(crossed, np.zeros(len(crossed)), residual)
        return cost

    def _set_signs(self, places: np.ndarray, signs: np.ndarray, residual: np.ndarray) -> None:
        """A weight whose sign is 0 is held."""
        residual[places] -= self._lasso.l1[places] * (signs - self._signs[places])
        self._signs[places], self._is_held[places] = signs, signs == 0
        self._inverse[places] = abs(signs) / self._diagonal[places]

    def _is_far_across(self, x: np.ndarray) -> np.ndarray:
        crossed = np.minimum(x * self._signs, 0.0)
        return (
            (crossed**2 > self._target.goal * self._inverse)
            & (self._inverse > 0)
            & ~self._was_stopped
        )

    def precondition(self, residual: np.ndarray) -> np.ndarray:
        solved = residual * self._inverse
        if self._stiff:
            chosen, factor = self._stiff
            solved[chosen] = factor.solve(residual[chosen])
        return solved

    def confine(self, x: np.ndarray) -> np.ndarray:
        return np.where(x * self._signs < 0, 0.0, x)

    def _violations(self, residual: np.ndarray) -> np.ndarray:
        """By how much each weight that is held at zero breaks its optimality condition."""
        return np.maximum(abs(residual) - self._lasso.l1, 0.0) * self._is_held

    def _is_exact(self, residual: np.ndarray) -> bool:
        return self._target.is_exact(residual * (self._inverse > 0) + self._violations(residual))

    def _is_exact_inside(self, residual: np.ndarray) -> bool:
        return self._target.is_exact(residual * (self._inverse > 0))

    def _is_done(self, x: np.ndarray, goal: float, state: Iterate) -> bool:
        """Also once it matters more to free a zero than to go on (Dostál, 1997)."""
        if state.decrease > goal:
            return state.is_enough(self._target.effort)
        if self._is_far_across(x + state.step).any():
            return True
        residual, violations = state.residual, self._violations(state.residual) * ~self._was_stopped
        if dot(violations / self._diagonal, violations) > dot(residual * self._inverse, residual):
            return True
        return self._is_exact_inside(residual)
