"""`minimize`, the SciPy method and `optimize_weights`."""

import functools
import time

import numba
import numpy as np
import pytest
import scipy.optimize
from cells import ONE_THREAD, OURS, Cell, Job, data_files, on_one_thread, read
from reference_losses import logistic_derivative
from standard_functions import PROBLEMS, evaluations_to_equal_accuracy, traced

import optim
from optim.scipy import lbfgs


def by_optim(fun, x0, iterations, bounds):
    return optim.minimize(fun, x0, 0, bounds, tol=0, max_iterations=iterations, history=10).nit


def by_scipy(fun, x0, iterations, bounds, method="L-BFGS-B"):
    options = {"maxiter": iterations, "maxcor": 10, "gtol": 0, "ftol": 0}
    bounds = bounds and scipy.optimize.Bounds(*bounds)
    return scipy.optimize.minimize(fun, x0, (), method, True, bounds=bounds, options=options).nit


def by_liblbfgs(fun, x0, iterations, bounds):
    def into_buffer(x, gradient):
        return fun(x, gradient)[0]

    library = pytest.importorskip("lbfgs")
    try:
        library.fmin_lbfgs(into_buffer, x0, m=10, epsilon=0, max_iterations=iterations)
    except library.LBFGSError as error:
        assert "maximum number of iterations" in str(error)
    return iterations


def overhead(solve, size, bounds=None):
    """The time of an iteration outside the objective, which is a quadratic too hard to finish."""
    curvatures, x0 = np.geomspace(1, 1e6, size), np.ones(size)
    iterations, inside, found = 200 if size <= 10_000 else 40, [0.0], []

    def fun(x, out=None):
        started = time.perf_counter()
        gradient = np.multiply(curvatures, x, out)
        value = np.einsum("i,i", gradient, x) / 2
        inside[0] += time.perf_counter() - started
        return value, gradient

    def run():
        inside[0], started = 0.0, time.perf_counter()
        taken = solve(fun, x0, iterations, bounds)
        found.append((time.perf_counter() - started - inside[0]) / taken)

    job = Job(run).having(figures=lambda: {"own_seconds": float(np.median(found[-9:]))})
    return job.having(seconds=size * 1e-6) if size >= 10**6 else job


def standard_set():
    def theirs(fun, x0):
        return scipy.optimize.minimize(fun, x0, jac=True, method="L-BFGS-B")

    def figures():
        traces = [
            [traced(solve, *p)[1] for solve in (optim.minimize, theirs)] for p in PROBLEMS.values()
        ]
        ours, peer = np.sum([evaluations_to_equal_accuracy(*pair) for pair in traces], axis=0)
        return {"note": f"{ours} evaluations to equal accuracy, SciPy {peer}"}

    job = Job(lambda: [optim.minimize(*problem) for problem in PROBLEMS.values()])
    return job.having(figures=figures)


logistic = numba.njit(logistic_derivative)


def objective(w, X, y):
    margins = y * (X @ w)
    value = np.logaddexp(0, -margins).sum() + w @ w / 2
    return value / len(y), (X.T @ (-y / (1 + np.exp(margins))) + w) / len(y)


def weights_job(path, derivative, name="lbfgs", rate=0.0):
    """Runs for as many iterations as it needs to come within a relative 1e-6 of the minimum."""
    X, y = read(path)
    data, start = optim.Dataset(X, y), np.zeros(X.shape[1])
    options = optim.OptimizerOptions(regularization_scheme=2)

    def solve(callback=None):
        solver = optim.new_optimizer(options)
        return solver.optimize_weights(
            start.copy(), derivative or optim.losses.Logistic(), data, callback=callback
        )

    goal = solve().fun * (1 + 1e-6)
    options.optimizer_name, options.learning_rate, options.max_iterations = name, rate, 10**6
    options.max_iterations = count = solve(lambda state: state.fun <= goal).nit
    if name == "lbfgs" and derivative is None:
        return Job(solve).having(goal=goal, figures=lambda: {"note": f"{count} iterations"})
    return Job(solve).having(figures=lambda: {"note": f"{count:,} iterations"})


def scipy_job(path):
    (X, y), goal = read(path), weights_job(path, None).goal

    def stop(intermediate_result):
        if intermediate_result.fun <= goal:
            raise StopIteration

    settings = {
        "jac": True,
        "method": "L-BFGS-B",
        "callback": stop,
        "options": {"gtol": 0, "ftol": 0},
    }
    return Job(scipy.optimize.minimize, objective, np.zeros(X.shape[1]), (X, y), **settings)


def cells(options):
    section, job = "L-BFGS, time of an iteration outside the objective", functools.partial
    for size in 10 ** np.arange(2, 8):
        solvers = {OURS: by_optim, "SciPy": by_scipy, "libLBFGS": by_liblbfgs}
        contenders = {name: job(overhead, solve, size) for name, solve in solvers.items()}
        yield Cell(section, f"minimize, {size:,} variables", contenders)
    for size in 100, 100_000:
        for label, bounds in (
            ("SciPy method", None),
            ("SciPy method with bounds", (np.where(np.arange(size) % 3, -2, 1e-3), 2)),
        ):
            solvers = {OURS: job(by_scipy, method=lbfgs), "SciPy": by_scipy}
            contenders = {
                name: job(overhead, solve, size, bounds) for name, solve in solvers.items()
            }
            yield Cell(section, f"{label}, {size:,} variables", contenders)
    yield Cell("Solvers", f"minimize, {len(PROBLEMS)} standard functions", {OURS: standard_set})
    for name, path in data_files(options).items():
        if name in ("a1a", "a9a"):
            for label, derivative in ("built-in loss", None), ("@njit derivative", logistic):
                ours = job(weights_job, path, derivative)
                contenders = {
                    OURS: ours,
                    ONE_THREAD: on_one_thread(ours),
                    "SciPy": job(scipy_job, path),
                }
                yield Cell("Solvers", f"optimize_weights by L-BFGS, {label}, {name}", contenders)
        if name == "a1a":
            descent = job(weights_job, path, None, "gd", 1.0)
            yield Cell("Solvers", f"optimize_weights by gd at rate 1, {name}", {OURS: descent})


def test_solver(race):
    race()
