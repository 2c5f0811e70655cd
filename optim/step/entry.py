"""One key of a step: its checks, its state, and the copies that an awkward layout needs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from optim.runtime.arrays import (
    KERNEL_DTYPES,
    copy_between_layouts,
    is_flat,
    memory_order,
    real_array,
    writable_floats,
    zeros,
)
from optim.runtime.sparse import RowSparse, coalesced
from optim_kernels.core.memory import address_of
from optim_kernels.step.storage import FLOAT64, assign
from optim_kernels.step.update import MAX_SLOTS, Options, arithmetic_dtype, state_dtype

State = dict[str, np.ndarray]


@dataclass(eq=False)
class Recipe:
    """How a group of keys is stepped. All but `options` may change between steps."""

    options: Options
    settings: np.ndarray
    initial: dict[str, float]  # the slots that do not start at zero
    lr: float = 0.0
    scale: float = 1.0

    def take_numbers(self, other: "Recipe") -> "Recipe":
        """Adopt the numbers of a recipe with the same options, in place: plans point at ours."""
        self.settings[:] = other.settings
        self.initial, self.scale = other.initial, other.scale
        return self


class Entry:
    """`view` turns an operand into an array over its memory, or leaves it as it is."""

    def __init__(
        self, name: Any, param: Any, grad: Any, state: State, recipe: Recipe, view: Callable
    ) -> None:
        self.name, self.recipe, self._view = name, recipe, view
        param, grad = view(param), view(grad)
        array = writable_floats(param, f"parameter {name!r}")
        self.shape, self.size = array.shape, array.size
        self.dtype = array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype
        self.is_scalar = not isinstance(param, np.ndarray)
        self.is_sparse = isinstance(grad, RowSparse)
        self._order = tuple(range(array.ndim)) if self.is_sparse else memory_order(array)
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
        self.state = self._conformed(state, array)

    def _usable(self, array: np.ndarray) -> bool:
        return array.dtype in KERNEL_DTYPES and is_flat(array, self._order)

    def _dense(self, grad: Any) -> np.ndarray:
        array = real_array(grad, f"the gradient of {self.name!r}")
        if array.shape != self.shape:
            raise ValueError(
                f"the gradient of {self.name!r} has shape {array.shape}, "
                f"but the parameter has shape {self.shape}"
            )
        return array

    def _accept_dense(self, grad: Any) -> None:
        array = self._dense(grad)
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

    def _conformed(self, state: State, param: np.ndarray) -> State:
        """The state in the parameter's layout. The arrays that already fit are the same ones."""
        options = self.recipe.options
        slots = zip(options.rule.slots, options.slots_in_use, strict=True)
        dtypes = {slot: state_dtype(options, self.dtype) for slot, used in slots if used}
        if options.average:
            dtypes["average"] = arithmetic_dtype(self.dtype)
        result = dict(state)
        for name, start in ("step", 0.0), ("carry", 1.0):
            result[name] = np.require(state.get(name, start), FLOAT64, ["A", "W"])
            if result[name].shape or not 0 <= result[name] < np.inf:
                raise ValueError(f"the {name} of {self.name!r} must be one number, at least 0")
        for slot, dtype in dtypes.items():
            old = state.get(slot)
            if old is not None and old.shape != self.shape:
                raise ValueError(
                    f"parameter {self.name!r} has shape {self.shape}, but its state has shape "
                    f"{old.shape}; give a new parameter a new name, or clear the optimizer"
                )
            if old is not None and old.dtype == dtype and self._usable(old):
                continue
            result[slot] = zeros(self.shape, dtype, self._order)
            if old is not None or slot == "average":
                assign(result[slot], param if old is None else old)
            elif self.recipe.initial.get(slot):
                assign(result[slot], np.full((), self.recipe.initial[slot]))
        return result

    def row(self) -> tuple[Any, ...]:
        """This key's record in the kernels' table, less what changes at each step."""

        def address(array: np.ndarray | None) -> int:
            return 0 if array is None else address_of(array)

        slots = [address(self.state.get(slot)) for slot in self.recipe.options.rule.slots]
        arrays = (
            self.param_copy,
            self.grad_copy,
            *map(self.state.get, ("step", "carry", "average")),
        )
        width = self.size // max(self.shape[0], 1) if self.is_sparse and self.shape else 0
        slots += [0] * (MAX_SLOTS - len(slots))
        return (self.size, 0, *map(address, arrays), slots, 0, width, 0, 0)

    @property
    def is_staged(self) -> bool:
        return self.is_sparse or self.param_copy is not None or self.grad_copy is not None

    def copy_in(self, param: Any, grad: Any, row: Any, team: int) -> None:
        if self.param_copy is not None:
            copy_between_layouts(self.param_copy, np.asarray(self._view(param)), team)
        grad = self._view(grad)
        if self.is_sparse:
            what = f"the gradient of {self.name!r}"
            self.touched, self.grad_copy = coalesced(grad, self.shape, self.grad_dtype, what)
            row["index"], row["grad"] = address_of(self.touched), address_of(self.grad_copy)
            row["size"] = self.grad_copy.size
        elif self.grad_copy is not None:
            copy_between_layouts(self.grad_copy, self._dense(grad), team)

    def copy_out(self, param: Any, grad: Any, team: int) -> Any:
        """Finish the step. Returns the parameter, which is a new object if it is a scalar."""
        if self.grad_copy is not None:
            self.zero_gradient(grad)
        if self.is_scalar:
            return type(param)(self.param_copy)
        if self.param_copy is not None:
            copy_between_layouts(self._view(param), self.param_copy, team)
        return param

    def zero_gradient(self, grad: Any) -> None:
        if self.recipe.options.zero_grad and not self.is_sparse:
            assign(self._view(grad), np.zeros(()))

    def gradient(self, grad: Any) -> np.ndarray:
        """The gradient as the kernel sees it."""
        return np.asarray(self._view(grad)) if self.grad_copy is None else self.grad_copy
