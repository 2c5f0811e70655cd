"""Predictions as lazy arrays."""

import warnings
from collections.abc import Callable
from typing import TypeVar

import dask.array as da
import numpy as np

from optim.data.dataset import Dataset
from optim.data.inputs import DaskCollection

from .blocks import Block, aligned_blocks
from .dataset import new_part
from .tasks import partition_names, task_for_each

Model = TypeVar("Model")


def _apply_to_block(
    X: Block, function: Callable[[Model, Dataset], np.ndarray], model: Model, like: np.ndarray
) -> np.ndarray:
    part = new_part(X)
    return like[:0] if part is None else function(model, part)


def apply_lazily(
    function: Callable[[Model, Dataset], np.ndarray], model: Model, X: DaskCollection
) -> da.Array:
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
    names = partition_names(len(inputs))
    tasks = task_for_each(names, inputs, _apply_to_block, function, model, like)
    shapes = [(rows, *like.shape[1:]) for rows in features.rows]
    blocks = [da.from_delayed(*pair, meta=like[:0]) for pair in zip(tasks, shapes, strict=True)]
    return da.concatenate(blocks)
