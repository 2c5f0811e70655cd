"""Model files."""

import dataclasses

import numpy as np

from optim.io.archive import FilePath, read_archive, write_archive
from optim.io.libsvm import MAX_INDEX
from optim.linear.losses import LOSSES, Softmax
from optim.linear.model import LinearModel
from optim.linear.room import require_room
from optim.runtime.checks import count


def save_model(path: FilePath, model: LinearModel) -> None:
    """Write the model atomically. Only the features with a weight take room."""
    features = np.flatnonzero(model.coef.any(axis=0))
    content = {
        "loss": type(model.loss).__name__.lower(),
        "loss_settings": dataclasses.asdict(model.loss),
        "classes": None if model.classes is None else model.classes.tolist(),
        "index_base": model.index_base,
        "width": model.coef.shape[1],
        "features": features,
        "weights": model.coef[:, features],
        "intercept": model.intercept,
    }
    write_archive(path, "model", content)


def load_model(path: FilePath) -> LinearModel:
    content = read_archive(path, "model")
    try:
        loss = LOSSES[content["loss"]](**content["loss_settings"])
        classes = np.array(content["classes"]) if loss.classifies else None
        outputs = len(content["classes"]) if isinstance(loss, Softmax) else 1
        width = count("width", content["width"], 1, MAX_INDEX + 1)
        require_room(outputs, width)
        coef = np.zeros((outputs, width))
        coef[:, content["features"]] = content["weights"]
        intercept = np.asarray(content["intercept"], np.float64).reshape(outputs)
        if classes is not None and classes.shape != (max(outputs, 2),):
            raise ValueError("its classes do not match its weights")
        return LinearModel(
            loss, coef, intercept, classes, count("base", content["index_base"], 0, 1)
        )
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a model that this optim can use: {error!r}") from error
