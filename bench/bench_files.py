"""Reading LIBSVM text, and whole processes: start-up and the command line."""

import functools
import lzma
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from cells import OURS, Cell, Job, data_files

import optim

FOLDER = tempfile.TemporaryDirectory()

FIRST_STEP = {
    OURS: "import numpy as np, optim; w = np.ones(9); optim.Adam().step({'w': w}, {'w': w + 1})",
    "torch": "import torch; w = torch.ones(9); w.grad = w + 1; torch.optim.Adam([w]).step()",
}
FIRST_FIT = {
    OURS: "import sys; from optim.cli import main; sys.exit(main(['train', sys.argv[1]]))",
    "sklearn": "import sys; from sklearn import datasets, linear_model as m; "
    "X, y = datasets.load_svmlight_file(sys.argv[1]); "
    "m.LogisticRegression(solver='newton-cg', tol=1e-6).fit(X, y)",
}


@functools.cache
def plain_file(source):
    path = Path(FOLDER.name) / Path(source).stem
    if source == "16-digit values":
        with path.open("w") as file:
            for row in np.random.default_rng(0).normal(size=(20_000, 100)).tolist():
                print(1, *(f"{j}:{value:.16g}" for j, value in enumerate(row, 1)), file=file)
    else:
        text = source.read_bytes()
        path.write_bytes(lzma.decompress(text) if source.suffix == ".xz" else text)
    return str(path)


def reading(module, function, source):
    path = plain_file(source)
    job = Job(getattr(pytest.importorskip(module), function), path)
    return job.having(figures=lambda: {"note": f"{os.path.getsize(path) / 1e6:.1f} MB"})


def process(code, library, source=None, cold=False):
    pytest.importorskip(library)

    def run():
        with tempfile.TemporaryDirectory() as empty:
            environment = {**os.environ, **({"NUMBA_CACHE_DIR": empty} if cold else {})}
            command = [sys.executable, "-c", code, *([plain_file(source)] if source else [])]
            subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)

    return Job(run).having(seconds=1.0) if cold else Job(run)


def cells(options):
    job, files = functools.partial, data_files(options)
    readers = {
        OURS: (optim.__name__, "read_libsvm"),
        "readsparse": ("readsparse", "read_sparse"),
        "scikit-learn": ("sklearn.datasets", "load_svmlight_file"),
    }
    sources = {name: files[name] for name in ("heart", "a9a", "leu", "imdb") if name in files}
    for name, source in {**sources, "16-digit values": "16-digit values"}.items():
        contenders = {each: job(reading, *reader, source) for each, reader in readers.items()}
        yield Cell("Reading LIBSVM files", name, contenders)
    programs = {"import and first step": (FIRST_STEP, None)}
    programs |= {f"optim train, {n}": (FIRST_FIT, files[n]) for n in ("a1a", "imdb") if n in files}
    for name, (codes, source) in programs.items():
        for cold in (False, True)[: 1 + ("imdb" not in name)]:
            contenders = {
                each: job(process, code, each, source, cold) for each, code in codes.items()
            }
            yield Cell("Whole processes", name + ", empty cache" * cold, contenders)


def test_files(race):
    race()
