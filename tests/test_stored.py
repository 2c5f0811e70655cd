"""Everything that a user could store with an earlier release opens, and goes on."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import stored_cases as cases
import stored_optimizers
from reference_losses import objective
from stored_cases import BATCH, ESTIMATORS, STEPS, TABLES, table

import optim

FORMATS = Path(__file__).parent / "formats"
RECORDED = dict(np.load(FORMATS / "recorded.npz"))
LATER_STEPS = range(STEPS, 2 * STEPS)

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def unpickle(name):
    return pickle.loads((FORMATS / f"{name}.pickle").read_bytes())


def assert_same_bits(name, params):
    for key in "w", "bias":
        np.testing.assert_array_equal(params[key], RECORDED[f"{name}.{key}"], strict=True)


def test_a_checkpoint_with_groups_and_bfloat16_state():
    optimizer = optim.AdamW()
    params = {name: np.zeros_like(value) for name, value in cases.parameters().items()}
    optim.load_checkpoint(FORMATS / "checkpoint-groups.npz", optimizer, params)
    assert_same_bits("groups", cases.train(optimizer, params, LATER_STEPS))


def test_a_pickled_optimizer_with_a_schedule():
    optimizer, params = unpickle("schedule")
    assert optimizer.current_lr == pytest.approx(0.05 * (1 + np.cos(np.pi * (STEPS - 3) / 20)))
    assert_same_bits("schedule", cases.train(optimizer, params, LATER_STEPS))


def test_pickles_of_every_rule_with_groups_and_sparse_steps():
    stored = unpickle("optimizers")
    assert stored["solver"][0].options.max_iterations == 3
    for optimizer, params, later in stored.values():
        assert optimizer.steps == STEPS
        # The clipping factor is a sum whose order depends on the CPU.
        for key, value in stored_optimizers.train(optimizer, params, LATER_STEPS).items():
            assert value == pytest.approx(later[key], abs=1e-6)


def test_pickles_of_torch_optimizers():
    pytest.importorskip("torch")
    for optimizer, tensors, later in unpickle("torch").values():
        for key, value in cases.train_torch(optimizer, tensors, LATER_STEPS).items():
            assert value == pytest.approx(later[key], abs=1e-6)


def test_a_pickled_row_sparse_gradient():
    stored = b"coptim.runtime.sparse\nRowSparse\n)\x81}(Vrows\n]I1\naVvalues\n]F2.5\naub."
    params = {"w": np.zeros(2)}
    optim.SGD(1.0).step(params, {"w": pickle.loads(stored)})
    assert params["w"].tolist() == [0, -2.5]


def test_a_pickled_lbfgs():
    optimizer, params = unpickle("lbfgs")
    # Its inner products are added in an order that depends on the CPU.
    for key, value in cases.train(optimizer, params, LATER_STEPS).items():
        assert value == pytest.approx(RECORDED[f"lbfgs.{key}"], abs=1e-6)


def test_a_torch_state_dict():
    torch = pytest.importorskip("torch")
    from optim.torch import AdamW

    stored = torch.load(FORMATS / "torch.pt")
    tensors = stored["tensors"]
    optimizer = AdamW([{"params": [tensors[key]]} for key in ("w", "bias")], clip_norm=1.0)
    optimizer.load_state_dict(stored["optimizer"])
    for key, value in cases.train_torch(optimizer, tensors, LATER_STEPS).items():
        assert value == pytest.approx(RECORDED[f"torch.{key}"], abs=1e-6)


def test_a_model_file(command, write_libsvm):
    X, y = table("plain", "huber")
    status, output, _ = command("predict", FORMATS / "model-huber.npz", write_libsvm("rows", X, y))
    assert status == 0
    # The predictions are those of the weights that minimise the objective.
    weights = np.linalg.lstsq(np.c_[X, np.ones(len(X))], np.array(output.split(), float))[0]
    value, slopes, _ = objective("huber", X, y, weights[:-1], weights[-1])
    assert value == pytest.approx(177.7836064)  # as it was printed then
    assert abs(slopes).max() < 0.01


@pytest.mark.parametrize("kind", TABLES)
@pytest.mark.parametrize("loss", ["logistic", "softmax"])
def test_a_fit_resumes_from_its_checkpoint(loss, kind, tmp_path):
    X, y = table(kind, loss)
    path = shutil.copy(FORMATS / f"fit-{loss}-{kind}.npz", tmp_path)
    model = ESTIMATORS[loss](checkpoint=path).fit(X, y)
    value, iterations_from_zero = RECORDED[f"{loss}.{kind}.checkpoint"]
    assert model.n_iter_[0] <= 2 < iterations_from_zero
    X, codes = X.toarray() if scipy.sparse.issparse(X) else X, model.classes_.searchsorted(y)
    penalty = model.l1_ratio, 1 - model.l1_ratio
    found = objective(loss, X, codes, model.coef_, model.intercept_, *penalty)[0]
    assert found == pytest.approx(value, rel=1e-6)


@pytest.mark.parametrize("how", ["fit", "stream"])
@pytest.mark.parametrize("kind", TABLES[:2])
@pytest.mark.parametrize("loss", ESTIMATORS)
def test_a_pickled_estimator(loss, kind, how):
    name, (X, y) = f"{loss}.{kind}.{how}", table(kind, loss)
    model = unpickle("estimators")[name]
    assert model.predict(X[-20:]).tolist() == pytest.approx(
        RECORDED[f"{name}.predict"].tolist(), abs=1e-6
    )
    assert model.result_.success and repr(model.result_) and repr(model)
    assert [model.result_.fun, model.result_.nit] == RECORDED[f"{name}.result"].tolist()
    assert pickle.loads(pickle.dumps(model)).get_params() == model.get_params()

    # With the last batch it comes nearer to the fit of all rows than either part does alone.
    def distance(fitted):
        return np.linalg.norm((fitted.coef_ - whole.coef_) * X.std(axis=0))

    whole = ESTIMATORS[loss]().fit(X, y)
    apart = distance(model), distance(ESTIMATORS[loss]().fit(X[-BATCH:], y[-BATCH:]))
    cases.stream(model, kind, loss, [2])
    assert distance(model) < min(apart)
    assert model.score(X, y) == pytest.approx(whole.score(X, y), abs=0.02)
