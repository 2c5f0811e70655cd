"""Layouts of arrays, and the checks on what a step is given."""

import math
from collections.abc import Hashable

import numpy as np

from optim_kernels.core.memory import address_of
from optim_kernels.step.storage import BFLOAT16, FLOAT32, FLOAT64, assign
from optim_kernels.step.tiles import tile_copier

NOTHING = np.empty(0)  # for a kernel, in place of an array that is not given
KERNEL_DTYPES = (FLOAT32, FLOAT64, BFLOAT16)
Axes = tuple[int, ...]
_TILED_SIZE = 50_000  # elements; a smaller matrix stays in the cache however it is walked
_CACHE_LINE = 64  # bytes


def memory_order(array: np.ndarray) -> Axes:
    """The axes from the longest stride to the shortest."""
    if array.flags.c_contiguous:
        return tuple(range(array.ndim))
    return tuple(sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis])))


def is_flat(array: np.ndarray, order: Axes) -> bool:
    """Whether a kernel can walk the array as one run of memory, in this order of axes."""
    flags = array.transpose(order).flags
    return flags.c_contiguous and flags.aligned


def zeros(shape: tuple[int, ...], dtype: np.dtype, order: Axes | None = None) -> np.ndarray:
    """Zeros that are flat in `order` and start on a cache line, as wide vector loads prefer."""
    size = dtype.itemsize * math.prod(shape)
    memory = np.zeros(size + _CACHE_LINE, np.uint8)
    start = -address_of(memory) % _CACHE_LINE
    if order is None:
        return np.ndarray(shape, dtype, memory, start)
    flat = np.ndarray([shape[axis] for axis in order], dtype, memory, start)
    return flat.transpose([order.index(axis) for axis in range(len(order))])


def copy_between_layouts(target: np.ndarray, source: np.ndarray, team: int) -> None:
    """`target[...] = source`. NumPy would walk a large transposed matrix against the cache."""
    plain = target.dtype == source.dtype in (FLOAT32, FLOAT64) and target.ndim <= 2
    if target.size < _TILED_SIZE or not (plain and target.flags.aligned and source.flags.aligned):
        assign(target, source)
        return
    target, source = np.atleast_2d(target, source)
    if abs(target.strides[0]) < abs(target.strides[1]):
        target, source = target.T, source.T
    views = ((address_of(array), *array.strides) for array in (target, source))
    tile_copier(target.dtype)(*views, target.shape, team)


def require_unmasked(value: object, what: str) -> None:
    """`np.asarray` would drop the mask, and the hidden values would count."""
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{what} is a masked array; fill it first")


def real_array(value: object, what: str) -> np.ndarray:
    """`value` as an array of real numbers, or an error that starts with `what`."""
    require_unmasked(value, what)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"{what} is not an array of numbers: {error}") from error
    if array.dtype.kind not in "fiub" and array.dtype != BFLOAT16:
        raise TypeError(
            f"{what} must hold real numbers, not {type(value).__name__} of dtype {array.dtype}"
        )
    return array


def gradient_array(value: object, name: Hashable, shape: tuple[int, ...]) -> np.ndarray:
    """`value` as the dense gradient of the parameter with this name and shape."""
    array = real_array(value, f"the gradient of {name!r}")
    if array.shape != shape:
        raise ValueError(
            f"the gradient of {name!r} has shape {array.shape}, but the parameter has shape {shape}"
        )
    return array


def writable_floats(value: object, what: str) -> np.ndarray:
    """`value` as an array that can be updated in place, or an error that starts with `what`."""
    if not isinstance(value, np.ndarray | np.floating | float):
        raise TypeError(f"{what} must be a NumPy array or a float, not {type(value).__name__}")
    array = real_array(value, what)
    if array.dtype.newbyteorder("=") not in KERNEL_DTYPES:
        raise TypeError(f"{what} has dtype {array.dtype}; use float32 or float64")
    if not array.flags.writeable:
        raise ValueError(f"{what} is read-only")
    if not array.flags.forc and _overlaps_itself(array):
        raise ValueError(f"{what} is a view whose elements share memory; copy it")
    return array


def _overlaps_itself(array: np.ndarray) -> bool:
    reach = array.itemsize
    for stride, length in sorted(zip(map(abs, array.strides), array.shape, strict=True)):
        if length > 1 and stride < reach:
            return True
        reach += stride * (length - 1)
    return False
