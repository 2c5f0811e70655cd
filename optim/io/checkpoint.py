"""Checkpoints of a training loop: an optimizer's state, and the parameters if wanted."""

from typing import Any

import numpy as np

from optim.runtime.arrays import real_array
from optim.runtime.tree import Tree
from optim.strategies.base import BaseOptimizer

from .archive import FilePath, read_archive, write_archive


def _places(params: Any) -> list[tuple[Any, Any, Any]]:
    return list(Tree(params).places(params))


def save_checkpoint(path: FilePath, optimizer: BaseOptimizer, params: Any = None) -> None:
    """Write the optimizer's state and `params`. A failure leaves an existing file as it was."""
    arrays = None
    if params is not None:
        arrays = {
            name: real_array(container[key], f"parameter {name!r}")
            for name, container, key in _places(params)
        }
    write_archive(path, "checkpoint", {"optimizer": optimizer.state_dict(), "params": arrays})


def load_checkpoint(path: FilePath, optimizer: BaseOptimizer, params: Any = None) -> None:
    """Restore the optimizer, and `params` in place. A bad file raises and changes nothing."""
    content = read_archive(path, "checkpoint")
    places = [] if params is None else _places(params)
    try:
        stored = content["params"]
        if params is not None:
            _check_params(stored, places)
        optimizer.load_state_dict(content["optimizer"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} does not fit: {error}") from error
    for name, container, key in places:
        if isinstance(container[key], np.ndarray):
            container[key][...] = stored[name]
        else:
            container[key] = type(container[key])(stored[name])


def _check_params(stored: Any, places: list[tuple[Any, Any, Any]]) -> None:
    if stored is None:
        raise ValueError("it was saved without parameters")
    for name in set(stored) ^ {name for name, _, _ in places}:
        raise ValueError(f"{name!r} is only in {'the file' if name in stored else 'params'}")
    for name, container, key in places:
        saved, current = np.asarray(stored[name]), np.asarray(container[key])
        if (saved.shape, saved.dtype) != (current.shape, current.dtype):
            raise ValueError(
                f"{name!r} is {saved.dtype} {saved.shape} in the file, "
                f"but {current.dtype} {current.shape} in params"
            )
        in_place = isinstance(container[key], np.ndarray)
        if not (current.flags.writeable if in_place else hasattr(container, "__setitem__")):
            raise ValueError(f"parameter {name!r} is read-only")
