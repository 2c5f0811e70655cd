"""Reading the address and layout of every array of a step, in one call.

Users rebind entries and torch moves storage, so each step reads them anew. NumPy arrays are read
from their C struct, and other tensors through DLPack's C exchange interface.
"""

import ctypes
import functools
from typing import Any

import numpy as np
from numba import types

from optim_kernels.core.jit import helper, kernel
from optim_kernels.core.memory import address_of, c_address, call, pointer, record_reader, scratch

# How to read an operand. Any other value is the address of DLPack's reading function.
OPAQUE, NDARRAY = 0, 1
# What `bind` found.
SAME, MOVED, CHANGED = 0, 1, 2

OPERAND = np.dtype(
    [
        ("reader", "i8"),
        ("written", "i8"),
        ("pinned", "i8"),  # its address may not change
        ("optional", "i8"),  # it may be None
        ("target", "i8"),  # the cell that receives its address, or 0 for None
        ("signature", "i8"),  # where its type, dtype, rank, shape and strides are remembered
        ("address", "i8"),
        ("below", "i8"),  # its bytes reach from address + below to address + above
        ("above", "i8"),
        ("moved", "i8"),
    ]
)
BINDING = np.dtype(
    [
        (name, "i8")
        for name in ("operands", "count", "order", "none", "list_item", "clear_error", "recording")
    ]
)
_operand = record_reader(OPERAND)
_binding = record_reader(BINDING)

_HEAD = object.__basicsize__ // 8  # words in PyObject; the last is the type
_ALIGNED, _WRITEABLE = 0x100, 0x400


def new_binding(operands: np.ndarray, order: np.ndarray) -> np.ndarray:
    api = ctypes.pythonapi
    functions = c_address(api.PyList_GetItem), c_address(api.PyErr_Clear)
    fields = (address_of(operands), len(operands), address_of(order), id(None), *functions, 1)
    return np.array(fields, BINDING)


def signature_words(rank: Any) -> Any:
    return 3 + 2 * rank


@helper(forceinline=True)
def _agrees(cell: Any, at: int, value: int, recording: bool) -> bool:
    if recording:
        cell[at] = value
    return cell[at] == value


@kernel(nogil=False)
def bind(binding_address: int, objects: int) -> int:
    """Check the list `objects` against the signatures, and deliver each address to its target."""
    binding = _binding(binding_address, 0)
    recording = binding.recording != 0
    tensor = scratch(8)
    found = SAME
    for i in range(binding.count):
        operand = _operand(binding.operands, i)
        item = call(binding.list_item, (objects, i))
        words = pointer(item, types.int64)
        seen = pointer(operand.signature, types.int64)
        address = 0
        if item != binding.none or operand.optional == 0:
            if not _agrees(seen, 0, words[_HEAD - 1], recording):
                return CHANGED
            if operand.reader == OPAQUE:
                continue
            if operand.reader == NDARRAY:
                address, rank = words[_HEAD], words[_HEAD + 1] & 0xFFFFFFFF
                shape, strides = words[_HEAD + 2], words[_HEAD + 3]
                # The descriptor's kind, type character and byte order, then the array's flags.
                kind = pointer(words[_HEAD + 5], types.int64)[_HEAD + 1] & 0xFFFFFF
                kind |= (words[_HEAD + 6] & (_ALIGNED | _WRITEABLE * operand.written)) << 32
            else:
                if call(operand.reader, (item, tensor)) & 0xFFFFFFFF != 0:
                    call(binding.clear_error, (0,))
                    return CHANGED
                fields = pointer(tensor, types.int64)  # a DLTensor
                # An empty tensor has no address, and 0 would read as None.
                address, rank = max(fields[0] + fields[5], 1), fields[2] & 0xFFFFFFFF
                shape, strides = fields[3], fields[4]
                # The dtype and the device type, then whether there is any memory at all.
                kind = (fields[2] >> 32) | (fields[1] & 0xFFFF) << 32 | (fields[0] == 0) << 48
            # The rank is never recorded here, since it sizes the signature.
            if seen[2] != rank or not _agrees(seen, 1, kind, recording):
                return CHANGED
            for axis in range(rank):
                length = pointer(shape, types.int64)[axis]
                stride = pointer(strides, types.int64)[axis] if length > 1 else 0
                if not _agrees(seen, 3 + 2 * axis, length, recording):
                    return CHANGED
                if not _agrees(seen, 4 + 2 * axis, stride, recording):
                    return CHANGED
        if address != operand.address:
            if operand.pinned != 0:
                return CHANGED
            operand.address, operand.moved = address, 1
            found = MOVED
        if operand.target != 0:
            pointer(operand.target, types.int64)[0] = address
    return found


@kernel(nogil=False)
def overlaps(binding_address: int, pairs: int, room: int) -> int:
    """Count the operands whose bytes may overlap, where one is written and one has moved.

    The first `room` pairs of positions are stored at `pairs`.
    """
    binding = _binding(binding_address, 0)
    count, operands = binding.count, binding.operands
    order = pointer(binding.order, types.int64)
    start = pointer(binding.order + 8 * count, types.int64)
    for i in range(count):
        operand = _operand(operands, order[i])
        start[i] = operand.address + operand.below
    # A shell sort, from the last step's order, which is mostly still right.
    gap = 1
    while 3 * gap < count:
        gap = 3 * gap + 1
    while gap > 0:
        for i in range(gap, count):
            key, position, j = start[i], order[i], i
            while j >= gap and start[j - gap] > key:
                start[j], order[j] = start[j - gap], order[j - gap]
                j -= gap
            start[j], order[j] = key, position
        gap //= 3
    found = 0
    for i in range(count):
        first = _operand(operands, order[i])
        j = i + 1
        while first.address != 0 and j < count and start[j] < first.address + first.above:
            second = _operand(operands, order[j])
            if (first.written | second.written) & (first.moved | second.moved) and second.above:
                if found < room:
                    pointer(pairs, types.int64)[2 * found] = order[i]
                    pointer(pairs, types.int64)[2 * found + 1] = order[j]
                found += 1
            j += 1
        first.moved = 0
    return found


def dlpack_reader(tensor_type: type) -> int:
    """The address of the function that describes this type's tensors."""
    capsule = getattr(tensor_type, "__dlpack_c_exchange_api__", None)
    if capsule is not None:
        unwrap = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        table = unwrap(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dlpack_exchange_api")
        major_version = ctypes.c_uint32.from_address(table).value
        reader = ctypes.c_int64.from_address(table + 40).value  # dltensor_from_py_object_no_sync
        if major_version == 1 and reader:
            return reader
    raise RuntimeError(f"{tensor_type} lacks version 1 of DLPack's C exchange interface")


@functools.cache
def check_ndarray_struct() -> None:
    """Refuse to run where NumPy's struct is not what `bind` reads."""
    probe = np.zeros((3, 5), np.float32)[:, ::2]
    words = (ctypes.c_int64 * (_HEAD + 7)).from_address(id(probe))

    def pair(address: int) -> tuple[int, ...]:
        return tuple((ctypes.c_int64 * 2).from_address(address))

    # Plain values are compared before any pointer is followed.
    if not (
        ctypes.sizeof(ctypes.c_void_p) == 8
        and (words[_HEAD - 1], words[_HEAD]) == (id(np.ndarray), address_of(probe))
        and (words[_HEAD + 1] & 0xFFFFFFFF, words[_HEAD + 5]) == (2, id(probe.dtype))
        and words[_HEAD + 6] & 0xFFFF == probe.flags.num & 0xFFFF == _ALIGNED | _WRITEABLE
        and (pair(words[_HEAD + 2]), pair(words[_HEAD + 3])) == (probe.shape, probe.strides)
        and ctypes.string_at(id(probe.dtype) + 8 * (_HEAD + 1), 3) == b"ff="
    ):
        raise RuntimeError(
            f"optim cannot read the arrays of NumPy {np.__version__} on this platform; "
            "it needs 64-bit little-endian CPython"
        )
