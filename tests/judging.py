"""Make a default fit, and compare what it claims with the reference's minimum."""

import math
import time
import warnings
from typing import NamedTuple

import numpy as np
from reference_optimum import objective
from sklearn.exceptions import ConvergenceWarning

from optim.sklearn import LinearRegressor, LogisticRegression

PROMISED_GAP = 1e-6
ROUNDING = 1e-9  # allowed for the product's float64 sums: a thousandth of the promise

# Verdicts
RIGHT = "right"
FAILURE = "failure"  # a minimum exists, and the fit admits that it did not get there
FALSE_SUCCESS = "false success"
FALSE_BOUND = "false bound"  # `gap` is below the true gap, or above the promise on success
UNNAMED_SEPARATION = "unnamed separation"
BROKEN = "broken"  # an exception, weights that are not finite, or a failure with no warning
REFERENCE_BEATEN = "reference beaten"


class Judgement(NamedTuple):
    verdict: str
    status: str
    iterations: int = 0
    true_gap: float = math.nan
    claimed_gap: float = math.nan
    seconds: float = 0.0
    warning: str = ""


def estimator(problem):
    strength = problem.l1 + problem.l2
    shared = {
        "l1_ratio": problem.l1 / strength if strength else 0.0,
        "fit_intercept": problem.intercept,
    }
    if problem.loss in ("logistic", "softmax"):
        return LogisticRegression(C=1 / strength if strength else np.inf, **shared)
    return LinearRegressor(problem.loss, alpha=strength, **shared)


def true_gap(problem, best, model):
    """(objective - minimum) / objective. Where the reference is unsure, the truth may be larger."""
    value = objective(problem, model.coef_, model.intercept_)
    if best.exists and best.value == 0:  # nothing is relatively near 0, so compare with no model
        return value / objective(problem, 0 * model.coef_, 0.0)
    return 1 - best.value / value if value else 0.0


def judge(problem, best):
    model, start = estimator(problem), time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(problem.X, problem.y, sample_weight=problem.sample_weight)
    seconds, result = time.perf_counter() - start, model.result_
    warning = " ".join(str(w.message) for w in caught if issubclass(w.category, ConvergenceWarning))
    gap, claimed = true_gap(problem, best, model), getattr(result, "gap", None)
    claimed = math.nan if claimed is None else claimed
    # Only a fit with no penalty may offer an estimate in place of a bound, and it must say so.
    estimated = not (problem.l1 or problem.l2) and "estimate" in result.message
    kept_promise = claimed <= PROMISED_GAP or not result.success

    finite = np.isfinite(model.coef_).all() and np.isfinite(model.intercept_).all()
    if not finite or (result.success and math.isnan(gap)) or bool(warning) == bool(result.success):
        verdict = BROKEN
    elif result.success and (gap > PROMISED_GAP + ROUNDING or (best.sure and not best.exists)):
        verdict = FALSE_SUCCESS
    elif not (best.exists or result.success):
        verdict = RIGHT if "separation" in warning else UNNAMED_SEPARATION
    elif best.sure and gap < -ROUNDING:
        verdict = REFERENCE_BEATEN
    elif not estimated and (gap > claimed + ROUNDING or not kept_promise):
        verdict = FALSE_BOUND
    else:
        verdict = RIGHT if result.success else FAILURE
    return Judgement(verdict, str(result.status), result.nit, gap, claimed, seconds, warning)


def describe(problem, best, judgement):
    notes = [
        note
        for note, applies in [
            ("no intercept", not problem.intercept),
            ("weighted", problem.sample_weight is not None),
            ("no minimum", not best.exists),
            ("exact fit", best.exists and best.value == 0),
            ("reference unsure", not best.sure),
            ("hard for float64", best.rounded > best.value * (1 + PROMISED_GAP) > 0),
            ("names float64", "float64" in judgement.warning),
            ("names separation", "separation" in judgement.warning),
        ]
        if applies
    ]
    return (
        f"{judgement.verdict}: {problem.family} {problem.loss} l1={problem.l1:.2g} "
        f"l2={problem.l2:.2g} {problem.X.shape[0]}x{problem.X.shape[1]} {judgement.status} "
        f"iterations={judgement.iterations} true_gap={judgement.true_gap:.2g} "
        f"gap={judgement.claimed_gap:.2g} {judgement.seconds:.2f}s {', '.join(notes)}"
    ).strip()
