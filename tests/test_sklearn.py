import numpy as np
import pandas as pd
import pytest
import sklearn.linear_model as theirs
from reference_losses import objective
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from test_linear import estimator, make

from optim.sklearn import LinearRegressor, LogisticRegression, regularization_path


@parametrize_with_checks(
    [
        LogisticRegression(),
        LogisticRegression(l1_ratio=0.5),
        LinearRegressor(),
        LinearRegressor("huber", l1_ratio=0.5),
        LinearRegressor("poisson"),
    ]
)
def test_estimator_checks(estimator, check):
    check(estimator)


def test_every_parameter_of_scikit_learn_is_accepted():
    names = set(theirs.LogisticRegression().get_params()) - {"multi_class"}  # gone since 1.8
    assert names <= set(LogisticRegression().get_params())
    X, y = make("logistic", 50, 3)
    by_alpha, by_C = (LogisticRegression(**each).fit(X, y) for each in ({"alpha": 4}, {"C": 0.25}))
    assert np.array_equal(by_alpha.coef_, by_C.coef_)


@pytest.mark.parametrize("class_weight", [None, "balanced", {"a": 3}])
@pytest.mark.parametrize("name", ["logistic", "softmax"])
def test_attributes_agree_with_scikit_learn(name, class_weight, rng):
    X, y = make(name, 200, 4)
    X, y, weights = pd.DataFrame(X, columns=[*"wxyz"]), pd.Series([*"abcd"])[y], rng.random(200)
    settings = {"C": 0.3, "class_weight": class_weight, "solver": "newton-cg", "tol": 1e-10}
    ours = LogisticRegression(**settings).fit(X, y, weights)
    reference = theirs.LogisticRegression(**settings).fit(X, y, weights)
    for attribute in "coef_", "intercept_":
        assert getattr(ours, attribute) == pytest.approx(getattr(reference, attribute), abs=1e-6)
    for method in "decision_function", "predict_proba", "predict_log_proba":
        assert getattr(ours, method)(X) == pytest.approx(getattr(reference, method)(X), abs=1e-5)
    assert list(ours.predict(X)) == list(reference.predict(X))
    assert list(ours.feature_names_in_) == [*"wxyz"]


@pytest.mark.parametrize(
    ("ours", "reference"),
    [
        (LinearRegressor(alpha=5), theirs.Ridge(5)),
        (LinearRegressor(alpha=20, l1_ratio=0.7), theirs.ElasticNet(0.1, l1_ratio=0.7, tol=1e-10)),
        (LinearRegressor("poisson", alpha=20), theirs.PoissonRegressor(alpha=0.1, tol=1e-10)),
    ],
)
def test_regressors_agree_with_scikit_learn(ours, reference):
    X, y = make("poisson", 200, 6)
    assert ours.fit(X, y).predict(X) == pytest.approx(reference.fit(X, y).predict(X), abs=1e-5)


def test_a_parallel_grid_search_over_a_pipeline():
    def scores(model):
        grid = {"logisticregression__C": [0.01, 10]}
        search = GridSearchCV(make_pipeline(StandardScaler(), model), grid, n_jobs=2)
        return search.fit(*load_iris(return_X_y=True)).cv_results_["mean_test_score"]

    assert scores(LogisticRegression()) == pytest.approx(
        scores(theirs.LogisticRegression(tol=1e-8))
    )


def test_warm_starts_and_the_path():
    X, y = make("logistic", 300, 20)
    path = regularization_path(LogisticRegression(l1_ratio=1), X, y, [1, 0.001, 0.1])
    for model in path:
        alone = LogisticRegression(C=model.C, l1_ratio=1).fit(X, y)
        assert model.objective_ == pytest.approx(alone.objective_, rel=1e-6)
    assert [model.coef_.any() for model in path] == [True, False, True]
    assert alone.set_params(warm_start=True).fit(X, y).n_iter_ <= 1


@pytest.mark.parametrize(("width", "gap"), [(10, 2e-3), (600, 0.15)])
@pytest.mark.parametrize("share", [0, 1])
@pytest.mark.parametrize("name", ["logistic", "softmax", "squared", "poisson"])
def test_one_pass_over_a_stream_comes_near_the_optimum(name, share, width, gap):
    X, y = make(name, 6000, width, density=min(10 / width, 1))
    model = estimator(name, l1_ratio=share)
    classes = {"classes": np.unique(y)} if isinstance(model, LogisticRegression) else {}
    for rows in np.split(np.arange(6000), 6):
        model.partial_fit(X[rows], y[rows], **classes)
    value = objective(name, X, y, model.coef_, model.intercept_, share, 1 - share)[0]
    assert value == pytest.approx(estimator(name, l1_ratio=share).fit(X, y).objective_, rel=gap)


def test_a_stream_may_begin_with_one_class():
    X, y = make("logistic", 2000, 5)
    model = LogisticRegression().partial_fit(X[y == 0][:3], [0, 0, 0], classes=[0, 1])
    model.partial_fit(X, y)
    assert model.intercept_ == pytest.approx(LogisticRegression().fit(X, y).intercept_, abs=0.05)
    with pytest.raises(ValueError, match="label 7"):
        model.partial_fit(X[:1], [7])
