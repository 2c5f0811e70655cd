"""Turns each module's `cells` into benchmarks in which the contenders take turns."""

import functools
import os
import time
from importlib import metadata
from pathlib import Path

import pytest
from cells import OURS

import optim

os.environ.setdefault("DS_ACCELERATOR", "cpu")
TURN_SECONDS, LONG_SECONDS = 0.1, 3.0
LIBRARIES = (
    *("numba", "numpy", "scipy", "torch", "deepspeed", "optax", "jax", "pylbfgs", "scikit-learn"),
    *("liblinear-official", "skglm", "glum", "readsparse", "dask", "dask-glm"),
)


def pytest_addoption(parser):
    add = parser.addoption
    add("--data", type=Path, metavar="FOLDER", help="LIBSVM files to fit and to read")
    add("--fashion-mnist", type=Path, metavar="FOLDER", help="its four .gz files")
    add("--shapes", help="time only steps on these arrays, as in 784x256,256,12*64x64")
    add("--turns", type=int, default=2, help="how often each contender is timed")
    add("--patience", type=float, default=30, help="seconds allowed to one fit by a peer")


def pytest_benchmark_update_machine_info(machine_info):
    installed = {found.name.lower(): found.version for found in metadata.distributions()}
    versions = [f"{name} {installed[name]}" for name in LIBRARIES if name in installed]
    machine_info["libraries"] = ", ".join(versions)


def pytest_generate_tests(metafunc):
    if "cell" in metafunc.fixturenames:
        options = metafunc.config.option
        options.memory = metafunc.config.cache
        wanted = not options.shapes or metafunc.module.__name__ == "bench_steps"
        entries = [
            pytest.param(cell, name, turn, id=f"{cell.name} - {name} - {turn}")
            for cell in (metafunc.module.cells(options) if wanted else ())
            for turn in range(options.turns)
            for name in cell.contenders
        ]
        metafunc.parametrize(("cell", "contender", "turn"), entries)


@functools.lru_cache(maxsize=1)
def built(cell):
    """The contenders of the current cell. Those of the last one are dropped."""
    return {}


@pytest.fixture
def race(benchmark, cell, contender, turn):
    def run():
        ready = built(cell)
        if contender not in ready:
            ready[contender] = None  # stays, if building it skips
            ready[contender] = cell.contenders[contender]()
        call = ready[contender] or pytest.skip("as in its first turn")
        if turn and getattr(call, "seconds", 0) > LONG_SECONDS:
            pytest.skip("one turn is enough")
        optim.set_num_threads(getattr(call, "threads", None))
        wait_for_quiet()
        if not hasattr(call, "seconds"):
            call()
            call.seconds = timed(call)
        calls = TURN_SECONDS / call.seconds
        benchmark.group = f"{cell.section}: {cell.name}"
        with cell.surroundings():
            benchmark.pedantic(
                call,
                rounds=9 if calls > 1 else 3 if calls > 0.2 else 1,
                iterations=max(int(calls / 9), 1),
                warmup_rounds=int(calls > 1),
            )
        benchmark.extra_info.update(
            section=cell.section, cell=cell.name, contender=contender, **call.figures()
        )
        assert contender != OURS or call.verify()

    return run


def wait_for_quiet():
    """The last contender's threads may still be spinning."""
    for _ in range(50):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.002:
            return


def timed(call):
    started = time.perf_counter()
    call()
    return time.perf_counter() - started
