"""Our L-BFGS as a method of SciPy: `scipy.optimize.minimize(..., method=lbfgs)`."""

from __future__ import annotations

import inspect
import math
import sys
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import Bounds, OptimizeResult, OptimizeWarning
from scipy.sparse.linalg import LinearOperator

from .runtime.arrays import real_array
from .runtime.checks import count, number
from .solve.bounds import box, from_pairs
from .solve.differences import DifferenceObjective
from .solve.function import FunctionObjective, ValueAndGradient, Variables, one_number
from .solve.lbfgs import QuasiNewton
from .solve.lbfgs_differences import DifferenceQuasiNewton
from .solve.lbfgs_memory import MAX_HISTORY, Memory
from .solve.loop import Callback, Limits, run
from .solve.result import Progress

__all__ = ["lbfgs"]

_STATUS_CODES = {"limit": 1, "stopped": 99}  # L-BFGS-B's
_OTHER_FAILURE = 2
_IGNORED = {"hess", "hessp", "iprint", "workers"}


def lbfgs(
    fun: Callable[..., ArrayLike],
    x0: ArrayLike,
    args: tuple[object, ...] = (),
    jac: Callable[..., ArrayLike] | None = None,
    bounds: Bounds | Iterable[Iterable[float | None]] | None = None,
    constraints: Sequence[object] = (),
    callback: Callable[..., object] | None = None,
    *,
    maxcor: int | None = None,
    tol: float = 1e-5,
    gtol: float | None = None,
    ftol: float = 0.0,
    eps: ArrayLike | None = None,
    finite_diff_rel_step: ArrayLike | None = None,
    maxfun: float = 15000,
    maxiter: float = 15000,
    maxls: int = QuasiNewton.trials,
    disp: int | None = False,
    l1: float = 0.0,
    **unknown: object,
) -> OptimizeResult:
    """L-BFGS as a `method` for `scipy.optimize.minimize`, in place of `"L-BFGS-B"`.

    It is the solver of `optim.minimize`, and success means the same. Pass the keywords from
    `maxcor` on in SciPy's `options`.

    Args:
        fun: The objective, called as `fun(x, *args)`.
        x0: The starting point.
        args: Further arguments of `fun` and `jac`.
        jac: The gradient. Without it, finite differences are used, with steps that suit the noise.
        bounds: A `Bounds`, or a `(lower, upper)` pair for each variable.
        constraints: Must be empty.
        callback: Called after each iteration with `x`, or with a result if its argument is named
            `intermediate_result`. It may raise `StopIteration`.
        maxcor: How many pairs to keep. None is 10, or 30 below 100 variables.
        tol: The tolerance on the gradient, unless `gtol` is given.
        gtol: The largest slope, and about the largest relative distance from a stationary point,
            that counts as success.
        ftol: Stop at a relative decrease below this, once the gradient agrees. 0 is no such test.
        eps: The shortest step of finite differences.
        finite_diff_rel_step: The same, relative to `max(abs(x), 1)`. It overrides `eps`.
        maxfun: The number of evaluations after which no further iteration starts.
        maxiter: The most iterations.
        maxls: The most trials in a line search.
        disp: Whether to show a progress bar.
        l1: Adds `l1 * abs(x).sum()` to the objective.
        **unknown: `hess`, `hessp`, `iprint` and `workers` have no effect. Others give a warning.

    Returns:
        A result with the fields of L-BFGS-B's, `hess_inv` included.

    Examples:
        >>> from scipy.optimize import minimize, rosen, rosen_der
        >>> from optim.scipy import lbfgs
        >>> result = minimize(rosen, [-1.2, 1], jac=rosen_der, method=lbfgs)
        >>> result.success, result.x.round(4).tolist()
        (True, [1.0, 1.0])
    """
    if constraints:
        raise ValueError("lbfgs takes bounds, but no other constraints")
    if names := [name for name in unknown if name not in _IGNORED]:
        warnings.warn(f"Unknown solver options: {', '.join(names)}", OptimizeWarning, stacklevel=3)
    variables = Variables(np.atleast_1d(x0))
    x = variables.start
    if bounds is not None and not isinstance(bounds, Bounds):
        bounds = Bounds(*from_pairs(bounds, len(x)))
    tolerance = _tolerance("gtol", tol if gtol is None else gtol)
    history = None if maxcor is None else min(count("maxcor", maxcor, 1), MAX_HISTORY)
    if callable(jac):
        objective = FunctionObjective(_with_gradient(fun, jac, args), variables, l1, bounds)
        method = QuasiNewton(objective, x, tolerance, history)
    else:
        lower, upper = box(Bounds() if bounds is None else bounds, variables.shapes)
        differences = DifferenceObjective(
            lambda point: one_number(fun(point, *args)),
            number("l1", l1),
            lower,
            upper,
            _steps(eps, finite_diff_rel_step, len(x)),
        )
        method = DifferenceQuasiNewton(differences, np.clip(x, lower, upper), tolerance, history)
    method.trials, method.small_decrease = count("maxls", maxls, 1), _tolerance("ftol", ftol)
    limits = Limits(_limit("maxiter", maxiter), _limit("maxfun", maxfun))
    result = run(method, limits, variables.unflatten, _adapted(callback), bool(disp and disp > 0))
    return OptimizeResult(
        x=result.x,
        fun=result.fun,
        jac=method.g,
        success=result.success,
        status=0 if result.success else _STATUS_CODES.get(result.status, _OTHER_FAILURE),
        message=result.message,
        nit=result.nit,
        nfev=result.nfev,
        njev=result.nfev if callable(jac) else differences.gradients,
        hess_inv=_InverseHessian(method.memory, method.scales),
    )


def _tolerance(name: str, value: float) -> float:
    """A negative tolerance turns its test off, as 0 does."""
    return number(name, max(value, 0.0), most=math.inf)


def _limit(name: str, value: float | None) -> float:
    if value is None or value == math.inf:
        return math.inf
    return math.ceil(number(name, max(value, 0)))


def _steps(
    absolute: ArrayLike | None, relative: ArrayLike | None, size: int
) -> Callable[[np.ndarray], np.ndarray] | None:
    """The steps of finite differences, if the user chose them."""
    name, given = ("eps", absolute) if relative is None else ("finite_diff_rel_step", relative)
    if given is None:
        return None
    steps = abs(real_array(given, name)).astype(np.float64).ravel()
    if len(steps) not in (1, size) or not np.isfinite(steps).all():
        raise ValueError(f"{name} must be one finite number, or one for each of {size} variables")
    return lambda x: steps if relative is None else steps * np.maximum(abs(x), 1.0)


def _with_gradient(
    fun: Any, jac: Callable[..., ArrayLike], args: tuple[object, ...]
) -> ValueAndGradient:
    """SciPy's separate value and gradient as one call. The gradient may have any shape."""
    # For jac=True SciPy has split the user's function in two, with a cache between them.
    is_joint = type(fun).__name__ == "MemoizeJac" and jac == fun.derivative

    def both(x: np.ndarray) -> tuple[ArrayLike | None, ArrayLike | None]:
        if is_joint:
            answer = fun.fun(x, *args)
            value, gradient = answer[0], answer[1]
        else:
            value, gradient = fun(x.copy(), *args), jac(x, *args)
        if gradient is None or (type(gradient) is np.ndarray and gradient.ndim == 1):
            return value, gradient
        return value, real_array(gradient, "the gradient").ravel()

    return both


def _adapted(callback: Callable[..., object] | None) -> Callback | None:
    """SciPy's callbacks take the point, or a result if their argument is named for one."""
    if callback is None:
        return None
    wants_result = _parameter_names(callback) == {"intermediate_result"}

    def call(state: Progress) -> None:
        if wants_result:
            callback(intermediate_result=OptimizeResult(x=state.x, fun=state.fun))
        else:
            callback(state.x)

    return call


def _parameter_names(function: Callable[..., object]) -> set[str]:
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        # Annotations are otherwise evaluated, and may use names that only a type checker has.
        options["annotation_format"] = Format.FORWARDREF
    try:
        return set(inspect.signature(function, **options).parameters)
    except ValueError:  # a built-in with no signature, such as `deque.append`
        return set()


class _InverseHessian(LinearOperator):
    def __init__(self, memory: Memory, scales: np.ndarray | None) -> None:
        super().__init__(np.float64, (memory.pairs.shape[2],) * 2)
        self._memory, self._scales = memory, 1.0 if scales is None else scales

    def _matvec(self, vector: np.ndarray) -> np.ndarray:
        return self._scales * self._memory.times(self._scales * np.ravel(vector))

    def _adjoint(self) -> _InverseHessian:
        return self

    def todense(self) -> np.ndarray:
        return self.matmat(np.eye(self.shape[0]))
