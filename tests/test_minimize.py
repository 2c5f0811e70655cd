import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st
from known_minima import rosenbrock
from standard_functions import PROBLEMS, evaluations_to_equal_accuracy, traced

import optim


def quadratic(seed, size):
    rng = np.random.default_rng(seed)
    A, b = rng.normal(size=(2 * size + 3, size)), 3 * rng.normal(size=2 * size + 3)
    return A, b, lambda x: (0.5 * np.sum((A @ x - b) ** 2), A.T @ (A @ x - b))


def by_scipy(fun, x0):
    return scipy.optimize.minimize(fun, x0, jac=True, method="L-BFGS-B")


def test_standard_functions_against_scipy():
    counts = np.zeros(2)
    for name, (fun, x0) in PROBLEMS.items():
        ours, our_trace = traced(optim.minimize, fun, x0)
        theirs, their_trace = traced(by_scipy, fun, x0)
        assert ours.success, name
        assert ours.fun <= theirs.fun * (1 + 1e-6) + 1e-7, name
        assert abs(fun(ours.x)[1]).max() <= 1e-5, name
        counts += evaluations_to_equal_accuracy(our_trace, their_trace)
    assert counts[0] <= counts[1]


@pytest.mark.parametrize("outside", [np.inf, np.nan])
def test_backtracking_from_outside_the_domain(outside):
    def fun(x):
        return (x[0] - np.log(x[0]), 1 - 1 / x) if x[0] > 0 else (outside, None)

    result = optim.minimize(fun, [10.0])
    assert result.success
    assert result.x == pytest.approx([1], abs=1e-4)


@pytest.mark.parametrize("shift", [lambda value: value + 1e9, lambda value: None])
def test_values_that_drown_or_are_missing(shift):
    result = optim.minimize(lambda x: (shift(rosenbrock(x)[0]), rosenbrock(x)[1]), [-1.2, 1])
    assert result.success
    assert result.x == pytest.approx([1, 1], abs=1e-4)


@pytest.mark.parametrize("good_calls", [0, 7])
def test_nan_keeps_the_last_finite_point(good_calls):
    seen = []

    def fun(x):
        seen.append(x)
        return rosenbrock(x) if len(seen) <= good_calls else (np.nan, x * np.nan)

    result = optim.minimize(fun, [-1.2, 1])
    assert (result.success, result.status) == (False, "nonfinite")
    assert "NaN" in result.message
    assert any(np.array_equal(result.x, x) for x in seen[: max(good_calls, 1)])
    assert not good_calls or result.fun == rosenbrock(result.x)[0] < 24


def test_a_gradient_with_the_wrong_sign():
    result = optim.minimize(lambda x: (rosenbrock(x)[0], -rosenbrock(x)[1]), [-1.2, 1])
    assert not result.success
    assert "Check the gradient" in result.message


def test_an_objective_with_no_minimum():
    assert optim.minimize(lambda x: (x.sum(), np.ones(3)), np.zeros(3)).status == "diverged"


def test_buffers_may_be_reused_and_x_overwritten():
    buffer = np.empty(2)

    def fun(x):
        value, buffer[:] = rosenbrock(x)
        x[:] = 0
        return value, buffer

    assert np.array_equal(optim.minimize(fun, [-1.2, 1]).x, optim.minimize(rosenbrock, [-1.2, 1]).x)


def test_tolerance_zero_ends_at_the_limit_of_precision():
    A, b, fun = quadratic(0, 20)
    result = optim.minimize(fun, np.zeros(20), tol=0, max_iterations=1000)
    assert "limit of precision" in result.message
    assert result.x == pytest.approx(np.linalg.lstsq(A, b, rcond=None)[0], abs=1e-12)


@given(st.integers(0, 10**6), st.integers(1, 12), st.sampled_from([0, 0.5, 5]), st.booleans())
def test_l1_and_bounds_meet_the_optimality_conditions(seed, size, l1, bounded):
    fun, rng = quadratic(seed, size)[2], np.random.default_rng(seed)
    lower, upper = np.sort(rng.normal(size=(2, size)), axis=0) if bounded else (-np.inf, np.inf)
    result = optim.minimize(fun, rng.normal(size=size), l1, (lower, upper))
    x, moved = result.x, result.x - fun(result.x)[1]
    proximal = np.clip(np.sign(moved) * np.maximum(abs(moved) - l1, 0), lower, upper)
    assert result.success
    assert x == pytest.approx(proximal, abs=2e-5)
    assert result.fun == pytest.approx(fun(x)[0] + l1 * abs(x).sum())


def test_a_huge_l1_gives_exact_zeros():
    result = optim.minimize(quadratic(0, 5)[2], np.ones(5), l1=1e6)
    assert result.success
    assert not result.x.any()


def test_a_dict_of_arrays_with_bounds_by_key():
    x0 = {"w": np.zeros((2, 3), np.float32), "b": 0.0}

    def fun(x):
        value = ((x["w"] - 2) ** 2).sum() + (x["b"] + 1) ** 2
        return value, {"b": 2 * (x["b"] + 1), "w": 2 * (x["w"] - 2)}

    result = optim.minimize(fun, x0, bounds={"w": (None, 1.5)})
    assert (result.x["w"] == np.full((2, 3), 1.5)).all()
    assert result.x["b"] == pytest.approx(-1, abs=1e-5)
    assert not x0["w"].any()


def test_threads_do_not_change_a_large_run():
    scales = np.linspace(1, 50, 200_001)
    results = []
    for threads in 1, 3:
        optim.set_num_threads(threads)
        results.append(optim.minimize(lambda x: ((scales * x * x).sum() / 2, scales * x), scales))
    assert results[0].success
    assert np.array_equal(results[0].x, results[1].x)


def test_history_callback_limit_and_progress(capsys):
    seen = []
    result = optim.minimize(
        rosenbrock, [-1.2, 1], max_iterations=5, callback=seen.append, progress=True
    )
    assert (result.status, result.success, result.nit) == ("limit", False, 5)
    assert list(result.history.loss) == [state.fun for state in seen]
    assert result.history.step_norm[1] == pytest.approx(np.linalg.norm(seen[1].x - seen[0].x))
    assert "0/5" in capsys.readouterr().err
    assert optim.minimize(rosenbrock, [-1.2, 1], callback=lambda s: s.nit == 3).nit == 3


@pytest.mark.parametrize(
    ("fun", "keywords", "message"),
    [
        (lambda x: 1.0, {}, r"\(value, gradient\)"),
        (lambda x: (1.0, np.ones(4)), {}, "shape"),
        (lambda x: (x, x), {}, "one number"),
        (rosenbrock, {"bounds": (1, 0)}, "empty"),
        (rosenbrock, {"bounds": [(0, 1)] * 4}, "each of 3"),
        (rosenbrock, {"l1": -1}, "l1"),
        (rosenbrock, {"history": 0}, "history"),
    ],
)
def test_bad_arguments(fun, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        optim.minimize(fun, np.ones(3), **keywords)


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ([(0, 0), (1, 1)], [0, 1]),
        (([0, 0], [1, 1]), [1, 1]),
        (((0, 1), (0, 2)), [1, 2]),
        (((0, None), (0, 2)), [3, 2]),
        (((0, 1), (1, 2)), [1, 2]),
        (zip([0, 0], [1, 2], strict=True), [1, 2]),
        ([(0, 1)], [1, 1]),
    ],
)
def test_bounds_on_two_variables(bounds, expected):
    result = optim.minimize(lambda x: ((x - 3) @ (x - 3), 2 * (x - 3)), [0, 0], bounds=bounds)
    assert result.x == pytest.approx(expected)


@pytest.mark.parametrize("bounds", [((0, 0), (1, 1)), ((0, 1), (2, 3)), [[-1, -1], [1, 2]]])
def test_bounds_with_two_readings_are_refused(bounds):
    with pytest.raises(ValueError, match=r"pair for each variable, or .* lower bounds and then"):
        optim.minimize(rosenbrock, [0, 0], bounds=bounds)
