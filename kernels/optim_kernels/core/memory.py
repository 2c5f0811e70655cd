"""Raw memory for kernels: addresses, atomics and calls through pointers. Nothing is checked."""

import ctypes
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core import cgutils
from numba.extending import intrinsic

WORD = ir.IntType(64)


def address_of(array: np.ndarray) -> int:
    return array.ctypes.data


def c_address(function: Any) -> int:
    """The address of a function that ctypes found."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@intrinsic
def pointer(typing: Any, address: Any, scalar: Any) -> Any:
    """`pointer(address, np.float32)[i]`. Its loops vectorise: an index never wraps around."""
    result = types.CPointer(scalar.instance_type)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(result))

    return result(types.int64, scalar), generate


def record_reader(layout: np.dtype) -> Any:
    """Make `read(address, i)`: record `i` of a table with this layout, to read and write."""
    result = from_dtype(layout)

    @intrinsic
    def read(typing: Any, address: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            start = builder.add(values[0], builder.mul(values[1], WORD(layout.itemsize)))
            return builder.inttoptr(start, context.get_value_type(result))

        return result(types.int64, types.int64), generate

    return read


@intrinsic
def scratch(typing: Any, words: Any) -> Any:
    """The address of a constant number of 8-byte words on the stack."""
    if not isinstance(words, types.IntegerLiteral):
        return None

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.ptrtoint(cgutils.alloca_once(builder, WORD, words.literal_value), WORD)

    return types.int64(words), generate


@intrinsic
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """Call the C function at `address` with a tuple of 64-bit integers; it returns one."""
    words = types.UniTuple(types.int64, len(arguments))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(WORD, [WORD] * words.count)
        function = builder.inttoptr(values[0], kind.as_pointer())
        return builder.call(function, cgutils.unpack_tuple(builder, values[1], words.count))

    return types.int64(types.int64, words), generate


def _atomic(operation: str) -> Any:
    @intrinsic
    def apply(typing: Any, address: Any, value: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            cell = builder.inttoptr(values[0], WORD.as_pointer())
            return builder.atomic_rmw(operation, cell, values[1], "seq_cst")

        return types.int64(types.int64, types.int64), generate

    return apply


# Both return the old value.
atomic_add = _atomic("add")
atomic_swap = _atomic("xchg")


@intrinsic
def atomic_load(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        cell = builder.inttoptr(values[0], WORD.as_pointer())
        return builder.load_atomic(cell, "seq_cst", 8)

    return types.int64(types.int64), generate


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    """Ask for the cache line at `address`. Any address is safe."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flag, target = cgutils.int32_t, builder.inttoptr(values[0], cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [target.type, flag, flag, flag])
        function = builder.module.declare_intrinsic("llvm.prefetch", [target.type], kind)
        builder.call(function, [target, flag(0), flag(3), flag(1)])  # read, keep, data

    return types.void(types.int64), generate


@intrinsic
def as_bits(typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], WORD)

    return types.int64(types.float64), generate


@intrinsic
def from_bits(typing: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], ir.DoubleType())

    return types.float64(types.int64), generate
