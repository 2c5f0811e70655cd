import collections
import sys

import numpy as np
import pytest
from known_minima import (
    BEYOND_DIFFERENCES,
    FAMILIES,
    distance,
    hidden_directions,
    rosenbrock,
    times,
)
from scipy.optimize import Bounds, minimize, rosen, rosen_der

from optim.scipy import lbfgs


@pytest.mark.parametrize("bounds", [None, [(None, 0.5), (0, None)], Bounds(-2, 0.8)])
@pytest.mark.parametrize("jac", [True, "separate", None])
def test_scipy_method_agrees_with_l_bfgs_b(jac, bounds):
    fun = rosenbrock if jac is True else rosen
    keywords = {"jac": rosen_der if jac == "separate" else jac, "bounds": bounds}
    ours = minimize(fun, [-1.2, 1], method=lbfgs, options={"maxcor": 8}, **keywords)
    theirs = minimize(fun, [-1.2, 1], method="L-BFGS-B", **keywords)
    assert ours.success
    assert set(ours) == set(theirs)
    assert ours.x == pytest.approx(theirs.x, abs=1e-4)
    assert np.linalg.eigvalsh(ours.hess_inv.todense()).min() > 0


def test_scipy_arguments_callbacks_and_limits():
    points = []

    def stop(intermediate_result):
        raise StopIteration

    def solve(**keywords):
        def fun(x, shift):
            return rosenbrock(x - shift)

        return minimize(fun, [0, 0], (3,), lbfgs, True, **keywords)

    result = solve(callback=points.append)
    assert result.x == pytest.approx([4, 4], abs=1e-4)
    assert len(points) == result.nit
    assert (solve(callback=stop).status, solve(options={"maxiter": 2}).status) == (99, 1)
    assert solve(options={"maxfun": 5}).nfev < 10
    with pytest.raises(ValueError, match="constraints"):
        solve(constraints={"type": "eq", "fun": sum})


def bowl(x):
    return ((x - 3) ** 2).sum()


def bowl_gradient(x):
    return 2 * (x - 3)


@pytest.mark.parametrize("family", FAMILIES)
def test_differences_are_never_falsely_successful(family):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        problem = family(rng)
        while len(problem.x0) > 8:
            problem = family(rng)
        for scale in 1e-14, 1, 1e14:
            fun = times(scale, problem.fun, 1e3 * (seed % 2))
            result = minimize(
                lambda x, fun: fun(x)[0],
                *(problem.x0, (fun,), lbfgs),
                bounds=problem.bounds and [problem.bounds],
                options={"l1": scale * problem.l1},
            )
            assert result.success or family in BEYOND_DIFFERENCES, (seed, scale)
            assert not result.success or distance(result.x, problem.best) < 3e-3, (seed, scale)


@pytest.mark.parametrize("soft", [1, 10])
@pytest.mark.parametrize("stiffness", [1e5, 1e8, 1e12])
def test_differences_see_soft_directions_among_stiff_ones(stiffness, soft):
    problem = hidden_directions(np.random.default_rng(0), 20, soft, stiffness)
    result = minimize(lambda x: 1e-9 * problem.fun(x)[0], problem.x0, method=lbfgs)
    assert result.success or stiffness > 1e5
    assert not result.success or distance(result.x, problem.best) < 3e-3


@pytest.mark.parametrize("scale", [1e-10, 1, 1e10])
def test_differences_with_a_redundant_variable(scale):
    result = minimize(lambda x: scale * (1 + rosen([x[0] + x[1], x[2]])), [0, 1, -1], method=lbfgs)
    assert result.success
    assert [result.x[0] + result.x[1], result.x[2]] == pytest.approx([1, 1], abs=1e-3)


@pytest.mark.parametrize(
    "fun",
    [
        lambda x: bowl(x.astype(np.float32)),
        lambda x: float(bowl(x.astype(np.float32))) + 1e-6 * x @ x,
        lambda x: np.float32(bowl(x) + 5),
        lambda x: 1e9 + bowl(x),
        lambda x: (1e9 + bowl(x)) - 1e9,
        lambda x: 1e12 + bowl(x),
        lambda x: round(bowl(x), 8),
    ],
)
@pytest.mark.parametrize("x0", [[0, 0, 0], [1.5, -20]])
def test_differences_of_coarse_values(fun, x0):
    result = minimize(fun, x0, method=lbfgs)
    assert result.success
    assert result.x == pytest.approx(3, abs=1e-3)


@pytest.mark.parametrize("constant", [1e12, 1e15, 1e20])
def test_values_too_coarse_to_locate_the_minimum(constant):
    result = minimize(lambda x: constant + rosen(x), [-1.2, 1], method=lbfgs)
    assert not result.success or result.x == pytest.approx([1, 1], abs=3e-3)


def growth_curve(seed):
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(50, 5)) / 2
    y = 1000 * np.exp(A @ rng.normal(size=5)) + seed % 2 * 10 * rng.normal(size=50)
    return lambda w: ((1000 * np.exp(A @ w) - y) ** 2).sum(), np.zeros(5)


@pytest.mark.parametrize(
    ("fun", "x0"),
    [(rosen, [1.3, 0.7, 0.8, 1.9, 1.2]), (rosen, np.zeros(20)), *map(growth_curve, range(4))],
)
def test_differences_cost_about_what_l_bfgs_b_does(fun, x0):
    calls = []
    ours = minimize(lambda x: calls.append(x) or fun(x), x0, method=lbfgs)
    theirs = minimize(fun, x0, method="L-BFGS-B")
    assert ours.success
    assert ours.fun <= theirs.fun * (1 + 1e-12) + 1e-9
    assert ours.nfev == len(calls) <= 2 * theirs.nfev


def test_differences_stay_within_the_bounds():
    lower, upper = np.array([0, 1, 4, 2, -np.inf]), np.array([2, 1, 9, 2 + 1e-9, np.inf])

    def fun(x):
        assert (lower <= x).all() and (x <= upper).all()
        return 1e6 + bowl(x)

    result = minimize(fun, np.zeros(5), method=lbfgs, bounds=Bounds(lower, upper))
    assert result.success
    assert result.x == pytest.approx([2, 1, 4, 2, 3], abs=1e-5)


@pytest.mark.parametrize("jac", [None, bowl_gradient])
@pytest.mark.parametrize(
    "keywords",
    [
        lambda: {"bounds": [(0, 1)]},
        lambda: {"bounds": zip([0, 0, 0], [1, 2, None], strict=True)},
        lambda: {"bounds": ((0, high) for high in (1, 2, 5))},
        lambda: {"bounds": np.array([[0, 1], [0, np.inf], [4, 5]])},
        lambda: {"bounds": [(np.array([0]), np.array([1])), (None, None), [0, np.float32(2)]]},
        lambda: {"bounds": [(1, 1), (None, None), (2, 2)]},
        lambda: {"bounds": [(1, 1)] * 3},
        lambda: {"bounds": Bounds(0, [1, 2, 5], keep_feasible=True)},
        lambda: {"bounds": Bounds()},
        lambda: {"options": {"maxfun": np.inf, "maxiter": np.inf}},
        lambda: {"options": {"maxfun": 1e4, "maxiter": 100.5, "maxcor": np.int64(2000)}},
        lambda: {"options": {"eps": None, "finite_diff_rel_step": None}},
        lambda: {"options": {"eps": None, "finite_diff_rel_step": [1e-7] * 3}},
        lambda: {"options": {"eps": np.array([1e-6, -1e-7, 1e-8])}},
        lambda: {"options": {"eps": 0}},
        lambda: {"options": {"workers": map, "maxls": 2}},
        lambda: {"options": {"ftol": np.float32(0), "gtol": -1}},
        lambda: {"options": {"ftol": 2.2e-9, "gtol": 0}},
        lambda: {"tol": 1e-9, "constraints": None},
        lambda: {"callback": collections.deque().append},
    ],
)
def test_the_inputs_of_l_bfgs_b(keywords, jac):
    ours = minimize(bowl, [0, 0, 0], method=lbfgs, jac=jac, **keywords())
    reference = {name: value for name, value in keywords().items() if name != "callback"}
    reference.get("options", {}).pop("maxcor", None)  # its workspace grows with the square
    theirs = minimize(bowl, [0, 0, 0], method="L-BFGS-B", jac=jac, **reference)
    assert ours.success
    assert ours.x == pytest.approx(theirs.x, abs=1e-5)


@pytest.mark.parametrize(
    ("fun", "jac"),
    [
        (bowl, lambda x: bowl_gradient(x)[:, None]),
        (bowl, lambda x: bowl_gradient(x)[None]),
        (bowl, lambda x: bowl_gradient(x).tolist()),
        (bowl, lambda x: bowl_gradient(x).astype(np.float32)),
        (lambda x: np.array([[bowl(x)]]), None),
        (lambda x: [[bowl(x)], bowl_gradient(x)[:, None], "extra"], True),
        *[(bowl, scheme) for scheme in ("2-point", "3-point", "cs", False)],
    ],
)
def test_the_forms_of_value_and_gradient(fun, jac):
    result = minimize(fun, np.zeros(3, np.float32), method=lbfgs, jac=jac)
    assert result.success
    assert result.x == pytest.approx(3, abs=1e-5)


@pytest.mark.parametrize("jac", [None, rosen_der])
def test_ftol_ends_a_run_only_near_the_minimum(jac):
    def solve(**options):
        return minimize(lambda x: 1e4 + rosen(x), [-12, 10], (), lbfgs, jac, options=options)

    early = solve(ftol=1e-4, gtol=0)
    assert early.success
    assert early.x == pytest.approx([1, 1], abs=0.05)
    assert early.nit < solve(gtol=0).nit


def test_a_short_line_search_is_not_divergence():
    result = minimize(rosenbrock, [-1.2e3, 1e3], jac=True, method=lbfgs, options={"maxls": 5})
    assert "Diverged" not in result.message


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy from Python 3.14")
def test_a_callback_annotated_with_an_unknown_name():
    seen = []

    def callback(intermediate_result: OnlyForTypeCheckers):  # noqa: F821
        seen.append(intermediate_result.fun)

    assert minimize(bowl, [0.0], method=lbfgs, callback=callback).fun == seen[-1]
