"""Solving a prepared problem by Newton's method, with the quadratic model that suits it."""

import math

import numpy as np

from optim.solve.loop import Callback, Limits, run
from optim.solve.result import Result
from optim_kernels.core.vectors import centre_rows

from . import costs, shifts
from .methods.model import Model
from .methods.newton import Newton
from .methods.proximal import WholeHessian, WorkingSet
from .methods.smooth import SmoothModel
from .problem import Problem

_NEWTON_ITERATIONS = 1000  # far beyond any fit that is getting somewhere
_FEW_WEIGHTS, _SOME_WEIGHTS = 150, 1000  # whose Hessian is always cheap, and is so on tall data
_TALL = 5  # rows to a weight
_STEP_PRODUCTS = 100  # about what a step costs without the Hessian


def _choose_model(problem: Problem) -> Model:
    if not problem.penalty.l1:
        return SmoothModel(problem)
    shape, size = problem.shape, problem.size
    is_tall = shape.is_distributed or shape.rows > _TALL * size
    is_cheap = (
        size <= _SOME_WEIGHTS
        and is_tall
        and costs.hessian(shape) < _STEP_PRODUCTS * costs.product(shape)
    )
    if size <= _FEW_WEIGHTS or is_cheap or problem.full_quadratic:
        return WholeHessian(problem)
    return WorkingSet(problem)


def newton(problem: Problem, x: np.ndarray, tolerance: float) -> Newton:
    """Newton's method from `x`, with the model that suits the problem's shape."""
    if shifts.has_shifts(problem) and not problem.penalty.l1:
        x = x.copy()  # the steps keep the mean over the classes, which is 0 at the minimum
        centre_rows(x.reshape(-1, problem.outputs))
    return Newton(problem, _choose_model(problem), x, tolerance)


def solve(
    method: Newton,
    limits: Limits = Limits(),  # noqa: B008 (it cannot change)
    callback: Callback | None = None,
    progress: bool = False,
) -> Result:
    if limits.iterations == math.inf:
        limits = limits._replace(iterations=_NEWTON_ITERATIONS)
    result = run(method, limits, np.copy, callback, progress)
    result.gap = method.gap if math.isfinite(result.fun) else 1.0
    if result.status == "small_steps":
        result.status, result.success = "stalled", False
        result.message = "Stopped on small steps, before a proof. Lower the threshold on the steps."
    return result
