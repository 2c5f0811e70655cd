"""Predictions as lazy arrays."""

import warnings
from collections.abc import Callable
from typing import Any

import dask.array as da
import numpy as np

from optim.data.dataset import Dataset

from .blocks import aligned_blocks
from .dataset import _new_part
from .tasks import _each


def _apply_to_block(X: Any, function: Callable, model: Any, like: np.ndarray) -> np.ndarray:
    part = _new_part(X)
    return like[:0] if part is None else function(model, part)


def apply_lazily(function: Callable, model: Any, X: Any) -> Any:
    """`function(model, rows)` for each block of X, as a Dask array."""
    features, inputs = aligned_blocks(X)
    if features.shuffles.through_disk:
        warnings.warn(
            "X comes from a shuffle, merge or sort whose order of rows can change from run to run, "
            "so these predictions may not line up with its other columns. "
            "Call frame = frame.persist() first.",
            stacklevel=4,
        )
    like = function(model, Dataset(np.zeros((1, X.shape[1]))))
    names = [f"partition {i}" for i in range(len(inputs))]
    tasks = _each(names, inputs, _apply_to_block, function, model, like)
    shapes = [(rows, *like.shape[1:]) for rows in features.rows]
    blocks = [da.from_delayed(*pair, meta=like[:0]) for pair in zip(tasks, shapes, strict=True)]
    return da.concatenate(blocks)
