"""Loops around a user's per-instance derivative function, compiled if that function is."""

import weakref
from typing import Any, NamedTuple

import numba
from numba import types
from numba.extending import is_jitted, overload

from optim_kernels.core.jit import Function, inlined, kernel
from optim_kernels.core.team import shared

from .epochs import compiled_epoch

# Where a row of `sums` keeps the two numbers that `add_rows` returns, after the gradient.
LOSS, UNREPORTED = -2, -1


class Instance(NamedTuple):
    """One row of a data set. A dense row lists every column."""

    indices: Any
    values: Any
    label: Any


@inlined
def _dense_row(matrix: Any, columns: Any, i: int) -> Any:
    return columns, matrix[i]


@inlined
def _sparse_row(matrix: Any, columns: Any, i: int) -> Any:
    values, indices, starts = matrix
    return indices[starts[i] : starts[i + 1]], values[starts[i] : starts[i + 1]]


def _loss_and_count(returned: Any) -> tuple[float, int]:
    if getattr(returned, "ndim", 0):
        raise TypeError(
            "derivative_func must write the gradient into `out`, and may return the loss"
        )
    return (0.0, 0) if returned is None else (float(returned), 1)


@overload(_loss_and_count, strict=False)
def _compiled_loss_and_count(returned: Any) -> Any:
    if returned is types.none:
        return lambda returned: (0.0, 0)
    return lambda returned: (0.0, 0) if returned is None else (returned + 0.0, 1)


@kernel(forceinline=True)
def _add_and_clear(total: Any, out: Any, weight: float) -> None:
    for j in range(len(out)):
        total[j] += weight * out[j]
        out[j] = 0.0


def _row_adder(derivative: Function, row: Function) -> Function:
    def add_rows(data: Any, order: Any, low: int, high: int, factor: float, total: Any) -> Any:
        """Add `factor` times these rows' gradients to `total`.

        Returns the sum of their losses, and how many rows gave none. An empty `order` is 0, 1, ...
        """
        matrix, columns, labels, sample_weights, weights, out, flat_out = data
        losses, unreported = 0.0, 0
        for k in range(low, high):
            i = order[k] if len(order) else k
            weight = sample_weights[i] if len(sample_weights) else 1.0
            if weight != 0:
                indices, values = row(matrix, columns, i)
                returned = derivative(weights, Instance(indices, values, labels[i]), out)
                loss, given = _loss_and_count(returned)
                losses, unreported = losses + weight * loss, unreported + 1 - given
                _add_and_clear(total, flat_out, factor * weight)
        return losses, unreported

    return add_rows


def _part_summer(add_rows: Any) -> Any:
    def add_part(part: int, data: Any, outs: Any, order: Any, cuts: Any, sums: Any) -> None:
        weights, total = data[-1], sums[part]
        flat = outs[part][: weights.size]
        own = (*data, flat.reshape(weights.shape), flat)
        loss, unreported = add_rows(own, order, cuts[part], cuts[part + 1], 1.0, total)
        total[LOSS] += loss
        total[UNREPORTED] += unreported

    return add_part


class Loops(NamedTuple):
    add_rows: Function
    # add_parts(team, (data, outs, empty order, cuts, sums)) adds each part of the rows to a row
    # of `sums`: the gradient at its start, and the two numbers that `add_rows` returns at its end.
    add_parts: Function
    epoch: Function | None  # None for plain Python


_compiled: weakref.WeakKeyDictionary[Any, dict[bool, Loops]] = weakref.WeakKeyDictionary()


def instance_loops(derivative: Function, sparse: bool) -> Loops:
    row = _sparse_row if sparse else _dense_row
    if not is_jitted(derivative):
        add_rows = _row_adder(derivative, row.py_func)
        add_part = _part_summer(add_rows)
        return Loops(add_rows, lambda team, arguments: add_part(0, *arguments), None)
    known = _compiled.setdefault(derivative, {})
    if sparse not in known:
        known[sparse] = _compile(derivative, row)
    return known[sparse]


def _compile(derivative: Any, row: Function) -> Loops:
    # Weights too short for the data must raise IndexError, not write outside `out`.
    options = {**derivative.targetoptions, "boundscheck": True, "forceinline": True}
    checked = numba.jit(locals=derivative.locals, **options)(derivative.py_func)
    # The user's code may allocate, so these loops count references.
    add_rows = kernel(_row_adder(checked, row), cache=False, _nrt=True)
    each_part = shared(_part_summer(add_rows), _nrt=True)

    def add_parts(team: int, arguments: Any) -> None:
        each_part(team, len(arguments[-1]), arguments)

    # With no counting at the entry, the arrays carry no counter for the threads to fight over.
    return Loops(add_rows, kernel(add_parts, cache=False), compiled_epoch(add_rows, False))
