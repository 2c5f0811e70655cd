"""The rows that a stream holds, and how it lets some go."""

from typing import NamedTuple

import numpy as np
import scipy.sparse

from optim.data.dataset import Dataset
from optim.data.labels import labels_of

from ..losses import log_softmax
from ..quadratic import Quadratic
from .layout import Layout, expand, squared_scores

_FLAT = 0.02  # the curvature at a probability, or a mean count, of 1 in 50
_SUMMED_WORTH = 0.3  # of keeping a row that the quadratic could take, beside one that it could not
_MEAN_ROWS = 1024  # give a mean to a thirtieth of the spread
_TRIMMED = 0.05  # from each end, so that codes for missing values are left out
_TINY = np.finfo(np.float64).tiny


class Rows(NamedTuple):
    """Weighted rows, in arrays that are not the user's."""

    X: np.ndarray | scipy.sparse.csr_array
    y: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, part: Dataset) -> "Rows":
        """A view, until it is stacked or picked from."""
        weights = part.sample_weight if len(part.sample_weight) else np.ones(part.rows)
        return cls(part.X, labels_of(part), weights)

    def dataset(self) -> Dataset:
        return Dataset(self.X, self.y, self.weights)

    def with_weights(self, weights: np.ndarray) -> "Rows":
        """A copy, without the rows whose new weight is zero."""
        rows = np.flatnonzero(weights)
        return Rows(self.X[rows], self.y[rows], weights[rows])


def stack(*pieces: Rows | None) -> Rows:
    matrices, labels, weights = zip(*(piece for piece in pieces if piece is not None), strict=True)
    if any(map(scipy.sparse.issparse, matrices)):
        blocks = [X if scipy.sparse.issparse(X) else scipy.sparse.csr_array(X) for X in matrices]
        X = scipy.sparse.vstack(blocks, format="csr")
    else:
        X = np.concatenate(matrices)
    return Rows(X, np.concatenate(labels), np.concatenate(weights))


def trimmed_means(part: Dataset) -> np.ndarray:
    """Of dense columns, roughly, and in values that their dtype can hold."""
    ranked = np.sort(part.X[:: max(part.rows // _MEAN_ROWS, 1)], axis=0)
    cut = int(_TRIMMED * len(ranked))
    means = ranked[cut : len(ranked) - cut].mean(axis=0, dtype=np.float64)
    return means.astype(ranked.dtype).astype(np.float64)


class _Terms(NamedTuple):
    """The unweighted loss of each row, at the present point."""

    slope: np.ndarray  # its size
    curvature: np.ndarray  # summed over the outputs
    extra: np.ndarray  # for each output, what more its quadratic needs to stay above zero


def _class_terms(scores: np.ndarray, y: np.ndarray) -> _Terms:
    logs = log_softmax(scores)
    own = np.arange(len(y)), y.astype(np.intp)
    shares, losses = np.exp(logs), -logs[own]
    right, wrong = shares[own], -np.expm1(-losses)
    curvature = (shares * (1 - shares)).sum(axis=1) / 2
    # With the slopes s, the quadratic's least value is 0 once `need` times s s' is added.
    need = np.zeros(len(y))
    missed = right < 0.5
    need[missed] = np.maximum(0.5 / losses[missed] - right[missed] / wrong[missed], 0)
    if scores.ndim == 1:
        return _Terms(wrong, curvature, (need * wrong**2)[:, None])
    shares[own] = wrong  # now |s|, and the diagonal |s| * sum |s| is at least s s'
    return _Terms(wrong, curvature, shares * (2 * need * wrong)[:, None])


def _regression_terms(scores: np.ndarray, y: np.ndarray, layout: Layout) -> _Terms:
    # With a weight for each row, the sums' entries are the rows' own derivatives.
    apart = Dataset(scipy.sparse.eye_array(len(y), format="csr"), y)
    own = expand(apart, Layout(layout.loss, 1, False, None, False), scores)
    # The secant's curvature puts the quadratic's minimum where the loss has its own.
    reach = scores - layout.loss.score_for(y.astype(np.float64))
    secant = np.divide(own.gradient, reach, out=np.zeros(len(y)), where=reach != 0)
    return _Terms(abs(own.gradient), own.curvature, np.maximum(secant - own.curvature, 0)[:, None])


def _terms(rows: Rows, scores: np.ndarray, layout: Layout) -> _Terms:
    if layout.loss.classifies:
        return _class_terms(scores, rows.y)
    return _regression_terms(scores, rows.y, layout)


def _summary(rows: Rows, extra: np.ndarray, layout: Layout, point: np.ndarray) -> Quadratic:
    dataset = rows.dataset()
    quadratic = expand(dataset, layout, point)
    for output in np.flatnonzero(extra.any(axis=0)):
        own = (slice(output, None, layout.outputs),) * quadratic.curvature.ndim
        needy = rows.with_weights(rows.weights * extra[:, output])
        if len(needy.y):
            quadratic.curvature[own] += squared_scores(needy.dataset(), layout)
    return quadratic


def summarise(rows: Rows, layout: Layout, point: np.ndarray) -> Quadratic:
    """The rows' Taylor expansion, with more curvature where a row's would reach below zero."""
    scores = layout.model_at(point).scores(rows.dataset())
    return _summary(rows, _terms(rows, scores, layout).extra, layout, point)


def _chances(importance: np.ndarray, count: int) -> np.ndarray:
    """Probabilities in proportion to `importance`, but at most 1, that add up to `count`."""
    ranked = np.sort(importance[importance > 0])
    if len(ranked) <= count:
        return (importance > 0).astype(np.float64)
    # Entry i is the threshold if the i most important rows are certain; the right one is least.
    rest = np.cumsum(ranked)[::-1][:count]
    return np.minimum(importance / np.min(rest / np.arange(count, 0, -1)), 1.0)


def _leverage(X: np.ndarray | scipy.sparse.csr_array) -> np.ndarray:
    """Each row's share of the columns' scatter, summed over the columns and scaled to mean 1."""
    rows, width = X.shape
    if isinstance(X, np.ndarray):
        squares = np.square(X - X.mean(axis=0, dtype=np.float64))
        leverage = (squares / (squares.sum(axis=0) + _TINY)).sum(axis=1)
    else:
        values, columns = X.data[: X.indptr[-1]], X.indices[: X.indptr[-1]]
        means = np.bincount(columns, values, width) / rows
        squares = np.square(values - means[columns])
        zeros = rows - np.bincount(columns, minlength=width)
        scatter = np.bincount(columns, squares, width) + zeros * means**2 + _TINY
        owners = np.repeat(np.arange(rows), np.diff(X.indptr))
        leverage = np.bincount(owners, squares / scatter[columns], rows)
    return leverage / (leverage.mean() + _TINY)


def _draw(chances: np.ndarray, order: np.ndarray, seed: int) -> np.ndarray:
    """Systematic sampling, which gives every stretch of `order` its due number of rows."""
    marks = np.floor(np.cumsum(chances[order]) + np.random.default_rng(seed).random())
    drawn = np.empty(len(order), bool)
    drawn[order] = np.diff(marks, prepend=0) > 0
    return drawn | (chances == 1)


def thin(
    part: Dataset, layout: Layout, point: np.ndarray, count: int, drift: float, seed: int
) -> tuple[Rows, Quadratic]:
    """About `count` of the rows, and a quadratic for the others.

    A row that goes passes a share of its weight on to those that stay, and the rest enters the
    quadratic, so each row keeps its weight in expectation. The share is large where a quadratic
    would mislead: where the loss is flat for now, and while the labels `drift`.
    """
    rows, scores = Rows.of(part), layout.model_at(point).scores(part)
    terms = _terms(rows, scores, layout)
    flatness = np.exp(-terms.curvature / _FLAT) if layout.loss.saturates else np.zeros(part.rows)
    passed_on = np.maximum(flatness, drift)

    # Each class gets the same room, first for the rows that have the largest slopes or lie far out.
    strata = rows.y.astype(np.intp) if layout.loss.classifies else np.zeros(part.rows, np.intp)
    slopes = np.bincount(strata, rows.weights * terms.slope)
    usual_slope = slopes / (np.bincount(strata, rows.weights) + _TINY) + _TINY
    importance = rows.weights * (1 + terms.slope / usual_slope[strata] + _leverage(rows.X))
    importance *= _SUMMED_WORTH + passed_on
    chances = _chances(importance / (np.bincount(strata, importance) + _TINY)[strata], count)
    own_scores = scores if scores.ndim == 1 else scores[np.arange(part.rows), strata]
    stays = _draw(chances, np.lexsort((own_scores, rows.y)), seed)

    weights = np.zeros(part.rows)
    weights[stays] = rows.weights[stays] * (1 + passed_on[stays] * (1 / chances[stays] - 1))
    gone = rows._replace(weights=np.where(stays, 0.0, rows.weights * (1 - passed_on)))
    return rows.with_weights(weights), _summary(gone, terms.extra, layout, point)
