"""Fitting a linear model: the start, the choice of method, and the run."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from optim.data import labels
from optim.data.dataset import Dataset
from optim.io.progress_file import ProgressFile
from optim.solve.loop import Callback, run
from optim.solve.objective import Penalty
from optim.solve.result import Result
from optim.strategies.registry import new_optimizer

from .judged import Judged
from .losses import Logistic, Loss, Softmax
from .methods import row_space
from .methods.newton import Newton
from .model import LinearModel
from .objective import LinearObjective
from .penalty import ElasticNet
from .prepared import Prepared, recentred
from .problem import Problem
from .quadratic import diagonal_of
from .settings import AUTO, Settings
from .solving import newton, solve
from .streams.resuming import Earlier, FitSummary, as_stream
from .streams.stream import advance


class Fit(NamedTuple):
    model: LinearModel
    result: Result
    total_weight: float  # the objective is this times `result.fun`
    earlier: Earlier  # what a stream needs to go on from here


class Streaming(NamedTuple):
    """Says that the rows are one batch of a stream."""

    earlier: Earlier | None
    classes: np.ndarray | None = None  # all of them


def fit_classifier(
    dataset: Dataset,
    settings: Settings,
    class_weight: labels.ClassWeight = None,
    start: LinearModel | None = None,
    streaming: Streaming | None = None,
) -> Fit:
    """Logistic regression, or softmax regression for more than two classes."""
    classes, totals = labels.find_classes(dataset)
    if streaming and streaming.classes is not None:
        present, classes = classes, streaming.classes
        if unknown := present[~np.isin(present, classes)].tolist():
            raise ValueError(
                f"y has the label {unknown[0]!r}, which is not among the classes {classes}"
            )
        totals = np.bincount(classes.searchsorted(present), totals, len(classes))
    factors = labels.class_factors(class_weight, classes, totals)
    totals = totals if factors is None else totals * factors
    if not streaming:
        _require_weight(totals.sum())
    counted = classes if streaming else classes[totals > 0]
    if len(counted) < 2:
        raise ValueError(
            "training needs two classes or more, but the data has one class only: "
            f"{counted.tolist()[0]!r}"
        )
    loss, outputs = (Logistic(), 1) if len(classes) == 2 else (Softmax(), len(classes))
    if start is not None and not np.array_equal(start.classes, classes):  # type: ignore[arg-type]
        start = None
    dataset = dataset.map(labels.encoded, classes, factors, total_weight=totals.sum())
    if streaming:
        fit = _fit_batch(dataset, loss, outputs, settings, start, streaming.earlier)
    else:
        fit = _fit(dataset, loss, totals[-outputs:] / totals.sum(), settings, start)
    fit.model.classes = classes
    return fit


def fit_regressor(
    dataset: Dataset,
    loss: Loss,
    settings: Settings,
    start: LinearModel | None = None,
    streaming: Streaming | None = None,
) -> Fit:
    if streaming:
        return _fit_batch(dataset, loss, 1, settings, start, streaming.earlier)
    _require_weight(dataset.total_weight)
    return _fit(dataset, loss, np.array([labels.mean_label(dataset)]), settings, start)


def _require_weight(total: float) -> None:
    if not total > 0:
        raise ValueError("every sample weight is zero")


def _fit_batch(
    batch: Dataset,
    loss: Loss,
    outputs: int,
    settings: Settings,
    start: LinearModel | None,
    earlier: Earlier | None,
) -> Fit:
    stream = as_stream(earlier, start, settings, batch) if earlier and start else None
    model, result, stream = advance(stream, batch, loss, outputs, settings, start)
    return Fit(model, result, stream.weight, stream)


def _fit(
    dataset: Dataset, loss: Loss, mean: np.ndarray, settings: Settings, start: LinearModel | None
) -> Fit:
    """`mean` is the mean label, or each output's share of the rows."""
    penalty, total = ElasticNet(settings.l1, settings.l2), dataset.total_weight
    prepared = Prepared(dataset, loss, len(mean), penalty, settings.intercept)
    if start is not None and start.coef.shape == (len(mean), dataset.width):
        x = _warm_start(prepared, start, mean, settings)
    else:
        x = _cold_start(prepared.problem, mean, settings)
    summary = FitSummary(total, penalty)
    if settings.options.optimizer_name != AUTO:
        result = _by_name(prepared, x, settings)
    else:
        result, method = _by_newton(prepared, x, settings)
        if result.success and method.summary is not None:
            used = None if isinstance(prepared.used, slice) else prepared.used
            curvature = method.summary if used is None else diagonal_of(method.summary)
            centres = prepared.problem.centres
            summary = FitSummary(total, penalty, method.point.loss, curvature, centres, used)
    return Fit(prepared.model(result.x), result, total, summary)


def _warm_start(
    prepared: Prepared, start: LinearModel, mean: np.ndarray, settings: Settings
) -> np.ndarray:
    """Newton's method does not start from a model that is worse than a constant."""
    problem, x = prepared.problem, prepared.variables(start)
    if settings.options.optimizer_name != AUTO or settings.limits.iterations == 0:
        return x
    constant = _constant(problem, mean)
    return x if problem.evaluate(x).value <= problem.evaluate(constant).value else constant


def _constant(problem: Problem, mean: np.ndarray) -> np.ndarray:
    x = np.zeros(problem.size)
    if problem.intercept:
        x[problem.penalised :] = problem.loss.score_for(mean)
    return x


def _cold_start(problem: Problem, mean: np.ndarray, settings: Settings) -> np.ndarray:
    if settings.limits.iterations == 0:
        return np.zeros(problem.size)
    x = _constant(problem, mean)
    if settings.options.optimizer_name == AUTO and row_space.suits(problem):
        return row_space.start_in_row_space(
            problem, x, lambda small, start: solve(newton(small, start, settings.gap)).x
        )
    return x


def _by_newton(prepared: Prepared, x: np.ndarray, settings: Settings) -> tuple[Result, Newton]:
    problem, centres = prepared.problem, prepared.centres
    # The format of checkpoints takes off the plain centres alone.
    stored = centres.values * centres.is_plain if centres else None
    with _resumed(problem, x, settings, problem.centres, stored) as (x, callback):
        method = newton(problem, x, settings.gap)
        return solve(method, settings.limits, callback, settings.progress), method


def _by_name(prepared: Prepared, x: np.ndarray, settings: Settings) -> Result:
    """The solver gets the columns as they are, so that its steps are those of its formula."""
    problem, options = prepared.problem, settings.options
    outputs, centres = problem.outputs, problem.centres
    objective = LinearObjective(problem.dataset, problem.loss, outputs, _mean_penalty(problem))

    def newton_at(x: np.ndarray) -> Newton:
        return newton(problem, recentred(x, outputs, None, centres), settings.gap)

    x = recentred(x, outputs, centres, None)
    with (
        _resumed(problem, x, settings, None, None) as (x, callback),
        new_optimizer(options).as_method(objective, x, options, settings.gap / 100) as solver,
    ):
        judged = Judged(solver, newton_at, settings.gap)
        result = run(judged, settings.limits, np.copy, callback, settings.progress)
    judged.conclude(result)
    result.x = recentred(result.x, outputs, None, centres)
    return result


def _mean_penalty(problem: Problem) -> Penalty:
    penalty, total = problem.penalty, problem.dataset.total_weight
    return Penalty(penalty.l1 / total, penalty.l2 / total, problem.size - problem.penalised)


@contextlib.contextmanager
def _resumed(
    problem: Problem,
    x: np.ndarray,
    settings: Settings,
    centres: np.ndarray | None,
    stored_centres: np.ndarray | None,
) -> Iterator[tuple[np.ndarray, Callback | None]]:
    """The start, from the checkpoint if there is one, and a callback that saves progress there."""
    if settings.checkpoint is None:
        yield x, None
        return
    data, outputs = problem.dataset, problem.outputs
    name = repr((problem.loss, _mean_penalty(problem), data.rows, data.width, problem.size))
    with ProgressFile(settings.checkpoint, name) as file:
        if file.stored is not None:
            x = recentred(file.stored.reshape(x.shape), outputs, stored_centres, centres)
        yield x, lambda state: file.save(recentred(state.x, outputs, centres, stored_centres))
