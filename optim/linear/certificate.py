"""The one test of success: a duality gap. docs/linear-solvers.md derives it.

Any slopes `a` for the rows give a lower bound on the objective. A Newton step predicts the slopes
at the minimum, and these give a tight one. The bound is checked on the rows themselves, so a bad
step can only fail to prove.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from optim_kernels.core import vectors

from . import dependence, shifts
from .curvature import EPSILON, Dual, summing_error
from .factor import Factor
from .problem import Point, Problem
from .quadratic import diagonal_of

_MOST_CORRECTIONS = 4  # each gains several digits, or the step is not near the minimum
# With no penalty and no factor, X' a cannot be brought to 0. This share of its terms counts as 0.
_ESTIMATE_SLACK = 1e-7
_NO_SLOPE = 1e-6  # of the goal: an intercept would have to move by a million to gain that
_SUMMARISED_ROWS = 1e5  # that a quadratic is taken to stand for, in judging its rounding


class Support(NamedTuple):
    """The variables in which a step is exact, and a factor of their Hessian."""

    variables: np.ndarray
    l1_slopes: np.ndarray | float  # that the L1 term has in them
    factor: Callable[[], Factor]  # which may have to be formed

    def correction(self, slopes: np.ndarray, is_whole: bool) -> np.ndarray:
        step = np.zeros(len(slopes))
        left = slopes[self.variables] + self.l1_slopes
        step[self.variables] = self.factor().correction(left, is_whole)
        return step


class Step(NamedTuple):
    """The minimum of the objective's quadratic model."""

    direction: np.ndarray
    decrease: float  # of the model; infinite if it may be much more
    support: Support | None = None
    summary: np.ndarray | None = None  # of the Hessian, at this point or a recent one
    dual_direction: np.ndarray | None = None  # if another step predicts the slopes better


class Certificate(NamedTuple):
    gap: float  # how far the objective is above its minimum, at most
    is_estimate: bool = False


def certify(problem: Problem, point: Point, step: Step, goal: float) -> Certificate:
    """The gap at `point`. It corrects the step's slopes while that may bring the gap to `goal`."""
    penalty, support = problem.penalty, step.support
    weights, intercepts = slice(problem.penalised), slice(problem.penalised, None)
    is_estimate = not penalty and support is None
    steps = [step.direction if step.dual_direction is None else step.dual_direction]
    with_sizes = is_rounded = _may_be_rounding(problem, point, step, goal)
    best = math.inf
    hides_nothing = functools.cache(lambda: _hides_nothing(problem, point, support))
    for correction in range(_MOST_CORRECTIONS + 1):
        dual = _dual(problem, point, steps, with_sizes)
        slopes = point.gradient + dual.change  # X' a + l2 w
        if with_sizes:
            slopes = shifts.without_rounding(problem, point.x, slopes, dual.sizes)
        slack = _ESTIMATE_SLACK * dual.sizes if is_estimate else dual.rounding
        gap_within = functools.partial(
            penalty.duality_gap, point.x[weights], slopes[weights], point.loss, dual.gap
        )
        gap = gap_within(np.zeros(problem.penalised))
        if with_sizes and (gap > goal or is_rounded):
            gap = gap_within(slack[weights])
            if gap <= goal and not hides_nothing():
                gap = math.inf
        # Under an intercept the slopes must sum to zero. A saturated class's never quite do.
        allowed = slack[intercepts] + (_NO_SLOPE * goal if problem.loss.classifies else 0.0)
        if (abs(slopes[intercepts]) <= allowed).all():
            best = min(best, gap)
        can_improve = dual.gap <= goal and (gap <= goal or support is not None or not with_sizes)
        if best <= goal or not can_improve or correction == _MOST_CORRECTIONS:
            break
        left = slopes + problem.on_weights(penalty.l2) * np.sum(steps, axis=0)
        # A whole correction brings rounding of its own, which the next one clears up.
        is_whole, with_sizes = correction % 2 == 0, True
        steps.append(
            support.correction(left, is_whole) if support else balance(problem, point, left)
        )
    return Certificate(best, is_estimate)


def _hides_nothing(problem: Problem, point: Point, support: Support | None) -> bool:
    """A slope the size of rounding is harmless, unless it is along a direction that was missed."""
    if support is None:
        return True
    null = support.factor().null_space()
    if null is None:
        return True
    null = null._replace(variables=support.variables[null.variables])
    return dependence.is_exact(problem, point, null)


def _may_be_rounding(problem: Problem, point: Point, step: Step, goal: float) -> bool:
    """Whether the rounding of X' a may matter. Allowing for it takes another pass."""
    if step.summary is None:
        return not problem.penalty
    rounding = summing_error(0) * np.sqrt(diagonal_of(step.summary) * abs(point.loss))
    return problem.penalty.gap_of_slopes(rounding, abs(point.value)) > goal


def _dual(problem: Problem, point: Point, steps: list[np.ndarray], with_sizes: bool) -> Dual:
    dual, quadratic = Dual(*point.hessian.rows.dual(steps, with_sizes)), problem.quadratic
    if quadratic is None:
        return dual
    step = np.sum(steps, axis=0)
    change = quadratic.times(step)
    # It is a sum of squares, whose rows are no longer at hand.
    diagonal = abs(diagonal_of(quadratic.curvature))
    distance = vectors.dot(np.sqrt(diagonal), abs(point.x - quadratic.point))
    sizes = np.sqrt(diagonal) * (math.sqrt(2 * abs(quadratic.value)) + distance)
    return Dual(
        dual.gap + vectors.dot(step, change) / 2,
        dual.change + change,
        dual.sizes + sizes,
        dual.rounding + summing_error(_SUMMARISED_ROWS) * sizes,
    )


def balance(problem: Problem, point: Point, slopes: np.ndarray) -> np.ndarray:
    """The step in the intercepts alone that takes their `slopes` to zero."""
    step, intercepts = np.zeros(problem.size), slice(problem.penalised, None)
    if not problem.intercept:
        return step
    block = point.hessian.rows.intercept_block() + np.diag(problem.diagonal[intercepts])
    if problem.full_quadratic:
        block += problem.full_quadratic.curvature[intercepts, intercepts]
    step[intercepts] = Factor(block).solve(-slopes[intercepts])
    return step


def rounding_loss(problem: Problem, x: np.ndarray, summary: np.ndarray) -> float:
    """What the objective may lose when the model's weights and scores are rounded to float64.

    `summary` is the Hessian's. The model is for the columns as given, not as centred.
    """
    diagonal = diagonal_of(summary).copy()
    loss = vectors.dot(diagonal * x, x)
    if problem.centres is not None:
        terms = x[: problem.penalised].reshape(-1, problem.outputs) * problem.centres[:, None]
        loss += vectors.dot((terms**2).sum(axis=0), diagonal[problem.penalised :])
    return EPSILON**2 * loss
