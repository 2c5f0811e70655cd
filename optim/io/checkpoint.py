"""Checkpoints of a training loop: an optimizer's state, and the parameters if wanted."""

from collections.abc import Hashable, Mapping

import numpy as np

from optim.runtime.arrays import real_array
from optim.runtime.tree import Nest, Place, Tree
from optim.strategies.base import BaseOptimizer

from .archive import FilePath, read_archive, write_archive


def save_checkpoint(path: FilePath, optimizer: BaseOptimizer, params: Nest = None) -> None:
    """Write an optimizer's state and settings, without pickle.

    Args:
        path: The file. A failure leaves an existing one as it was.
        optimizer: Whose `state_dict` to write.
        params: The parameters, to store them too.

    Examples:
        >>> import numpy as np, optim, tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     optim.save_checkpoint(f"{folder}/run.npz", optim.Adam(), {"w": np.ones(2)})
    """
    arrays = None
    if params is not None:
        places = Tree(params).places(params)
        arrays = {p.name: real_array(p.value, f"parameter {p.name!r}") for p in places}
    write_archive(path, "checkpoint", {"optimizer": optimizer.state_dict(), "params": arrays})


def load_checkpoint(path: FilePath, optimizer: BaseOptimizer, params: Nest = None) -> None:
    """Resume from what `save_checkpoint` wrote.

    Args:
        path: The file.
        optimizer: One of the class that was saved, with its schedule if it had one.
        params: Parameters of the stored names, shapes and dtypes, to fill in place.

    Raises:
        ValueError: If the file is damaged or does not fit. Nothing is changed then.

    Examples:
        >>> import optim, tempfile
        >>> resumed, params = optim.Adam(), {"w": 0.0}
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     optim.save_checkpoint(f"{folder}/run.npz", optim.Adam(0.5), {"w": 2.0})
        ...     optim.load_checkpoint(f"{folder}/run.npz", resumed, params)
        >>> resumed.lr, params
        (0.5, {'w': 2.0})
    """
    content = read_archive(path, "checkpoint")
    places = [] if params is None else list(Tree(params).places(params))
    try:
        stored = content["params"]
        if params is not None:
            _check_params(stored, places)
        optimizer.load_state_dict(content["optimizer"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} does not fit: {error}") from error
    for place in places:
        place.assign(stored[place.name])


def _check_params(stored: Mapping[Hashable, np.ndarray] | None, places: list[Place]) -> None:
    if stored is None:
        raise ValueError("it was saved without parameters")
    if unmatched := set(stored) ^ {place.name for place in places}:
        name = min(unmatched, key=repr)
        raise ValueError(f"{name!r} is only in {'the file' if name in stored else 'params'}")
    for place in places:
        saved, current = np.asarray(stored[place.name]), np.asarray(place.value)
        if (saved.shape, saved.dtype) != (current.shape, current.dtype):
            raise ValueError(
                f"{place.name!r} is {saved.dtype} {saved.shape} in the file, "
                f"but {current.dtype} {current.shape} in params"
            )
        if not current.flags.writeable:
            raise ValueError(f"parameter {place.name!r} is read-only")
        place.require_assignable()
