import os
import signal
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn import linear_model
from sklearn.linear_model import Ridge
from test_cli import figures
from test_linear import estimator, make

import optim
from optim.sklearn import LinearRegressor, LogisticRegression

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
Callback = pytest.importorskip("dask.callbacks").Callback

UNEVEN = (5, 0, 195, 1, 40, 59, 50, 50, 50, 50, 100)


@pytest.fixture(scope="module")
def cluster():
    settings = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**settings, scheduler_kwargs=quiet) as started:
        yield started


@pytest.fixture
def client(cluster):
    with distributed.Client(cluster) as connected:
        connected.wait_for_workers(2)
        yield connected


def sorted_by_label(name, width):
    X, y = make(name, 600, width, density=min(5 / width, 1))
    order = np.argsort(y)  # so that most partitions lack a class
    return X[order], y[order]


@pytest.mark.parametrize(
    ("name", "width", "share", "sparse"),
    [
        ("logistic", 8, 0, False),
        ("softmax", 8, 0, True),
        ("logistic", 8, 1, True),
        ("huber", 8, 0.5, False),
        ("poisson", 1100, 0, True),
        ("logistic", 1100, 1, True),
    ],
)
def test_the_optimum_is_that_of_one_machine(name, width, share, sparse, client, rng):
    X, y = sorted_by_label(name, width)
    weights, lazy = rng.random(600), da.from_array(X, (UNEVEN, -1))
    lazy = lazy.map_blocks(scipy.sparse.csr_matrix) if sparse else lazy
    model = estimator(name, l1_ratio=share).fit(lazy, da.from_array(y, 170), weights)
    local = estimator(name, l1_ratio=share).fit(X, y, weights)
    assert model.objective_ == pytest.approx(local.objective_, rel=1e-6)
    assert model.coef_ == pytest.approx(local.coef_, abs=1e-3)
    assert model.score(lazy, y, weights) == pytest.approx(model.score(X, y, weights))
    assert isinstance(model.predict(lazy), da.Array)
    assert model.predict(lazy).compute() == pytest.approx(model.predict(X))


def test_data_frames_on_the_local_scheduler():
    X, y = sorted_by_label("softmax", 3)
    frame = pd.DataFrame(X, columns=[*"abc"]).assign(d=X[:, 0] > 0, label=np.array([*"wxyz"])[y])
    lazy, features = dd.from_pandas(frame, 5), [*"abcd"]
    lazy, frame = lazy[lazy.label != "w"], frame[frame.label != "w"]
    model = LogisticRegression(class_weight="balanced").fit(lazy[features], lazy["label"])
    local = LogisticRegression(class_weight="balanced").fit(frame[features], frame["label"])
    expected = local.predict_proba(frame[features])
    assert model.predict_proba(lazy[features]).compute() == pytest.approx(expected, abs=1e-4)
    assert model.score(lazy[features], lazy["label"]) == local.score(
        frame[features], frame["label"]
    )


def fit_weights(data, callback=None):
    solver = optim.new_optimizer(optim.OptimizerOptions(regularization_scheme=2))
    return solver.optimize_weights(np.zeros(8), optim.losses.Logistic(), data, callback=callback).x


def test_a_killed_worker_changes_nothing(client):
    X, y = sorted_by_label("logistic", 8)
    data, killed = optim.Dataset(da.from_array(X, (100, 4)), y), []

    def kill(state):
        if state.nit == 3:
            holder = max(client.has_what().items(), key=lambda item: len(item[1]))[0]
            killed.append(client.run(os.getpid)[holder])
            os.kill(killed[0], signal.SIGKILL)

    unbroken = fit_weights(data)
    assert np.array_equal(fit_weights(data, kill), unbroken)
    assert killed
    assert unbroken == pytest.approx(fit_weights(optim.Dataset(X, y)), abs=1e-6)


@pytest.mark.parametrize("partitions", [4, 20])
def test_rounds_and_bytes_follow_the_manual(partitions):
    """Counts what tasks return, on the local scheduler."""
    rounds = []

    def record(key, result, *_):
        if isinstance(result, tuple) and len(result) == 3:
            rounds[-1].append(sum(np.asarray(part).nbytes for part in result))

    X, y = make("logistic", 2000, 30)
    with Callback(start=lambda graph: rounds.append([]), posttask=record):
        model = LogisticRegression().fit(da.from_array(X, (2000 // partitions, -1)), y)
    additions = 1 if partitions <= 8 else -(-partitions // 8) + 1
    assert len(rounds) == 3 + model.n_iter_[0] + 2
    assert rounds[3] == [8 * (1 + 31 + 31**2)] * (partitions + additions)


def test_a_bad_partition_is_named(client):
    X, y = make("logistic", 600, 8)
    X[203, 1] = np.inf
    with pytest.raises(ValueError, match="partition 4: X contains infinity, in row 2"):
        LogisticRegression().fit(da.from_array(X, (UNEVEN, -1)), y)


def test_workers_read_their_own_files(cluster, command, write_libsvm, tmp_path):
    X, y = sorted_by_label("softmax", 6)
    X[:300, 0] = X[300:, -1] = 0  # so that the files disagree on the base and the width
    parts = [slice(300), slice(0), slice(300, 600)]
    files = [write_libsvm(f"part{i}", X[rows], y[rows], 0) for i, rows in enumerate(parts)]
    remote = "--scheduler", cluster.scheduler_address
    status, output, _ = command("train", *files, *remote, "--test", files[0], "--folds", 2)
    found, local = figures(output), LogisticRegression().fit(X, y)
    assert status == 0
    assert found["objective"] == pytest.approx(local.objective_)
    assert found["test accuracy"] == pytest.approx(local.score(X[:300], y[:300]), abs=1e-4)
    files[1].write_text("1 1:1\n1 1:x\n")
    assert "part1, line 2" in command("train", *files, *remote)[2]


@pytest.fixture(params=["local", "cluster"])
def scheduler(request):
    return request.getfixturevalue("client") if request.param == "cluster" else None


@pytest.fixture
def frame(rng):
    table = pd.DataFrame(rng.normal(size=(400, 3)), columns=["a", "b", "noise"])
    table = table.assign(k=rng.integers(20, size=400), w=np.exp(table.noise))
    return dd.from_pandas(table.assign(y=2 * table.a - table.b + table.noise), 5)


REORDERINGS = {
    "shuffle": lambda frame: frame.shuffle("k"),
    "merge": lambda frame: frame.merge(
        dd.from_pandas(pd.DataFrame({"k": range(18), "c": 1}), 3), on="k", broadcast=False
    ),
    "sort": lambda frame: frame.sort_values("k"),
    "set_index": lambda frame: frame.set_index("k"),
    "filter": lambda frame: frame.shuffle("k").query("a > -1").repartition(npartitions=2),
}


def assert_fits_as_ridge(frame, X, y, weights):
    table = frame.compute()
    data = table[["a", "b"]].to_numpy(), table.y, table.w
    model, ridge = LinearRegressor().fit(X, y, weights), Ridge().fit(*data)
    assert model.coef_ == pytest.approx(ridge.coef_)
    assert model.score(X, y, weights) == pytest.approx(ridge.score(*data))


@pytest.mark.parametrize("how", REORDERINGS)
def test_rows_keep_their_labels_and_weights(how, frame, scheduler):
    f = REORDERINGS[how](frame)
    assert_fits_as_ridge(f, f[["a", "b"]].fillna(0), f.y, f.w * 1)


def test_a_classifier_on_a_shuffled_frame(frame):
    f, table = frame.shuffle("k"), frame.compute()
    data = table[["a", "b"]], table.y > 0
    model = LogisticRegression().fit(f[["a", "b"]], f.y > 0)
    reference = linear_model.LogisticRegression(tol=1e-10).fit(*data)
    assert model.coef_ == pytest.approx(reference.coef_, abs=1e-4)
    assert model.score(f[["a", "b"]], f.y > 0) == pytest.approx(reference.score(*data))


def test_other_ways_to_take_a_shuffled_frame_apart(frame):
    f = frame.shuffle("k")
    assert_fits_as_ridge(f, f[["a", "b"]], f.y.repartition(npartitions=2), f.w)
    assert_fits_as_ridge(f, f[["a", "b"]].reset_index(drop=True), f.y + 0 * f.k.nunique(), f.w)
    array = f[["a", "b", "y", "w"]].to_dask_array(lengths=True)
    assert_fits_as_ridge(f, array[:, :2], array[:, 2], array[:, 3].rechunk(70))
    f = f.persist()
    assert_fits_as_ridge(f, f[["a", "b"]].values, f.y.compute(), f.w)


@pytest.mark.parametrize("how", ["shuffle", "merge", "sort"])
def test_a_cluster_shuffles_each_column_into_the_same_order(how, frame, client):
    f = REORDERINGS[how](frame)
    assert_fits_as_ridge(f, f[["a", "b"]].values, f.y.values, f.w.compute())


@pytest.mark.parametrize("how", ["shuffle", "merge"])
def test_a_persisted_frame_pairs_with_any_array(how, frame, scheduler):
    f = REORDERINGS[how](frame).persist()
    assert_fits_as_ridge(f, f[["a", "b"]], da.from_array(f.y.compute().to_numpy(), 70), f.w.values)


def test_rows_that_cannot_be_matched_are_refused(frame):
    f, fit = frame.shuffle("k"), LinearRegressor().fit
    for y in f.y.values, f.y.compute(), frame.y, frame.shuffle("w").y:
        with pytest.raises(ValueError, match="cannot be matched with those of y"):
            fit(f[["a"]], y)
    with pytest.raises(ValueError, match="those of sample_weight"):
        fit(f[["a"]], f.y, np.ones(400))
    f = f.persist()
    with pytest.raises(ValueError, match="same index in different orders"):
        fit(f[["a"]], f.y.map_partitions(lambda part: part.iloc[::-1]))
    with pytest.raises(ValueError, match="X has 400 rows, but y has 399"):
        fit(f[["a"]], np.ones(399))


def test_shuffles_of_other_partitions_are_refused(frame):
    X, y = (frame.shuffle("k", npartitions=n, shuffle_method="tasks") for n in (5, 3))
    fewer = frame.repartition(npartitions=2).shuffle("k", npartitions=5, shuffle_method="tasks")
    for labels in y.y, y.y.values, fewer.y.values, frame.y:
        with pytest.raises(ValueError, match="cannot be matched with those of y"):
            LinearRegressor().fit(X[["a"]], labels)


def test_a_shuffle_runs_once_for_a_fit(frame):
    runs = []

    def record(part):
        runs.append(len(part))
        return part

    f = frame.shuffle("k").map_partitions(record, meta=frame._meta)
    LinearRegressor().fit(f[["a", "b"]], f.y)
    assert sum(runs) == 400


def test_predictions_of_a_shuffled_frame(frame):
    f = frame.shuffle("k")
    model = LinearRegressor().fit(f[["a"]], f.y)
    with pytest.warns(UserWarning, match="may not line up"):
        model.predict(f[["a"]])
    f = f.persist()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        predicted = model.predict(f[["a"]]).compute()
    assert predicted == pytest.approx(f.a.compute().to_numpy() * model.coef_ + model.intercept_)


def test_any_two_cuts_of_the_rows_pair_up(rng):
    def cuts():
        return tuple(np.diff([0, *np.sort(rng.integers(13, size=rng.integers(6))), 12]).tolist())

    rows = np.arange(12.0)
    for _ in range(30):
        X = da.from_array(rows[:, None], (cuts(), 1))
        data = optim.Dataset(X, da.from_array(rows, (cuts(),)), rows.tolist())
        found = data.gather(lambda part: np.c_[part.X, part.y, part.sample_weight])
        assert np.array_equal(np.vstack(found), np.c_[rows, rows, rows])


def test_a_map_whose_weight_is_known_takes_no_round():
    data, rounds = optim.Dataset(da.ones((6, 2), chunks=3), np.arange(6)), []
    with Callback(start=rounds.append):
        changed = data.map(lambda part: part.relabelled(part.y, part.y), total_weight=15)
    assert not rounds
    assert changed.total_weight == sum(changed.gather(lambda part: part.total_weight))


@pytest.mark.parametrize("layout", ["COO", "GCXS", "DOK"])
def test_blocks_of_pydata_sparse(layout):
    convert = getattr(pytest.importorskip("sparse"), layout).from_numpy
    X, y = make("squared", 120, 6, density=0.5)
    lazy = da.from_array(X, (50, -1)).map_blocks(convert, dtype=float)
    ridge = Ridge().fit(X, y)
    model = LinearRegressor().fit(lazy, y)
    assert model.predict(lazy).compute() == pytest.approx(ridge.predict(X))
    assert model.predict(convert(X)) == pytest.approx(ridge.predict(X))


@pytest.mark.parametrize("dtype", ["Float64", "Int64", "boolean", "float64[pyarrow]", "category"])
def test_nullable_columns(dtype, rng):
    plain = pd.DataFrame(rng.integers(2, size=(100, 3)), columns=[*"aby"]).assign(w=1)
    table = plain.astype(dtype).assign(b=plain.b / 2)
    X, y, f = table[["a", "b"]].to_numpy(float), plain.y, dd.from_pandas(table, 3)
    peers = Ridge(), linear_model.LogisticRegression(tol=1e-10)
    for model, peer in zip((LinearRegressor(), LogisticRegression()), peers, strict=True):
        model.fit(f[["a", "b"]], f.y, f.w)
        assert model.coef_ == pytest.approx(peer.fit(X, y).coef_, abs=1e-4)
        assert model.score(f[["a", "b"]], f.y) == pytest.approx(peer.score(X, y))
        for column, name in ("a", "X"), ("y", "y"), ("w", "sample_weight"):
            holed = table.copy()
            holed.loc[40, column] = None
            holed = dd.from_pandas(holed, 3)
            with pytest.raises(ValueError, match=f"partition 1: {name} "):
                model.fit(holed[["a", "b"]], holed.y, holed.w)


def test_bad_columns_are_named(frame):
    X, words = frame[["a"]], frame.k.astype(str) + "th"
    with pytest.raises(ValueError, match="continuous"):
        LogisticRegression().fit(X, frame.y)
    with pytest.raises(ValueError, match="y has missing or mixed labels"):
        LogisticRegression().fit(X, words.where(frame.a > -2))
    with pytest.raises(ValueError, match="column 'rank'"):
        LinearRegressor().fit(X.assign(rank=words), frame.y)
    with pytest.raises(TypeError, match="y is a masked array"):
        LinearRegressor().fit(X, da.ma.masked_less(da.arange(400, chunks=70), 5))
