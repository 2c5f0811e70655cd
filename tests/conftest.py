import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import optim
from optim.cli import main

# A first example may compile, and runs must repeat.
settings.register_profile("optim", deadline=None, derandomize=True, database=None, max_examples=60)
settings.load_profile("optim")

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("OPTIM_DATA", ROOT.parent / "shared" / "data"))
MODULES = {
    ".".join(path.relative_to(base).with_suffix("").parts).removesuffix(".__init__"): path
    for base, package in ((ROOT, "optim"), (ROOT / "kernels", "optim_kernels"))
    for path in sorted((base / package).rglob("*.py"))
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(autouse=True)
def default_threads():
    yield
    optim.set_num_threads(None)


@pytest.fixture(scope="session")
def data_file():
    def find(name):
        path = DATA / f"{name}.xz"
        if not path.exists():
            pytest.skip(f"{path.name} is not in OPTIM_DATA")
        return path

    return find


@pytest.fixture(scope="session")
def real_data(data_file):
    return functools.cache(lambda name: optim.read_libsvm(data_file(name)))


@pytest.fixture
def write_libsvm(tmp_path):
    def write(name, X, y, base=1):
        with open(tmp_path / name, "w") as file:
            for row, label in zip(X.tolist(), y, strict=True):
                print(label, *(f"{j + base}:{v!r}" for j, v in enumerate(row) if v), file=file)
        return tmp_path / name

    return write


@pytest.fixture
def command(capsys):
    """Runs `optim`, and gives its status and what it wrote to each stream."""

    def run(*arguments):
        try:
            status = main(list(map(str, arguments)))
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def python(tmp_path):
    """Runs code in a new interpreter, and gives what it printed."""

    def run(code, **environment):
        done = subprocess.run(
            [sys.executable, "-c", code],
            env={**os.environ, **environment},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run
