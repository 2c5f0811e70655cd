"""The certificate beyond default fits on small tables: named solvers, wide data and long data."""

import warnings

import numpy as np
import pytest
import scipy.sparse
from reference_losses import objective
from scipy.special import xlogy
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import PolynomialFeatures
from test_linear import estimator, make, minimum

import optim
from optim.linear.losses import LOSSES, Loss, Squared
from optim.linear.penalty import ElasticNet
from optim.linear.prepared import Prepared
from optim.linear.solving import newton, solve
from optim.sklearn import LinearRegressor, LogisticRegression
from optim_kernels.losses import loss

pytestmark = pytest.mark.filterwarnings("error")

FAR_X, FAR_Y = np.array([[-2], [-1], [1], [2], [1e9]]), np.array([0, 0, 1, 1, 1])


def fit_quietly(model, X, y):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return model.fit(X, y)


def true_gap(name, X, y, model, l1=0.0, l2=1.0):
    value = objective(name, X, y, model.coef_, model.intercept_, l1, l2)[0]
    return 1 - minimum(name, X, y, l1, l2, True, 1.0) / value


@pytest.mark.parametrize("tol", [1.0, 1e-2, 1e-4])
@pytest.mark.parametrize("share", [0, 1])
@pytest.mark.parametrize("solver", ["auto", "lbfgs", "nesterov"])
def test_the_gap_is_a_bound_for_every_solver(solver, share, tol):
    X, y = make("logistic", 300, 8)
    model = LogisticRegression(solver=solver, l1_ratio=share, tol=tol).fit(X, y)
    assert true_gap("logistic", X, y, model, share, 1 - share) <= model.result_.gap + 1e-12
    assert model.result_.gap <= tol / 100


def test_a_named_solver_that_stops_short_has_no_success():
    model = LogisticRegression(solver="gd", learning_rate=1e-17, max_iter=50)
    with pytest.warns(UserWarning, match="limit|Stalled"):
        model.fit(FAR_X, FAR_Y)
    assert model.result_.gap >= 1 - 1.380 / model.objective_ > 0.1


def test_no_iterations_give_the_model_of_no_knowledge():
    with pytest.warns(UserWarning, match="limit of 0"):
        model = LogisticRegression(max_iter=0).fit(FAR_X, FAR_Y)
    assert model.n_iter_ == 0
    assert (model.predict_proba(FAR_X) == 0.5).all()


def test_a_users_loss_is_an_estimate_and_catches_a_far_row():
    @loss
    def softplus(z, y, parameter, damping):
        margin = z if y > 0 else -z
        odds = np.exp(-abs(margin))
        wrong = (odds if margin > 0 else 1.0) / (1 + odds)
        value = np.log1p(odds) + max(-margin, 0.0)
        return value, -wrong if y > 0 else wrong, odds / (1 + odds) ** 2

    class Softplus(Loss):
        formula = softplus

    try:
        model = LinearRegressor("softplus").fit(FAR_X, FAR_Y)
    finally:
        del LOSSES["softplus"]
    assert model.coef_ == pytest.approx([1.0066], abs=1e-4)
    assert "estimate" in model.result_.message


def words_and(rows, width, density, rng):
    words = scipy.sparse.random_array((rows, width), density=density, rng=rng, format="csr")
    noise = rng.normal(size=rows)
    scores = 0.3 * (words @ rng.normal(size=width)) + noise

    def joined(*columns):
        return scipy.sparse.hstack([words, np.column_stack(columns)], "csr")

    return joined, noise, scores


@pytest.mark.parametrize("share", [0, 0.5, 1])
@pytest.mark.parametrize("name", ["logistic", "squared"])
def test_start_and_end_times_beside_many_words(name, share, rng):
    """The duration's own fit is one model of the two times, so it bounds the minimum."""
    joined, noise, scores = words_and(3000, 4500, 0.002, rng)
    y = scores + rng.logistic(size=3000) > 0 if name == "logistic" else scores
    start, duration = 1.7e12 + rng.integers(3 * 10**10, size=3000), np.rint(1000 + 100 * noise)
    times, alone = (
        estimator(name, l1_ratio=share).fit(X, y)
        for X in (joined(start, start + duration), joined(duration))
    )
    w = np.atleast_2d(alone.coef_)
    value = objective(name, joined(duration), 1.0 * y, w, alone.intercept_, share, 1 - share)[0]
    second_weight = share * abs(w[0, -1]) + (1 - share) * w[0, -1] ** 2 / 2
    assert times.objective_ <= (value + second_weight) * (1 + 1e-6)


def test_a_wide_fit_with_no_penalty_is_an_estimate(rng):
    joined, noise, scores = words_and(12_000, 4200, 0.01, rng)
    X, y = joined(noise), scores + rng.normal(size=12_000)
    model = LinearRegressor(alpha=0).fit(X, y)
    with_ones = scipy.sparse.hstack([X, np.ones((12_000, 1))])
    residual = scipy.sparse.linalg.lsqr(with_ones, y, atol=1e-12, btol=1e-12)[3]
    assert model.objective_ == pytest.approx(residual**2 / 2, rel=1e-6)
    assert "estimate" in model.result_.message


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_sorted_indicators_beside_an_intercept(layout, rng):
    """Long runs of equal terms all round the same way, which must not pass for curvature."""
    groups = np.sort(rng.integers(3, size=1_000_000))
    y = rng.random(len(groups)) < 0.25 * (groups + 1)
    y = y[np.lexsort((y, groups))]
    model = LogisticRegression(C=np.inf).fit(layout(np.eye(3)[groups]), y)
    counts = np.bincount(groups)
    shares = np.bincount(groups, y) / counts
    entropy = -counts @ (xlogy(shares, shares) + xlogy(1 - shares, 1 - shares))
    assert model.objective_ == pytest.approx(entropy, rel=1e-9)


def test_one_preparation_serves_many_penalties():
    X, y = make("squared", 100, 5)
    prepared = Prepared(optim.Dataset(X, y), Squared(), 1, ElasticNet(), intercept=False)
    for l2 in 100.0, 0.01:
        problem = prepared.problem.with_penalty(ElasticNet(l2=l2))
        found = solve(newton(problem, np.zeros(5), 1e-6)).x
        assert found == pytest.approx(np.linalg.solve(X.T @ X + l2 * np.eye(5), X.T @ y))


def test_dask_passes_a_far_row_and_names_separation():
    da = pytest.importorskip("dask.array")
    model = LogisticRegression().fit(da.from_array(FAR_X, (2, 1)), FAR_Y)
    assert model.coef_[0] == pytest.approx([1.0066], abs=1e-4)
    with pytest.warns(UserWarning, match="separation"):
        LogisticRegression(C=np.inf).fit(da.from_array(FAR_X[:4], (2, 1)), FAR_Y[:4])


@pytest.mark.parametrize("strength", [0, 1])
@pytest.mark.parametrize("share", [0, 1])
@pytest.mark.parametrize(("now", "spread"), [(1.7e15, 10), (1.7e18, 1e5), (1.7e18, 1e3)])
def test_a_duration_in_the_last_digits_of_two_times(now, spread, share, strength, rng):
    start, noise = np.rint(now * (1 + 0.02 * rng.random(500))), rng.normal(size=500)
    X = np.column_stack([start, start + np.rint(spread * (10 + noise))])
    with pytest.warns(UserWarning, match="float64"):
        LinearRegressor(alpha=strength, l1_ratio=share).fit(X, noise + 0.3 * rng.normal(size=500))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("fill", [1e17, 1e20])
@pytest.mark.parametrize("name", ["huber", "poisson"])
def test_a_row_of_fill_values_hides_no_other_row(name, fill, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(200, 3))
    y, X[0] = rng.poisson(np.exp((X[:, 0] - X[:, 1]) / 2)), fill
    model = fit_quietly(LinearRegressor(name), X, y)
    cancelling = objective(name, (X[:, 0] - X[:, 1])[:, None], y, [0.5], 0.0, 0, 2)[0]
    assert model.objective_ * (1 - model.result_.gap) <= cancelling


@pytest.mark.parametrize("fill", [1e20, 9.97e36])
def test_one_huge_row_does_not_make_a_fit_exact(fill):
    X, y = make("squared", 100, 3, density=1)
    X[0, 0] = y[0] = fill
    model = fit_quietly(LinearRegressor(), X, y)
    reached = objective("squared", X[1:], y[1:], [1.0, 0.0, 0.0], 0.0)[0]
    assert model.objective_ * (1 - model.result_.gap) <= reached


@pytest.mark.parametrize("C", [100, 10_000])
def test_a_class_that_is_fitted_perfectly(C):
    X, y = load_iris(return_X_y=True)
    X = PolynomialFeatures(include_bias=False).fit_transform(X)
    model = LogisticRegression(C=C, l1_ratio=1).fit(X, y)
    slopes = objective("softmax", X, y, model.coef_, model.intercept_, 0, 0)[1]
    assert abs(slopes).max() == pytest.approx(1 / C, rel=1e-2)


def test_a_warm_start_that_overflows():
    X, y = make("poisson", 200, 4)
    model = LinearRegressor("poisson", alpha=0, warm_start=True)
    model.coef_, model.intercept_ = np.full(4, 300.0), 0.0
    assert true_gap("poisson", X, y, model.fit(X, y), 0, 0) <= 1e-6
