"""Success is never false, a run at the optimum succeeds, and neither depends on the scale."""

import numpy as np
import pytest
import scipy.optimize
from known_minima import (
    FAMILIES,
    distance,
    hidden_directions,
    lasso,
    least_squares,
    rosenbrock,
    stiff_combination,
    times,
)
from standard_functions import PROBLEMS

import optim
from optim.solve.curvature import least_curvature
from optim.solve.function import FunctionObjective, Variables
from optim.solve.lbfgs import QuasiNewton
from optim.solve.loop import Limits, run

SCALES = [1e-14, 1e-6, 1, 1e7, 1e14]


def without_values(fun):
    return lambda x: (None, fun(x)[1])


@pytest.mark.parametrize("values", ["exact", "shifted", "missing"])
@pytest.mark.parametrize("family", FAMILIES)
def test_known_minima_at_every_scale(family, values):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        problem = family(rng)
        for scale in 1e-14, 10 ** rng.uniform(-14, 14), 1e14:
            fun = times(scale, problem.fun, 1e9 * (values == "shifted"))
            fun = without_values(fun) if values == "missing" else fun
            result = optim.minimize(fun, problem.x0, scale * problem.l1, problem.bounds)
            if result.success:
                assert distance(result.x, problem.best) < 1e-3, (seed, scale)
            else:  # a condition number near 1e16 is beyond L-BFGS, which must say so
                assert (family, result.status) == (stiff_combination, "stalled"), (seed, scale)


@pytest.mark.parametrize("soft", [1, 75, 140])
@pytest.mark.parametrize("stiffness", [1e5, 1e7, 1e10, 1e14])
def test_stiff_directions_hide_no_soft_one_among_many_variables(stiffness, soft):
    for seed, scale in enumerate([1e-14, 1e-7, 1]):
        problem = hidden_directions(np.random.default_rng(seed), 150, soft, stiffness)
        result = optim.minimize(times(scale, problem.fun), problem.x0, max_iterations=2000)
        assert result.success or stiffness > 1e7, scale
        assert not result.success or distance(result.x, problem.best) < 1e-3, scale


@pytest.mark.parametrize("scale", SCALES)
def test_the_least_curvature_is_the_least_eigenvalue(scale, rng):
    axes = np.linalg.qr(rng.normal(size=(200, 200)))[0]
    H = axes * (scale * np.r_[1e-3, rng.uniform(1, 5, 199)]) @ axes.T

    def least(floor, products):
        return least_curvature(H.dot, np.copy, np.ones(200, bool), scale * floor, products) / scale

    assert least(1e-6, 50) == pytest.approx(1e-3, rel=0.1)
    assert least(1e-2, 50) == 0
    assert np.isnan(least(1e-6, 2))


@pytest.mark.parametrize("name", PROBLEMS)
def test_standard_functions_give_one_answer(name):
    fun, x0 = PROBLEMS[name]
    small, plain, large = (optim.minimize(times(scale, fun), x0) for scale in (1e-14, 1, 1e14))
    for result in small, large:
        assert result.success
        assert distance(result.x, plain.x) < 1e-4


@pytest.mark.parametrize(
    ("name", "published"),
    [
        *[("watson_9", 1.39976e-6), ("penalty_1_4", 2.24997e-5)],
        *[("penalty_2_4", 9.37629e-6), ("penalty_2_10", 2.93660e-4)],
    ],
)
def test_shallow_valleys_are_followed_to_the_published_minimum(name, published):
    assert optim.minimize(*PROBLEMS[name]).fun == pytest.approx(published, rel=1e-5)


@pytest.mark.parametrize("scale", [1, 1e3, 1e6])
@pytest.mark.parametrize("tol", [1e-2, 1e-5])
def test_no_slope_exceeds_the_tolerance_where_precision_allows(scale, tol):
    for seed in range(5):
        problem = least_squares(np.random.default_rng(seed))
        fun = times(scale, problem.fun)
        result = optim.minimize(fun, problem.x0, tol=tol)
        assert result.success
        assert abs(fun(result.x)[1]).max() <= tol


@pytest.mark.parametrize("scale", SCALES)
class TestAtEveryScale:
    def test_a_wrong_sign(self, scale):
        result = optim.minimize(lambda x: (scale * x @ x, -2 * scale * x), [1.0, 2, 3])
        assert (result.success, result.status) == (False, "bad_gradient")

    def test_no_minimum(self, scale):
        linear = times(scale, lambda x: (x.sum(), np.ones(1)))
        logarithm = times(scale, lambda x: (-np.log(x).sum(), -1 / x))
        assert optim.minimize(linear, [1.0]).status == "diverged"
        assert optim.minimize(logarithm, [1.0], bounds=(1, None)).status == "diverged"

    @pytest.mark.parametrize("x0", [(-120, 100), (-1200, 1e4)])
    def test_a_far_start(self, scale, x0):
        result = optim.minimize(times(scale, rosenbrock), x0)
        assert result.success
        assert result.x == pytest.approx([1, 1], abs=3e-5)

    def test_one_stiff_variable(self, scale):
        def fun(x):
            (value, gradient), miss = rosenbrock(x[1:]), x[0] ** 2 - 2
            return 1e20 * miss**2 + value, np.r_[4e20 * miss * x[0], gradient]

        result = optim.minimize(times(scale, fun), [10, -1.2, 1])
        assert result.success
        assert result.x == pytest.approx([2**0.5, 1, 1], abs=1e-5)

    @pytest.mark.parametrize("units", [[1e-9] * 3, [1e-6, 1e6, 1], [1e9] * 3])
    def test_variables_in_other_units(self, scale, units):
        def fun(x):
            value, gradient = rosenbrock(x / units)
            return value, gradient / units

        result = optim.minimize(times(scale, fun), np.zeros(3))
        assert result.success
        assert result.x / units == pytest.approx(np.ones(3), abs=1e-4)

    @pytest.mark.parametrize("seed", range(8))
    def test_a_subspace_of_minima(self, scale, seed):
        rng = np.random.default_rng(seed)
        A, b = rng.normal(size=(90, 25)) @ rng.normal(size=(25, 50)), rng.normal(size=90)
        fun = times(scale, lambda x: (np.sum((A @ x - b) ** 2) / 2, A.T @ (A @ x - b)))
        result = optim.minimize(fun, np.zeros(50))
        assert result.success
        assert A @ result.x == pytest.approx(A @ np.linalg.lstsq(A, b, rcond=None)[0], abs=1e-5)


def test_a_large_l1_problem_does_not_diverge_at_its_optimum():
    for seed in range(300):
        problem = lasso(np.random.default_rng(seed))
        result = optim.minimize(times(1e12, problem.fun), problem.x0, l1=1e12)
        assert result.success, seed
        assert result.x == pytest.approx(problem.best, abs=1e-9)


@pytest.mark.parametrize("scale", [1e-14, 1])
def test_lowering_the_tolerance_during_a_run_tightens_the_test(scale):
    problem = least_squares(np.random.default_rng(0))
    variables = Variables(problem.x0)

    def error(lowered):
        objective = FunctionObjective(times(scale, problem.fun), variables, 0.0, None)
        method = QuasiNewton(objective, variables.start.copy(), 1e-2)

        def lower(state):
            method.tolerance = lowered if state.nit > 5 else method.tolerance

        return distance(run(method, Limits(), np.copy, lower).x, problem.best)

    assert error(1e-12) < min(1e-7, error(1e-2) / 100)


@pytest.fixture
def logistic(rng):
    """Data, and the optimum by SciPy's BFGS."""
    X = rng.normal(size=(200, 4))
    y = np.where(X @ [1, -2, 1, 1] + rng.normal(size=200) > 0, 1.0, -1.0)

    def fun(w):
        return np.logaddexp(0, -y * (X @ w)).sum(), X.T @ (-y / (1 + np.exp(y * (X @ w))))

    return X, y, scipy.optimize.minimize(fun, np.zeros(4), jac=True, tol=1e-10).x


def fit(X, y, name="lbfgs", start=0.0, **options):
    solver = optim.new_optimizer(optim.OptimizerOptions(name, **options))
    weights = np.zeros(X.shape[1]) + start
    return solver.optimize_weights(weights, optim.losses.Logistic(), optim.Dataset(X, y))


@pytest.mark.parametrize("start", [0, 1])
@pytest.mark.parametrize("unit", [1e-9, 1e6, 1e9, 1e15])
def test_lbfgs_with_a_column_in_other_units(unit, start, logistic):
    X, y, best = logistic
    result = fit(X * [unit, 1, 1, 1], y, start=start)
    assert result.success
    assert result.x * [unit, 1, 1, 1] == pytest.approx(best, abs=1e-5)


@pytest.mark.parametrize("small_step", [0, 1e-4])
@pytest.mark.parametrize("batch", [0, 50])
@pytest.mark.parametrize("unit", [1e-9, 1e6, 1e9, 1e15])
def test_descent_does_not_let_one_column_hide_the_others(unit, batch, small_step, logistic):
    X, y, _ = logistic
    options = {"gd_batch_size": batch, "converging_delta_weight": small_step}
    result = fit(X * [unit, 1, 1, 1], y, "gd", learning_rate=min(unit**-2, 1), **options)
    assert (result.success, result.status) == (False, "stalled")


@pytest.mark.parametrize("unit", [1e-7, 1, 1e7])
def test_descent_on_data_in_any_one_unit(unit, logistic):
    X, y, best = logistic
    result = fit(X * unit, y, "gd", learning_rate=4 / unit**2)
    assert result.success
    assert result.x * unit == pytest.approx(best, rel=1e-5)


def test_partly_separable_data_ends_at_the_infimum(logistic):
    X, y, _ = logistic
    only_positive = np.eye(len(y))[:, y > 0][:, :5]  # each of these columns separates one row
    rest = ~only_positive.any(axis=1)

    def loss(w):
        return np.logaddexp(0, -y[rest] * (X[rest] @ w)).sum() / len(y)

    result = fit(np.hstack([X, only_positive]), y, max_iterations=5000)
    assert result.success
    assert result.fun == pytest.approx(scipy.optimize.minimize(loss, np.zeros(4), tol=1e-9).fun)


@pytest.mark.parametrize("name", ["lbfgs", "gd"])
def test_a_second_run_from_the_optimum_succeeds(name, logistic):
    X, y, best = logistic
    result = fit(X, y, name, start=fit(X, y).x)
    assert result.success
    assert result.x == pytest.approx(best, abs=1e-6)
