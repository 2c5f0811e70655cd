"""How a linear fit can end, and telling apart the reasons why it has no proof."""

from collections.abc import Callable

import numpy as np

from optim.data.dataset import Dataset
from optim.data.labels import counted_rows, labels_of
from optim.solve.result import Stop
from optim_kernels.core.vectors import dot

from .curvature import EPSILON, SATURATED
from .model import LinearModel
from .prepared import model_of
from .problem import Hessian, Point, Problem

EXACT_FIT = 1e-12  # squared errors this small, beside the labels' spread, may be an exact fit
NOISE_MARGIN = 100  # by which a sum of many rounded terms may exceed the rounding of each
_GROWTH = 0.125  # small, since not every saturated row need gain by it
_LEFT_OVER = 1e-12  # of the weights' squared size, after a solve that should have taken it all
_STALLED_SATURATED = (
    "Stalled with no proof of a minimum, as some weights affect only rows that are fitted "
    "perfectly. The cause is separation, or values too far out for float64. Add a penalty, or "
    "replace extreme values."
)


def converged(problem: Problem, gap: float, is_proof: bool) -> Stop:
    if is_proof:
        message = f"Converged: the objective is proved to be within {gap:.2g} of its minimum."
    else:
        cause = (
            "there is no penalty, and too many weights for a factor of the Hessian"
            if problem.loss.is_built_in
            else "it takes your loss to be convex, and its slope to be exact"
        )
        message = f"Converged to within {gap:.2g} of the minimum. That is an estimate: {cause}."
    return Stop("optimal", message, True)


def exact_fit() -> Stop:
    return Stop("optimal", "Converged: the objective is 0, but for rounding.", True)


def stalled(gap: float, is_rounding: bool) -> Stop:
    bound = f"within {gap:.2g} of the minimum" if gap < 1 else "with no proof of a minimum"
    if is_rounding:
        return Stop(
            "stalled",
            f"Stalled {bound}: float64 cannot hold the answer, whose scores are tiny differences "
            "of huge terms. Centre the columns and y, replace nearly equal columns by their "
            "differences, or add a penalty.",
        )
    return Stop(
        "stalled",
        f"Stalled {bound}, at the limit of float64's precision. Scale the columns, replace "
        "extreme values, or replace nearly equal columns by their differences.",
    )


def overflow() -> Stop:
    return Stop(
        "nonfinite",
        "The objective or its gradient overflows float64 at the start. Scale X and y down, and do "
        "not start warm from other data.",
    )


def fits_exactly(problem: Problem, point: Point, rounding: float) -> bool:
    """Whether the objective is 0 but for its `rounding`. No relative gap can be shown there."""
    if point.value == 0:
        return True
    if problem.loss.classifies:
        return False
    scores = abs(dot(point.x, point.hessian.times(point.x)))
    if not abs(point.value) <= NOISE_MARGIN * (rounding + EPSILON**2 * scores):
        return False
    # One huge row's rounding must not excuse the other rows, nor the penalty.
    model = model_of(point.x, problem.loss, 1, problem.intercept, problem.centres)
    return all(problem.dataset.gather(_fits_every_row, model, bool(problem.penalty)))


def _fits_every_row(part: Dataset, model: LinearModel, is_penalised: bool) -> bool:
    counted = counted_rows(part)
    y = labels_of(part)[counted].astype(np.float64)
    if not len(y):
        return True
    errors, distances = abs(model.expected(part)[counted] - y), abs(y - np.median(y))
    if not distances.any():
        return bool((errors <= NOISE_MARGIN * EPSILON * abs(y)).all())
    spread = np.median(distances[distances > 0])
    allowed = EXACT_FIT**0.5 * spread + NOISE_MARGIN * EPSILON * distances
    return not is_penalised and bool((errors <= allowed).all())


def separation(
    problem: Problem,
    point: Point,
    tolerance: float,
    step_from: Callable[[Point], np.ndarray],
    has_stalled: bool,
) -> Stop | None:
    """The verdict if the fit has come as near as it can to a minimum that does not exist.

    Then part of the weights is felt by saturated rows alone: the objective falls for ever as that
    part grows, and rises if it is reversed. `step_from` gives a Newton step.
    """
    if not problem.loss.saturates or (problem.penalty and point.value):
        return None
    rows = point.hessian.rows
    least = SATURATED
    if not problem.loss.classifies:  # then the curvature has the labels' units
        least *= rows.intercept_block().trace() / problem.dataset.total_weight
    if not rows.count_saturated(least):
        return None
    others = Hessian(problem, rows.without_saturated(least))
    # A Newton step on x' H x / 2 takes off all of x that the other rows feel.
    part = point.x + step_from(point._replace(gradient=others.times(point.x), hessian=others))
    # What is left of a weight that the other rows do feel is rounding, but a far row magnifies it.
    felt = part**2 * others.rows_diagonal()
    part[(felt > 0) & (felt <= _LEFT_OVER * dot(point.x**2, others.rows_diagonal()))] = 0.0
    # The second term is what an inexact step may have left for the other rows to feel.
    level = point.value * (1 + tolerance) + 4 * abs(dot(part, others.times(part)))
    grown = problem.evaluate(point.x + _GROWTH * part).value
    reversed_ = problem.evaluate(point.x - 2 * part).value
    if reversed_ <= level:
        return None
    if not grown <= level:  # among several such directions, this need not be the one that falls
        is_likely = has_stalled and problem.loss.classifies
        return Stop("stalled", _STALLED_SATURATED) if is_likely else None
    return Stop(
        "no_minimum",
        "There is no minimum, because of separation: some rows are fitted ever better as the "
        "weights grow, as when a feature splits the classes or a group has no counts. The "
        "weights are finite, but their size is arbitrary. Add a penalty, or leave out the cause.",
    )
