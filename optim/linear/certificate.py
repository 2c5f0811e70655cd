"""The one test of success: a duality gap. docs/linear-solvers.md derives it.

Any slopes `a` for the rows give a lower bound on the objective. A Newton step predicts the slopes
at the minimum, and these give a tight one. The bound is checked on the rows themselves, so a bad
step can only fail to prove.
"""

import math
from typing import NamedTuple

import numpy as np

from optim_kernels.core import vectors

from . import shifts
from .curvature import EPSILON, Dual, summing_error
from .factor import Correction, Factor
from .problem import Point, Problem
from .quadratic import diagonal_of

_MOST_CORRECTIONS = 4  # each gains several digits, or the step is not near the minimum
# With no penalty and no factor, X' a cannot be brought to 0. This share of its terms counts as 0.
_ESTIMATE_SLACK = 1e-7
_SUMMARISED_ROWS = 1e5  # that a quadratic is taken to stand for, in judging its rounding


class Step(NamedTuple):
    """The minimum of the objective's quadratic model."""

    direction: np.ndarray
    decrease: float  # of the model; infinite if it may be much more
    # With a factor of the Hessian: the further step, given the slopes that this one leaves.
    correct: Correction | None = None
    summary: np.ndarray | None = None  # of the Hessian, at this point or a recent one
    dual_direction: np.ndarray | None = None  # if another step predicts the slopes better


class Certificate(NamedTuple):
    gap: float  # how far the objective is above its minimum, at most
    is_estimate: bool = False


def certify(problem: Problem, point: Point, step: Step, goal: float) -> Certificate:
    """The gap at `point`. It corrects the step's slopes while that may bring the gap to `goal`."""
    weights, penalty = slice(problem.penalised), problem.penalty
    is_estimate = not penalty and step.correct is None
    steps = [step.direction if step.dual_direction is None else step.dual_direction]
    best = math.inf
    while True:
        with_sizes = len(steps) > 1 or _may_be_rounding(problem, point, step, goal)
        dual = _dual(problem, point, steps, with_sizes)
        slack = _ESTIMATE_SLACK * dual.sizes if is_estimate else dual.rounding
        slopes = point.gradient + dual.change
        if with_sizes:
            slopes = shifts.without_rounding(problem, point.x, slopes, dual.sizes)
        gap = penalty.duality_gap(
            point.x[weights], slopes[weights], slack[weights], point.loss, dual.gap
        )
        # The slopes must sum to zero under an intercept.
        is_balanced = (abs(slopes[problem.penalised :]) <= slack[problem.penalised :]).all()
        best = min(best, gap) if is_balanced else best
        is_hopeless = not (gap if with_sizes and not step.correct else dual.gap) <= goal
        if best <= goal or is_hopeless or len(steps) > _MOST_CORRECTIONS:
            return Certificate(best, is_estimate)
        slopes[weights] += penalty.l2 * sum(steps)[weights]  # type: ignore[index]
        if step.correct:  # every second one only clears up after the one before
            steps.append(step.correct(slopes, len(steps) % 2 == 1))
        else:
            steps.append(balance(problem, point, slopes))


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
