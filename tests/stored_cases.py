"""The data and the objects behind the files in formats/. Run it to write them into a folder."""

import pickle
import sys
from pathlib import Path

import numpy as np
import scipy.sparse

import optim
from optim import schedules
from optim.cli import main
from optim.sklearn import LinearRegressor, LogisticRegression

STEPS = 5  # taken before an optimizer is stored, and again after
BATCH = 100  # rows; a stream is stored after two batches of three
TABLES = "plain", "timestamps", "wide"
ESTIMATORS = {
    "logistic": LogisticRegression,
    "softmax": lambda **settings: LogisticRegression(l1_ratio=0.5, **settings),
    "squared": LinearRegressor,
    "huber": lambda **settings: LinearRegressor("huber", delta=0.5, **settings),
}


def noise(seed, *shape):
    """Uniform on (-1, 1), by Park and Miller's generator, so the same on every NumPy."""
    state, values = pow(48271, 1000 * seed + 5, 2**31 - 1), []
    for _ in range(np.prod(shape, dtype=int)):
        state = state * 48271 % (2**31 - 1)
        values.append(state / 2**30 - 1)
    return np.reshape(values, shape)


def table(kind, loss):
    X = noise(1, 3 * BATCH, 4)
    score = 3 * X[:, 0] - 2 * X[:, 1] + X[:, 2] + 2 * noise(2, len(X))
    if kind == "timestamps":
        X[:, 0] = 1.7e9 + 100 * X[:, 0]
    if kind == "wide":
        narrow = scipy.sparse.csr_matrix(X)
        X = scipy.sparse.csr_matrix(
            (narrow.data, 7 + 500 * narrow.indices, narrow.indptr), (len(X), 2000)
        )
    classes = {
        "logistic": np.where(score > 0.5, "yes", "no"),
        "softmax": np.digitize(score, [-1, 1]),
    }
    return X, classes.get(loss, score)


def stream(model, kind, loss, batches):
    X, y = table(kind, loss)
    classes = {"classes": np.unique(y)} if isinstance(model, LogisticRegression) else {}
    for batch in batches:
        rows = slice(batch * BATCH, (batch + 1) * BATCH)
        model.partial_fit(X[rows], y[rows], **classes)
    return model


def parameters():
    return {"w": noise(3, 5, 7).astype(np.float32), "bias": noise(4, 7).astype(np.float32)}


def gradients(params, step):
    """Of a quadratic whose centre wanders."""
    return {
        name: (value - noise(10 + step, *value.shape) / 8).astype(value.dtype)
        for name, value in params.items()
    }


def train(optimizer, params, steps):
    for step in steps:
        optimizer.step(params, gradients(params, step))
    return params


def train_torch(optimizer, tensors, steps):
    for step in steps:
        found = gradients({name: value.detach().numpy() for name, value in tensors.items()}, step)
        for name, tensor in tensors.items():
            tensor.grad = tensor.new_tensor(found[name])
        optimizer.step()
    return {name: tensor.detach().numpy().copy() for name, tensor in tensors.items()}


def _write_optimizers(folder, recorded):
    groups = {"bias": {"weight_decay": 0, "lr_scale": 0.5}}
    schedule = schedules.warmup(schedules.cosine(0.1, 20), 3)
    optimizers = {
        "groups": optim.AdamW(0.05, weight_decay=0.1, groups=groups, state_dtype="bfloat16"),
        "schedule": optim.Adam(schedule, clip_value=0.5, ema_decay=0.9),
        "lbfgs": optim.LBFGS(0.5, history=3),
    }
    for name, optimizer in optimizers.items():
        params = train(optimizer, parameters(), range(STEPS))
        if name == "groups":
            optim.save_checkpoint(folder / "checkpoint-groups.npz", optimizer, params)
        else:
            (folder / f"{name}.pickle").write_bytes(pickle.dumps((optimizer, params), 4))
        train(optimizer, params, range(STEPS, 2 * STEPS))
        recorded.update({f"{name}.{key}": value for key, value in params.items()})


def _write_torch(folder, recorded):
    import torch

    from optim.torch import AdamW

    tensors = {name: torch.tensor(value) for name, value in parameters().items()}
    groups = [{"params": [tensors["w"]]}, {"params": [tensors["bias"]], "weight_decay": 0.0}]
    optimizer = AdamW(groups, lr=0.05, weight_decay=0.1, clip_norm=1.0)
    train_torch(optimizer, tensors, range(STEPS))
    torch.save({"optimizer": optimizer.state_dict(), "tensors": tensors}, folder / "torch.pt")
    params = train_torch(optimizer, tensors, range(STEPS, 2 * STEPS))
    recorded.update({f"torch.{key}": value for key, value in params.items()})


def _write_fits(folder, recorded):
    estimators = {}
    for loss, new in ESTIMATORS.items():
        for kind in TABLES[:2]:
            X, y = table(kind, loss)
            fitted = new().fit(X[: 2 * BATCH], y[: 2 * BATCH])
            for how, model in ("fit", fitted), ("stream", stream(new(), kind, loss, [0, 1])):
                name = f"{loss}.{kind}.{how}"
                estimators[name] = model
                recorded[f"{name}.predict"] = model.predict(X[-20:])
                recorded[f"{name}.result"] = [model.result_.fun, model.result_.nit]
    (folder / "estimators.pickle").write_bytes(pickle.dumps(estimators, 4))
    for loss in "logistic", "softmax":
        for kind in TABLES:
            new = ESTIMATORS[loss]
            model = new(checkpoint=folder / f"fit-{loss}-{kind}.npz").fit(*table(kind, loss))
            recorded[f"{loss}.{kind}.checkpoint"] = [model.objective_, model.n_iter_[0]]


def write_rows(path, X, y):
    lines = (
        " ".join([repr(label), *(f"{j + 1}:{value!r}" for j, value in enumerate(row))])
        for row, label in zip(X.tolist(), y.tolist(), strict=True)
    )
    path.write_text("\n".join(lines) + "\n")
    return path


def _write_model(folder):
    rows = write_rows(folder / "rows", *table("plain", "huber"))
    main(["train", str(rows), "--loss", "huber", "--output", str(folder / "model-huber.npz")])
    rows.unlink()


if __name__ == "__main__":
    folder, recorded = Path(sys.argv[1]), {}
    _write_optimizers(folder, recorded)
    _write_torch(folder, recorded)
    _write_fits(folder, recorded)
    _write_model(folder)
    np.savez_compressed(folder / "recorded.npz", **recorded)
