import tracemalloc

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from reference_losses import LOSSES, objective

import optim
from optim.sklearn import LinearRegressor, LogisticRegression

pytestmark = pytest.mark.filterwarnings("error")

OPTIMA = {  # under L2 with an intercept, and under L1 without
    "a1a": (515.5302018, 536.5565888),
    "a9a": (10528.57243, 10558.72337),
    "mushrooms": (117.5624020, 82.41207259),
    "german.numer": (470.6643596, 480.0454422),
    "heart": (92.28862185, 98.61267561),
    "leu": (0.1005614201, 6.838117379),
    "letter": (16648.80544,),
    "imdb": (1735.371783,),
}


def make(name, rows, width, seed=0, density=0.5):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, width)) * (rng.random((rows, width)) < density)
    z = X @ rng.normal(size=(width, 4)) / np.sqrt(width * density) + 0.5
    noisy = z + rng.gumbel(size=z.shape)
    labels = {
        "logistic": noisy[:, :2].argmax(axis=1),
        "softmax": noisy.argmax(axis=1),
        "poisson": rng.poisson(np.exp(z[:, 0])),
    }
    return X, labels.get(name, 3 * noisy[:, 0])


def estimator(name, strength=1.0, **keywords):
    if name in ("logistic", "softmax"):
        return LogisticRegression(C=1 / strength, **keywords)
    return LinearRegressor(name, alpha=strength, **keywords)


def minimum(name, X, y, l1, l2, intercept, sample_weight):
    """By SciPy, with each weight split into its positive and negative part."""
    outputs = 4 if name == "softmax" else 1

    def fun(x):
        plus, minus = x[outputs:].reshape(2, outputs, -1)
        value, g, last = objective(name, X, y, plus - minus, x[:outputs], 0, l2, sample_weight)
        return value + l1 * x[outputs:].sum(), np.r_[last, l1 + g.ravel(), l1 - g.ravel()]

    bounds = [(None, None) if intercept else (0, 0)] * outputs + [(0, None)] * (
        2 * outputs * X.shape[1]
    )
    options = {"ftol": 1e-13, "gtol": 1e-7}
    return scipy.optimize.minimize(
        fun, np.zeros(len(bounds)), jac=True, bounds=bounds, options=options
    ).fun


def test_every_loss_has_a_reference():
    assert set(LOSSES) == set(optim.losses.LOSSES)


@pytest.mark.parametrize(("name", "l1"), [(n, l1) for n in OPTIMA for l1 in range(len(OPTIMA[n]))])
def test_known_optima_at_default_settings(name, l1, real_data):
    X, y = real_data(name)
    model = LogisticRegression(l1_ratio=l1, fit_intercept=not l1).fit(X, y)
    loss, codes = "softmax" if name == "letter" else "logistic", model.classes_.searchsorted(y)
    value = objective(loss, X, codes, model.coef_, model.intercept_, l1, 1 - l1)[0]
    assert value == pytest.approx(OPTIMA[name][l1], rel=1e-6)
    assert model.objective_ == pytest.approx(value, rel=1e-10)


@pytest.mark.parametrize("shape", [(300, 8, 0.5), (30, 200, 0.5), (400, 300, 0.03)])
@pytest.mark.parametrize("share", [0, 0.5, 1])
@pytest.mark.parametrize("name", LOSSES)
def test_every_loss_and_penalty_reaches_the_minimum(name, share, shape, rng):
    X, y = make(name, *shape[:2], density=shape[2])
    weights, intercept = rng.integers(3, size=len(y)), share != 0.5
    best = minimum(name, X, y, share, 1 - share, intercept, weights)
    for layout in np.asarray, scipy.sparse.csr_array:
        model = estimator(name, l1_ratio=share, fit_intercept=intercept).fit(layout(X), y, weights)
        found = objective(name, X, y, model.coef_, model.intercept_, share, 1 - share, weights)[0]
        assert found <= best * (1 + 1e-6)
        assert model.objective_ == pytest.approx(found, rel=1e-10)


@pytest.mark.parametrize("share", [0, 1])
@pytest.mark.parametrize("solver", ["lbfgs", "gd", "nesterov"])
@pytest.mark.parametrize("name", ["softmax", "huber"])
def test_solvers_by_name(name, solver, share):
    X, y = make(name, 300, 8)
    named = estimator(name, l1_ratio=share, solver=solver).fit(X, y)
    assert named.objective_ == pytest.approx(estimator(name, l1_ratio=share).fit(X, y).objective_)


@pytest.mark.parametrize("offset", [1e4, 1.7e9])
@pytest.mark.parametrize("share", [0, 1])
@pytest.mark.parametrize("name", ["heart", "german.numer"])
def test_an_offset_in_one_column_leaves_the_slopes(name, share, offset, real_data):
    X, y = real_data(name)
    moved = X.toarray()
    moved[:, 1] += offset
    plain, other = (LogisticRegression(l1_ratio=share).fit(A, y) for A in (X, moved))
    assert other.objective_ == pytest.approx(plain.objective_, rel=1e-6)
    assert other.coef_ == pytest.approx(plain.coef_, abs=1e-4)
    assert other.predict_proba(moved) == pytest.approx(plain.predict_proba(X), abs=1e-4)


@pytest.mark.parametrize("width", [10, 700])
@pytest.mark.parametrize("name", LOSSES)
def test_the_scale_of_the_columns_does_not_matter(name, width, rng):
    X, y = make(name, 20 * width if width < 100 else 8000, width, density=min(20 / width, 1))
    scales = 10.0 ** rng.uniform(-6, 6, width)
    plain, scaled = (
        estimator(name, 1e-30).fit(scipy.sparse.csr_array(A), y) for A in (X, X * scales)
    )
    assert scaled.objective_ == pytest.approx(plain.objective_, rel=1e-6)
    assert scaled.n_iter_ <= plain.n_iter_ + 5


@pytest.mark.parametrize("share", [0, 1])
def test_a_huge_penalty_leaves_the_intercept(share, rng):
    model = LogisticRegression(C=1e-12, l1_ratio=share).fit(
        rng.normal(size=(100, 3)), np.arange(100) < 90
    )
    assert model.intercept_ == pytest.approx([np.log(9)])
    assert abs(model.coef_).max() <= 1e-10 * (1 - share)


def awkward_forms(X):
    csr = scipy.sparse.csr_array(X)
    backwards = scipy.sparse.csr_array(X[:, ::-1])
    yield from (X.astype(np.float32), np.asfortranarray(X), X.repeat(2, 1)[:, ::2], X.astype(int))
    yield from (csr.astype(np.float32), csr.tocsc(), csr.tocoo())
    for data, indices, starts in (
        (csr.data, csr.indices.astype(np.int64), csr.indptr.astype(np.int64)),
        (backwards.data, X.shape[1] - 1 - backwards.indices, backwards.indptr),
        (csr.data.repeat(2) / 2, csr.indices.repeat(2), 2 * csr.indptr),
    ):
        form = scipy.sparse.csr_array((data, indices, starts), X.shape)
        for array in form.data, form.indices, form.indptr:
            array.flags.writeable = False
        yield form


@pytest.mark.parametrize("name", ["logistic", "softmax"])
def test_any_form_of_the_data_gives_the_same_optimum(name):
    X, y = make(name, 203, 9)
    X = np.rint(3 * X)
    expected = LogisticRegression().fit(X, y)
    for form in awkward_forms(X):
        model = LogisticRegression().fit(form, y)
        assert model.coef_ == pytest.approx(expected.coef_, abs=1e-5)
        assert model.predict_proba(form) == pytest.approx(expected.predict_proba(X), abs=1e-4)


@pytest.mark.parametrize("solver", ["gd", "adam"])
@pytest.mark.parametrize("name", ["logistic", "softmax"])
def test_stochastic_descent_is_the_same_dense_and_sparse(name, solver):
    X, y = make(name, 200, 30, density=0.1)
    settings = {"solver": solver, "batch_size": 1, "learning_rate": 0.01, "random_state": 1}
    model = LogisticRegression(l1_ratio=0.5, max_iter=30, **settings)
    with pytest.warns(UserWarning, match="limit of 30"):
        dense, sparse = (model.fit(A, y).coef_ for A in (X, scipy.sparse.csr_array(X)))
    assert dense == pytest.approx(sparse, abs=1e-10)
    assert model.objective_ < 1.1 * LogisticRegression(l1_ratio=0.5).fit(X, y).objective_


@pytest.mark.parametrize("solver", ["auto", "lbfgs"])
def test_separable_data_without_a_penalty_ends(solver):
    X, model = np.arange(10.0)[:, None], LogisticRegression(C=np.inf, solver=solver)
    with pytest.warns(UserWarning, match="separation"):
        assert model.fit(X, X[:, 0] > 4).score(X, X[:, 0] > 4) == 1


def test_an_exact_fit_with_dependent_columns(rng):
    X = rng.normal(size=(50, 3)).repeat(2, axis=1)
    assert LinearRegressor(alpha=0).fit(X, X[:, 0] + 2).predict(X) == pytest.approx(X[:, 0] + 2)


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (LogisticRegression(), [1, 1, 1], "one class"),
        (LogisticRegression(), [0, 1], "3 rows"),
        (LogisticRegression(C=-1), [0, 1, 1], "C must"),
        (LogisticRegression(solver="best"), [0, 1, 1], "best"),
        (LinearRegressor("poisson"), [1, -1, 1], "at least 0; row 1"),
        (LinearRegressor("hinge"), [1, 2, 3], "loss must"),
        (LinearRegressor(), [1, np.nan, 3], "NaN"),
    ],
)
def test_bad_input(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.eye(3), y)
    assert not hasattr(model, "n_features_in_")


def test_a_model_too_large_for_memory_is_refused():
    rows = np.arange(5000)
    X = scipy.sparse.csr_array((np.ones(5000), (rows, rows * 400_000)), (5000, 2**31 - 2))
    with pytest.raises(MemoryError, match="GB"):
        LogisticRegression().fit(X, rows % 2000)


@pytest.mark.parametrize("share", [0, 1])
@pytest.mark.parametrize("rows", [10_000, 100_000])
def test_a_fit_needs_under_half_the_data_in_memory(rows, share):
    X, y = make("logistic", rows, 100)
    model = LogisticRegression(l1_ratio=share).fit(X[:999], y[:999])
    tracemalloc.start()
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 2


def test_our_own_exp_and_log_are_accurate():
    """Through the logistic loss of one row, whose score is the only weight."""
    data, solver = optim.Dataset([[1.0]], [1]), optim.LBFGS()
    function = optim.losses.Logistic().objective(data, np.zeros(1), solver._penalty(0, 0))
    for z in np.linspace(-60, 250, 2001):
        value, gradient = function.evaluate(np.array([z]))
        expected = np.logaddexp(0, -z), -1 / (1 + np.exp(z))
        assert (value, gradient[0]) == pytest.approx(expected, rel=2e-15, abs=0)
