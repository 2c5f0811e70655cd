"""Minimising the quadratic model of a proximal Newton step, with its L1 term.

Both ways return the new weights and the model's decrease. A decrease below `enough` ends the fit.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from optim.solve.objective import NOTHING
from optim_kernels import active_set, coordinate
from optim_kernels.columns import spread
from optim_kernels.vectors import dot

from .preconditioners import factorised

_REMEMBERED_SWEEPS = 4


class Model(NamedTuple):
    """All of the model but the rows' curvature."""

    start: np.ndarray
    slopes: np.ndarray
    ridge: np.ndarray
    l1: np.ndarray

    def l1_change(self, x: np.ndarray) -> float:
        return dot(self.l1, abs(x) - abs(self.start))


def by_hessian(H: np.ndarray, model: Model, enough: float) -> tuple[np.ndarray, float]:
    """Coordinate descent finds the signs, and a factorisation the values."""
    # Dependent columns give a flat direction, which needs a little curvature.
    H.flat[:: len(H) + 1] = H.diagonal() * (1 + 1e-12) + model.ridge
    x, slopes, l1, decrease = model.start.copy(), model.slopes.copy(), model.l1, 0.0
    for _ in range(100):
        active_set.descend_matrix(H, slopes, x, l1, 20)
        (free,) = ((x != 0) | (l1 == 0)).nonzero()
        if len(free):
            rows = H[free]
            factor, scale = factorised(rows[:, free])
            values = x[free] / scale
            scaled = slopes[free] * scale, l1[free] * scale
            active_set.descend_support(factor, values, *scaled, np.empty(len(free)))
            values *= scale
            slopes += np.einsum("i,ij", values - x[free], rows)
            x[free] = values
        before = decrease
        decrease = -dot(x - model.start, slopes + model.slopes) / 2 - model.l1_change(x)
        violated = ((abs(slopes) > l1) & (x == 0)).any()
        if not violated or decrease - before <= 1e-3 * max(decrease, enough):
            break
    return x, decrease


def _shares(h: np.ndarray) -> np.ndarray:
    return 1 / np.maximum(h.sum(axis=0), 1e-300) if len(h) > 1 else NOTHING


def hessian_of_columns(
    columns: tuple[np.ndarray, ...], chosen: np.ndarray, h: np.ndarray
) -> np.ndarray:
    features, outputs = np.divmod(chosen, len(h))
    block = np.zeros((len(chosen), h.shape[1]))
    spread(columns, features, block)
    roots = np.sqrt(h)
    if len(h) == 1:
        block *= roots
        return block @ block.T
    own, shared = block * roots[outputs], block * (h * np.sqrt(_shares(h)))[outputs]
    return (own @ own.T) * (outputs == outputs[:, None]) * (1 + 1e-14) - shared @ shared.T


def by_columns(
    columns: tuple[np.ndarray, ...],
    chosen: np.ndarray,
    h: np.ndarray,
    model: Model,
    is_settled: Callable[[list[float]], bool],
) -> tuple[np.ndarray, float]:
    """Each sweep ends with a jump to the best mix of the last few, as in a Krylov method."""
    share, x, curvatures = _shares(h), model.start.copy(), np.empty(len(chosen))
    metric = np.concatenate([model.ridge, h.ravel(), -1 / share])
    rows, terms = (columns, chosen, h, share, metric), (model.slopes, curvatures, model.l1)
    coordinate.column_curvatures(rows, curvatures)
    state, direction = np.zeros((2, len(metric)))
    basis, decreases = np.zeros((_REMEMBERED_SWEEPS, len(metric))), [0.0]
    order = _sweep_order(columns[1][chosen // len(h)] - columns[0][chosen // len(h)])
    while len(decreases) == 1 or not is_settled(decreases):
        sweep = len(decreases)
        newest = (sweep - 1) % len(basis)
        basis[newest] = state
        coordinate.descend_columns(rows, terms, order, x, state)
        coordinate.aim(rows, terms, x, state, basis[:sweep], newest, direction)
        speeds = direction[: len(x)]
        (stopping,) = ((x * speeds <= 0) & (abs(x) < 2 * abs(speeds)) & (model.l1 > 0)).nonzero()
        arrivals = np.argsort(-x[stopping] / speeds[stopping])
        coordinate.walk(rows, terms, x, state, direction, stopping[arrivals])
        quadratic = coordinate.curvature_between(metric, state, state) / 2
        decreases.append(-dot(x - model.start, model.slopes) - quadratic - model.l1_change(x))
    return x, decreases[-1]


def has_settled(decreases: list[float], enough: float, rigour: float) -> bool:
    """Whether as many sweeps again would add little, at the pace of the last ones."""
    sweeps, total = len(decreases) - 1, decreases[-1]
    if total > 100 * enough:
        return rigour * sweeps * (total - decreases[-2]) <= 0.3 * total
    more = rigour * sweeps * (total - decreases[max(sweeps - 2, 0)])
    if total > enough:
        return more <= 0.2 * total
    # This step ends the fit, and a slow direction takes some sweeps to show.
    return more <= 0.1 * total * (sweeps >= 8) + 0.1 * enough * min(sweeps / 20, 1) ** 3


def _sweep_order(entries: np.ndarray) -> np.ndarray:
    """Rare features cost little and settle slowly, so a sweep visits them more often."""
    random, rising = np.random.default_rng(0), np.argsort(entries)
    rare = rising[: np.cumsum(entries[rising]).searchsorted(entries.sum() / 5)]
    visits = [rising] + [rare, rare] * (len(rare) > len(rising) / 2)
    return np.concatenate([random.permutation(some) for some in visits])
