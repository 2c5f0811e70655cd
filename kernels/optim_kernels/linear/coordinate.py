"""Coordinate descent on a quadratic model with an L1 term, from the data's columns."""

from typing import Any, NamedTuple

from numba.types import float64, uint64

from optim_kernels.core.jit import SUMS, Function, helper, inlined, kernel
from optim_kernels.core.team import shared
from optim_kernels.core.vectors import add_times
from optim_kernels.penalties import soft_threshold

from .columns import column
from .rows import scattered_sum

_INDEPENDENT = 1e-10  # of a step's curvature; less, once the others are taken off, is rounding
LONGEST_JUMP = 2.0  # in steps; weights that could not reach zero in it are not watched


@helper(forceinline=True)
def best_value(value: float, slope: float, curvature: float, l1: float) -> float:
    if not curvature > 0:
        return 0.0 if abs(slope) < l1 else value
    return soft_threshold(value - slope / curvature, l1 / curvature)


class ColumnModel(NamedTuple):
    """The curvature of some weights, from their columns.

    A `state` is a change of those weights, followed by the change of each output's scores, and with
    several outputs by that of their mean under the row's probabilities. The curvature between two
    states is their product weighted by `metric`.
    """

    columns: Any
    chosen: Any  # numbers the weights, feature by feature
    h: Any  # for each output, the rows' curvature
    own: Any  # likewise, the diagonals of the rows' Hessians
    share: Any  # with several outputs, 1 over the sum of a row's h
    metric: Any


class Terms(NamedTuple):
    """For each weight."""

    slopes: Any
    curvatures: Any
    l1: Any


class _Parts(NamedTuple):
    """Of one weight's column and output."""

    rows: Any
    values: Any
    h: Any
    own: Any
    share: Any
    scores: Any
    mean: Any


@inlined
def _parts(model: Any, c: int, state: Any) -> Any:
    chosen, h = model.chosen, model.h
    k, size = chosen[c] % len(h), h.shape[1]
    rows, values = column(model.columns, chosen[c] // len(h))
    scores, mean = state[len(chosen) + k * size :], state[len(chosen) + h.size :]
    return _Parts(rows, values, h[k], model.own[k], model.share, scores, mean)


def _for_each_kind(loop: Function) -> Any:
    """Compile `loop(parts, number, is_dense, has_mean)` four times, with constant flags."""
    loop = helper(loop, forceinline=True, **SUMS)

    def run(model: Any, c: int, state: Any, number: float) -> float:
        parts = _parts(model, c, state)
        is_dense, has_mean = len(parts.rows) == 0, len(parts.share) > 0
        if is_dense:
            return loop(parts, number, True, True) if has_mean else loop(parts, number, True, False)
        return loop(parts, number, False, True) if has_mean else loop(parts, number, False, False)

    return helper(run, variant=loop.__name__, forceinline=True)


@helper(forceinline=True, fastmath={"contract"})
def _slope_term(parts: Any, at: Any, i: Any, has_mean: bool) -> float:
    change = parts.scores[i] - parts.mean[i] if has_mean else parts.scores[i]
    return parts.values[at] * parts.h[i] * change


@scattered_sum
def _sparse_slope(arguments: Any, at: Any) -> float:
    parts, has_mean = arguments
    return _slope_term(parts, at, uint64(parts.rows[at]), has_mean)


@_for_each_kind
def _rows_slope(parts: Any, total: float, is_dense: bool, has_mean: bool) -> float:
    length = uint64(len(parts.values))
    if not is_dense:
        return total + _sparse_slope((parts, has_mean), uint64(0), length)
    for i in range(length):
        total += _slope_term(parts, i, i, has_mean)
    return total


@_for_each_kind
def _rows_shift(parts: Any, change: float, is_dense: bool, has_mean: bool) -> float:
    rows, values, h, _, share, scores, mean = parts
    for at in range(uint64(len(values))):
        i, step = at if is_dense else uint64(rows[at]), change * values[at]
        scores[i] += step
        if has_mean:
            mean[i] += step * h[i] * share[i]
    return change


@_for_each_kind
def _rows_curvature(parts: Any, total: float, is_dense: bool, has_mean: bool) -> float:
    rows, values = parts.rows, parts.values
    for at in range(uint64(len(values))):
        i = at if is_dense else uint64(rows[at])
        value = float64(values[at])
        total += value * value * parts.own[i]
    return total


@helper
def _curvature_times(model: Any, c: int, state: Any) -> float:
    """Entry c of the Hessian times the state's weights."""
    return _rows_slope(model, c, state, model.metric[c] * state[c])


@helper
def _shift(model: Any, c: int, change: float, state: Any) -> None:
    state[c] += _rows_shift(model, c, state, change)


def _curvature_part(part: int, model: Any, cuts: Any, out: Any) -> None:
    metric = model.metric
    for c in range(cuts[part], cuts[part + 1]):
        out[c] = _rows_curvature(model, c, metric, metric[c])


_curvature_parts = shared(_curvature_part)


@kernel
def column_curvatures(model: Any, cuts: Any, out: Any, team: int) -> None:
    _curvature_parts(team, len(cuts) - 1, (model, cuts, out))


@kernel
def descend_columns(model: Any, terms: Any, order: Any, x: Any, state: Any) -> None:
    slopes, curvatures, l1 = terms
    for c in order:
        slope = slopes[c] + _curvature_times(model, c, state)
        new = best_value(x[c], slope, curvatures[c], l1[c])
        if new != x[c]:
            _shift(model, c, new - x[c], state)
            x[c] = new


def _shift_part(part: int, model: Any, cuts: Any, v: Any, states: Any) -> None:
    state = states[part]
    for i in range(len(state)):
        state[i] = 0.0
    for c in range(cuts[part], cuts[part + 1]):
        if v[c] != 0:
            _shift(model, c, v[c], state)


@scattered_sum
def _sparse_product(arguments: Any, at: Any) -> float:
    rows, values, slopes = arguments
    return values[at] * slopes[uint64(rows[at])]


def _product_part(part: int, model: Any, cuts: Any, state: Any, out: Any) -> None:
    for c in range(cuts[part], cuts[part + 1]):
        parts = _parts(model, c, state)
        rows, values, slopes = parts.rows, parts.values, parts.scores
        total = model.metric[c] * state[c]
        if len(rows):
            total += _sparse_product((rows, values, slopes), uint64(0), uint64(len(rows)))
        else:
            for i in range(len(values)):
                total += values[i] * slopes[i]
        out[c] = total


_shift_parts, _product_parts = shared(_shift_part), shared(_product_part, **SUMS)


@kernel
def hessian_times(model: Any, cuts: Any, v: Any, states: Any, out: Any, team: int) -> None:
    """Part p takes the weights from `cuts[p]` to `cuts[p + 1]`, with `states[p]` as scratch."""
    _shift_parts(team, len(states), (model, cuts, v, states))
    for part in range(1, len(states)):
        add_times(states[0], 1.0, states[part])
    chosen, h, share = model.chosen, model.h, model.share
    mean = states[0][len(chosen) + h.size :]
    for k in range(len(h)):  # the changes of the scores become those of the slopes
        scores, own = states[0][len(chosen) + k * h.shape[1] :], h[k]
        for i in range(len(own)):
            scores[i] = own[i] * (scores[i] - mean[i] if len(share) else scores[i])
    _product_parts(team, len(states), (model, cuts, states[0], out))


@kernel(**SUMS)
def curvature_between(metric: Any, a: Any, b: Any) -> float:
    total = 0.0
    for i in range(len(metric)):
        total += metric[i] * a[i] * b[i]
    return total


@helper(**SUMS)
def _slope_along(model: Any, terms: Any, x: Any, state: Any, direction: Any) -> float:
    """Weights that are zero count as free to move, since the search stops them at once."""
    slopes, _, l1 = terms
    total = curvature_between(model.metric, state, direction)
    for c in range(len(x)):
        total += direction[c] * (slopes[c] + (l1[c] if x[c] > 0 else -l1[c] if x[c] < 0 else 0.0))
    return total


@kernel(**SUMS)
def extrapolate(
    model: Any, terms: Any, x: Any, state: Any, basis: Any, newest: int, out: Any
) -> None:
    """Fill `out` with the best step in the span of the last sweeps, if no sign changed.

    `basis[newest]` is the state before the last sweep. It becomes that sweep's step, orthonormal
    under the curvature to the other rows.
    """
    new, metric, l1 = basis[newest], model.metric, terms.l1
    for i in range(len(new)):
        new[i], out[i] = state[i] - new[i], 0.0
    for c in range(len(x)):
        if x[c] == 0 and l1[c] > 0 and new[c] != 0:
            _shift(model, c, -new[c], new)
    whole = curvature_between(metric, new, new)
    for b in range(len(basis)):
        if b != newest:
            add_times(new, -curvature_between(metric, new, basis[b]), basis[b])
    rest = curvature_between(metric, new, new)
    scale = rest**-0.5 if rest > _INDEPENDENT * whole > 0 else 0.0
    for i in range(len(new)):
        new[i] *= scale
    for b in range(len(basis)):
        add_times(out, -_slope_along(model, terms, x, state, basis[b]), basis[b])


@kernel
def search_path(model: Any, terms: Any, x: Any, state: Any, direction: Any, order: Any) -> None:
    """Move to the first minimum along `direction`, leaving at zero each weight that gets there.

    `order` lists the weights that head for zero or are there, by the time of their arrival.
    """
    slopes, curvatures, l1 = terms
    slope = _slope_along(model, terms, x, state, direction)
    curvature = curvature_between(model.metric, direction, direction)
    t = 0.0  # the point is always state + t * direction
    for c in order:
        speed = direction[c]
        arrival = -x[c] / speed
        slope_there = slope + (arrival - t) * curvature
        if x[c] != 0 and not slope_there < 0:
            break
        along = _curvature_times(model, c, direction)
        own = slopes[c] + _curvature_times(model, c, state) + arrival * along
        own += l1[c] if x[c] > 0 else -l1[c] if x[c] < 0 else 0.0
        slope, t = slope_there - speed * own, arrival
        curvature += speed * (speed * curvatures[c] - 2 * along)
        _shift(model, c, -speed, direction)
        if x[c] != 0:
            _shift(model, c, -x[c], state)
        x[c] = direction[c] = 0.0
    if slope < 0 < curvature:
        t = min(t - slope / curvature, LONGEST_JUMP)
    add_times(state, t, direction)
    add_times(x, t, direction)
