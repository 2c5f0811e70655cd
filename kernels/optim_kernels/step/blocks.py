"""Stepping state in a block format: decode a block on the stack, update it there, encode it."""

import functools
from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.extending import intrinsic

from optim_kernels.core.jit import callback, is_ours, kernel
from optim_kernels.core.memory import call, pointer, scratch

from .formats import BlockFormat
from .storage import ELEMENT_STRIDE, FLOAT32, STEP_STRIDE
from .update import MAX_SLOTS, ROW, Options, arithmetic_dtype, identity, read_row

_ROW_WORDS = ROW.itemsize // 8


def _pointers(dtype: np.dtype, in_use: tuple[bool, ...]) -> Any:
    """Make `at(addresses, index)`: a pointer to that element of each slot in use."""
    cells = types.CPointer(from_dtype(dtype))
    slots = [slot for slot, used in enumerate(in_use) if used]
    result = types.UniTuple(cells, len(slots))

    @intrinsic
    def at(typing: Any, addresses: Any, index: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            kind = context.get_value_type(cells)
            starts = [builder.inttoptr(builder.extract_value(values[0], s), kind) for s in slots]
            moved = [builder.gep(start, [values[1]]) for start in starts]
            return context.make_tuple(builder, result, moved)

        return result(addresses, types.int64), generate

    return at


@functools.cache
def block_updater(options: Options, param: np.dtype) -> int:
    """The address of a function like `update.updater`'s, which calls the row's `update`."""
    assert options.blocks is not None
    block, encode, decode = options.blocks.block, options.blocks.encode, options.blocks.decode
    number = arithmetic_dtype(param)
    codes_at, scales_at, values_at = (
        _pointers(dtype, options.slots_in_use) for dtype in (options.blocks.code, FLOAT32, number)
    )
    number_size, stride = number.itemsize, block * number.itemsize
    words = MAX_SLOTS * block

    def update_blocks(
        row_address: int, settings: int, start: int, grad_start: int, length: int
    ) -> int:
        row, first = read_row(row_address, 0), scratch(words)
        decoded = (first, first + stride, first + 2 * stride, first + 3 * stride)
        codes = (row.slots[0], row.slots[1], row.slots[2], row.slots[3])
        scales = (row.scales[0], row.scales[1], row.scales[2], row.scales[3])
        count = types.int64(pointer(row.count, types.float64)[0])
        # This thread's own copy of the row, whose slots are the decoded block.
        own_address = scratch(_ROW_WORDS)
        for word in range(_ROW_WORDS):
            pointer(own_address, types.int64)[word] = pointer(row_address, types.int64)[word]
        own, values = read_row(own_address, 0), values_at(decoded, 0)
        for at in range(start, start + length, block):
            run = min(block, start + length - at)
            for slot in range(MAX_SLOTS):
                own.slots[slot] = decoded[slot] - at * number_size
            block_codes, block_scales = codes_at(codes, at), scales_at(scales, at // block)
            decode(block_codes, block_scales, values, run)
            call(row.update, (own_address, settings, at, at, run))
            seed = types.uint32(at * ELEMENT_STRIDE + count * STEP_STRIDE)
            encode(values, block_codes, block_scales, run, seed)
        if own.bad != 0:
            row.bad = 1
        return 0

    return callback(update_blocks, **identity(options, param))


@functools.cache
def converter(blocks: BlockFormat, slots: int, number: np.dtype) -> Any:
    """Make `convert(values, codes, scales, size, encodes)`, on tuples of arrays' addresses."""
    block, encode, decode = blocks.block, blocks.encode, blocks.decode
    codes_at, scales_at, values_at = (
        _pointers(dtype, (True,) * slots) for dtype in (blocks.code, FLOAT32, number)
    )

    def convert(values: Any, codes: Any, scales: Any, size: int, encodes: bool) -> None:
        for at in range(0, size, block):
            run, block_values = min(block, size - at), values_at(values, at)
            block_codes, block_scales = codes_at(codes, at), scales_at(scales, at // block)
            if encodes:
                seed = types.uint32(at * ELEMENT_STRIDE)
                encode(block_values, block_codes, block_scales, run, seed)
            else:
                decode(block_codes, block_scales, block_values, run)

    variant = encode.__qualname__, decode.__qualname__, block, blocks.code, slots, number
    return kernel(convert, variant=variant, cache=is_ours(encode, decode))
