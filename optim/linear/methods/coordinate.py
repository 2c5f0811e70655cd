"""Coordinate descent on a quadratic with an L1 term, from a copy of the data's columns."""

import numpy as np

from optim.runtime import threads, work
from optim.runtime.arrays import NOTHING
from optim_kernels.core.vectors import dot
from optim_kernels.linear import coordinate
from optim_kernels.linear.columns import Columns

from ..curvature import Curvature
from .l1_models import Lasso, Minimum

_ENTRY_NANOSECONDS = 0.4  # in a product with the Hessian
_RARE_SHARE = 0.2  # of all entries, in the rarest features
_REMEMBERED_SWEEPS = 4  # for extrapolation; each costs a copy of the scores
_SMALL_GAIN = 0.3  # of the decrease so far, from as many sweeps again


class ColumnHessian:
    """The Hessian of the `chosen` variables: that of their `columns`, plus a `ridge`."""

    def __init__(
        self, columns: Columns, chosen: np.ndarray, rows: Curvature, ridge: np.ndarray
    ) -> None:
        h, own = rows.by_output()
        share = 1 / np.maximum(h.sum(axis=0), np.finfo(float).tiny) if len(h) > 1 else NOTHING
        self._metric = np.concatenate([ridge, h.ravel(), -1 / share])
        self._model = coordinate.ColumnModel(columns, chosen, h, own, share, self._metric)
        features = chosen // len(h)
        self._entries = columns.stops[features] - columns.starts[features]
        ends = np.cumsum(self._entries)
        parts = work.threads_for(_ENTRY_NANOSECONDS * ends[-1], each_costs=len(self._metric))
        self._cuts, self._team = np.array([0, len(ends)]), 0
        if parts > 1:
            firsts = ends.searchsorted(np.arange(parts) * (ends[-1] / parts))
            self._cuts, self._team = np.append(firsts, len(ends)), threads.team()
        self._states, self.diagonal = np.empty((parts, len(self._metric))), np.empty(len(chosen))
        coordinate.column_curvatures(self._model, self._cuts, self.diagonal, self._team)

    def times(self, v: np.ndarray) -> np.ndarray:
        product = np.empty(len(v))
        coordinate.hessian_times(self._model, self._cuts, v, self._states, product, self._team)
        return product

    def descend(self, lasso: Lasso, effort: float, budget: float) -> tuple[Minimum, int]:
        """Each sweep ends with a jump to the best mix of the last few. Also returns the sweeps."""
        rows, terms = self._model, coordinate.Terms(lasso.slopes, self.diagonal, lasso.l1)
        x, order = lasso.start.copy(), _sweep_order(self._entries)
        state, direction = np.zeros((2, len(self._metric)))
        basis = np.zeros((_REMEMBERED_SWEEPS, len(state)))
        decrease, sweeps = 0.0, 0
        while True:
            newest, sweeps = sweeps % len(basis), sweeps + 1
            basis[newest] = state
            coordinate.descend_columns(rows, terms, order, x, state)
            coordinate.extrapolate(rows, terms, x, state, basis[:sweeps], newest, direction)
            speeds = direction[: len(x)]
            is_stopping = (
                (x * speeds <= 0)
                & (abs(x) < coordinate.LONGEST_JUMP * abs(speeds))
                & (lasso.l1 > 0)
            )
            (stopping,) = is_stopping.nonzero()
            arrivals = np.argsort(-x[stopping] / speeds[stopping])
            coordinate.search_path(rows, terms, x, state, direction, stopping[arrivals])
            quadratic = coordinate.curvature_between(self._metric, state, state) / 2
            before = decrease
            decrease = -dot(x - lasso.start, lasso.slopes) - quadratic - lasso.l1_change(x)
            is_gaining = effort * sweeps * (decrease - before) > _SMALL_GAIN * decrease
            if sweeps >= budget or not is_gaining:
                return Minimum(x, decrease), sweeps


def _sweep_order(entries: np.ndarray) -> np.ndarray:
    """Rare features cost little and settle slowly, so a sweep visits them more often."""
    random, rising = np.random.default_rng(0), np.argsort(entries)
    rare = rising[: np.cumsum(entries[rising]).searchsorted(_RARE_SHARE * entries.sum())]
    visits = [rising, rare, rare] if len(rare) > len(rising) / 2 else [rising]
    return np.concatenate([random.permutation(some) for some in visits])
