"""Ordinary tables on which a fit can look converged far from the minimum."""

import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from awkward_tables import LOSSES
from judging import PROMISED_GAP, RIGHT, describe, estimator, judge
from reference_optimum import Problem, objective, optimum

from optim.sklearn import LinearRegressor, LogisticRegression

PENALTIES = {"l2": {"l1": 0.0, "l2": 1.0}, "l1": {"l1": 1.0, "l2": 0.0}}
NO_PENALTY = {"l1": 0.0, "l2": 0.0}


@pytest.fixture(params=[np.asarray, scipy.sparse.csr_array], ids=["dense", "sparse"])
def check(request):
    """Asserts that a default fit is right, in each layout, and gives the reference's optimum."""

    def run(loss, X, y, exists=True, **settings):
        problem = Problem(loss, request.param(np.asarray(X, dtype=float)), np.array(y), **settings)
        best = optimum(problem)
        assert best.sure and best.exists == exists
        judgement = judge(problem, best)
        assert judgement.verdict == RIGHT, describe(problem, best, judgement)
        return best

    return run


def following(rng, loss, signal):
    if loss == "logistic":
        return (2 * signal + rng.logistic(size=len(signal)) > 0).astype(int)
    if loss == "softmax":
        return (np.outer(signal, [-2, 0, 2]) + rng.gumbel(size=(len(signal), 3))).argmax(axis=1)
    if loss == "poisson":
        return rng.poisson(np.exp(signal))
    return signal + 0.3 * rng.normal(size=len(signal))


@pytest.mark.parametrize("far", [1e9, 1e6, 999999999, 1e12, 1e15])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_far_row_does_not_hide_four_near_ones(check, far, sign):
    best = check("logistic", sign * np.array([[-2], [-1], [1], [2], [far]]), [0, 0, 1, 1, 1])
    assert best.value == pytest.approx(1.380, abs=5e-4)


@pytest.mark.parametrize("code", [999999999, -9999, 1e15])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", ["logistic", "softmax", "poisson"])
def test_a_missing_value_code_that_costs_nothing_changes_nothing(check, rng, loss, penalty, code):
    X = rng.normal(size=(5000, 4))
    # The code drives its row's score the way that the row's label wants.
    y = following(rng, loss, -np.sign(code) * X[:, 0] + X[:, 1] / 2)
    X[0, 0], y[0] = code, 0
    best = check(loss, X, y, **PENALTIES[penalty])
    without = optimum(Problem(loss, X[1:], y[1:], **PENALTIES[penalty]))
    assert best.value == pytest.approx(without.value, rel=1e-9)


@pytest.mark.parametrize("code", [999999999, 1e15])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_a_missing_value_code_that_opposes_the_other_rows(check, rng, loss, penalty, code):
    X = rng.normal(size=(1000, 4))
    y = following(rng, loss, X[:, 0] + X[:, 1] / 2)
    X[0, 0], y[0] = code, 0
    check(loss, X, y, **PENALTIES[penalty])


@pytest.mark.parametrize(("epoch", "spread"), [(1.7e9, 1), (1.7e12, 1000), (2e7, 1)])
@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize("loss", LOSSES)
def test_times_with_a_missing_zero(check, rng, loss, label, epoch, spread):
    d = rng.normal(size=1000)
    X, y = epoch + spread * d[:, None], following(rng, loss, d)
    X[0], y[0] = 0, label
    check(loss, X, y)


@pytest.mark.parametrize(("epoch", "span"), [(1.7e12, 3e10), (1.7e12, 1e8), (1.7e9, 3e7)])
@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("loss", LOSSES)
def test_start_and_end_times(check, rng, loss, penalty, epoch, span):
    d, start = rng.normal(size=1000), np.rint(epoch + span * rng.random(1000))
    X = np.column_stack([start, start + 1000 + 100 * d])
    check(loss, X, following(rng, loss, d), **PENALTIES[penalty])


@pytest.mark.parametrize(("size", "spread"), [(1e8, 0.3), (1e8, 0.01), (1e6, 0.3), (1e9, 0.3)])
@pytest.mark.parametrize("loss", LOSSES)
def test_amounts_and_their_total(check, rng, loss, size, spread):
    d, amounts = rng.normal(size=1000), size * (1 + spread * rng.normal(size=(1000, 3)))
    check(loss, np.column_stack([amounts, amounts.sum(axis=1) + d]), following(rng, loss, d))


@pytest.mark.parametrize(("first", "degree"), [(2000, 4), (2000, 3), (1900, 4), (500, 5)])
def test_powers_of_years(check, first, degree):
    years = first + np.arange(21.0)
    X, y = years[:, None] ** np.arange(1, degree + 1), np.cos((years - first - 10) / 3)
    best = check("squared", X, y, **NO_PENALTY)
    fitted = np.polynomial.Polynomial.fit(years, y, degree)
    assert best.value == pytest.approx(((fitted(years) - y) ** 2).sum() / 2, rel=1e-9)


@pytest.mark.parametrize(
    ("low", "high", "degree"), [(-9, -3, 10), (-9, -3, 8), (0, 1, 12), (1, 5, 9)]
)
def test_a_polynomial_of_high_degree(check, rng, low, high, degree):
    x = np.linspace(low, high, 80)
    y = np.sin(x) + 0.01 * rng.normal(size=80)
    best = check("squared", x[:, None] ** np.arange(1, degree + 1), y, **NO_PENALTY)
    fitted = np.polynomial.Polynomial.fit(x, y, degree)
    assert best.value == pytest.approx(((fitted(x) - y) ** 2).sum() / 2, rel=1e-4)


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1e-6, 0), (1e6, 0), (1, 1.7e9)])
@pytest.mark.parametrize(
    ("loss", "x", "y"),
    [
        ("logistic", [0, 1, 2, 3], [0, 0, 1, 1]),
        ("logistic", [0, 1, 1, 2], [0, 0, 1, 1]),
        ("softmax", [0, 1, 2, 3, 4, 5], [0, 1, 0, 1, 2, 2]),
        ("poisson", [0, 0, 0, 1, 1], [1, 4, 2, 0, 0]),
    ],
    ids=["complete", "tied", "one class apart", "a level with no counts"],
)
def test_separation_is_named(check, loss, x, y, scale, offset):
    check(loss, offset + scale * np.c_[x], y, exists=False, **NO_PENALTY)


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
def test_one_rare_level_is_separation_too(check, rng, loss):
    X, level = rng.normal(size=(500, 3)), np.r_[0, 0, rng.integers(1, 4, size=498)]
    y = following(rng, loss, X[:, 0])
    y[level == 0] = 0
    check(loss, np.column_stack([X, np.eye(4)[level]]), y, exists=False, **NO_PENALTY)


@pytest.mark.parametrize("overlap", [0.5, 1e-3, 1e-6])
def test_classes_that_barely_overlap_are_not_separated(check, overlap):
    check("logistic", np.c_[[0, 1 + overlap, 1, 2]], [0, 0, 1, 1], **NO_PENALTY)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_a_memory_mapped_table_with_a_year_column_is_not_copied(rng, tmp_path, loss, dtype):
    X = rng.normal(size=(50_000, 31)).astype(dtype)
    X[:, 7] = rng.choice([2023, 2024], size=len(X))
    y = following(rng, loss, X[:, 0] + (X[:, 7] - 2023.5))
    np.save(tmp_path / "X.npy", X)
    problem = Problem(loss, np.load(tmp_path / "X.npy", mmap_mode="r"), y)
    model = estimator(problem).fit(problem.X, y)  # compiling allocates too
    tracemalloc.start()
    try:
        model.fit(problem.X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < X.nbytes * 0.75  # a few numbers for each row are allowed
    value = objective(problem, model.coef_, model.intercept_)
    assert model.result_.success and value <= optimum(problem).value * (1 + PROMISED_GAP)


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("width", [100, 400])
@pytest.mark.parametrize("loss", ["logistic", "squared"])
def test_an_l1_model_pickles_to_about_the_size_of_its_weights(rng, loss, width, layout):
    X = rng.normal(size=(2000, width))
    model = LogisticRegression(l1_ratio=1) if loss == "logistic" else LinearRegressor(l1_ratio=1)
    model.fit(layout(X), following(rng, loss, X[:, 0]))
    stored = pickle.dumps(model)
    # `result_` holds the weights again, and the settings and history take a few kilobytes.
    assert len(stored) < 5 * model.coef_.nbytes + 6000
    np.testing.assert_array_equal(pickle.loads(stored).predict(X), model.predict(X))
