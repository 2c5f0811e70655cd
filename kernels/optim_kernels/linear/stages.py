"""What a sweep does to a block of scores, between its two products with the data.

A stage is a function `(job, first row, rows, scores)` that is reached by address. It replaces the
scores with what to multiply the rows by, and returns the bits of a sum, such as the block's loss.

Under softmax a row's `curvatures` are h = weight * probabilities, and its Hessian is
diag(h) - h h' / sum(h). The likeliest class's terms are always found from the others', since as
differences they would lose their digits once its probability is near 1.
"""

import functools
import math
from typing import Any

import numpy as np
from numba import types

from optim_kernels.core.elementary import difference, exp_of_negative, log
from optim_kernels.core.jit import SUMS, Function, callback, helper, is_ours, kernel
from optim_kernels.core.memory import as_bits, pointer, record_reader

JOB = np.dtype(
    [
        ("labels", "i8"),
        ("weights", "i8"),  # 0 if every row counts once
        ("curvatures", "i8"),  # `outputs` numbers for each row
        ("anchors", "i8"),  # each row's score, or under softmax its likeliest class
        ("work", "i8"),  # `outputs` numbers for each row, for the stages that say so
        ("outputs", "i8"),
        ("stride", "i8"),  # between two rows' scores
        ("parameter", "f8"),
        ("damping", "f8"),
    ]
)
job_at = record_reader(JOB)


@helper(forceinline=True)
def floats(address: int, start: int) -> Any:
    return pointer(address + 8 * start, types.float64)


@functools.cache
def scalar_loss(loss: Function) -> int:
    def stage(job_address: int, first: int, rows: int, scores: int) -> int:
        job = job_at(job_address, 0)
        z, y = floats(scores, 0), floats(job.labels, first)
        h, anchors = floats(job.curvatures, first), floats(job.anchors, first)
        weights, weighted = floats(job.weights, first), job.weights != 0
        parameter, damping, total = job.parameter, job.damping, 0.0
        for i in range(rows):
            anchors[i] = z[i]
        for i in range(rows):
            value, slope, curvature = loss(z[i], y[i], parameter, damping)
            weight = weights[i] if weighted else 1.0
            # A row of no weight must not count even where its loss overflows.
            total += weight * value if weight != 0 else 0.0
            z[i] = weight * slope if weight != 0 else 0.0
            h[i] = weight * curvature if weight != 0 else 0.0
        return as_bits(total)

    return callback(stage, variant=loss.__qualname__, cache=is_ours(loss), **SUMS)


@helper(forceinline=True)
def _log1p(x: float) -> float:
    """The second term restores what rounding 1 + x has lost."""
    total = 1 + x
    return log(total) + (x - (total - 1)) / total


def softmax_loss(job_address: int, first: int, rows: int, scores: int) -> int:
    job = job_at(job_address, 0)
    outputs, stride, total = job.outputs, job.stride, 0.0
    labels, weights = floats(job.labels, first), floats(job.weights, first)
    likeliest = floats(job.anchors, first)
    for i in range(rows):
        z = floats(scores, i * stride)
        top, peak = 0, z[0]
        for k in range(1, outputs):
            peak = z[k] if z[k] > peak else peak
        for k in range(outputs):
            top = max(top, k if z[k] == peak else 0)
        likeliest[i] = top
        total += (weights[i] if job.weights else 1.0) * (peak - z[int(labels[i])])
        for k in range(stride):
            z[k] = z[k] - peak if (k < outputs) & (k != top) else -math.inf
    z = floats(scores, 0)
    for k in range(rows * stride):
        z[k] = exp_of_negative(z[k])
    for i in range(rows):
        z, h = floats(scores, i * stride), floats(job.curvatures, (first + i) * outputs)
        weight, others = weights[i] if job.weights else 1.0, 0.0
        for k in range(outputs):
            others += z[k]
        total += weight * _log1p(others)
        share, top, label = weight / (1 + others), int(likeliest[i]), int(labels[i])
        for k in range(outputs):
            z[k] = h[k] = share * z[k]
        z[top] = h[top] = share
        z[label] = -share * others if label == top else z[label] - weight
    return as_bits(total)


@helper(forceinline=True, **SUMS)
def mean_change(z: Any, h: Any, origin: float, outputs: int) -> float:
    """The mean of `z - origin` under a row's probabilities.

    A class's probability changes, relatively, by how far its own change is above that mean.
    """
    mass = total = 0.0
    for k in range(outputs):
        mass += h[k]
        total += h[k] * difference(z[k], origin)
    return total / mass if mass > 0 else 0.0


def times_curvature(job_address: int, first: int, rows: int, scores: int) -> int:
    job = job_at(job_address, 0)
    outputs, likeliest = job.outputs, floats(job.anchors, first)
    if outputs == 1:
        z, h = floats(scores, 0), floats(job.curvatures, first)
        for i in range(rows):
            z[i] *= h[i]
        return 0
    for i in range(rows):
        z, h = floats(scores, i * job.stride), floats(job.curvatures, (first + i) * outputs)
        origin = z[int(likeliest[i])]
        mean = mean_change(z, h, origin, outputs)
        for k in range(outputs):
            z[k] = h[k] * difference(difference(z[k], origin), mean)
    return 0


def add_to_work(job_address: int, first: int, rows: int, scores: int) -> int:
    job = job_at(job_address, 0)
    for i in range(rows):
        z, work = floats(scores, i * job.stride), floats(job.work, (first + i) * job.outputs)
        for k in range(job.outputs):
            work[k] += z[k]
    return 0


def take_from_work(job_address: int, first: int, rows: int, scores: int) -> int:
    job = job_at(job_address, 0)
    for i in range(rows):
        z, work = floats(scores, i * job.stride), floats(job.work, (first + i) * job.outputs)
        for k in range(job.outputs):
            z[k] = work[k]
    return 0


@kernel(**SUMS)
def softmax_diagonals(curvatures: Any, likeliest: Any, out: Any) -> None:
    """The diagonal of each row's Hessian."""
    for i in range(len(out)):
        h, own, top, others = curvatures[i], out[i], int(likeliest[i]), 0.0
        for k in range(len(h)):
            others += h[k] if k != top else 0.0
        inverse = 1 / (others + h[top]) if h[top] > 0 else 0.0
        for k in range(len(h)):
            own[k] = h[k] * (1 - h[k] * inverse)
        own[top] = h[top] * inverse * others


@functools.cache
def address(stage: Function) -> int:
    return callback(stage, **SUMS)
