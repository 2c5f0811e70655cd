"""Our L-BFGS as a method of SciPy: `scipy.optimize.minimize(..., method=lbfgs)`."""

import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.optimize import Bounds, OptimizeResult, OptimizeWarning
from scipy.sparse.linalg import LinearOperator

from .runtime.checks import count, number
from .solve.bounds import from_pairs
from .solve.function import FunctionObjective, Variables
from .solve.lbfgs import Memory, QuasiNewton
from .solve.loop import Callback, Limits, run

__all__ = ["lbfgs"]

_STATUS_CODES = {"limit": 1, "stopped": 99}
_IGNORED = {"hess", "hessp", "iprint", "workers"}


def lbfgs(
    fun: Callable,
    x0: Any,
    args: tuple = (),
    jac: Callable | None = None,
    bounds: Any = None,
    constraints: Any = (),
    callback: Callable | None = None,
    *,
    maxcor: int | None = None,
    tol: float = 1e-5,
    gtol: float | None = None,
    ftol: float = 0.0,
    eps: Any = 1e-8,
    finite_diff_rel_step: Any = None,
    maxfun: int = 15000,
    maxiter: int = 15000,
    maxls: int = QuasiNewton.trials,
    disp: bool = False,
    l1: float = 0.0,
    **unknown: Any,
) -> OptimizeResult:
    """Takes L-BFGS-B's options, and `l1`. Only a small gradient counts as success."""
    if constraints:
        raise ValueError("lbfgs takes bounds, but no other constraints")
    if unknown := {name: None for name in unknown if name not in _IGNORED}:
        warnings.warn(
            f"Unknown solver options: {', '.join(unknown)}", OptimizeWarning, stacklevel=3
        )
    variables = Variables(np.atleast_1d(x0))
    if bounds is not None and not isinstance(bounds, Bounds):
        bounds = Bounds(*from_pairs(bounds, len(variables.start)))
    function = _Function(fun, args, jac, eps, finite_diff_rel_step)
    objective = FunctionObjective(function.both, variables, l1, bounds)
    if bounds is not None:
        function.lower, function.upper = objective.constraints[2:]
    evaluations = maxfun if callable(jac) else maxfun / (objective.size + 1)
    limits = Limits(maxiter, math.ceil(evaluations), small_decrease=number("ftol", ftol))
    x, iterations = variables.start, 0
    while True:
        method = QuasiNewton(objective, x, number("gtol", tol if gtol is None else gtol), maxcor)
        method.trials = count("maxls", maxls, 1)
        result = run(method, limits, variables.unflatten, _adapted(callback), bool(disp))
        x, iterations = method.x, iterations + result.nit
        inexact = result.status in ("stalled", "bad_gradient") and not callable(jac) and not ftol
        if not inexact or function.central:
            break
        function.central, limits = True, limits._replace(iterations=maxiter - iterations)
    return OptimizeResult(
        x=result.x,
        fun=result.fun,
        jac=method.g,
        success=result.success,
        status=0 if result.success else _STATUS_CODES.get(result.status, 2),
        message=result.message,
        nit=iterations,
        nfev=result.nfev + function.probes,
        njev=result.nfev,
        hess_inv=_InverseHessian(method.memory),
    )


class _Function:
    """SciPy's separate value and gradient as one call, by finite differences if need be."""

    def __init__(self, fun: Any, args: tuple, jac: Any, step: Any, relative_step: Any) -> None:
        self._fun, self._args, self._jac = fun, args, jac
        self._step, self._relative_step = step, relative_step
        self.lower: Any = -np.inf
        self.upper: Any = np.inf
        self.central, self.probes = False, 0
        self.both: Callable = self._separately if callable(jac) else self._by_differences
        # For jac=True SciPy has split the user's function in two, with a cache between them.
        if type(fun).__name__ == "MemoizeJac" and jac == fun.derivative:
            self.both = (lambda x: fun.fun(x, *args)) if args else fun.fun

    def _separately(self, x: np.ndarray) -> tuple[Any, Any]:
        return self._fun(x.copy(), *self._args), self._jac(x, *self._args)

    def _by_differences(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        value, scale = self._value(x.copy()), np.maximum(abs(x), 1.0)
        step = self._step if self._relative_step is None else self._relative_step * scale
        step = np.maximum(step, (6e-6 if self.central else 1e-12) * scale)
        ahead, behind = np.minimum(x + step, self.upper), np.maximum(x - step, self.lower)
        if not self.central:  # one side only: forward, unless a bound leaves more room behind
            forward = ahead - x >= 0.5 * (x - behind)
            ahead, behind = np.where(forward, ahead, x), np.where(forward, x, behind)

        def at(j: int, coordinate: float) -> float:
            if coordinate == x[j]:
                return value
            point, self.probes = x.copy(), self.probes + 1
            point[j] = coordinate
            return self._value(point)

        gradient = np.zeros(len(x))
        for j in np.flatnonzero(ahead > behind).tolist():
            gradient[j] = (at(j, ahead[j]) - at(j, behind[j])) / (ahead[j] - behind[j])
        return value, gradient

    def _value(self, x: np.ndarray) -> float:
        return float(np.asarray(self._fun(x, *self._args)).item())


def _adapted(callback: Callable | None) -> Callback | None:
    """SciPy's callbacks take the point, or a result if their argument is named for one."""
    if callback is None:
        return None
    wants_result = set(inspect.signature(callback).parameters) == {"intermediate_result"}

    def call(state: Any) -> None:
        if wants_result:
            callback(intermediate_result=OptimizeResult(x=state.x, fun=state.fun))
        else:
            callback(state.x)

    return call


class _InverseHessian(LinearOperator):
    def __init__(self, memory: Memory) -> None:
        super().__init__(np.float64, (memory.pairs.shape[2],) * 2)
        self._memory = memory

    def _matvec(self, vector: np.ndarray) -> np.ndarray:
        return self._memory.times(vector)

    def todense(self) -> np.ndarray:
        return self.matmat(np.eye(self.shape[0]))
