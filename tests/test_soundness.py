"""Long runs, Ctrl-C and killed processes."""

import signal
import subprocess
import sys

import numpy as np
import pytest
from test_linear import make

from optim.sklearn import LogisticRegression

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="these tests send signals")

SETUP = """
import os, signal, threading, numba, numpy as np, optim
from optim.cli import main
from optim.sklearn import LogisticRegression
rng = np.random.default_rng(0)
X, y = rng.normal(size=(5000, 20)), rng.integers(2, size=5000)
params = {"w": np.ones(2_000_000)}
step = optim.Adam().step

@numba.njit
def derivative(weights, instance, out):
    out[0] = np.sin(1e9 * weights[0]) + 0.5

def solve(derivative, batch, limit):
    options = optim.OptimizerOptions("adam", max_iterations=limit, gd_batch_size=batch)
    optim.new_optimizer(options).optimize_weights(np.zeros(20), derivative, optim.Dataset(X, y))

with open("data", "w") as file:
    file.write("1 1:1 2:0.5\\n0 3:1\\n" * 200_000)
"""


def test_ctrl_c_ends_each_long_call_and_the_next_one_works(python):
    code = """
for call in (
    lambda n: [step(params, params) for _ in range(n)],
    lambda n: solve(derivative, 0, n),
    lambda n: solve(derivative, 1, n),
    lambda n: solve(optim.losses.Logistic(), 1, n),
    lambda n: [LogisticRegression().fit(X, y) for _ in range(n)],
    lambda n: [optim.minimize(lambda x: (x @ x, 2 * x), params["w"]) for _ in range(n)],
    lambda n: [optim.read_libsvm("data") and None for _ in range(n)],
):
    call(1)
    try:
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        call(10**9)
    except KeyboardInterrupt:
        print("heard")
    call(1)
"""
    handler = "signal.signal(signal.SIGINT, signal.default_int_handler)"
    assert python(SETUP + handler + code).split() == ["heard"] * 7


def killed(code, folder):
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL, done.stderr


@pytest.mark.parametrize(
    "write",
    [
        "optim.save_checkpoint('file', optim.Adam(), params)",
        "main(['train', 'data', '--output', 'file'])",
        "main(['train', 'data', '--plot', 'file'])",
    ],
)
def test_a_kill_during_a_write_keeps_the_old_file(write, tmp_path):
    (tmp_path / "file").write_text("old")
    killed(f"{SETUP}os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)\n{write}", tmp_path)
    assert (tmp_path / "file").read_text() == "old"


def test_a_fit_resumes_after_its_driver_is_killed(tmp_path):
    X, y = make("softmax", 500, 10)
    np.savez(tmp_path / "data", X=X, y=y)
    code = """
import itertools, os, signal, time, numpy as np
from optim.sklearn import LogisticRegression
writes, time.monotonic = itertools.count(), lambda: 0
os.fsync = lambda _: next(writes) == 8 and os.kill(os.getpid(), signal.SIGKILL)
LogisticRegression(solver="lbfgs", checkpoint="fit").fit(**np.load("data.npz"))
"""
    killed(code, tmp_path)
    unbroken = LogisticRegression(solver="lbfgs").fit(X, y)
    resumed = LogisticRegression(solver="lbfgs", checkpoint=tmp_path / "fit").fit(X, y)
    assert resumed.objective_ == pytest.approx(unbroken.objective_, rel=1e-9)
    assert resumed.result_.history.loss[0] < unbroken.result_.history.loss[6]
    with pytest.raises(ValueError, match="other data or settings"):
        resumed.set_params(C=2).fit(X, y)


def test_a_million_steps_keep_memory_flat(python):
    code = """
import numpy as np, psutil, optim
params, opt, sizes = {"w": np.ones(50, np.float32)}, optim.AdamW(clip_norm=1.0), []
for step in range(1_000_000):
    opt.step(params, {"w": params["w"] - 3})
    if step % 100_000 == 99_999:
        sizes.append(psutil.Process().memory_info().rss)
print(max(sizes) - sizes[0], abs(params["w"] - 3).max())
"""
    growth, error = map(float, python(code).split())
    assert growth < 1e6
    assert error < 0.01
