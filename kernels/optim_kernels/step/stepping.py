"""Stepping a batch: the arrays that share settings and dtypes, cut into chunks for the threads."""

import functools
from typing import Any

import numpy as np
from numba import types

from optim_kernels.core.jit import SUMS, callback, kernel
from optim_kernels.core.memory import call, pointer, record_reader
from optim_kernels.core.team import shared

from .formats import MAX_BLOCK
from .storage import load, machine_type
from .update import MAX_CONSTANTS, ROW, read_row, read_shared

_ROW_BYTES = ROW.itemsize

BATCH_FIELDS = (
    *("rows", "count", "chunk", "settings", "constants"),
    *("prepare", "update", "square", "sums"),
)
BATCH = np.dtype([(name, "i8") for name in BATCH_FIELDS])
_batch = record_reader(BATCH)


_ALIGNMENT = 64  # elements, which fill whole cache lines in any dtype
# Small chunks balance a short job between the threads, and large ones are cheaper to claim.
_SMALL_CHUNK, _LARGE_CHUNK, _LONG_JOB = MAX_BLOCK, 1 << 14, 300_000


def row_ends(sizes: np.ndarray, block: int) -> np.ndarray:
    """Rows laid end to end, padded so that a chunk never starts inside a cache line or a block."""
    unit = max(_ALIGNMENT, block)
    return np.cumsum((sizes + unit - 1) // unit * unit)


def chunk_size(elements: int) -> int:
    return _SMALL_CHUNK if elements < _LONG_JOB else _LARGE_CHUNK


def _visit(chunk: int, batch_address: int, function: int, argument: int, sparse: bool) -> None:
    """Call `function` on each run of elements in one chunk."""
    batch = _batch(batch_address, 0)
    low, high = chunk * batch.chunk, (chunk + 1) * batch.chunk
    i, past = 0, batch.count
    while i < past:  # find the first row that ends after `low`
        middle = (i + past) >> 1
        if read_row(batch.rows, middle).end <= low:
            i = middle + 1
        else:
            past = middle
    begin = read_row(batch.rows, i - 1).end if i > 0 else 0
    argument += 0 if sparse else 8 * chunk
    while i < batch.count and begin < high:
        row = read_row(batch.rows, i)
        at, stop = max(low - begin, 0), min(high - begin, row.size)
        while at < stop and row.grad != 0:
            start, length = at, stop - at
            if sparse and row.index != 0:
                touched, column = at // row.width, at % row.width
                start = pointer(row.index, types.int64)[touched] * row.width + column
                length = min(length, row.width - column)
            call(function, (batch.rows + i * _ROW_BYTES, argument, start, at, length))
            at += length
        begin = row.end
        i += 1


_visit_chunks = shared(_visit)


@kernel
def step_batch(batch_address: int, lr: float, scale: float, team: int) -> int:
    """Advance the counts and update every array. Return how many rows had bad gradient entries."""
    batch = _batch(batch_address, 0)
    h = read_shared(batch.settings, 0)
    h.lr, h.scale = lr, scale
    last_count, last_carry, constants = -1.0, 0.0, 0
    for i in range(batch.count):
        row = read_row(batch.rows, i)
        row.bad = 0
        if row.grad != 0:
            count, carry = pointer(row.count, types.float64), pointer(row.carry, types.float64)
            count[0] += 1
            if count[0] != last_count or carry[0] != last_carry:
                last_count, last_carry, h.carry = count[0], carry[0], carry[0]
                constants = batch.constants + 8 * MAX_CONSTANTS * i
                call(batch.prepare, (batch.settings, row.count, constants))
            row.constants, carry[0] = constants, h.carry
    chunks = (read_row(batch.rows, batch.count - 1).end + batch.chunk - 1) // batch.chunk
    _visit_chunks(team, chunks, (batch_address, batch.update, batch.settings, True))
    bad = 0
    for i in range(batch.count):
        bad += read_row(batch.rows, i).bad
    return bad


@kernel
def sum_squares(batch_address: int, team: int) -> float:
    """The sum of the squared gradients. Chunks are added in order, whatever the threads."""
    batch = _batch(batch_address, 0)
    chunks = (read_row(batch.rows, batch.count - 1).end + batch.chunk - 1) // batch.chunk
    sums = pointer(batch.sums, types.float64)
    for chunk in range(chunks):
        sums[chunk] = 0.0
    _visit_chunks(team, chunks, (batch_address, batch.square, batch.sums, False))
    total = 0.0
    for chunk in range(chunks):
        total += sums[chunk]
    return total


@functools.cache
def squarer(grad: np.dtype) -> int:
    """The address of the function that adds a run's squared gradients to a float64."""
    grad_type, grad_size = machine_type(grad), grad.itemsize

    def add_squares(row: int, total: int, start: int, grad_start: int, length: int) -> Any:
        grads = pointer(read_row(row, 0).grad + grad_start * grad_size, grad_type)
        squares = 0.0
        for i in range(length):
            g = types.float64(load(grads, i))
            squares += g * g
        pointer(total, types.float64)[0] += squares
        return 0

    return callback(add_squares, variant=grad, **SUMS)


@kernel
def sum_rows(rows: Any, order: Any, values: Any, distinct: Any, sums: Any) -> int:
    """Add up the values of equal rows, which `order` sorts. Return how many rows remain."""
    count = 0
    for position in order:
        repeated = count > 0 and distinct[count - 1] == rows[position]
        count += not repeated
        distinct[count - 1] = rows[position]
        total, value = sums[count - 1], values[position]
        for j in range(len(value)):
            total[j] = total[j] + value[j] if repeated else value[j]
    return count
