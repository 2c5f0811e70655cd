"""The kernel cache, seen from new processes that import a private copy of the kernels."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import optim_kernels

STEP = """
import numpy as np
from numba.core import event
{setup}
with event.install_recorder("numba:run_pass") as passes:
    import optim
    assert not passes.buffer
    params = {{"w": np.array([1.0])}}
    optim.SGD(0.25, l1=1.0).step(params, {{"w": np.zeros(1)}})
print(params["w"][0], "compiled" if passes.buffer else "loaded")
"""


@pytest.fixture
def step(python, tmp_path):
    source = Path(optim_kernels.__file__).parent
    shutil.copytree(source, tmp_path / source.name, ignore=shutil.ignore_patterns("__pycache__"))
    cache = str(tmp_path / "cache")
    return lambda setup="", **env: python(
        STEP.format(setup=setup), **{"NUMBA_CACHE_DIR": cache, **env}
    )


def test_cold_starts_at_once_then_damage_then_a_changed_source(step, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        assert {result[:4] for result in pool.map(step, ["", ""])} == {"0.75"}
    assert step() == "0.75 loaded"

    for path in (tmp_path / "cache").rglob("*.kernel"):
        path.write_bytes(path.read_bytes()[:-100] + bytes(100))
    assert step() == "0.75 compiled"

    inlined = tmp_path / "optim_kernels" / "penalties.py"
    inlined.write_text(inlined.read_text().replace("return w - (capped", "return w + (capped"))
    assert step() == "1.25 compiled"


def test_nowhere_to_write(step, tmp_path):
    # Files in the way of every cache folder stop root too.
    for blocked in "cache", "home", "optim_kernels/__pycache__":
        (tmp_path / blocked).touch()
    home = str(tmp_path / "home")
    assert step(HOME=home, XDG_CACHE_HOME=home) == "0.75 compiled"
    assert not list(tmp_path.rglob("*.kernel"))


def test_an_unknown_array_struct_is_refused(monkeypatch):
    from optim_kernels.step import binding

    monkeypatch.setattr(binding, "_HEAD", binding._HEAD + 1)
    with pytest.raises(RuntimeError, match="cannot read the arrays of NumPy"):
        binding.check_ndarray_struct.__wrapped__()
