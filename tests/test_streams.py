"""`partial_fit`, against scikit-learn's full fits and its SGD."""

import pickle

import numpy as np
import pytest
import scipy.sparse
from sklearn import linear_model as peer
from sklearn.metrics import log_loss, mean_poisson_deviance

from optim.linear.objective import Past
from optim.sklearn import LinearRegressor, LogisticRegression

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def feed(model, X, y, size, weights=None):
    extra = {"classes": np.unique(y)} if hasattr(model, "decision_function") else {}
    for low in range(0, len(y), size):
        rows = slice(low, low + size)
        own = None if weights is None else weights[rows]
        model.partial_fit(X[rows], y[rows], sample_weight=own, **extra)
    return model


def table(kind, rows, width=6, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width))
    scores = X @ rng.normal(size=(width, 4)) * (1.5 / np.sqrt(width))
    labels = {
        "binary": (scores[:, 0] + rng.logistic(size=rows) > 1).astype(int),
        "multiclass": (scores + rng.gumbel(size=(rows, 4))).argmax(axis=1),
        "counts": rng.poisson(np.exp(scores[:, 0] / 2 - 0.5)),
        "numbers": 3 * scores[:, 0] + rng.standard_t(3, size=rows),
    }
    return X, labels[kind]


def arranged(order, X, y):
    rows = {
        "shuffled": np.random.default_rng(0).permutation(len(y)),
        "rising": np.argsort(y, kind="stable"),
        "falling": np.argsort(-y, kind="stable"),
    }[order]
    return X[rows], y[rows]


def full_fit(X, y, sample_weight=None, **settings):
    return peer.LogisticRegression(solver="newton-cholesky", **settings).fit(X, y, sample_weight)


def loss(model, X, y, weights=None):
    return log_loss(y, model.predict_proba(X), sample_weight=weights)


ORDERS = ["shuffled", "rising", "falling"]
PENALTIES = [{}, {"l1_ratio": 1}, {"C": np.inf}]


@pytest.mark.parametrize("penalty", PENALTIES, ids=str)
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("kind", ["binary", "multiclass"])
@pytest.mark.parametrize("size", [50, 3000])
def test_classes_in_any_order_come_near_the_full_fit(size, kind, order, penalty):
    X, y = arranged(order, *table(kind, 12_000))
    model = feed(LogisticRegression(**penalty), X, y, size)
    assert loss(model, X, y) < loss(full_fit(X, y), X, y) * (1.002 if order == "shuffled" else 1.02)


@pytest.mark.parametrize("penalty", PENALTIES, ids=str)
@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_every_model_from_the_first_row_on_is_sound(kind, order, penalty):
    X, y = arranged(order, *table(kind, 150))
    model = LogisticRegression(**penalty)
    for seen in range(1, len(y) + 1):
        model.partial_fit(X[seen - 1 : seen], y[seen - 1 : seen], classes=np.unique(y))
        assert abs(model.decision_function(X[:seen])).max() < 100
        likelihoods = model.predict_proba(X[:seen])[np.arange(seen), y[:seen]]
        assert np.log(likelihoods).mean() > -np.log(len(model.classes_)) - 1e-6  # that of a guess
    assert loss(model, X, y) < 1.03 * loss(full_fit(X, y), X, y)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("alpha", [0, 1])
@pytest.mark.parametrize(("rows", "size"), [(300, 1), (12_000, 400)])
def test_counts_in_any_order_come_near_the_full_fit(rows, size, alpha, order):
    X, y = arranged(order, *table("counts", rows))
    model = feed(LinearRegressor("poisson", alpha=alpha), X, y, size)
    best = peer.PoissonRegressor(alpha=alpha / rows).fit(X, y)
    ours, theirs = (mean_poisson_deviance(y, fit.predict(X)) for fit in (model, best))
    assert ours < 1.02 * theirs


def test_counts_that_are_all_zero_predict_nearly_zero():
    X, _ = table("counts", 20)
    model = LinearRegressor("poisson").partial_fit(X, np.zeros(20))
    assert model.result_.success
    assert ((model.predict(X) > 1e-6) & (model.predict(X) < 0.05)).all()


def test_a_row_whose_count_overflows_at_the_last_model_is_fitted():
    X, y = table("counts", 500, width=1)
    model = LinearRegressor("poisson").partial_fit(X, y)
    far = 1e4 / model.coef_[None]
    model.partial_fit(far, [1])
    assert model.result_.success
    assert 0.1 < model.predict(far)[0] < y.sum()


@pytest.mark.parametrize("order", ORDERS)
def test_huber_in_any_order_comes_near_the_truth(order):
    X, y = arranged(order, *table("numbers", 12_000))
    model = feed(LinearRegressor("huber"), X, y, 400)
    best = peer.HuberRegressor().fit(X, y)
    assert abs(model.predict(X) - y).mean() < 1.02 * abs(best.predict(X) - y).mean()


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("rows", "size"), [(200, 1), (6000, 30), (12_000, 5000)])
def test_the_squared_loss_is_exact(rows, size, intercept, order, rng):
    X, y = arranged(order, *table("numbers", rows))
    X, weights = X * [1, 10, 1e3, 1e-2, 1, 1] + [0, 0, 0, 0, 100, 0], rng.exponential(size=rows)
    model = feed(LinearRegressor(fit_intercept=intercept), X, y, size, weights)
    best = peer.Ridge(fit_intercept=intercept, solver="svd").fit(X, y, weights)
    assert model.predict(X) == pytest.approx(best.predict(X), abs=1e-6)
    objective = weights @ (best.predict(X) - y) ** 2 + best.coef_ @ best.coef_
    assert model.objective_ == pytest.approx(objective / 2)


@pytest.mark.parametrize("order", ["shuffled", "rising"])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("rows", "size"), [(200, 1), (9000, 300)])
def test_raw_columns_and_timestamps(rows, size, sparse, order):
    X, y = arranged(order, *table("binary", rows))
    scaled = X * [1e4, 1e3, 1, 1, 1, 1]
    raw = scaled + np.array([1.7e12, 5e3, 2020, 0, 0, 0])
    raw = scipy.sparse.csr_array(raw) if sparse else raw
    model = feed(LogisticRegression(), raw, y, size)
    assert loss(model, raw, y) < 1.02 * loss(full_fit(X, y), X, y)


@pytest.mark.parametrize("order", ["shuffled", "rising"])
@pytest.mark.parametrize(("rows", "size"), [(300, 1), (12_000, 500)])
def test_sample_and_class_weights(rows, size, order, rng):
    X, y = arranged(order, *table("binary", rows))
    weights = rng.exponential(size=rows) * (rng.random(rows) < 0.8)
    weights[0] = 0
    model = feed(LogisticRegression(class_weight={1: 5}), X, y, size, weights)
    both = weights * np.where(y, 5, 1)
    assert loss(model, X, y, both) < 1.02 * loss(full_fit(X, y, both), X, y, both)


def test_many_dense_columns_need_not_be_centred():
    X, y = table("numbers", 12_000, width=600)
    model = feed(LinearRegressor(), X + 5, y, 2000)
    assert model.score(X + 5, y) > peer.Ridge().fit(X, y).score(X, y) - 0.005


def test_a_class_that_never_comes_does_no_harm():
    X, y = table("multiclass", 12_000)
    model = LogisticRegression()
    for rows in np.split(np.arange(len(y)), 12):
        model.partial_fit(X[rows], y[rows], classes=range(5))
    shares = model.predict_proba(X)
    assert shares[:, 4].max() < 1e-3
    assert -np.log(shares[np.arange(len(y)), y]).mean() < 1.01 * loss(full_fit(X, y), X, y)


def test_the_first_rows_of_a9a_one_at_a_time(real_data):
    X, y = real_data("a9a")[:2]
    model = feed(LogisticRegression(), X[:13], y[:13], 1)
    best = full_fit(X[:13], y[:13])
    assert model.predict_proba(X) == pytest.approx(best.predict_proba(X), abs=0.02)


@pytest.mark.parametrize("order", ["shuffled", "rising"])
@pytest.mark.parametrize(
    ("name", "size", "least"),
    [("a9a", 1000, 0.84), ("german.numer", 5, 0.74), ("mushrooms", 100, 0.99), ("imdb", 4000, 0.8)],
)
def test_real_streams_do_as_well_as_sgd(name, size, least, order, real_data):
    X, y = arranged("shuffled", *real_data(name)[:2])
    cut = len(y) // 5
    stream = arranged(order, X[cut:], y[cut:])
    ours, sgd = (
        feed(model, *stream, size).score(X[:cut], y[:cut])
        for model in (LogisticRegression(), peer.SGDClassifier("log_loss", random_state=0))
    )
    assert ours > max(least, sgd - 0.01)


def test_prices_sorted_with_far_rows_among_them(real_data):
    X, y = arranged("rising", *real_data("diamonds")[:2])
    model = feed(LinearRegressor("poisson"), X, y, 1000)
    best = peer.PoissonRegressor(alpha=1 / len(y), solver="newton-cholesky").fit(X, y)
    ours, theirs = (mean_poisson_deviance(y, fit.predict(X)) for fit in (model, best))
    assert ours < 1.05 * theirs


@pytest.mark.parametrize("order", ["shuffled", "rising"])
def test_dask_batches(order):
    da = pytest.importorskip("dask.array")
    X, y = arranged(order, *table("binary", 15_000))
    model = LogisticRegression()
    for rows in np.split(np.arange(len(y)), [500, 6000, 13_000]):
        lazy = (da.from_array(array[rows], chunks=2500) for array in (X, y))
        model.partial_fit(*lazy, classes=[0, 1])
    assert loss(model, X, y) < 1.01 * loss(full_fit(X, y), X, y)


@pytest.mark.parametrize("penalty", PENALTIES, ids=str)
@pytest.mark.parametrize("kind", ["binary", "multiclass"])
def test_a_stream_goes_on_from_a_fit(kind, penalty):
    X, y = table(kind, 3000)
    model = LogisticRegression(**penalty).fit(X[:1500], y[:1500])
    before = model.predict_proba(X)
    assert model.partial_fit(X[:1], y[:1]).predict_proba(X) == pytest.approx(before, abs=0.03)
    feed(model, X[1500:], y[1500:], 100)
    assert loss(model, X, y) < 1.003 * loss(full_fit(X, y), X, y)


@pytest.mark.parametrize("share", [0, 1])
def test_a_stream_goes_on_from_a_fit_on_wide_sparse_rows(share, rng):
    X, y = table("binary", 3000)
    noise = scipy.sparse.random_array((3000, 50_000), density=1e-4, random_state=rng)
    X = scipy.sparse.hstack([X, noise], format="csr")
    model = LogisticRegression(l1_ratio=share).fit(X[:1000], y[:1000])
    assert len(pickle.dumps(model)) < 6 * model.coef_.nbytes
    before = loss(model, X[2000:], y[2000:])
    model.partial_fit(X[1000:1001], y[1000:1001])
    assert loss(model, X[2000:], y[2000:]) == pytest.approx(before, rel=0.01)
    feed(model, X[1001:2000], y[1001:2000], 200)
    assert loss(model, X[2000:], y[2000:]) < 1.02 * before


@pytest.mark.parametrize("stored", ["matrix", "diagonal", "nothing"])
def test_a_stream_goes_on_from_an_estimator_stored_by_the_first_release(stored):
    X, y = table("binary", 3000)
    model = LogisticRegression().fit(X[:1500], y[:1500])
    rows, p = np.c_[X[:1500], np.ones(1500)], model.predict_proba(X[:1500])[:, 1]
    hessian = rows.T * (p * (1 - p)) @ rows
    point, value = np.r_[model.coef_[0], model.intercept_], 1500 * loss(model, X[:1500], y[:1500])
    curvature = hessian if stored == "matrix" else hessian.diagonal()
    past = Past(point, value, rows.T @ (p - y[:1500]), curvature, None)
    model._past = None if stored == "nothing" else past
    feed(model, X[1500:], y[1500:], 100)
    assert loss(model, X, y) < 1.005 * loss(full_fit(X, y), X, y)


def test_memory_is_bounded_and_holds_none_of_the_users_arrays():
    X, y = table("binary", 60_000)
    model, buffer = LogisticRegression(), np.empty((1000, X.shape[1]))
    for rows in np.split(np.arange(len(y)), 60):
        buffer[:] = X[rows]
        model.partial_fit(buffer, y[rows], classes=[0, 1])
        assert len(pickle.dumps(model)) < 5000 * (X[0].nbytes + 16)
    assert np.array_equal(model.coef_, feed(LogisticRegression(), X, y, 1000).coef_)


@pytest.mark.parametrize("size", [7, 1000])
def test_pickling_and_failed_calls_change_nothing(size):
    X, y = table("counts", 7000)
    straight = feed(LinearRegressor("poisson"), X, y, size)
    cut = 5000 // size * size
    model = pickle.loads(pickle.dumps(feed(LinearRegressor("poisson"), X[:cut], y[:cut], size)))
    with pytest.raises(ValueError, match="row 1 has -1"):
        model.partial_fit(X[:2], [0, -1])
    with pytest.raises(ValueError, match="fit_intercept"):
        model.set_params(fit_intercept=False).partial_fit(X[:2], y[:2])
    feed(model.set_params(fit_intercept=True), X[cut:], y[cut:], size)
    assert np.array_equal(model.coef_, straight.coef_)


def test_dense_and_sparse_batches_mix():
    X, y = table("binary", 6000)
    model, kinds = LogisticRegression(), [np.float32, scipy.sparse.csr_matrix, np.asfortranarray]
    for i, rows in enumerate(np.split(np.arange(len(y)), 120)):
        model.partial_fit(kinds[i % 3](X[rows]), y[rows], classes=[0, 1])
    assert loss(model, X, y) < 1.002 * loss(full_fit(X, y), X, y)
