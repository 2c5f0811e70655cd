"""How a step loads and stores numbers: float32, float64, and bfloat16 in 16-bit words."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.extending import intrinsic

# NumPy has no bfloat16. A dtype of its own keeps it from being taken for an integer.
BFLOAT16 = np.dtype([("bfloat16", "u2")])
FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")

_INT32 = ir.IntType(32)


def machine_type(dtype: np.dtype) -> Any:
    return {BFLOAT16: types.uint16, FLOAT32: types.float32, FLOAT64: types.float64}[dtype]


def widened(array: np.ndarray) -> np.ndarray:
    """The same numbers in a dtype that NumPy computes with."""
    if array.dtype != BFLOAT16:
        return array
    return np.asarray(array.view(np.uint16).astype(np.uint32) << np.uint32(16)).view(np.float32)


def assign(target: np.ndarray, source: np.ndarray) -> None:
    """`target[...] = source`, where either may be bfloat16."""
    if target.dtype == source.dtype == BFLOAT16:
        target.view(np.uint16)[...] = source.view(np.uint16)
    elif target.dtype == BFLOAT16:
        bits = source.astype(np.float32).view(np.uint32)
        target.view(np.uint16)[...] = (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16
    else:
        target[...] = widened(source)


def _load(builder: Any, cells: Any, index: Any) -> Any:
    value = builder.load(builder.gep(cells, [index], inbounds=True))
    if isinstance(value.type, ir.IntType):
        return builder.bitcast(builder.shl(builder.zext(value, _INT32), _INT32(16)), ir.FloatType())
    return value


def _store(builder: Any, cells: Any, index: Any, value: Any, noise: Any) -> None:
    cell = builder.gep(cells, [index], inbounds=True)
    if isinstance(cell.type.pointee, ir.IntType):
        bits = builder.bitcast(value, _INT32)
        if noise is None:  # round to nearest, ties to even
            odd = builder.and_(builder.lshr(bits, _INT32(16)), _INT32(1))
            noise = builder.add(odd, _INT32(0x7FFF))
        value = builder.trunc(builder.lshr(builder.add(bits, noise), _INT32(16)), ir.IntType(16))
    builder.store(value, cell)


def _flushed(builder: Any, value: Any) -> Any:
    dtype = np.float32 if isinstance(value.type, ir.FloatType) else np.float64
    size = builder.call(builder.module.declare_intrinsic("llvm.fabs", [value.type]), [value])
    subnormal = builder.fcmp_ordered("<", size, value.type(float(np.finfo(dtype).tiny)))
    return builder.select(subnormal, value.type(0), value)


def _arithmetic_type(cells: Any) -> Any:
    return types.float32 if cells.dtype == types.uint16 else cells.dtype


def _require_precision(value: Any, cells: Any) -> None:
    if value != _arithmetic_type(cells):
        raise TypingError(
            f"a rule computed {value} for {_arithmetic_type(cells)} arrays: a Python number in "
            "`update` promotes float32, so pass every constant through `prepare`"
        )


@intrinsic
def load(typing: Any, cells: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _load(builder, *values)

    return _arithmetic_type(cells)(cells, types.int64), generate


@intrinsic
def store(typing: Any, cells: Any, index: Any, value: Any) -> Any:
    _require_precision(value, cells)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        _store(builder, values[0], values[1], values[2], None)

    return types.void(cells, types.int64, value), generate


@intrinsic
def flush(typing: Any, value: Any) -> Any:
    """Zero in place of a subnormal, which would stick there and slow every later step."""
    return value(value), lambda context, builder, signature, values: _flushed(builder, values[0])


def slot_access(dtype: np.dtype, in_use: tuple[bool, ...]) -> tuple[Any, Any]:
    """Make the functions that load and store one element of all of a rule's slots.

    Both take the slots' addresses as a tuple. A slot that is not in use reads as zero.
    """
    cells = types.CPointer(machine_type(dtype))
    number = _arithmetic_type(cells)

    def used_cells(context: Any, builder: Any, addresses: Any) -> dict[int, Any]:
        kind = context.get_value_type(cells)
        slots = [slot for slot, used in enumerate(in_use) if used]
        return {
            slot: builder.inttoptr(builder.extract_value(addresses, slot), kind) for slot in slots
        }

    @intrinsic
    def load_slots(typing: Any, addresses: Any, index: Any) -> Any:
        result = types.Tuple([number] * len(in_use))

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            state = [context.get_constant(number, 0)] * len(in_use)
            for slot, start in used_cells(context, builder, values[0]).items():
                state[slot] = _load(builder, start, values[1])
            return context.make_tuple(builder, result, state)

        return result(addresses, types.int64), generate

    @intrinsic
    def store_slots(typing: Any, addresses: Any, index: Any, state: Any, seed: Any) -> Any:
        for value in state:
            _require_precision(value, cells)

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            # Stochastic rounding. The noise is uniform, and evenly spread over any run of steps,
            # so even a change far below one unit in the last place is kept on average.
            spread = builder.mul(builder.trunc(values[1], _INT32), _INT32(ELEMENT_STRIDE))
            noise = builder.lshr(builder.add(spread, values[3]), _INT32(16))
            state = cgutils.unpack_tuple(builder, values[2], len(in_use))
            for slot, start in used_cells(context, builder, values[0]).items():
                _store(builder, start, values[1], _flushed(builder, state[slot]), noise)

        return types.void(addresses, types.int64, state, types.uint32), generate

    return load_slots, store_slots


# The rounding noise of element i at step t is the top half of i * ELEMENT_STRIDE + t * STEP_STRIDE
# in 32 bits: the fractions of the square root of 2 and of the golden ratio.
ELEMENT_STRIDE, STEP_STRIDE = 0x6A09E667, 0x9E3779B9
