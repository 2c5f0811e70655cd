"""What a rule's phase reads: an array's gradient as the update will see it, and sums over it."""

import functools
from typing import Any

import numpy as np
from numba import types

from optim_kernels.core.jit import kernel
from optim_kernels.core.memory import pointer

from .storage import load, machine_type
from .update import Options, gradient_reader, identity, read_row, read_shared


@functools.cache
def gradient_copier(options: Options, param: np.dtype, grad: np.dtype) -> Any:
    """Make `copy(row, settings, out)`, where `out` is flat."""
    gradient_terms, read_gradient = gradient_reader(options, param, grad)
    param_type, grad_type = machine_type(param), machine_type(grad)

    def copy(row_address: int, settings: int, out: Any) -> None:
        row, terms = read_row(row_address, 0), gradient_terms(read_shared(settings, 0))
        weights, grads = pointer(row.param, param_type), pointer(row.grad, grad_type)
        for i in range(len(out)):
            out[i] = read_gradient(load(grads, i), load(weights, i), terms)[0]

    return kernel(copy, **identity(options, param, grad))


@functools.cache
def squares_adder(options: Options, param: np.dtype, grad: np.dtype) -> Any:
    """Make `add(row, settings, by_row, by_column)`, which adds up the squared gradient."""
    gradient_terms, read_gradient = gradient_reader(options, param, grad)
    param_type, grad_type = machine_type(param), machine_type(grad)

    def add(row_address: int, settings: int, by_row: Any, by_column: Any) -> None:
        row, terms = read_row(row_address, 0), gradient_terms(read_shared(settings, 0))
        weights, grads = pointer(row.param, param_type), pointer(row.grad, grad_type)
        for i in range(len(by_row)):
            first, total = i * len(by_column), 0.0
            for j in range(len(by_column)):
                g = read_gradient(load(grads, first + j), load(weights, first + j), terms)[0]
                square = types.float64(g) * types.float64(g)
                total += square
                by_column[j] += square
            by_row[i] += total

    # Not all of SUMS: a fused multiply-add would change the penalised gradient.
    return kernel(add, fastmath={"reassoc"}, **identity(options, param, grad))
