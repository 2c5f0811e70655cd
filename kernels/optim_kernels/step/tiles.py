"""Copying between two layouts of a matrix, a tile at a time."""

import functools
from typing import Any

import numpy as np

from optim_kernels.core.jit import kernel
from optim_kernels.core.memory import pointer
from optim_kernels.core.team import shared

from .storage import machine_type

_TILE = 1 << 14  # elements


@functools.cache
def tile_copier(dtype: np.dtype) -> Any:
    """Make `copy(target, source, shape, team)`. Each view is its address and two strides."""
    number = machine_type(dtype)

    def copy_tile(tile: int, target: Any, source: Any, shape: Any, height: int, width: int) -> None:
        across = (shape[1] + width - 1) // width
        top, left = tile // across * height, tile % across * width
        for i in range(top, min(top + height, shape[0])):
            to, start = target[0] + i * target[1], source[0] + i * source[1]
            for j in range(left, min(left + width, shape[1])):
                pointer(to + j * target[2], number)[0] = pointer(start + j * source[2], number)[0]

    each_tile = shared(copy_tile, variant=dtype)

    def copy(target: Any, source: Any, shape: Any, team: int) -> None:
        crosses = abs(source[1]) < abs(source[2]) and shape[0] > 1
        width = min(64 if crosses else _TILE, shape[1])
        height = _TILE // width
        tiles = ((shape[0] + height - 1) // height) * ((shape[1] + width - 1) // width)
        each_tile(team, tiles, (target, source, shape, height, width))

    return kernel(copy, variant=dtype)
