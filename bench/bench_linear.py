"""Linear models through the scikit-learn interface."""

import functools
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
import sklearn.linear_model
from bfloat16_state import fashion_mnist
from cells import OURS, Cell, Job, data_files, read
from linear_peers import Problem, peers

from optim.sklearn import LogisticRegression

pytestmark = pytest.mark.filterwarnings("ignore")


def synthetic(rows, width, classes=2, per_row=None, form=np.asarray):
    """Correlated dense columns of mixed scales, or sparse ones with the frequencies of words."""
    rng = np.random.default_rng(rows + width)
    if per_row:
        columns = (width ** rng.random(rows * per_row)).astype(np.int32) - 1
        X = scipy.sparse.csr_matrix(
            (rng.random(len(columns)), columns, np.arange(rows + 1) * per_row), (rows, width)
        )
        X.sum_duplicates()
        truth = rng.normal(size=(width, classes)) / np.sqrt(per_row)
    else:
        scales = np.exp(rng.normal(size=width))
        X = form((rng.normal(size=(rows, width)) + rng.normal(size=(rows, 1))) * scales)
        truth = rng.normal(size=(width, classes)) / scales[:, None] / np.sqrt(width)
    return X, (3 * (X @ truth) + rng.gumbel(size=(rows, classes))).argmax(axis=1)


def from_file(path):
    """Dense where most entries are set, as users would hold it."""
    X, y = read(path)
    return X.toarray() if X.nnz > 0.3 * X.shape[0] * X.shape[1] else X, y


@functools.lru_cache(maxsize=1)
def problem(load, loss, l1, patience):
    return Problem(*load(), loss, l1, patience)


def fit_cell(section, name, load, width, classes, options, loss="logistic", l1=False):
    name += f"{'' if loss == 'logistic' else ', ' + loss}, {'L1' if l1 else 'L2'}"
    current = functools.partial(problem, load, loss, l1, options.patience)

    def by_peer(peer, prepare):
        key = f"tolerances/{options.patience}/{name}/{peer}"
        return current().by_peer(prepare, options.memory, key)

    contenders = {OURS: lambda: current().by_optim()}
    for pair in peers(loss, l1, width * (classes if classes > 2 else 1), classes).items():
        contenders[pair[0]] = functools.partial(by_peer, *pair)
    return Cell(section, name, contenders)


def epochs(library, path, l1):
    X, y = read(path)
    if library == OURS:
        model = LogisticRegression(
            l1_ratio=l1, solver="gd", batch_size=1, learning_rate=1e-3, max_iter=10
        )
    else:
        settings = {"alpha": 1 / len(y), "learning_rate": "constant", "eta0": 1e-3, "tol": None}
        model = sklearn.linear_model.SGDClassifier(
            "log_loss", penalty="l1" if l1 else "l2", max_iter=10, **settings
        )
    return Job(model.fit, X, y)


def prediction(build, load):
    X, y = load()
    return Job(build(max_iter=3).fit(X, y).predict_proba, X)


def scaled_up(path, times):
    X, y = read(path)
    X, y = scipy.sparse.vstack([X] * times, "csr"), np.tile(y, times)
    job = Job(LogisticRegression(C=1 / times).fit, X, y)

    def figures():
        tracemalloc.start()
        job()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return {"note": f"{peak / 1e6:.1f} MB beside {12 * X.nnz / 1e6:.0f} MB of data"}

    return job.having(figures=figures)


def cells(options):
    job, files = functools.partial, data_files(options)
    real = "Fits on real data"
    for name, path in files.items():
        X, y = read(path)
        classes, load = len(np.unique(y)), job(from_file, path)
        if classes > 100:
            for loss, l1 in ("squared", False), ("squared", True), ("poisson", False):
                yield fit_cell(real, name, load, X.shape[1], 1, options, loss, l1)
        else:
            for l1 in (False, True)[: 1 + (classes == 2)]:
                yield fit_cell(real, name, load, X.shape[1], classes, options, l1=l1)
    if options.fashion_mnist:
        yield fit_cell(real, "Fashion-MNIST", lambda: _fashion(options), 784, 10, options)
    for name, shape, keywords in (
        ("dense 200,000 x 50", (200_000, 50, 2), {}),
        ("dense 200,000 x 50, float32", (200_000, 50, 2), {"form": np.float32}),
        ("dense 200,000 x 50, Fortran order", (200_000, 50, 2), {"form": np.asfortranarray}),
        ("dense 5,000 x 1,000", (5000, 1000, 2), {}),
        ("dense 300 x 20,000", (300, 20_000, 2), {}),
        ("dense 20,000 x 40, 100 classes", (20_000, 40, 100), {}),
        ("sparse 50,000 x 2,000,000", (50_000, 2_000_000, 2), {"per_row": 40}),
        ("sparse 20,000 x 20,000, 5 classes", (20_000, 20_000, 5), {"per_row": 40}),
    ):
        for l1 in (False, True)[: 1 + (shape[2] == 2 and not keywords.get("form"))]:
            load = job(synthetic, *shape, **keywords)
            yield fit_cell("Fits on synthetic data", name, load, *shape[1:], options, l1=l1)
    section = "Epochs, prediction and scale"
    for name in sorted({"a9a", "imdb"} & set(files)):
        for l1 in 0, 1:
            contenders = {
                each: job(epochs, each, files[name], l1) for each in (OURS, "SGDClassifier")
            }
            yield Cell(section, f"10 epochs of SGD, {name}, L{2 - l1}", contenders)
        for times in 1, 10:
            yield Cell(
                section, f"fit, {name} x {times}", {OURS: job(scaled_up, files[name], times)}
            )
    for name, load in {
        "20 x 50": job(synthetic, 20, 50),
        "200,000 x 50": job(synthetic, 200_000, 50),
        "sparse, 5 classes": job(synthetic, 20_000, 20_000, 5, 40),
    }.items():
        builds = {OURS: LogisticRegression, "scikit-learn": sklearn.linear_model.LogisticRegression}
        contenders = {each: job(prediction, build, load) for each, build in builds.items()}
        yield Cell(section, f"predict_proba, {name}", contenders)


def _fashion(options):
    X, _, y, _ = fashion_mnist(options.fashion_mnist)
    return X.astype(np.float64), y


def test_linear(race):
    race()
