"""Minimising any function of an array or a dict of arrays."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from optim.runtime.arrays import real_array
from optim.runtime.checks import count, number
from optim.runtime.flat import FlatLayout
from optim.runtime.tree import Tree, map_leaves

from .bounds import BoundsLike, box
from .lbfgs import QuasiNewton
from .loop import Callback, Limits, run
from .objective import Objective, Penalty
from .result import Point, Result

ValueAndGradient = Callable[[Point], tuple[ArrayLike | None, Point]]

_FLOAT64 = np.dtype(np.float64)
_PAIRS = tuple, list


class Variables:
    """Goes between the user's form of a point and one flat float64 vector."""

    def __init__(self, x0: Point) -> None:
        self._x0, self._tree = x0, Tree(x0) if isinstance(x0, Mapping) else None
        places = self._tree.places(x0) if self._tree else [("x0", [x0], 0)]
        arrays = {name: real_array(nest[key], f"{name!r}") for name, nest, key in places}
        self.shapes = {name: array.shape for name, array in arrays.items()}
        self._layout = FlatLayout(self.shapes)
        if not self._layout.size:
            raise ValueError("x0 has no variables")
        self.start = self._layout.join(arrays.values())
        if not np.isfinite(self.start).all():
            raise ValueError("x0 has entries that are NaN or infinite")
        self._shape = None if self._tree else self.shapes["x0"]
        self._is_vector = self._shape == self.start.shape
        self._gradient = np.empty(len(self.start))

    def unflatten(self, x: np.ndarray) -> Point:
        x = x.copy()
        if self._is_vector:
            return x
        if self._shape is not None:
            return x.reshape(self._shape)
        return map_leaves(lambda name, _: self._layout.part(x, name), self._x0)

    def flatten(self, gradient: Point) -> np.ndarray:
        fits = type(gradient) is np.ndarray and gradient.shape == self._shape
        if fits and gradient.dtype is _FLOAT64 and gradient.flags.carray:
            return gradient if self._is_vector else gradient.reshape(-1)
        parts = [gradient]
        if self._tree:
            parts = (self._tree.operands(self._x0, gradient) or [])[len(self.shapes) :]
        return self._layout.join_gradients(
            map(_shaped, parts, self.shapes.values()), self._gradient
        )


def _shaped(gradient: object, shape: tuple[int, ...]) -> object:
    """The gradient of a single variable may come in any shape."""
    if math.prod(shape) != 1:
        return gradient
    array = real_array(gradient, "the gradient")
    return array.reshape(shape) if array.size == 1 else array


def one_number(value: object) -> float:
    if isinstance(value, (float, numbers.Real)):  # the first is far quicker to test
        return float(value)
    array = real_array(value, "the value of fun")
    if array.size != 1:
        raise ValueError(f"the value of fun must be one number, not of shape {array.shape}")
    return float(array.item())


class FunctionObjective(Objective):
    def __init__(
        self, fun: ValueAndGradient, variables: Variables, l1: float, bounds: BoundsLike | None
    ) -> None:
        sides = () if bounds is None else box(bounds, variables.shapes)
        super().__init__(len(variables.start), Penalty(number("l1", l1)), *sides)
        if sides:
            np.clip(variables.start, *sides, out=variables.start)
        self._fun, self._variables = fun, variables

    def evaluate(self, x: np.ndarray) -> tuple[float | None, np.ndarray]:
        self.evaluations += 1
        answer = self._fun(self._variables.unflatten(x))
        if not isinstance(answer, _PAIRS) or len(answer) != 2:
            raise TypeError(f"fun must return (value, gradient), not {type(answer).__name__}")
        returned, gradient = answer
        value = None if returned is None else one_number(returned)
        if gradient is None and value is not None and not math.isfinite(value):
            return value, x  # outside its domain, a function need not give a gradient
        return value, self._variables.flatten(gradient)


def minimize(
    fun: ValueAndGradient,
    x0: ArrayLike | Mapping[str, Point],
    l1: float = 0.0,
    bounds: BoundsLike | None = None,
    *,
    tol: float = 1e-5,
    max_iterations: int | None = None,
    history: int | None = None,
    callback: Callback | None = None,
    progress: bool = False,
) -> Result:
    """Minimise `f(x) + l1 * |x|₁` within bounds, by L-BFGS with a strong Wolfe line search.

    See Liu and Nocedal (1989), "On the limited memory BFGS method for large scale optimization".
    Under an L1 term it is OWL-QN, and zeros are exact: see Andrew and Gao (2007), "Scalable
    training of L1-regularized log-linear models".

    Args:
        fun: Returns `(f(x), gradient)`, with the gradient in the form of `x`. The value may be
            None. Outside the function's domain, return infinity or NaN.
        x0: The starting point: an array, or a dict of arrays. It is left alone.
        l1: The factor of the L1 term.
        bounds: `(lower, upper)`, a pair for each variable, a dict of pairs by key, or SciPy's
            `Bounds`. None is no bound.
        tol: Success means that no slope exceeds this, where precision allows, and that `x` is
            within about this relative distance of a stationary point.
        max_iterations: None is no limit. A run that gets nowhere still ends.
        history: How many pairs to keep, up to 1,000. None is 10, or 30 below 100 variables.
        callback: Called after each iteration with a record of `x`, `fun`, `gradient_norm` and
            `nit`. It may return True to stop.
        progress: Whether to show a progress bar.

    Returns:
        The point that was reached, and why the run ended there.

    Examples:
        >>> import numpy as np, optim
        >>> def fun(x):
        ...     error = x - [3, 0.1]
        ...     return error @ error, 2 * error
        >>> result = optim.minimize(fun, np.zeros(2), l1=1.0, bounds=(None, 2))
        >>> result.success, result.x.tolist()
        (True, [2.0, 0.0])
    """
    variables = Variables(x0)
    objective = FunctionObjective(fun, variables, l1, bounds)
    method = QuasiNewton(objective, variables.start, number("tol", tol), history)
    limit = math.inf if max_iterations is None else count("max_iterations", max_iterations)
    return run(method, Limits(limit), variables.unflatten, callback, progress)
