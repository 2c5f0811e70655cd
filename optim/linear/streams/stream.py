"""Fitting a stream of batches in bounded memory.

The rows so far are stood for by a weighted sample of real rows, which is right everywhere but
noisy, plus a quadratic, which is exact but only near where it was taken. Each call minimises the
two with the new batch and the penalty. `rows.thin` shares the rows out between them.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from optim.data.dataset import Dataset
from optim.solve.result import Result

from ..centres import find_centres
from ..losses import Loss, Squared
from ..model import LinearModel
from ..penalty import ElasticNet
from ..problem import Problem
from ..quadratic import Quadratic
from ..room import require_room
from ..settings import Settings
from ..solving import newton, solve
from .labels import LabelHistory
from .layout import Layout, expand, squared_scores
from .rows import Rows, stack, summarise, thin, trimmed_means

_WHOLE_SIDE = 512  # with more weights, a quadratic has only the diagonal of its Hessian
_MOST_ROWS = 4096  # enough to stand alone for a sorted stream, and refitted in milliseconds
_MOST_ENTRIES = 1 << 21  # in the sample, which is then about 20 MB
_LEAST_ROWS = 256  # however long they are
_STAYING = 0.75  # of a full sample, so that it is not thinned again at once
_MOST_PENDING = 128  # rows between two fits of the sample
_SURPRISE = 1 / 32  # of the loss so far: new rows that cost less cannot move the model far
_PRIOR_ROWS = 0.01  # holds the scores to about 10, and is outweighed by any one row


class _Shortcut(NamedTuple):
    """Lets a few rows be fitted without a pass over the sample."""

    rest: Quadratic  # for everything but the pending rows, the sample included
    pending: Rows | None  # that came since the sample was last fitted
    allowance: float  # the loss that further rows may bring


@dataclass(frozen=True)
class Stream:
    """What is known of the rows so far. A call makes a new one, and changes no old one."""

    rows: int
    weight: float
    labels: LabelHistory
    centres: np.ndarray | None = None  # fixed once there is a summary
    summary: Quadratic | None = None
    sample: Rows | None = None
    shortcut: _Shortcut | None = None


class Update(NamedTuple):
    model: LinearModel
    result: Result  # `fun` estimates the objective of all rows so far, over `stream.weight`
    stream: Stream


def advance(
    stream: Stream | None,
    batch: Dataset,
    loss: Loss,
    outputs: int,
    settings: Settings,
    start: LinearModel | None,
) -> Update:
    """Fit one more batch, from the model of the last call. Classes are numbered from 0."""
    require_room(outputs, batch.width)
    size = (batch.width + 1 if settings.intercept else batch.width) * outputs
    stream = stream or Stream(0, 0.0, LabelHistory())
    stream = replace(
        stream,
        rows=stream.rows + batch.rows,
        weight=stream.weight + batch.total_weight,
        labels=stream.labels.with_batch(batch, max(outputs, 2) if loss.classifies else 0),
    )
    earlier = stream.summary if stream.shortcut is None else stream.shortcut.rest
    if earlier is not None and len(earlier.point) != size:
        raise ValueError("fit_intercept has changed; begin the stream with a new estimator")
    layout = Layout(loss, outputs, settings.intercept, stream.centres, size <= _WHOLE_SIDE)
    if start is not None and not batch.is_distributed:
        update = _fit_by_shortcut(stream, batch, layout, settings, layout.point_of(start))
        if update is not None:
            return update
    return _fit_with_sample(stream, batch, layout, settings, start)


def _fit_by_shortcut(
    stream: Stream, batch: Dataset, layout: Layout, settings: Settings, point: np.ndarray
) -> Update | None:
    """Fit with the sample's quadratic in its place, unless the new rows could move it far."""
    if stream.sample is None or batch.rows > _MOST_PENDING // 2:  # no second batch would use it
        return None
    if len(stream.sample.y) < _MOST_PENDING:  # then it saves nothing
        return None
    shortcut = stream.shortcut
    if shortcut is None:
        own = summarise(stream.sample, layout, point)
        rest = own.plus(stream.summary)
        allowance = _SURPRISE * max(own.value, rest.value)
        prior = _prior(stream, stream.sample.dataset(), layout, settings)
        shortcut = _Shortcut(rest.plus(prior), None, allowance)
    allowance = shortcut.allowance - _loss_at(batch, layout, point)
    pending = stack(Rows.of(batch), shortcut.pending)
    if not allowance >= 0 or len(pending.y) > _MOST_PENDING:
        return None
    result = _solve(stream, pending.dataset(), shortcut.rest, layout, point, settings)
    shortcut = _Shortcut(shortcut.rest, pending, allowance)
    return Update(layout.model_at(result.x), result, replace(stream, shortcut=shortcut))


def _fit_with_sample(
    stream: Stream, batch: Dataset, layout: Layout, settings: Settings, start: LinearModel | None
) -> Update:
    held, dataset = stream.sample, batch
    if stream.shortcut is not None:
        held = stack(stream.shortcut.pending, held)
    if held is not None:  # every part of a distributed batch takes them, at a share of their weight
        dataset = batch.map(_joined, held._replace(weights=held.weights / len(batch.gather(len))))
    if stream.summary is None:
        layout = layout._replace(centres=_centres(dataset, layout))
    prior = _prior(stream, dataset, layout, settings)
    quadratic = stream.summary if prior is None else prior.plus(stream.summary)
    point = _starting_point(stream, dataset, quadratic, layout, start)
    result = _solve(stream, dataset, quadratic, layout, point, settings)

    stream = replace(stream, centres=layout.centres, shortcut=None)
    if not dataset.total_weight:
        return Update(layout.model_at(result.x), result, stream)
    # The first thinning, too, needs older labels to compare the newer ones with.
    has_aged = dataset.rows > (_room(dataset) if stream.labels.older.weight else _room(dataset) / 2)
    if batch.is_distributed:  # its rows are thinned where they are, before any travel
        stream, fetched = _thinned(stream, batch, layout, result.x)
        dataset = stack(fetched, held).dataset()
    stream, sample = _thinned(stream, dataset, layout, result.x)
    labels = stream.labels.aged() if has_aged else stream.labels
    stream = replace(stream, sample=sample, labels=labels)
    return Update(layout.model_at(result.x), result, stream)


def _joined(part: Dataset, held: Rows) -> Dataset:
    return stack(Rows.of(part), held).dataset()  # the batch first, so that errors name its rows


def _centres(dataset: Dataset, layout: Layout) -> np.ndarray | None:
    if not layout.intercept:
        return None
    if layout.whole or dataset.is_sparse or dataset.rows <= _room(dataset):
        found = find_centres(dataset)
        return found.values if found else None
    # A diagonal summary is about to begin. It cannot show how uncentred columns move together.
    return dataset.gather(trimmed_means)[0]


def _room(dataset: Dataset) -> int:
    """How many rows like these the sample may have."""
    return min(max(_MOST_ENTRIES * dataset.rows // (dataset.entries + 1), _LEAST_ROWS), _MOST_ROWS)


def _thinned(
    stream: Stream, dataset: Dataset, layout: Layout, point: np.ndarray
) -> tuple[Stream, Rows]:
    """A copy of the rows that there is room for, and the stream with the others in its summary."""
    if dataset.rows <= _room(dataset):
        rows = stack(*dataset.gather(Rows.of))
        return stream, rows.with_weights(rows.weights)
    # The squared loss is its own quadratic, wherever the model goes.
    is_exact = isinstance(layout.loss, Squared) and layout.whole
    drift = 0.0 if is_exact else stream.labels.drift()
    count = max(int(_STAYING * _room(dataset)) // len(dataset.gather(len)), 1)
    samples, summary = [], stream.summary
    for sample, quadratic in dataset.gather(thin, layout, point, count, drift, stream.rows):
        samples.append(sample)
        summary = quadratic.plus(summary)
    return replace(stream, summary=summary), stack(*samples)


def _prior(
    stream: Stream, dataset: Dataset, layout: Layout, settings: Settings
) -> Quadratic | None:
    """A slight cost on the mean squared score, where the objective may have no minimum.

    That is so while a class is missing, or every count is zero, or there is no penalty.
    """
    has_minimum = stream.labels.is_complete and (settings.l1 > 0 or settings.l2 > 0)
    if has_minimum or not layout.loss.saturates or not dataset.total_weight:
        return None
    strength = _PRIOR_ROWS * stream.weight / stream.rows
    curvature = squared_scores(dataset, layout) * (strength / dataset.total_weight)
    each_output = np.eye(layout.outputs) if layout.whole else np.ones(layout.outputs)
    curvature = np.kron(curvature, each_output)
    return Quadratic(np.zeros(len(curvature)), 0.0, np.zeros(len(curvature)), curvature)


def _loss_at(dataset: Dataset, layout: Layout, point: np.ndarray) -> float:
    return expand(dataset, layout._replace(whole=False), point).value


def _starting_point(
    stream: Stream,
    dataset: Dataset,
    quadratic: Quadratic | None,
    layout: Layout,
    start: LinearModel | None,
) -> np.ndarray:
    """The last model, unless a constant does better: a new row's loss may even overflow there."""
    constant = np.zeros((layout.side(dataset.width), layout.outputs))
    if not layout.loss.classifies:
        constant[dataset.width :] = stream.labels.constant_score(layout.loss)
    if start is None:
        return constant.ravel()

    def value(point: np.ndarray) -> float:
        rest = 0.0 if quadratic is None else quadratic.about(point).value
        return _loss_at(dataset, layout, point) + rest

    last = layout.point_of(start)
    return last if value(last) <= value(constant.ravel()) else constant.ravel()


def _solve(
    stream: Stream,
    dataset: Dataset,
    quadratic: Quadratic | None,
    layout: Layout,
    point: np.ndarray,
    settings: Settings,
) -> Result:
    lift = 0.0
    if quadratic is not None:
        lift = quadratic.shortfall()  # a relative gap needs an objective that stays above zero
        quadratic = quadratic._replace(value=quadratic.value + lift)
    penalty = ElasticNet(settings.l1, settings.l2)
    problem = Problem(
        dataset, layout.loss, layout.outputs, penalty, layout.intercept, layout.centres, quadratic
    )
    method = newton(problem, point, settings.gap)
    result = solve(method, settings.limits, progress=settings.progress)
    objective = method.point.value
    if not (math.isfinite(objective) and np.isfinite(result.x).all()):
        raise ValueError(f"this batch cannot be fitted. {result.message}")
    return replace(result, fun=(objective - lift) / (stream.weight or 1.0))
