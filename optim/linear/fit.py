"""Fitting a linear model: the start, the choice of method, and the run."""

import contextlib
import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from optim.io.progress_file import ProgressFile
from optim.solve.dataset import Dataset
from optim.solve.lbfgs import QuasiNewton
from optim.solve.loop import Callback, Limits, run
from optim.solve.objective import Penalty
from optim.solve.options import OptimizerOptions
from optim.solve.result import Result
from optim.strategies.registry import new_optimizer

from . import columns, costs, labels
from .losses import Logistic, Loss, Softmax
from .methods.newton import Newton
from .methods.preconditioners import factorised
from .methods.proximal import WithColumns, WithHessian
from .model import LinearModel, require_room
from .objective import LinearObjective, Past

AUTO = "auto"
_NEWTON_ITERATIONS = 1000  # far beyond any fit that is getting somewhere


@dataclass
class Settings:
    """The objective is the weighted sum of the losses, plus `l1 * |w| + l2 * smooth(w)`."""

    l1: float = 0.0
    l2: float = 1.0
    intercept: bool = True
    gap: float = 1e-6  # relative, to the minimum
    options: OptimizerOptions = field(default_factory=lambda: OptimizerOptions(AUTO))
    smooth: str = "ridge"
    checkpoint: Any = None
    callback: Callback | None = None
    progress: bool = False
    streaming: bool = False  # more rows will follow


class Fit(NamedTuple):
    model: LinearModel
    result: Result
    total_weight: float  # the objective is this times `result.fun`
    past: Past | None


def fit_classifier(
    dataset: Dataset,
    settings: Settings,
    class_weight: Any = None,
    start: LinearModel | None = None,
    past: Past | None = None,
    classes: np.ndarray | None = None,
) -> Fit:
    """Logistic regression. A stream gives all its `classes`, and the `past` of its last fit."""
    present, totals = labels.find_classes(dataset)
    if classes is None:
        classes = present
    else:
        for label in present[~np.isin(present, classes)][:1].tolist():
            raise ValueError(f"y has the label {label!r}, which is not among the classes {classes}")
        totals = np.bincount(classes.searchsorted(present), totals, len(classes))
    factors = labels.class_factors(class_weight, classes, totals)
    totals = totals if factors is None else totals * factors
    _require_weight(totals.sum())
    if len(classes) < 2 or (np.count_nonzero(totals) < 2 and not settings.streaming):
        only = classes[totals > 0].tolist()[0]
        raise ValueError(
            f"training needs two classes or more, but the data has one class only: {only!r}"
        )
    shares = totals / totals.sum()
    loss, mean = (Logistic(), shares[1:]) if len(classes) == 2 else (Softmax(), shares)
    if start is not None and not np.array_equal(start.classes, classes):  # type: ignore[arg-type]
        start = None
    fit = _fit(dataset.map(labels.encoded, classes, factors), loss, mean, settings, start, past)
    fit.model.classes = classes
    return fit


def fit_regressor(
    dataset: Dataset,
    loss: Loss,
    settings: Settings,
    start: LinearModel | None = None,
    past: Past | None = None,
) -> Fit:
    _require_weight(dataset.total_weight)
    return _fit(dataset, loss, np.array([labels.mean_label(dataset)]), settings, start, past)


def _require_weight(total: float) -> None:
    if not total > 0:
        raise ValueError("every sample weight is zero")


def _fit(
    dataset: Dataset,
    loss: Loss,
    mean: np.ndarray,
    settings: Settings,
    start: LinearModel | None,
    past: Past | None,
) -> Fit:
    """`mean` is the mean label, or each output's share of the rows."""
    outputs, width, total = len(mean), dataset.width, dataset.total_weight
    if not width:
        raise ValueError("the data has no features")
    require_room(outputs, width)
    kept: Any = slice(None)
    offsets = None
    if not settings.streaming:
        dataset, kept = columns.used_columns(dataset)
    if past is not None:
        offsets = past.offsets
    elif settings.intercept and settings.options.optimizer_name == AUTO:
        offsets = columns.far_offsets(dataset)
    if offsets is not None:
        dataset = dataset.map(columns.shifted, offsets)
    free = outputs * settings.intercept
    penalty = Penalty(settings.l1 / total, settings.l2 / total, free, settings.smooth)
    objective = LinearObjective(dataset, loss, outputs, penalty, past)

    x = np.zeros((dataset.width + settings.intercept, outputs))
    weights, intercepts = x[: dataset.width], x[dataset.width :]
    if start is not None and start.coef.shape == (outputs, width):
        weights[:] = start.coef.T[kept]
        intercepts[:] = start.intercept + (0 if offsets is None else offsets @ weights)
    else:
        intercepts[:] = loss.score_for(mean)
        _start_in_row_space(objective, settings, x)
    result = _solve(objective, x.reshape(-1), settings)

    x[:] = result.x.reshape(x.shape)
    coef = np.zeros((outputs, width))
    coef[:, kept] = weights.T
    intercept = intercepts[0].copy() if settings.intercept else np.zeros(outputs)
    intercept -= 0 if offsets is None else offsets @ weights
    intercept -= intercept.mean() * (outputs > 1)
    resumable = result.status not in ("diverged", "nonfinite") and isinstance(kept, slice)
    past = objective.as_past(result.x, settings.streaming, offsets) if resumable else None
    return Fit(LinearModel(loss, coef, intercept), result, total, past)


def _solve(objective: LinearObjective, x: np.ndarray, settings: Settings) -> Result:
    options, callback = settings.options, settings.callback
    limits = Limits.of(options)
    with contextlib.ExitStack() as stack:
        if settings.checkpoint is not None:
            data = objective.dataset
            problem = repr((objective.loss, objective.penalty, data.rows, data.width, len(x)))
            file = stack.enter_context(ProgressFile(settings.checkpoint, problem, x))
            callback = file.saving(callback)
        if options.optimizer_name == AUTO:
            method = _choose_method(objective, x, settings.gap)
            if limits.iterations == math.inf and not isinstance(method, QuasiNewton):
                limits = limits._replace(iterations=_NEWTON_ITERATIONS)
        else:
            solver = new_optimizer(options)
            method = stack.enter_context(
                solver.as_method(objective, x, options, settings.gap / 100)
            )
        return run(method, limits, np.copy, callback, settings.progress)


def _choose_method(objective: LinearObjective, x: np.ndarray, gap: float) -> Any:
    if not objective.penalty.l1:
        return Newton(objective, x, gap)
    shape, hessian = objective.shape, costs.hessian(objective.shape)
    if shape.is_distributed:
        # Columns cannot be swept one at a time across machines.
        return (
            WithHessian(objective, x, gap)
            if hessian < math.inf
            else QuasiNewton(objective, x, gap / 100)
        )
    few = len(x) <= 150 or (
        len(x) <= 1000 and shape.rows > 5 * len(x) and hessian < 100 * costs.product(shape)
    )
    return (WithHessian if few or objective.needs_hessian else WithColumns)(objective, x, gap)


def _start_in_row_space(objective: LinearObjective, settings: Settings, x: np.ndarray) -> None:
    """Under a ridge the weights are a mix of the rows, so a few wide rows are a small problem.

    Its solution is only a start: squaring the data costs digits, which the real fit restores.
    """
    data, penalty = objective.dataset, objective.penalty
    ridge = penalty.l2 and not penalty.l1 and penalty.smooth == "ridge" and objective.past is None
    cheap = data.rows * data.width <= max(4 * data.entries, 1 << 18)
    wide = cheap and data.rows <= min(500, data.width // 4)
    if not (ridge and wide) or data.is_distributed or settings.options.optimizer_name != AUTO:
        return
    step = max((1 << 19) // data.rows, 1)
    spans = [slice(low, low + step) for low in range(0, data.width, step)]

    def block(span: slice) -> np.ndarray:
        part = data.X if len(spans) == 1 else data.X[:, span]
        return np.asarray(part.toarray() if data.is_sparse else part, np.float64)

    factor, scale = factorised(sum((rows @ rows.T for rows in map(block, spans)), np.zeros(())))
    features = factor.T / scale[:, None]
    small = LinearObjective(
        columns.with_matrix(data, features.copy()), objective.loss, objective.outputs, penalty
    )
    start = np.vstack([np.zeros((data.rows, objective.outputs)), x[data.width :]])
    quiet = dataclasses.replace(settings, checkpoint=None, callback=None, progress=False)
    solved = _solve(small, start.reshape(-1), quiet).x.reshape(start.shape)
    x[: data.width] = data.X.T @ np.linalg.solve(features.T, solved[: data.rows])
    x[data.width :] = solved[data.rows :]
