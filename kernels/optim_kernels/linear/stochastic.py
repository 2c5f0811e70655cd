"""Mini-batches of a linear model, a row at a time."""

import functools
from typing import Any, NamedTuple

from numba.types import int64

from optim_kernels.core.jit import SUMS, by_type, helper, kernel
from optim_kernels.core.memory import call, from_bits, prefetch
from optim_kernels.penalties import soft_threshold
from optim_kernels.solve.epochs import compiled_epoch

from .rows import entry, is_dense, row_times, span

_AHEAD = 2  # rows, which hides a fetch from memory
_CACHE_LINE, _PREFETCHED_BYTES = 64, 512  # by then the hardware follows a dense row
_LEAST_SCALE = 1e-6  # of the shared factor; dividing by less would cost the updates their digits


@by_type
def _prefetch_row(X: Any, i: Any) -> Any:
    """Rows come in random order, so the hardware cannot guess the next."""

    def dense(X: Any, i: int) -> None:
        for line in range(0, min(X.shape[1] * X.itemsize, _PREFETCHED_BYTES), _CACHE_LINE):
            prefetch(X.ctypes.data + i * X.strides[0] + line)

    def sparse(X: Any, i: int) -> None:
        values, indices, starts = X
        for k in range(starts[i], starts[i + 1], _CACHE_LINE // 8):  # of float64s
            prefetch(values.ctypes.data + k * values.itemsize)
            prefetch(indices.ctypes.data + k * indices.itemsize)

    return dense if is_dense(X) else sparse


class LinearRows(NamedTuple):
    matrix: Any
    weights: Any  # flat, feature by feature, and then any intercepts
    scores: Any  # scratch
    stage: int
    job: int
    features: int
    outputs: int
    stride: int


class Kernels(NamedTuple):
    add_rows: Any
    epoch: Any
    lazy_sgd: Any


@functools.cache
def stochastic_kernels(single: bool) -> Kernels:
    @helper(variant=single, forceinline=True, **SUMS)
    def slopes_of_row(model: Any, i: int, scale: float, z: Any) -> float:
        """Fill `z` with the row's slopes at weights `scale` times those stored; return its loss."""
        X, w, features, outputs = model.matrix, model.weights, model.features, model.outputs
        outputs = 1 if single else outputs
        for c in range(outputs):
            total, column = 0.0, w[c:]
            if single:
                total = row_times(X, i, w)
            else:
                for k in range(*span(X, i)):
                    j, value = entry(X, i, k)
                    total += value * column[int64(j) * outputs]
            intercept = column[features * outputs] if len(w) > features * outputs else 0
            z[c] = scale * total + intercept
        return from_bits(call(model.stage, (model.job, i, 1, z.ctypes.data)))

    @helper(variant=single, forceinline=True, **SUMS)
    def add_row(model: Any, i: int, z: Any, factor: float, intercept_factor: float, g: Any) -> None:
        X, w, features, outputs = model.matrix, model.weights, model.features, model.outputs
        outputs = 1 if single else outputs
        for c in range(outputs):
            slope, column = factor * z[c], g[c:]
            for k in range(*span(X, i)):
                j, value = entry(X, i, k)
                if single:
                    column[j] += slope * value
                else:
                    column[int64(j) * outputs] += slope * value
            if len(w) > features * outputs:
                column[features * outputs] += intercept_factor * z[c]

    @kernel(variant=single)
    def add_rows(model: Any, order: Any, low: int, high: int, factor: float, g: Any) -> Any:
        losses, z = 0.0, model.scores
        for position in range(low, high):
            _prefetch_row(model.matrix, order[min(position + _AHEAD, len(order) - 1)])
            losses += slopes_of_row(model, order[position], 1.0, z)
            add_row(model, order[position], z, factor, factor, g)
        return losses, 0

    @helper(variant=single, forceinline=True)
    def catch_up(w: Any, j: int, outputs: int, owed: float, paid: Any) -> None:
        for c in range(1 if single else outputs):
            at = j if single else j * outputs + c
            w[at] = soft_threshold(w[at], owed - paid[j])
        paid[j] = owed

    @kernel(variant=single)
    def lazy_sgd(
        model: Any, order: Any, size: int, rate: float, decay: float, threshold: float, paid: Any
    ) -> float:
        """Plain SGD at the cost of the non-zeros, with the same result as a dense step.

        L2 multiplies a factor that all weights share by `decay`. L1 adds `threshold` to what is
        `owed`, which a feature pays when a row next touches it. `scores` has room for a batch.
        """
        X, w, scores = model.matrix, model.weights, model.scores
        features, outputs, stride = model.features, model.outputs, model.stride
        scale, owed, losses = 1.0, 0.0, 0.0
        for low in range(0, len(order), size):
            rows = min(size, len(order) - low)
            for r in range(rows):
                i = order[low + r]
                _prefetch_row(X, order[min(low + r + _AHEAD, len(order) - 1)])
                if threshold > 0:
                    for k in range(*span(X, i)):
                        catch_up(w, int64(entry(X, i, k)[0]), outputs, owed, paid)
                losses += slopes_of_row(model, i, scale, scores[r * stride :])
            scale *= decay
            owed += threshold / scale
            for r in range(rows):
                step = -rate / rows
                add_row(model, order[low + r], scores[r * stride :], step / scale, step, w)
            if scale < _LEAST_SCALE or low + size >= len(order):
                if threshold > 0:
                    for j in range(features):
                        catch_up(w, j, outputs, owed, paid)
                        paid[j] = 0.0
                for j in range(features * outputs):
                    w[j] *= scale
                scale, owed = 1.0, 0.0
        return losses

    return Kernels(add_rows, compiled_epoch(add_rows, True), lazy_sgd)
