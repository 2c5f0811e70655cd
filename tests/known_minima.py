"""Seeded families of functions whose minimiser is known by construction."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import rosen, rosen_der


class Problem(NamedTuple):
    fun: Callable  # gives (value, gradient)
    x0: np.ndarray
    best: np.ndarray
    l1: float = 0.0
    bounds: tuple | None = None


def times(factor, fun, constant=0.0):
    def scaled(x):
        value, gradient = fun(x)
        return factor * (value + constant), factor * gradient

    return scaled


def rosenbrock(x):
    return rosen(x), rosen_der(x)


def _hessian(rng, size, condition):
    Q = np.linalg.qr(rng.normal(size=(size, size)))[0]
    return Q * np.geomspace(1, condition, size) @ Q.T


def _quadratic(H, best, slope=0.0):
    def fun(x):
        gradient = H @ (x - best)
        return (x - best) @ (gradient / 2 + slope), gradient + slope

    return fun


def quadratic(rng):
    best = rng.normal(size=rng.integers(1, 25)) * rng.choice([0, 1, 1, 100])
    H = _hessian(rng, len(best), 10 ** rng.uniform(0, 10))
    return Problem(_quadratic(H, best), rng.normal(size=len(best)), best)


def least_squares(rng):
    """With a residual, so that the gradient at the minimum is rounding noise."""
    size = rng.integers(1, 40)
    A = rng.normal(size=(3 * size + 2, size)) * 10 ** rng.uniform(-1, 1, size)
    b = rng.normal(size=len(A))
    best = np.linalg.lstsq(A, b, rcond=None)[0]
    return Problem(lambda x: (np.sum((A @ x - b) ** 2) / 2, A.T @ (A @ x - b)), 0 * best, best)


def warm_start(rng):
    problem = least_squares(rng)
    offset = rng.choice([0, 1e-14, 1e-10, 1e-6]) * rng.normal(size=len(problem.best))
    return problem._replace(x0=problem.best + offset)


def far_start(rng):
    problem = least_squares(rng)
    return problem._replace(x0=10 ** rng.uniform(3, 12) * rng.normal(size=len(problem.best)))


def valley(rng):
    return Problem(rosenbrock, 10 ** rng.uniform(0, 2.5) * rng.normal(size=2), np.ones(2))


def stiff_variable(rng):
    stiffness = 10 ** rng.uniform(4, 30)

    def fun(x):
        value, gradient = rosenbrock(x[1:])
        miss = x[0] ** 2 - 2
        return stiffness * miss**2 + value, np.r_[4 * stiffness * miss * x[0], gradient]

    return Problem(fun, np.r_[rng.uniform(2, 10), rng.normal(size=2)], np.array([2**0.5, 1, 1]))


def stiff_combination(rng):
    """A quadratic penalty on a linear constraint."""
    size = rng.integers(2, 15)
    a, best = rng.normal(size=(2, size))
    stiffness, soft = 10 ** rng.uniform(4, 18), _quadratic(_hessian(rng, size, 10), best)

    def fun(x):
        (value, gradient), miss = soft(x), a @ x - a @ best
        return value + stiffness * miss**2, gradient + 2 * stiffness * miss * a

    return Problem(fun, rng.normal(size=size), best)


def penalised_constraints(rng):
    """Many stiff combinations, whose slopes fall long before the others are felt."""
    size = rng.integers(6, 40)
    A, best = rng.normal(size=(rng.integers(2, size // 2), size)), rng.normal(size=size)
    stiffness, soft = 10 ** rng.uniform(3, 7), _quadratic(_hessian(rng, size, 10), best)

    def fun(x):
        (value, gradient), miss = soft(x), A @ x - A @ best
        return value + stiffness * miss @ miss, gradient + 2 * stiffness * A.T @ miss

    return Problem(fun, rng.normal(size=size), best)


def hidden_directions(rng, size, soft, stiffness):
    """The gradient is almost all along the stiff directions, long after they have settled."""
    stiff = np.linalg.qr(rng.normal(size=(size, size - soft)))[0]
    weights, best = stiffness * rng.uniform(1, 5, size - soft), rng.normal(size=size)

    def fun(x):
        miss = (x - best) @ stiff
        value = (x - best) @ (x - best) + weights @ miss**2
        return value / 2, x - best + stiff @ (weights * miss)

    return Problem(fun, rng.normal(size=size), best)


def badly_scaled(rng):
    best = rng.normal(size=rng.integers(2, 30))
    curvatures = 10 ** rng.uniform(-10, 10, len(best))
    return Problem(_quadratic(np.diag(curvatures), best), rng.normal(size=len(best)), best)


def exponential(rng):
    size = rng.integers(1, 12)
    A, best = rng.normal(size=(5 * size + 5, size)) / size**0.5, rng.normal(size=size)
    counts = np.exp(A @ best)

    def fun(x):
        with np.errstate(over="ignore", invalid="ignore"):
            return np.sum(np.exp(A @ x) - counts * (A @ x)), A.T @ (np.exp(A @ x) - counts)

    return Problem(fun, 3 * rng.normal(size=size), best)


def quartic(rng):
    """The Hessian vanishes at the minimum."""
    best = rng.normal(size=rng.integers(1, 8))
    return Problem(lambda x: (np.sum((x - best) ** 4), 4 * (x - best) ** 3), 0 * best, best)


def lasso(rng):
    size = rng.integers(1, 15)
    best = rng.normal(size=size) * (rng.random(size) < 0.6)
    slope = np.where(best, -np.sign(best), rng.uniform(-1, 1, size))
    fun = _quadratic(_hessian(rng, size, 10 ** rng.uniform(0, 3)), best, slope)
    return Problem(fun, rng.normal(size=size), best, l1=1.0)


def boxed(rng):
    size = rng.integers(3, 15)
    best = np.clip(rng.normal(size=size), -1, 1)
    slope = np.where(abs(best) == 1, -best * rng.random(size), 0)
    fun = _quadratic(_hessian(rng, size, 10 ** rng.uniform(0, 3)), best, slope)
    return Problem(fun, rng.normal(size=size), best, bounds=(-1, 1))


def in_float32(rng):
    best = rng.normal(size=rng.integers(1, 30))
    H = _hessian(rng, len(best), 10 ** rng.uniform(0, 2))
    H, b = H.astype(np.float32), (H @ best).astype(np.float32)

    def fun(x):
        x = x.astype(np.float32)
        return float(x @ (H @ x / 2 - b)), (H @ x - b).astype(float)

    return Problem(fun, rng.normal(size=len(best)), best)


FAMILIES = [
    *(quadratic, least_squares, warm_start, far_start, valley, stiff_variable, stiff_combination),
    *(penalised_constraints, badly_scaled, exponential, quartic, lasso, boxed, in_float32),
]
# Differences may fail on these, though never falsely succeed.
BEYOND_DIFFERENCES = [stiff_variable, stiff_combination, badly_scaled]


def distance(x, best):
    return abs(x - best).max() / max(abs(best).max(), 1)
