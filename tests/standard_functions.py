"""Test functions of Moré, Garbow and Hillstrom (1981), written from their formulas.

Each is a sum of squared residuals. Gradients come from complex steps, which are exact to rounding.
"""

import numpy as np
from numpy import cos, exp, sin, sqrt

PROBLEMS = {}


def problem(*starts):
    def add(residuals):
        def fun(x):
            with np.errstate(all="ignore"):
                r = np.hstack(residuals(x))
                steps = x + 1e-100j * np.eye(len(x))
                jacobian = np.array([np.hstack(residuals(z)).imag for z in steps]) * 1e100
                return float(r @ r), 2 * jacobian @ r

        for start in starts:
            PROBLEMS[f"{residuals.__name__}_{len(start)}"] = fun, np.array(start, float)

    return add


def upto(n):
    return np.arange(1, n + 1)


@problem([-1.2, 1], [-1.2, 1] * 10)
def rosenbrock(x):
    return 10 * (x[1::2] - x[::2] ** 2), 1 - x[::2]


@problem([0.5, -2])
def freudenstein_roth(x):
    a, b = x
    return -13 + a + ((5 - b) * b - 2) * b, -29 + a + ((b + 1) * b - 14) * b


@problem([0, 1])
def powell_badly_scaled(x):
    return 1e4 * x[0] * x[1] - 1, exp(-x[0]) + exp(-x[1]) - 1.0001


@problem([1, 1])
def brown_badly_scaled(x):
    return x[0] - 1e6, x[1] - 2e-6, x[0] * x[1] - 2


@problem([1, 1])
def beale(x):
    return [y - x[0] * (1 - x[1] ** i) for i, y in enumerate([1.5, 2.25, 2.625], 1)]


@problem([0.3, 0.4])
def jennrich_sampson(x):
    i = upto(10)
    return [2 + 2 * i - exp(i * x[0]) - exp(i * x[1])]


@problem([-1, 0, 0])
def helical_valley(x):
    turn = np.arctan(x[1] / x[0]) / (2 * np.pi) + 0.5 * (x[0].real < 0)
    return 10 * (x[2] - 10 * turn), 10 * (sqrt(x[0] ** 2 + x[1] ** 2) - 1), x[2]


@problem([0, 10, 20])
def box(x):
    t = upto(10) / 10
    return [exp(-t * x[0]) - exp(-t * x[1]) - x[2] * (exp(-t) - exp(-10 * t))]


@problem([3, -1, 0, 1], [3, -1, 0, 1] * 5)
def powell_singular(x):
    a, b, c, d = x.reshape(-1, 4).T
    return a + 10 * b, sqrt(5) * (c - d), (b - 2 * c) ** 2, sqrt(10) * (a - d) ** 2


@problem([-3, -1, -3, -1])
def wood(x):
    a, b, c, d = x
    coupled = sqrt(10) * (b + d - 2), (b - d) / sqrt(10)
    return 10 * (b - a**2), 1 - a, sqrt(90) * (d - c**2), 1 - c, *coupled


@problem([25, 5, -5, -1])
def brown_dennis(x):
    t = upto(20) / 5
    return [(x[0] + t * x[1] - exp(t)) ** 2 + (x[2] + x[3] * sin(t) - cos(t)) ** 2]


@problem([1, 2, 1, 1, 1, 1])
def biggs(x):
    t = upto(13) / 10
    y = exp(-t) - 5 * exp(-10 * t) + 3 * exp(-4 * t)
    return [x[2] * exp(-t * x[0]) - x[3] * exp(-t * x[1]) + x[5] * exp(-t * x[4]) - y]


@problem([0] * 6, [0] * 9)
def watson(x):
    powers = (upto(29) / 29)[:, None] ** np.arange(len(x))
    slope = powers[:, :-1] @ (upto(len(x) - 1) * x[1:])
    return slope - (powers @ x) ** 2 - 1, x[0], x[1] - x[0] ** 2 - 1


@problem(upto(4), upto(10))
def penalty_1(x):
    return sqrt(1e-5) * (x - 1), x @ x - 0.25


@problem([0.5] * 4, [0.5] * 10)
def penalty_2(x):
    i, e, a = upto(len(x)), exp(x / 10), sqrt(1e-5)
    y = exp(i[1:] / 10) + exp(i[:-1] / 10)
    return x[0] - 0.2, a * (e[1:] + e[:-1] - y), a * (e[1:] - exp(-0.1)), i[::-1] @ x**2 - 1


@problem(1 - upto(10) / 10)
def variably_dimensioned(x):
    total = upto(len(x)) @ (x - 1)
    return x - 1, total, total**2


@problem([0.1] * 10)
def trigonometric(x):
    return [len(x) - cos(x).sum() + upto(len(x)) * (1 - cos(x)) - sin(x)]


@problem([0.5] * 10)
def brown_almost_linear(x):
    return x[:-1] + x.sum() - len(x) - 1, x.prod() - 1


@problem(upto(10) / 11 * (upto(10) / 11 - 1))
def boundary_value(x):
    h, padded = 1 / (len(x) + 1), np.r_[0, x, 0]
    return [2 * x - padded[:-2] - padded[2:] + h**2 * (x + h * upto(len(x)) + 1) ** 3 / 2]


@problem([-1] * 10)
def broyden_tridiagonal(x):
    padded = np.r_[0, x, 0]
    return [(3 - 2 * x) * x - padded[:-2] - 2 * padded[2:] + 1]


@problem([-1] * 10)
def broyden_banded(x):
    band = np.tri(len(x), k=1) - np.tri(len(x), k=-6) - np.eye(len(x))
    return [x * (2 + 5 * x**2) + 1 - band @ (x * (1 + x))]


@problem([1] * 10)
def linear_full_rank(x):
    return [np.r_[x, np.zeros(10)] - x.sum() / 10 - 1]


@problem([1] * 10)
def linear_rank_1(x):
    return [upto(20) * (upto(len(x)) @ x) - 1]


@problem(upto(8) / 9)
def chebyquad(x):
    means = np.polynomial.chebyshev.chebvander(2 * x - 1, len(x)).mean(axis=0)[1:]
    return [means - [0 if i % 2 else -1 / (i * i - 1) for i in upto(len(x))]]


def traced(solve, fun, x0):
    """The result of `solve(fun, x0)`, and the value at each evaluation."""
    values = []

    def recording(x):
        value, gradient = fun(x)
        values.append(value)
        return value, gradient

    return solve(recording, x0), np.array(values)


def evaluations_to_equal_accuracy(ours, theirs):
    """How many evaluations each trace took to come near the worse of their best values."""
    level = max(np.nanmin(ours), np.nanmin(theirs))
    return [int(np.argmax(trace <= level * (1 + 1e-9))) + 1 for trace in (ours, theirs)]
