import numba
import numpy as np
import pytest
import scipy.sparse
from reference_losses import logistic_derivative as logistic
from reference_rules import RULES

import optim
from optim import Dataset, OptimizerOptions, new_optimizer


def without_loss(weights, instance, out):
    logistic(weights, instance, out)


compiled = numba.njit(logistic)
DERIVATIVES = [logistic, without_loss, compiled, optim.losses.Logistic()]


@pytest.fixture
def problem(rng):
    X = rng.normal(size=(120, 5)) * (rng.random((120, 5)) < 0.6)
    return X, np.where(X @ [1, -2, 0, 0, 1] + rng.normal(size=120) > 0, 1.0, -1.0)


def slopes(w, X, y, l2=0.0):
    return (X.T @ (-y / (1 + np.exp(y * (X @ w)))) + l2 * w) / len(y)


def solve(derivative, X, y, name="lbfgs", sample_weight=None, **options):
    solver = new_optimizer(OptimizerOptions(name, **options))
    return solver.optimize_weights(np.zeros(X.shape[1]), derivative, Dataset(X, y, sample_weight))


@pytest.mark.parametrize("derivative", [compiled, optim.losses.Logistic()])
def test_the_published_error_on_a1a(derivative, data_file):
    (X, y), (test_X, test_y) = optim.read_libsvm([data_file("a1a"), data_file("a1a.t")])
    X, test_X = (scipy.sparse.hstack([A, np.ones((A.shape[0], 1))], "csr") for A in (X, test_X))
    result = solve(derivative, X, y, regularization_scheme=2)
    assert result.success
    assert result.fun * len(y) == pytest.approx(516.1543455, rel=1e-8)
    assert np.count_nonzero(np.sign(test_X @ result.x) != test_y) == 4871


@pytest.mark.parametrize("name", ["lbfgs", "gd"])
@pytest.mark.parametrize("scheme", [0, 1, 2])
@pytest.mark.parametrize("derivative", DERIVATIVES)
def test_the_optimum(derivative, scheme, name, problem):
    result = solve(
        derivative, *problem, name, regularization_scheme=scheme, regularization_factor=6
    )
    w, g = result.x, slopes(result.x, *problem, 6 * (scheme == 2))
    l1 = 6 / 120 * (scheme == 1)
    assert result.success
    assert abs(np.where(w != 0, g + l1 * np.sign(w), np.maximum(abs(g) - l1, 0))).max() < 1e-7
    assert (w == 0).any() == (scheme == 1)


@pytest.mark.parametrize("batch", [0, 1, 7])
@pytest.mark.parametrize("scheme", [0, 1, 2])
@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("derivative", [logistic, compiled, optim.losses.Logistic()])
def test_descent_follows_the_formulas(derivative, layout, scheme, batch, problem):
    X, y = problem
    w, random = np.zeros(5), np.random.default_rng(3)
    for t in range(4):
        rate, order = 0.5 / (1 + t / 2), random.permutation(120)
        for rows in np.split(order, range(batch or 120, 120, batch or 120)):
            w = w - rate * (slopes(w, X[rows], y[rows]) + (scheme == 2) * 3 / 120 * w)
            w = np.sign(w) * np.maximum(abs(w) - (scheme == 1) * rate * 3 / 120, 0)
    result = solve(
        *(derivative, layout(X), y, "gd"),
        **{"regularization_scheme": scheme, "regularization_factor": 3, "learning_rate": 0.5},
        **{"characteristic_time": 2, "max_iterations": 4, "gd_batch_size": batch, "seed": 3},
    )
    assert result.x == pytest.approx(w, abs=1e-12)
    assert (result.status, result.nit) == ("limit", 4)


@pytest.mark.parametrize("batch", [0, 30])
@pytest.mark.parametrize("name", RULES)
def test_every_rule_is_a_solver(name, batch, problem):
    loss, rate = (
        optim.losses.Logistic(),
        {"adadelta": 30, "adagrad": 1, "ftrl": 1, "sgd": 2}.get(name, 0.3),
    )
    best = solve(loss, *problem, regularization_scheme=2)
    options = {"characteristic_time": 30, "max_iterations": 400, "gd_batch_size": batch}
    result = solve(loss, *problem, name, regularization_scheme=2, learning_rate=rate, **options)
    assert result.fun == pytest.approx(best.fun, rel=0.02)


def test_a_subclass_with_only_step(problem):
    class Plain(optim.BaseOptimizer):
        def step(self, params, grads):
            for key in params:
                params[key] -= grads[key]

    result = Plain().optimize_weights(np.zeros(5), compiled, Dataset(*problem))
    assert result.success
    assert abs(slopes(result.x, *problem)).max() < 1e-7
    assert Plain().get_delta_x([1, 2], [3, 4]).tolist() == [-3, -4]


def test_matrix_weights_in_place(rng):
    def softmax(weights, instance, out):
        p = np.exp(weights @ instance.values)
        out[:] = np.outer(p / p.sum() - (np.arange(3) == instance.label), instance.values)

    data = Dataset(rng.normal(size=(60, 4)), rng.integers(3, size=60))
    solver = new_optimizer(OptimizerOptions(regularization_scheme=2))
    own, built_in = np.zeros((3, 4)), np.zeros((4, 3), np.float32).T
    assert solver.optimize_weights(own, softmax, data).success
    assert solver.optimize_weights(built_in, optim.losses.Softmax(), data).x is built_in
    assert own.any()
    assert built_in == pytest.approx(own, abs=1e-6)


@pytest.mark.parametrize("derivative", DERIVATIVES)
def test_sample_weights_repeat_rows(derivative, problem, rng):
    X, y = problem
    times = rng.integers(4, size=120)
    weighted = solve(derivative, X, y, sample_weight=times, regularization_scheme=2)
    repeated = solve(derivative, X.repeat(times, 0), y.repeat(times), regularization_scheme=2)
    assert weighted.x == pytest.approx(repeated.x, abs=1e-6)


def test_the_rule_on_small_steps(problem):
    result = solve(compiled, *problem, "gd", converging_delta_weight=1e-3, converging_steps=3)
    small = result.history.step_norm / result.history.weight_norm < 1e-3
    assert (result.status, result.success) == ("small_steps", True)
    assert small[-4:].tolist() == [False, True, True, True]
    timid = solve(compiled, *problem, "gd", converging_delta_weight=1e-2, learning_rate=1e-9)
    assert (timid.status, timid.success) == ("stalled", False)


@pytest.mark.parametrize("batch", [0, 1])
@pytest.mark.parametrize(("loss", "status"), [("Squared", "diverged"), ("Logistic", "stalled")])
def test_a_run_with_no_limit_ends(loss, status, batch, problem):
    result = solve(
        getattr(optim.losses, loss)(), *problem, "gd", learning_rate=500, gd_batch_size=batch
    )
    assert (result.status, result.success) == (status, False)
    assert "learning_rate" in result.message
    assert np.isfinite(result.x).all()


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize(("name", "batch"), [("lbfgs", 0), ("gd", 0), ("adam", 10)])
def test_an_exception_leaves_the_last_good_point(name, batch, error, problem):
    points, calls, w = [], iter(range(10**9)), np.zeros(5)

    def failing(weights, instance, out):
        if next(calls) == 550:
            raise error
        return logistic(weights, instance, out)

    solver = new_optimizer(OptimizerOptions(name, gd_batch_size=batch))
    with pytest.raises(error):
        solver.optimize_weights(w, failing, Dataset(*problem), callback=points.append)
    assert np.array_equal(w, points[-1].x)


@pytest.mark.parametrize("derivative", [compiled, logistic, optim.losses.Logistic()])
def test_weights_too_short_for_the_data(derivative, problem):
    with pytest.raises((IndexError, ValueError)):
        optim.LBFGS().optimize_weights(np.zeros(2), derivative, Dataset(*problem))


def test_threads_do_not_change_a_compiled_derivative(rng):
    X, y, results = rng.normal(size=(20_000, 5)), rng.choice([-1.0, 1.0], 20_000), []
    for threads in 1, 2:
        optim.set_num_threads(threads)
        results.append(solve(compiled, X, y).x)
    assert np.array_equal(*results)
    assert abs(slopes(results[0], X, y)).max() < 1e-8


def test_get_delta_x_is_the_bfgs_direction(rng):
    solver, curvature = new_optimizer(OptimizerOptions("lbfgs"), history=3), np.arange(1.0, 7)
    points = rng.normal(size=(6, 6))
    for count, x in enumerate(points):
        steps, H = np.diff(points[: count + 1], axis=0)[-3:], np.eye(6)
        if count:
            H *= (steps[-1] ** 2 @ curvature) / (steps[-1] ** 2 @ curvature**2)
        for s in steps:
            left = np.eye(6) - np.outer(s, curvature * s) / (s**2 @ curvature)
            H = left @ H @ left.T + np.outer(s, s) / (s**2 @ curvature)
        assert solver.get_delta_x(x, curvature * x) == pytest.approx(-H @ (curvature * x))
    solver.clear()
    descent = new_optimizer(OptimizerOptions("gd", regularization_scheme=2, learning_rate=0.1))
    for each in solver, descent:
        assert np.array_equal(each.get_delta_x(points[0], points[1]), -points[1])


def test_lbfgs_steps_and_resumes(tmp_path):
    params, solver, twin = {"w": np.ones(4)}, optim.LBFGS(0.5), optim.LBFGS()
    for _ in range(5):
        solver.step(params, {"w": params["w"] * [1, 2, 3, 4]})
    optim.save_checkpoint(tmp_path / "state", solver)
    optim.load_checkpoint(tmp_path / "state", twin)
    assert abs(params["w"]).max() < 0.3
    assert np.array_equal(*(each.get_delta_x(np.ones(4), np.arange(4)) for each in (solver, twin)))


def test_lbfgs_steps_a_tuple_of_arrays():
    a, b = np.ones(2), np.ones(3)
    optim.LBFGS(0.5).step((a, b), (np.ones(2), -np.ones(3)))
    assert (a.tolist(), b.tolist()) == ([0.5] * 2, [1.5] * 3)


def test_usable_data_is_not_copied(tmp_path, problem):
    X = problem[0].astype(np.float32)
    np.save(tmp_path / "X.npy", X)
    for array in X, X.T, X[::2, ::2], np.load(tmp_path / "X.npy", mmap_mode="r"):
        assert np.shares_memory(Dataset(array).X, array)
    sparse = scipy.sparse.csr_matrix(X)
    assert np.shares_memory(Dataset(sparse).matrix[0], sparse.data)


@pytest.mark.parametrize("index", [5, -1, 2**31 - 1])
@pytest.mark.parametrize("checked_before", [False, True])
def test_a_csr_index_out_of_range(index, checked_before, problem):
    X = scipy.sparse.csr_matrix(problem[0])
    data = checked_before and Dataset(X, problem[1])
    X.indices[17] = index
    with pytest.raises(ValueError, match=f"column index {index}, out of range"):
        optim.LBFGS().optimize_weights(np.zeros(5), compiled, data or Dataset(X))


@pytest.mark.parametrize("layout", [np.asarray, np.asfortranarray, scipy.sparse.csc_array])
def test_nan_in_the_data(layout, problem):
    problem[0][7, 3] = np.nan
    with pytest.raises(ValueError, match="NaN, in row 7, column 3"):
        Dataset(layout(problem[0]))


@pytest.mark.parametrize(
    "options", [{"regularization_scheme": 3}, {"learning_rate": -1}, {"optimizer_name": "newton"}]
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        new_optimizer(OptimizerOptions(**options))
