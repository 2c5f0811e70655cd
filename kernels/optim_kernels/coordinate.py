"""Coordinate descent on a quadratic model with an L1 term."""

from typing import Any

from numba.types import float64, uint64

from .jit import SUMS, helper, kernel
from .penalties import soft_threshold
from .rows import entry, span


@helper(forceinline=True)
def _best_value(value: float, slope: float, curvature: float, l1: float) -> float:
    if not curvature > 0:
        return 0.0 if abs(slope) < l1 else value
    return soft_threshold(value - slope / curvature, l1 / curvature)


@kernel(**SUMS)
def descend_matrix(H: Any, slopes: Any, x: Any, l1: Any, sweeps: int) -> None:
    """Sweep with the Hessian at hand until the signs settle, keeping `slopes` true to `x`."""
    for _ in range(sweeps):
        switched = False
        for j in range(len(x)):
            new = _best_value(x[j], slopes[j], H[j, j], l1[j])
            if new != x[j]:
                switched |= l1[j] > 0 and not new * x[j] > 0
                change, row, x[j] = new - x[j], H[j], new
                for k in range(len(row)):
                    slopes[k] += change * row[k]
        if not switched:
            break


@kernel
def count_columns(X: Any, rows: int, counts: Any) -> None:
    for i in range(rows):
        for k in range(*span(X, i)):
            j, value = entry(X, i, k)
            counts[j] += value != 0


@kernel
def copy_columns(
    X: Any, rows: int, cursors: Any, advance: Any, out_rows: Any, out_values: Any
) -> None:
    """Transpose the columns that `advance`. The others write to one spare place, branch-free."""
    for i in range(rows):
        for k in range(*span(X, i)):
            j, value = entry(X, i, k)
            if value != 0:
                at = uint64(cursors[j])
                out_rows[at], out_values[at] = i, value
                cursors[j] += advance[j]


# The kernels below work on copied columns, (starts, stops, rows, values), with the intercept's
# column of ones among them. `h[k]` is the rows' curvature for output k, and `u[k]` the change of
# their scores. With several outputs, `mean` is the change averaged over a row's probabilities, and
# `share` is 1 over the sum of its h.


@helper(forceinline=True, **SUMS)
def _model_slope(columns: Any, j: int, h: Any, u: Any, mean: Any) -> float:
    starts, stops, rows, values = columns
    total = 0.0
    if len(mean):
        for at in range(uint64(starts[j]), uint64(stops[j])):
            total += values[at] * h[rows[at]] * (u[rows[at]] - mean[rows[at]])
    else:
        for at in range(uint64(starts[j]), uint64(stops[j])):
            total += values[at] * h[rows[at]] * u[rows[at]]
    return total


@helper(forceinline=True, **SUMS)
def _shift(columns: Any, j: int, change: float, h: Any, u: Any, mean: Any, share: Any) -> None:
    starts, stops, rows, values = columns
    for at in range(uint64(starts[j]), uint64(stops[j])):
        u[rows[at]] += change * values[at]
    if len(mean):
        for at in range(uint64(starts[j]), uint64(stops[j])):
            mean[rows[at]] += change * values[at] * h[rows[at]] * share[rows[at]]


@kernel(**SUMS)
def column_curvatures(columns: Any, chosen: Any, h: Any, share: Any, out: Any) -> None:
    starts, stops, rows, values = columns
    for c in range(len(chosen)):
        j, own, total = chosen[c] // len(h), h[chosen[c] % len(h)], 0.0
        for at in range(uint64(starts[j]), uint64(stops[j])):
            curvature = own[rows[at]]
            if len(share):
                curvature *= max(1 - curvature * share[rows[at]], 0.0)
            total += float64(values[at]) ** 2 * curvature
        out[c] = total


@kernel(**SUMS)
def descend_columns(columns: Any, chosen: Any, order: Any, model: Any, x: Any, rows: Any) -> None:
    """One sweep over the coordinates `chosen[order]`."""
    start, slopes, curvatures, ridge, l1 = model
    h, u, mean, share = rows
    for c in order:
        j, k = chosen[c] // len(h), chosen[c] % len(h)
        slope = (
            slopes[c] + ridge[c] * (x[c] - start[c]) + _model_slope(columns, j, h[k], u[k], mean)
        )
        new = _best_value(x[c], slope, curvatures[c] + ridge[c], l1[c])
        if new != x[c]:
            _shift(columns, j, new - x[c], h[k], u[k], mean, share)
            x[c] = new


@kernel(**SUMS)
def keep_signs(columns: Any, chosen: Any, l1: Any, old: Any, x: Any, rows: Any) -> None:
    """Put to zero each penalised weight whose sign is not that in `old`."""
    h, u, mean, share = rows
    for c in range(len(x)):
        if l1[c] > 0 and x[c] != 0 and not x[c] * old[c] > 0:
            j, k = chosen[c] // len(h), chosen[c] % len(h)
            _shift(columns, j, -x[c], h[k], u[k], mean, share)
            x[c] = 0.0
