"""How well a model predicts: on a test set, or by cross-validation."""

from collections import Counter
from collections.abc import Callable, Hashable
from typing import cast

import numpy as np

from optim.data.dataset import Dataset
from optim.data.labels import counted_rows, labels_of, mean_label

from .model import LinearModel

Tally = Counter[Hashable]  # by pairs of labels, or by the names of sums


def _tally_part(part: Dataset, model: LinearModel) -> Tally:
    counted = counted_rows(part)
    truth, guess = labels_of(part)[counted], model.predict(part)[counted]
    if (truth.dtype.kind == "U") != (guess.dtype.kind == "U"):
        raise ValueError(
            "one of the training and test sets has words as labels, and the other numbers"
        )
    if model.classes is not None:
        return Counter(zip(truth.tolist(), guess.tolist(), strict=True))
    error = guess - truth
    sums = {"rows": len(error), "absolute": abs(error).sum(), "squared": error @ error}
    return Counter(sums)


def tally(dataset: Dataset, model: LinearModel) -> Tally:
    """The counts of (true, predicted) pairs, or the sums of the errors. Tallies add up."""
    return sum(dataset.gather(_tally_part, model), Counter())


def metrics(counts: Tally, classes: np.ndarray | None) -> dict[str, float]:
    """With two classes the figures are the second's; with more, the mean over the classes."""
    if classes is None:
        rows = counts["rows"]
        return {"RMSE": (counts["squared"] / rows) ** 0.5, "MAE": counts["absolute"] / rows}
    true: Tally = Counter()
    predicted: Tally = Counter()
    pairs = cast(Counter[tuple[Hashable, Hashable]], counts)
    for (truth, guess), count in pairs.items():
        true[truth] += count
        predicted[guess] += count
    scored = classes[1:].tolist() if len(classes) == 2 else list(true | predicted)

    def mean(of: Callable[[Hashable], float]) -> float:
        return float(np.mean([counts[c, c] / of(c) if of(c) else 0.0 for c in scored]))

    return {
        "accuracy": sum(counts[c, c] for c in true) / true.total(),
        "precision": mean(lambda c: predicted[c]),
        "recall": mean(lambda c: true[c]),
        "F1": mean(lambda c: (true[c] + predicted[c]) / 2),
    }


def _misses(part: Dataset, model: LinearModel, mean: float) -> np.ndarray:
    """The weighted squared errors of the model and of `mean`; with classes, the mistakes."""
    y, weights = labels_of(part), part.sample_weight if len(part.sample_weight) else 1.0
    if model.classes is not None:
        return np.array([np.sum(weights * (model.predict(part) != y)), part.total_weight])
    return np.array([np.sum(weights * (y - guess) ** 2) for guess in (model.predict(part), mean)])


def score(dataset: Dataset, model: LinearModel) -> float:
    """The accuracy, or R²."""
    mean = mean_label(dataset) if model.classes is None else 0.0
    missed, possible = np.sum(dataset.gather(_misses, model, mean), axis=0)
    if not possible:  # the labels are all the same
        return 0.0 if missed else 1.0
    return float(1 - missed / possible)


def _fold(part: Dataset, fold: int, folds: int, seed: int, held_out: bool) -> Dataset:
    """Weigh only one fold's rows, or only the others. Each label is spread over all folds."""
    y = labels_of(part)
    order = np.lexsort((np.random.default_rng(seed).random(part.rows), y))
    member = np.zeros(part.rows, bool)
    member[order[fold::folds]] = True
    return part.relabelled(y, (member == held_out).astype(np.float64))


def cross_validate(
    dataset: Dataset, fit: Callable[[Dataset], LinearModel], folds: int, seed: int
) -> Tally:
    if not 2 <= folds <= dataset.rows:
        raise ValueError(
            f"the number of folds must be from 2 to the {dataset.rows} rows, not {folds}"
        )
    counts: Tally = Counter()
    for fold in range(folds):
        model = fit(dataset.map(_fold, fold, folds, seed, False))
        counts += tally(dataset.map(_fold, fold, folds, seed, True), model)
    return counts
