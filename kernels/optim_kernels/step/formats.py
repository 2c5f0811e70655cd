"""Storage formats that keep slots in blocks: a code for each number, a scale for each block.

`decode(codes, scales, values, length)` fills `values`, and `encode(values, codes, scales, length,
seed)` does the reverse, for one block of `length` elements. The first three arguments are tuples
with a pointer for each slot in use, so a format may code one slot relative to another. A scale is
`scales[slot][0]`, a float32. `seed` differs from block to block and from step to step, for
stochastic rounding that repeats on resuming. Codes and scales of zero must decode to zero.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from optim_kernels.core.jit import Function, helper

MAX_BLOCK = 1 << 12  # elements; no chunk is smaller, so no two threads share a block


@dataclass(frozen=True)
class BlockFormat:
    name: str
    block: int
    code: np.dtype
    encode: Function
    decode: Function

    def scales_name(self, slot: str) -> str:
        """Where a state keeps this slot's scales. The name tells which format wrote the codes."""
        return f"{slot}_{self.name}_scales"


BLOCK_FORMATS: dict[str, BlockFormat] = {}


def block_format(definition: Any) -> BlockFormat:
    """Offer a class with `block`, `code`, `encode` and `decode` as a `state_dtype`, by its name."""
    name, block, code = definition.__name__, definition.block, np.dtype(definition.code)
    if block < 1 or MAX_BLOCK % block:
        raise ValueError(f"a block must be a power of two up to {MAX_BLOCK}, not {block}")
    if code not in (np.int8, np.uint8):
        raise ValueError(f"a code must be int8 or uint8, not {code}")
    encode, decode = (helper(f, forceinline=True) for f in (definition.encode, definition.decode))
    BLOCK_FORMATS[name] = BlockFormat(name, block, code, encode, decode)
    return BLOCK_FORMATS[name]
