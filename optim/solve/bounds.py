"""Box bounds, in the forms that users write them."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from optim.runtime.arrays import real_array


class ScipyBounds(Protocol):
    lb: np.ndarray
    ub: np.ndarray


# Pairs or sides of numbers, arrays and None, perhaps by key. Only their shapes tell which.
BoundsLike: TypeAlias = ScipyBounds | Iterable[Any]


class Box(NamedTuple):
    lower: np.ndarray
    upper: np.ndarray


def _side(limits: ArrayLike | None, shape: tuple[int, ...], absent: float) -> np.ndarray:
    """One side's limits for an array of this shape, flat. None means no limit."""
    given = np.asarray(absent if limits is None else limits)
    if given.dtype == object:
        given = np.where(np.equal(given, None), absent, given).astype(float)  # type: ignore[call-overload]
    given = real_array(given, "bounds")
    try:
        return np.broadcast_to(given, shape).astype(np.float64, order="C").reshape(-1)
    except ValueError:
        raise ValueError(f"bounds of shape {given.shape} do not fit x0 of shape {shape}") from None


def from_pairs(
    pairs: Iterable[Iterable[float | None]], size: int
) -> tuple[list[float], list[float]]:
    """SciPy's form: a (lower, upper) pair for each variable, or one pair in a list for all."""
    problem = f"bounds must be (lower, upper), or one such pair for each of {size} variables"
    try:
        lower, upper = (
            [np.asarray(limit).item() for limit in limits] for limits in zip(*pairs, strict=True)
        )
    except (TypeError, ValueError):
        raise ValueError(problem) from None
    if len(lower) not in (1, size):
        raise ValueError(problem)
    return lower, upper


def _sides(bounds: Any, shape: tuple[int, ...]) -> Box:
    """The bounds of one array, in any of their forms."""
    size = int(np.prod(shape))
    if hasattr(bounds, "lb"):
        lower, upper = bounds.lb, bounds.ub
    elif len(bounds) != 2 or (size == 2 and _are_two_pairs(bounds)):
        lower, upper = from_pairs(bounds, size)
        shape = (size,)
    else:
        lower, upper = bounds[0], bounds[1]
    return Box(_side(lower, shape, -np.inf), _side(upper, shape, np.inf))


def _are_two_pairs(bounds: Sequence[ArrayLike]) -> bool:
    """With two variables, two pairs could also be the lower and the upper side.

    A list of tuples is pairs, and a tuple of lists or arrays is sides. Any other spelling is pairs
    if it means the same as sides, or if as sides it would be empty or pin a variable for no reason.
    """
    if any(np.shape(part) != (2,) for part in bounds):
        return False
    tuples = [isinstance(part, tuple) for part in bounds]
    if isinstance(bounds, list) and all(tuples):
        return True
    if isinstance(bounds, tuple) and not any(tuples):
        return False
    (a, b), (c, d) = np.array(bounds, object).tolist()
    as_pairs, as_sides = [(a, b), (c, d)], [(a, c), (b, d)]
    if as_pairs == as_sides or not _are_intervals(as_sides, strict=_are_intervals(as_pairs, True)):
        return True
    raise ValueError(
        f"these bounds are ambiguous for two variables: write {as_pairs} for a (lower, upper) "
        f"pair for each variable, or {[a, b], [c, d]} for the lower bounds and then the upper"
    )


def _are_intervals(pairs: Sequence[tuple[float | None, float | None]], strict: bool) -> bool:
    sides = [(-np.inf if a is None else a, np.inf if b is None else b) for a, b in pairs]
    return all(a < b if strict else a <= b for a, b in sides)


def box(bounds: BoundsLike, shapes: Mapping[Hashable, tuple[int, ...]]) -> Box:
    """The flat lower and upper bounds of arrays with these names and shapes."""
    if isinstance(bounds, Iterator):
        bounds = list(bounds)
    if isinstance(bounds, tuple | list) and any(isinstance(part, Mapping) for part in bounds):
        sides = [
            part if isinstance(part, Mapping) else dict.fromkeys(shapes, part) for part in bounds
        ]
        bounds = {name: tuple(part.get(name) for part in sides) for some in sides for name in some}
    if not isinstance(bounds, Mapping):
        bounds = dict.fromkeys(shapes, bounds)
    if unknown := [name for name in bounds if name not in shapes]:
        raise ValueError(f"bounds names {unknown[0]!r}, which is not in x0")
    parts = [_sides(bounds.get(name, (None, None)), shape) for name, shape in shapes.items()]
    lower, upper = (np.concatenate(part) for part in zip(*parts, strict=True))
    empty = ~(lower <= upper) | (lower == np.inf) | (upper == -np.inf)
    if empty.any():
        j = empty.argmax()
        raise ValueError(f"the bounds of variable {j} are empty: ({lower[j]}, {upper[j]})")
    return Box(lower, upper)
