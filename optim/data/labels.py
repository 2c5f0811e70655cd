"""Classes and their weights, on a data set in any number of parts."""

from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from optim.runtime.checks import number

from .dataset import Dataset
from .inputs import numeric_array

ClassWeight = Mapping[Any, float] | str | None  # a Mapping's key type would have to match exactly


class ClassTotals(NamedTuple):
    classes: np.ndarray  # sorted
    weights: np.ndarray  # of the rows in each


def row_weights(part: Dataset) -> np.ndarray | None:
    return part.sample_weight if len(part.sample_weight) else None


def counted_rows(part: Dataset) -> np.ndarray | slice:
    """An index of the rows whose weight is not zero."""
    return part.sample_weight > 0 if len(part.sample_weight) else slice(None)


def labels_of(part: Dataset) -> np.ndarray:
    if part.y is None or part.y.ndim != 1:
        raise ValueError("y must have one label for each row")
    return part.y


def as_targets(y: np.ndarray) -> np.ndarray:
    """A regressor's labels."""
    return numeric_array(y, "y") if y.dtype == object else y


def as_classes(y: np.ndarray) -> np.ndarray:
    """A classifier's labels, which must be all words or all whole numbers."""
    if y.dtype == object:
        labels = y.ravel().tolist()
        if all(isinstance(label, str) for label in labels):
            return y
        y = np.array(y.tolist())
        if y.dtype.kind not in "fiub":
            kinds = ", ".join(sorted({type(label).__name__ for label in labels}))
            raise ValueError(f"y has missing or mixed labels, of the types {kinds}")
    if y.dtype.kind == "f" and len(fractions := y[np.isfinite(y) & (y != np.rint(y))]):
        raise ValueError(
            f"Unknown label type: continuous. A classifier needs classes, but y has {fractions[0]}"
        )
    return y


def _label_sum(part: Dataset) -> float:
    y, weights = labels_of(part), row_weights(part)
    if y.dtype.kind not in "fiub":
        raise ValueError(f"regression needs numbers as labels, not {y[:1].tolist()[0]!r}")
    return float(np.sum(y if weights is None else y * weights, dtype=np.float64))


def mean_label(dataset: Dataset) -> float:
    return sum(dataset.gather(_label_sum)) / dataset.total_weight


def _class_totals(part: Dataset) -> ClassTotals:
    y = labels_of(part)
    if not len(part.sample_weight):
        return ClassTotals(*np.unique(y, return_counts=True))
    classes, codes = np.unique(y, return_inverse=True)
    return ClassTotals(classes, np.bincount(codes, part.sample_weight))


def find_classes(dataset: Dataset) -> ClassTotals:
    """The sorted classes, and the weight of the rows in each."""
    parts = dataset.gather(_class_totals)
    if len(parts) == 1:
        return parts[0]
    totals: Counter[Hashable] = Counter()
    for classes, weights in parts:
        totals.update(dict(zip(classes.tolist(), weights.tolist(), strict=True)))
    if len({isinstance(label, str) for label in totals}) > 1:
        raise ValueError("the labels are words in some parts of the data and numbers in others")
    classes = np.unique(np.concatenate([classes for classes, _ in parts]))
    return ClassTotals(classes, np.array([totals[label] for label in classes.tolist()]))


def class_factors(
    class_weight: ClassWeight, classes: np.ndarray, totals: np.ndarray
) -> np.ndarray | None:
    """What each class's rows are multiplied by: nothing, "balanced", or as a dict says."""
    if class_weight is None:
        return None
    if isinstance(class_weight, Mapping):
        names = classes.tolist()
        unknown = [label for label in class_weight if label not in names]
        if unknown and not all(label in class_weight for label in names):
            raise ValueError(f"class_weight names {unknown[0]!r}, which is not among {names}")
        return np.array([number("a class weight", class_weight.get(label, 1.0)) for label in names])
    if class_weight != "balanced":
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {class_weight!r}")
    return totals.sum() / (len(classes) * np.where(totals > 0, totals, np.inf))


def encoded(part: Dataset, classes: np.ndarray, factors: np.ndarray | None) -> Dataset:
    """The rows with their classes numbered from 0, and the class weights in their own."""
    y = labels_of(part)
    codes = (y == classes[1]).view(np.uint8) if len(classes) == 2 else classes.searchsorted(y)
    weights = part.sample_weight
    if factors is not None:
        weights = factors[codes] * (weights if len(weights) else 1.0)
    return part.relabelled(codes, weights)
