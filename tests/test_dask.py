import os
import signal

import numpy as np
import pytest
import scipy.sparse
from test_cli import figures
from test_linear import estimator, make

import optim
from optim.sklearn import LogisticRegression

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")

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
    import dask.dataframe as dd
    import pandas as pd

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
    from dask.callbacks import Callback

    rounds = []

    def record(key, result, *_):
        if isinstance(result, tuple) and len(result) == 3:
            rounds[-1].append(sum(np.asarray(part).nbytes for part in result))

    X, y = make("logistic", 2000, 30)
    with Callback(start=lambda graph: rounds.append([]), posttask=record):
        model = LogisticRegression().fit(da.from_array(X, (2000 // partitions, -1)), y)
    additions = 1 if partitions <= 8 else -(-partitions // 8) + 1
    assert len(rounds) == 4 + model.n_iter_[0] + 2
    assert rounds[-1] == [8 * (1 + 31 + 31**2)] * (partitions + additions)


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
