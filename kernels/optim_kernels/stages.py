"""What a sweep does to a block of scores, between its two products with the data.

A stage is a function `(job, first row, rows, scores)` that is reached by address. It replaces the
scores with what to multiply the rows by, and returns the bits of the block's loss.
"""

import functools
import math
from typing import Any

import numpy as np
from numba import types

from .elementary import exp_of_negative
from .jit import SUMS, Function, callback, helper, is_ours
from .memory import as_bits, pointer, record_reader

JOB = np.dtype(
    [
        ("labels", "i8"),
        ("weights", "i8"),  # 0 if every row counts once
        ("kept", "i8"),  # `outputs` numbers for each row: the curvature, or the scores
        ("outputs", "i8"),
        ("stride", "i8"),  # between two rows' scores
        ("parameter", "f8"),
        ("caution", "f8"),
    ]
)
_job = record_reader(JOB)


@helper(forceinline=True)
def _floats(address: int, start: int) -> Any:
    return pointer(address + 8 * start, types.float64)


@functools.cache
def scalar_loss(loss: Function) -> int:
    def stage(job_address: int, first: int, rows: int, scores: int) -> int:
        job = _job(job_address, 0)
        z, y, kept = _floats(scores, 0), _floats(job.labels, first), _floats(job.kept, first)
        weights, weighted = _floats(job.weights, first), job.weights != 0
        parameter, caution, total = job.parameter, job.caution, 0.0
        for i in range(rows):
            value, slope, curvature = loss(z[i], y[i], parameter, caution)
            weight = weights[i] if weighted else 1.0
            # A row of no weight must not count even where its loss overflows.
            total += weight * value if weight != 0 else 0.0
            z[i] = weight * slope if weight != 0 else 0.0
            kept[i] = weight * curvature if weight != 0 else 0.0
        return as_bits(total)

    return callback(stage, variant=loss.__qualname__, cache=is_ours(loss), **SUMS)


def softmax_loss(job_address: int, first: int, rows: int, scores: int) -> int:
    """Keeps h = weight * probabilities. A row's Hessian is then diag(h) - h h' / sum(h)."""
    job = _job(job_address, 0)
    outputs, stride, total = job.outputs, job.stride, 0.0
    labels, weights = _floats(job.labels, first), _floats(job.weights, first)
    for i in range(rows):
        z = _floats(scores, i * stride)
        top = z[0]
        for k in range(1, outputs):
            top = z[k] if z[k] > top else top
        total += (weights[i] if job.weights else 1.0) * (top - z[int(labels[i])])
        for k in range(stride):
            z[k] = z[k] - top if k < outputs else -math.inf
    z = _floats(scores, 0)
    for k in range(rows * stride):
        z[k] = exp_of_negative(z[k])
    for i in range(rows):
        z, kept = _floats(scores, i * stride), _floats(job.kept, (first + i) * outputs)
        weight, mass = weights[i] if job.weights else 1.0, 0.0
        for k in range(outputs):
            mass += z[k]
        total += weight * math.log(mass)
        share = weight / mass
        for k in range(outputs):
            z[k] = kept[k] = share * z[k]
        z[int(labels[i])] -= weight
    return as_bits(total)


def times_curvature(job_address: int, first: int, rows: int, scores: int) -> int:
    job = _job(job_address, 0)
    outputs = job.outputs
    if outputs == 1:
        z, h = _floats(scores, 0), _floats(job.kept, first)
        for i in range(rows):
            z[i] *= h[i]
        return 0
    for i in range(rows):
        z, h = _floats(scores, i * job.stride), _floats(job.kept, (first + i) * outputs)
        mass = mean = 0.0
        for k in range(outputs):
            mass += h[k]
            mean += h[k] * z[k]
        mean = mean / mass if mass > 0 else 0.0
        for k in range(outputs):
            z[k] = h[k] * (z[k] - mean)
    return 0


def own_curvature(job_address: int, first: int, rows: int, scores: int) -> int:
    """The diagonal of each row's Hessian."""
    job = _job(job_address, 0)
    outputs = job.outputs
    for i in range(rows):
        z, h = _floats(scores, i * job.stride), _floats(job.kept, (first + i) * outputs)
        mass = 0.0
        for k in range(outputs):
            mass += h[k]
        for k in range(outputs):
            z[k] = h[k] * (1 - h[k] / mass) if outputs > 1 and mass > 0 else h[k]
    return 0


def keep_scores(job_address: int, first: int, rows: int, scores: int) -> int:
    job = _job(job_address, 0)
    for i in range(rows):
        z, kept = _floats(scores, i * job.stride), _floats(job.kept, (first + i) * job.outputs)
        for k in range(job.outputs):
            kept[k] = z[k]
    return 0


@functools.cache
def address(stage: Function) -> int:
    return callback(stage, **SUMS)
