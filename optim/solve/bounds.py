"""Box bounds, in the forms that users write them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from optim.runtime.arrays import real_array


def side(limits: Any, shape: tuple[int, ...], absent: float) -> np.ndarray:
    """One side's limits for an array of this shape, flat. None means no limit."""
    given = np.asarray(absent if limits is None else limits)
    if given.dtype == object:
        given = np.where(np.equal(given, None), absent, given).astype(float)  # type: ignore[call-overload]
    given = real_array(given, "bounds")
    try:
        return np.broadcast_to(given, shape).astype(np.float64, order="C").reshape(-1)
    except ValueError:
        raise ValueError(f"bounds of shape {given.shape} do not fit x0 of shape {shape}") from None


def from_pairs(pairs: Any, size: int) -> tuple[Any, Any]:
    """SciPy's form: a (lower, upper) pair for each variable."""
    table = np.asarray(pairs)
    if table.shape != (size, 2):
        raise ValueError(
            f"bounds must be (lower, upper), or one such pair for each of {size} variables"
        )
    return table[:, 0], table[:, 1]


def _sides(bounds: Any, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    size = int(np.prod(shape))
    if hasattr(bounds, "lb"):
        bounds = bounds.lb, bounds.ub
    elif len(bounds) != 2 or (size == 2 and _two_pairs(bounds)):
        bounds, shape = from_pairs(bounds, size), (size,)
    return side(bounds[0], shape, -np.inf), side(bounds[1], shape, np.inf)


def _two_pairs(bounds: Any) -> bool:
    """With two variables, two pairs could also be the lower and the upper side."""
    if any(np.shape(part) != (2,) for part in bounds):
        return False
    if all(isinstance(part, tuple) for part in bounds):
        return True
    if not isinstance(bounds, tuple):
        raise ValueError(
            "these bounds are ambiguous for two variables: write [(lower, upper), (lower, upper)] "
            "or ([lower, lower], [upper, upper])"
        )
    return False


def box(bounds: Any, shapes: Mapping[Any, tuple[int, ...]]) -> tuple[np.ndarray, np.ndarray]:
    """The flat lower and upper bounds of arrays with these names and shapes."""
    if isinstance(bounds, tuple | list) and any(isinstance(part, Mapping) for part in bounds):
        sides = [
            part if isinstance(part, Mapping) else dict.fromkeys(shapes, part) for part in bounds
        ]
        bounds = {name: tuple(part.get(name) for part in sides) for some in sides for name in some}
    if not isinstance(bounds, Mapping):
        bounds = dict.fromkeys(shapes, bounds)
    for name in set(bounds) - set(shapes):
        raise ValueError(f"bounds names {name!r}, which is not in x0")
    parts = [_sides(bounds.get(name, (None, None)), shape) for name, shape in shapes.items()]
    lower, upper = (np.concatenate(part) for part in zip(*parts, strict=True))
    for j in np.flatnonzero(~(lower <= upper) | (lower == np.inf) | (upper == -np.inf))[:1]:
        raise ValueError(f"the bounds of variable {j} are empty: ({lower[j]}, {upper[j]})")
    return lower, upper
