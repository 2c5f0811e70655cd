import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_equal

import optim
from optim.step import pacing


def trained(opt=None):
    rng, opt = np.random.default_rng(0), opt or optim.Adam(clip_norm=1, state_dtype="bfloat16")
    sizes = (700_001, 3, 0, 250_000)
    params, grads = ({n: rng.standard_normal(n, "f4") for n in sizes} for _ in range(2))
    for _ in range(20):
        opt.step(params, grads)
    return params


def test_the_same_bits_at_any_thread_count():
    optim.set_num_threads(1)
    expected = trained()
    for count in 2, 7, 3:
        optim.set_num_threads(count)
        assert optim.get_num_threads() == count
        assert_equal(trained(), expected)


def test_several_python_threads():
    optim.set_num_threads(3)
    expected = trained()
    with ThreadPoolExecutor(4) as pool:
        for result in pool.map(lambda _: trained(), range(8)):
            assert_equal(result, expected)


def test_python_threads_may_share_one_optimizer():
    opt, params = optim.SGD(1.0), {"w": np.zeros(500_000)}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: opt.step(params, {"w": np.ones(500_000)}), range(40)))
    assert (params["w"] == -40).all()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gets_its_own_workers(python):
    code = """
import os, threading, numpy as np, optim
optim.set_num_threads(2)
opt, params, grads = optim.SGD(1.0), {"w": np.zeros(10**6)}, {"w": np.ones(10**6)}
opt.step(params, grads)
child = os.fork()
opt.step(params, grads)
right = (params["w"] == -2).all() and threading.active_count() == 2
if child == 0:
    os._exit(0 if right else 1)
print(right, os.waitpid(child, 0)[1])
"""
    assert python(code) == "True 0"


@pytest.mark.skipif(sys.platform != "linux", reason="needs CPU affinity")
def test_the_default_follows_the_environment_and_affinity(monkeypatch):
    cpus = os.sched_getaffinity(0)
    for value, expected in ("1", 1), ("1,4", 1), ("999", len(cpus)), ("many", len(cpus)):
        monkeypatch.setenv("OMP_NUM_THREADS", value)
        assert optim.get_num_threads() == expected
    os.sched_setaffinity(0, [min(cpus)])
    try:
        assert optim.get_num_threads() == 1
    finally:
        os.sched_setaffinity(0, cpus)


@pytest.mark.parametrize("likely", [False, True])
@pytest.mark.parametrize("slowdown", [0.8, 1.2])
def test_a_loop_settles_on_the_faster_way(slowdown, likely, monkeypatch):
    clock, choices = [0.0], []
    monkeypatch.setattr(pacing, "perf_counter", lambda: clock[0])
    pacer = pacing.Pacer(likely)
    for _ in range(3000):
        choices.append(pacer.shares())
        clock[0] += 0.1
        pacer.stepped()
        clock[0] += slowdown if choices[-1] else 1.0
    assert choices.count(slowdown < 1) > 2900
