import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, precision_recall_fscore_support
from test_linear import estimator, make

from optim.sklearn import LogisticRegression


def figures(output):
    pairs = (line.split(": ") for line in output.splitlines()[2:])
    return {name: float(value.split()[0]) for name, value in pairs}


@pytest.mark.parametrize("name", ["logistic", "softmax"])
def test_train_reports_and_predict_agrees(name, command, write_libsvm, tmp_path):
    X, y = make(name, 400, 6)
    y = np.array(["=ham", "spam", "tofu", "ü"])[y]
    train, test = write_libsvm("train", X[:300], y[:300]), write_libsvm("test", X[300:], y[300:])
    model, plot = tmp_path / "model", tmp_path / "plot.png"
    status, output, errors = command(
        "train", train, "--test", test, "--folds", 4, "--output", model, "--plot", plot
    )
    assert (status, errors) == (0, "")
    reference, found = LogisticRegression().fit(X[:300], y[:300]), figures(output)
    guess = reference.predict(X[300:])
    averaging = (
        {"average": "binary", "pos_label": "spam"} if name == "logistic" else {"average": "macro"}
    )
    scores = precision_recall_fscore_support(y[300:], guess, **averaging)[:3]
    assert [found[f"test {score}"] for score in ("accuracy", "precision", "recall", "F1")] == (
        pytest.approx([accuracy_score(y[300:], guess), *scores], abs=1e-4)
    )
    assert found["objective"] == pytest.approx(reference.objective_)
    assert found["non-zero weights"] == reference.coef_.size
    assert 0.3 < found["4-fold accuracy"] < reference.score(X[:300], y[:300])
    assert command("predict", model, test)[1].split() == guess.tolist()
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", ["squared", "huber", "poisson"])
def test_regression_with_an_elastic_net(name, command, write_libsvm, tmp_path):
    X, y = make(name, 200, 5)
    data, flags = write_libsvm("data", X, y), ["--regularization-factor", 4, "--l1-ratio", 0.5]
    output = command("train", data, "--loss", name, *flags, "--test", data, "-o", tmp_path / "m")[1]
    expected = estimator(name, 4, l1_ratio=0.5).fit(X, y).predict(X)
    assert figures(output)["test MAE"] == pytest.approx(abs(expected - y).mean(), rel=1e-4)
    predicted = command("predict", tmp_path / "m", data)[1].split()
    assert np.array(predicted, float) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("solver", ["auto", "lbfgs", "gd"])
def test_a1a(solver, command, data_file):
    flags = ["--optimizer-name", solver, "--max-iterations", 3000]
    found = figures(command("train", data_file("a1a"), "--test", data_file("a1a.t"), *flags)[1])
    assert found["objective"] == pytest.approx(515.5302018, rel=1e-3 if solver == "gd" else 1e-6)
    assert found["test accuracy"] == pytest.approx(1 - 0.1571, abs=1e-3)


@pytest.mark.parametrize("base", [0, 1])
def test_test_files_keep_the_training_columns(base, command, write_libsvm, tmp_path):
    X, y = make("logistic", 100, 4)
    halves = [write_libsvm(f"half{i}", X[i::2], y[i::2], base) for i in (0, 1)]
    command("train", *halves, "-o", tmp_path / "model")
    model, X = LogisticRegression().fit(X, y), X * [0, 1, 1, 0]
    for columns in X, np.hstack([X, X]):
        output = command("predict", tmp_path / "model", write_libsvm("test", columns, y, base))[1]
        assert list(map(int, output.split())) == model.predict(X).tolist()


@pytest.mark.parametrize(
    ("text", "flags", "cause"),
    [
        ("1 1:1\n0 1:x", [], "line 2"),
        ("1 1:1\n1 1:2", [], "one class"),
        ("".join(f"{i / 7} 1:1\n" for i in range(99)), [], "--loss squared"),
        ("1 1:1\n0 1:2", ["--test", "absent"], "absent"),
        ("1 1:1\n0 1:2", ["--folds", "9"], "folds"),
        ("1 1:1\n0 1:2", ["--learning-rate", "fast"], "fast"),
        ("1 1:1\n0 1:2", ["--optimizer-name", "best"], "best"),
        ("1 1:1\n0 1:2", ["--plot", "nowhere/plot.png"], "folder does not exist"),
        ("1 1:1\n0 1:2", ["--plot", "data"], "also uses it"),
        ("1 1:1\n0 1:99", ["--loss", "squared", "--optimizer-name", "gd"], "Diverged"),
    ],
)
def test_an_error_is_one_line_and_keeps_the_model(
    text, flags, cause, command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    Path("data").write_text(text)
    Path("model").write_text("old")
    status, _, errors = command("train", "data", "--output", "model", *flags)
    assert status != 0
    assert errors.count("\n") == 1
    assert cause in errors
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "data": text,
        "model": "old",
    }


def test_format_1_still_opens(command, tmp_path):
    (tmp_path / "data").write_text("? 1:3\n? 3:3\n? 5:3\n")
    model = Path(__file__).parent / "formats" / "model-1.npz"
    assert command("predict", model, tmp_path / "data")[1].split() == ["red", "green", "blue"]
    (tmp_path / "cut").write_bytes(model.read_bytes()[:-30])
    assert "damaged" in command("predict", tmp_path / "cut", tmp_path / "data")[2]


def test_it_needs_no_extras(python, tmp_path):
    (tmp_path / "data").write_text("1 1:1\n0 2:1\n")
    code = """
import sys
sys.modules.update(dict.fromkeys(["sklearn", "dask", "torch", "matplotlib", "pandas"]))
from optim.cli import main
print(main(["train", "data", "-o", "m"]), main(["predict", "m", "data"]))
print(main(["train", "data", "--plot", "p.png"]))
"""
    assert python(code).splitlines()[-4:] == ["1", "0", "0 0", "1"]


def test_a_closed_pipe_does_not_cost_the_model(tmp_path):
    (tmp_path / "data").write_text("1 1:1\n0 2:1\n")
    command = [sys.executable, "-u", "-m", "optim", "train", "data", "-o", "model"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        process.stdout.close()
    assert (tmp_path / "model").exists()
