"""Fits on a Dask cluster of one-thread workers on loopback, and past a memory cap."""

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from cells import ONE_THREAD, OURS, Cell, Job
from linear_peers import GAP

from optim.sklearn import LogisticRegression

WIDTH, CAP = 50, 1_000_000_000
NO_DASHBOARD = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
pytestmark = pytest.mark.filterwarnings("ignore")
running = contextlib.ExitStack()


@pytest.fixture(scope="module", autouse=True)
def stop_the_clusters():
    # Starting a worker sets OMP_NUM_THREADS in this process too, which would slow later cases.
    with mock.patch.dict(os.environ), running:
        yield


@functools.cache
def client(workers, memory_limit=None):
    distributed = pytest.importorskip("distributed")
    settings = {"threads_per_worker": 1, "memory_limit": memory_limit, "host": "127.0.0.1"}
    cluster = distributed.LocalCluster(n_workers=workers, **settings, scheduler_kwargs=NO_DASHBOARD)
    return running.enter_context(
        distributed.Client(running.enter_context(cluster), set_as_default=False)
    )


def lazy_rows(rows, partition):
    """Correlated columns of mixed scales, which each worker makes for itself."""
    da, rng = pytest.importorskip("dask.array"), np.random.default_rng(0)
    scales, truth = np.exp(rng.normal(size=WIDTH)), rng.normal(size=WIDTH) / 3
    random = da.random.default_rng(0)
    X = sum(random.normal(size=(rows, n), chunks=(partition, n)) for n in (WIDTH, 1))
    return X * scales, (X @ truth + random.logistic(size=rows, chunks=partition) > 0).astype(float)


def on_cluster(connection, function, *arguments):
    import dask

    with dask.config.set(scheduler=connection.get), connection.as_current():
        return function(*arguments)


@functools.lru_cache(maxsize=2)
def held(workers, rows, partition):
    data = client(workers).persist(list(lazy_rows(rows, partition)))
    on_cluster(client(workers), pytest.importorskip("distributed").wait, data)
    return data


def by_optim(workers, rows, partition):
    model = LogisticRegression(fit_intercept=False)
    job = Job(on_cluster, client(workers), model.fit, *held(workers, rows, partition))

    def figures():
        tracemalloc.start()  # it also sees the scheduler, which runs in this process
        job()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return {"note": f"{model.n_iter_[0]} iterations; driver {peak / 1e6:.1f} MB"}

    return job.having(figures=figures)


def by_dask_glm(solver, rows, partition):
    algorithms, da = pytest.importorskip("dask_glm.algorithms"), pytest.importorskip("dask.array")
    X, y = held(2, rows, partition)
    goal = on_cluster(client(2), LogisticRegression(fit_intercept=False).fit, X, y).objective_ * (
        1 + GAP
    )

    def fit(iterations):
        settings = {"regularizer": "l2", "lamduh": 1.0, "max_iter": iterations}
        exact = {"abstol": 0, "reltol": 0} if solver == "admm" else {"tol": 0}
        return getattr(algorithms, solver)(X, y, **settings, **exact)

    def gives_enough(iterations):
        w = fit(iterations)
        return (da.logaddexp(0, X @ w) - y * (X @ w)).sum().compute() + w @ w / 2 <= goal

    # Its Newton method has no penalty, but so many rows hardly feel it.
    for iterations in {"newton": range(3, 12), "lbfgs": (25, 50, 100), "admm": (1, 3)}[solver]:
        if on_cluster(client(2), gives_enough, iterations):
            return Job(on_cluster, client(2), fit, iterations)
    pytest.skip(f"not within {GAP} of the minimum in {iterations} iterations")


def spilling():
    """The workers have half the room that the data needs."""
    held.cache_clear()
    model, data = LogisticRegression(), lazy_rows(2 * 2 * CAP // (8 * WIDTH), 50_000)
    job = Job(on_cluster, client(2, CAP), model.fit, *data)
    return job.having(seconds=10.0, verify=lambda: model.result_.success)


def memory_mapped():
    folder, rows = running.enter_context(tempfile.TemporaryDirectory()), 2 * CAP // (8 * WIDTH)
    X = np.lib.format.open_memmap(f"{folder}/X.npy", "w+", float, (rows, WIDTH))
    np.random.default_rng(0).standard_normal(out=X)
    np.save(f"{folder}/y.npy", X[:, 0] + np.random.default_rng(1).logistic(size=rows) > 0)
    code = f"""
import resource; resource.setrlimit(resource.RLIMIT_DATA, ({CAP},) * 2)
import numpy as np; from optim.sklearn import LogisticRegression
assert LogisticRegression().fit(np.load("X.npy", "r"), np.load("y.npy")).result_.success
"""
    return Job(subprocess.run, [sys.executable, "-c", code], cwd=folder, check=True)


def cells(options):
    section, job = "Scaling out", functools.partial
    for rows in 400_000, 6_000_000:
        size = rows, rows // 8
        contenders = {OURS: job(by_optim, 2, *size), ONE_THREAD: job(by_optim, 1, *size)}
        for solver in ("newton", "lbfgs", "admm") if rows < 10**6 else ("newton",):
            contenders[f"dask-glm {solver}"] = job(by_dask_glm, solver, *size)
        yield Cell(section, f"two workers, {rows:,} x {WIDTH} in 8 partitions", contenders)
    yield Cell(section, "4 GB on two workers capped at 1 GB each", {OURS: spilling})
    yield Cell(section, "2 GB memory-mapped, in a process capped at 1 GB", {OURS: memory_mapped})


def test_cluster(race):
    race()
