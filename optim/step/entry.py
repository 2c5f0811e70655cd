"""One key of a step: its checks, its state, and the copies that an awkward layout needs."""

from collections.abc import Callable, Hashable

import numpy as np

from optim.runtime.arrays import (
    KERNEL_DTYPES,
    copy_between_layouts,
    gradient_array,
    is_flat,
    memory_order,
    writable_floats,
    zeros,
)
from optim.runtime.sparse import RowSparse, coalesced
from optim_kernels.core.memory import address_of
from optim_kernels.step.storage import assign
from optim_kernels.step.update import MAX_INPUTS, MAX_SLOTS, arithmetic_dtype

from .groups import Recipe
from .state import State, conformed, matrix_shape

_NO_INPUTS = (0,) * MAX_INPUTS


class Entry:
    """`view` turns an operand into an array over its memory, or leaves it as it is."""

    def __init__(
        self,
        name: Hashable,
        param: object,
        grad: object,
        state: State,
        recipe: Recipe,
        view: Callable[[object], object],
    ) -> None:
        self.name, self.recipe, self._view = name, recipe, view
        param, grad = view(param), view(grad)
        array = writable_floats(param, f"parameter {name!r}")
        self.shape, self.size = array.shape, array.size
        self.dtype = array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype
        self.is_scalar = not isinstance(param, np.ndarray)
        self.is_sparse = isinstance(grad, RowSparse)
        # Rows, columns and blocks are counted in C order, so they do not depend on the layout.
        is_ordered = recipe.options.rule.phase is not None or recipe.options.blocks is not None
        in_c_order = self.is_sparse or is_ordered
        self._order = tuple(range(array.ndim)) if in_c_order else memory_order(array)
        self.param_copy: np.ndarray | None = None
        self.grad_copy: np.ndarray | None = None
        self.touched: np.ndarray | None = None
        if self.is_scalar or not self._usable(array):
            self.param_copy = zeros(self.shape, self.dtype, self._order)
        self.grad_dtype = arithmetic_dtype(self.dtype)
        if not self.is_sparse:
            self._accept_dense(grad)
        elif recipe.options.average:
            raise ValueError(
                f"the gradient of {name!r} is row-sparse, and a moving average needs every row at "
                "every step; set ema_decay=None for this key"
            )
        elif is_ordered:
            raise ValueError(
                f"the gradient of {name!r} is row-sparse, and this rule or its state_dtype works "
                "on whole arrays; pass a dense gradient"
            )
        self.state = conformed(name, state, recipe, array, self._order)

    def _usable(self, array: np.ndarray) -> bool:
        return array.dtype in KERNEL_DTYPES and is_flat(array, self._order)

    def _accept_dense(self, grad: object) -> None:
        array = gradient_array(grad, self.name, self.shape)
        in_place = isinstance(grad, np.ndarray)
        if self.recipe.options.zero_grad and not (in_place and array.flags.writeable):
            raise ValueError(f"zero_grad needs a writable array as the gradient of {self.name!r}")
        if array.dtype in KERNEL_DTYPES:
            self.grad_dtype = array.dtype
        if not (in_place and self._usable(array)):
            self.copy_gradient()

    def copy_gradient(self) -> None:
        """From now on, step from a copy of the gradient."""
        if self.grad_copy is None:
            self.grad_copy = zeros(self.shape, self.grad_dtype, self._order)

    def row(self, update: int) -> tuple[object, ...]:
        """This key's record in `update.ROW`, less what changes at each step."""
        state, options = self.state, self.recipe.options
        slots = [_address(state.get(slot)) for slot in options.rule.slots]
        scales = [0] * len(slots)
        if options.blocks is not None:
            names = map(options.blocks.scales_name, options.rule.slots)
            scales = [_address(state.get(name)) for name in names]
        unused = [0] * (MAX_SLOTS - len(slots))
        columns = matrix_shape(self.shape)[1]
        width = self.size // max(self.shape[0], 1) if self.is_sparse and self.shape else 0
        end = index = constants = bad = 0
        arrays = (
            self.param_copy,
            self.grad_copy,
            state["step"],
            state["carry"],
            state.get("average"),
        )
        return (
            *(self.size, end, *map(_address, arrays), slots + unused),
            *(index, width, constants, bad, scales + unused, update, _NO_INPUTS, columns),
        )

    @property
    def is_staged(self) -> bool:
        return self.is_sparse or self.param_copy is not None or self.grad_copy is not None

    def copy_in(self, param: object, grad: object, row: np.void, team: int) -> None:
        if self.param_copy is not None:
            copy_between_layouts(self.param_copy, np.asarray(self._view(param)), team)
        grad = self._view(grad)
        if isinstance(grad, RowSparse):
            what = f"the gradient of {self.name!r}"
            self.touched, self.grad_copy = coalesced(grad, self.shape, self.grad_dtype, what)
            row["index"], row["grad"] = address_of(self.touched), address_of(self.grad_copy)
            row["size"] = self.grad_copy.size
        elif self.grad_copy is not None:
            copy_between_layouts(self.grad_copy, gradient_array(grad, self.name, self.shape), team)

    def copy_out(self, param: object, grad: object, team: int) -> object:
        """Finish the step. Returns the parameter, which is a new object if it is a scalar."""
        if self.grad_copy is not None:
            self.zero_gradient(grad)
        if self.is_scalar:
            return type(param)(self.param_copy)  # type: ignore[call-arg]
        if self.param_copy is not None:
            copy_between_layouts(np.asarray(self._view(param)), self.param_copy, team)
        return param

    def zero_gradient(self, grad: object) -> None:
        if self.recipe.options.zero_grad and not self.is_sparse:
            assign(np.asarray(self._view(grad)), np.zeros(()))

    def gradient(self, grad: object) -> np.ndarray:
        """The gradient as the kernel sees it."""
        return np.asarray(self._view(grad)) if self.grad_copy is None else self.grad_copy

    def weights(self, param: object) -> np.ndarray:
        """The parameter as the kernel sees it."""
        return np.asarray(self._view(param)) if self.param_copy is None else self.param_copy


def _address(array: np.ndarray | None) -> int:
    return 0 if array is None else address_of(array)
