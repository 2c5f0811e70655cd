import copy
import pickle
import warnings
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import sklearn.linear_model as theirs
from reference_losses import objective
from sklearn.datasets import load_iris
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks
from test_linear import estimator, make

import optim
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


def by_hand(model, **attributes):
    vars(model).update(attributes)
    return model


@pytest.mark.parametrize("form", [list, np.array, np.float32])
@pytest.mark.parametrize(
    ("coef", "intercept", "classes"),
    [
        ([[1, -2, 0]], [1], ["no", "yes"]),
        ([[1, -2, 0]], 0.5, [7, 3]),
        ([1, -2, 0], 1, [False, True]),
        ([[1, -2, 0], [0, 1, 1], [2, 0, -1]], [1, 0, -1], [*"abc"]),
        ([[1, -2, 0], [0, 1, 1], [2, 0, -1]], 0, [1, 2, 3]),
    ],
)
def test_a_classifier_set_by_hand_predicts(coef, intercept, classes, form, rng):
    X = rng.normal(size=(30, 3))
    ours = by_hand(LogisticRegression(), coef_=form(coef), intercept_=intercept, classes_=classes)
    arrays = {"coef_": np.atleast_2d(coef), "intercept_": intercept, "classes_": np.array(classes)}
    reference = by_hand(theirs.LogisticRegression(), **arrays)
    assert list(ours.predict(X)) == list(reference.predict(X))
    for method in "decision_function", "predict_proba", "predict_log_proba":
        assert getattr(ours, method)(X) == pytest.approx(getattr(reference, method)(X))
    assert not hasattr(ours, "n_features_in_")
    with pytest.raises(ValueError, match="2 features"):
        ours.predict(X[:, :2])


@pytest.mark.parametrize("intercept", [1, [1], np.array(1.0)])
@pytest.mark.parametrize(("loss", "link"), [("squared", np.array), ("poisson", np.exp)])
def test_a_regressor_set_by_hand_predicts(loss, link, intercept, rng):
    X = rng.normal(size=(30, 3))
    model = by_hand(LinearRegressor(loss), coef_=[1, -2, 0], intercept_=intercept)
    assert model.predict(X) == pytest.approx(link(X @ [1, -2, 0] + 1))


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"intercept_": [0, 1], "classes_": [0, 1]}, "intercept_ of shape"),
        ({"intercept_": 0, "classes_": [0, 1, 2]}, "classes_ of shape"),
        ({"intercept_": "a", "classes_": [0, 1]}, "intercept_ must hold"),
        ({"intercept_": 0}, "not fitted"),
    ],
)
def test_attributes_that_do_not_fit_together(attributes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        by_hand(LogisticRegression(), coef_=[[1, 2]], **attributes).predict(np.ones((1, 2)))


@pytest.mark.parametrize("names", [("coef_", "intercept_"), ("coef_", "intercept_", "classes_")])
@pytest.mark.parametrize("name", ["logistic", "softmax", "poisson"])
def test_a_warm_start_from_weights_set_by_hand(name, names):
    X, y = make(name, 200, 4)
    peer = (
        theirs.PoissonRegressor(alpha=1 / 200) if name == "poisson" else theirs.LogisticRegression()
    )
    peer.set_params(solver="newton-cholesky", tol=1e-10).fit(X, y)
    attributes = {key: getattr(peer, key).tolist() for key in names if hasattr(peer, key)}
    model = by_hand(estimator(name, warm_start=True), **attributes).fit(X, y)
    assert model.n_iter_ <= 1
    assert model.coef_ == pytest.approx(peer.coef_, abs=1e-5)
    classes = {} if name == "poisson" else {"classes": np.unique(y)}
    streamed = by_hand(estimator(name), **attributes).partial_fit(X, y, **classes)
    assert streamed.coef_ == pytest.approx(peer.coef_, abs=0.05)


@pytest.mark.parametrize("name", ["logistic", "softmax", "squared"])
def test_sparsify_and_densify(name):
    X, y = make(name, 200, 6)
    dense = estimator(name, strength=10, l1_ratio=1, warm_start=True).fit(X, y)

    def sparsified():
        return copy.deepcopy(dense).sparsify().sparsify()

    assert sparsified().coef_.nnz == np.count_nonzero(dense.coef_)
    assert np.array_equal(sparsified().predict(X), dense.predict(X))
    np.testing.assert_array_equal(sparsified().densify().densify().coef_, dense.coef_, strict=True)
    assert sparsified().fit(X, y).n_iter_ <= 1
    continued = sparsified().partial_fit(X[:50], y[:50])
    assert np.array_equal(continued.coef_, dense.partial_fit(X[:50], y[:50]).coef_)
    with pytest.raises(NotFittedError):
        estimator(name).sparsify()


@pytest.mark.parametrize("box", [np.array, pd.Series])
def test_sample_weights_of_dtype_object(box):
    X, y = make("squared", 60, 3)
    weights = box([1, 2.5, Fraction(1, 2), True] * 15, dtype=object)
    expected = theirs.Ridge().fit(X, y, weights).coef_
    assert LinearRegressor().fit(X, y, weights).coef_ == pytest.approx(expected)
    for bad in "heavy", None, pd.NA:
        weights[3] = bad
        with pytest.raises((ValueError, TypeError), match="sample_weight"):
            LinearRegressor().fit(X, y, weights)


@pytest.mark.skipif(
    getattr(theirs.LogisticRegression(), "penalty", None) != "deprecated",
    reason="only versions 1.8 and 1.9 have both settings",
)
@pytest.mark.parametrize("C", [1, 2, np.inf])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("penalty", ["deprecated", "l1", "l2", "elasticnet", None])
def test_ignored_settings_warn_as_in_scikit_learn(penalty, l1_ratio, C):
    def openings(kind):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            kind(penalty, l1_ratio=l1_ratio, C=C, solver="saga").fit(*make("logistic", 100, 2))
        return [str(each.message).split(". ")[0] for each in caught if each.category is UserWarning]

    assert openings(LogisticRegression) == openings(theirs.LogisticRegression)


@pytest.mark.parametrize(
    "column",
    [pd.Series(["Oslo", "Rome"] * 10, dtype=dtype) for dtype in (object, "string", "category")]
    + [pd.Series([1.5] * 19 + ["n/a"]), pd.date_range("2020", periods=20)],
)
def test_a_column_that_is_not_numbers_is_named(column):
    X, y = make("logistic", 20, 2)
    frame = pd.DataFrame(X, columns=["age", "city"])
    model, bad = LogisticRegression().fit(frame, y), frame.assign(city=column)
    for call in model.fit, model.score, optim.Dataset:
        with pytest.raises(ValueError, match="column 'city'"):
            call(bad, y)


class Readings(np.ma.MaskedArray):
    pass


@pytest.mark.parametrize("kind", [np.ma.MaskedArray, Readings])
@pytest.mark.parametrize("masked", ["X", "y", "sample_weight"])
@pytest.mark.parametrize("name", ["logistic", "squared"])
def test_a_masked_array_is_named(name, masked, kind):
    X, y = make(name, 20, 2)
    model, data = estimator(name).fit(X, y), {"X": X, "y": y, "sample_weight": np.ones(20)}
    data[masked] = kind(data[masked], mask=data[masked] > 0)
    for call in model.fit, model.partial_fit, model.score, optim.Dataset:
        with pytest.raises(TypeError, match=f"^{masked} is a masked array"):
            call(**data)


@pytest.mark.parametrize("estimator", [LinearRegressor, LogisticRegression])
def test_pickles_hold_the_public_name(estimator):
    assert f"optim.sklearn\n{estimator.__name__}\n".encode() in pickle.dumps(estimator(), 0)
