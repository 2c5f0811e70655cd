"""What a stream's labels have been, which tells whether its model can have settled."""

from typing import NamedTuple

import numpy as np

from optim.data.dataset import Dataset

from ..losses import Loss
from .rows import Rows

# Labels whose mean has moved by half their spread, or lack a quarter of the classes, are sorted.
_SORTED = 0.25


class Moments(NamedTuple):
    """Of weighted labels. A class is a vector that is 1 in its own place."""

    weight: float = 0.0
    mean: np.ndarray = np.zeros(1)
    scatter: float = 0.0  # the summed squares about the mean

    def plus(self, other: "Moments") -> "Moments":
        if not (self.weight and other.weight):
            return self if self.weight else other
        weight, shift = self.weight + other.weight, other.mean - self.mean
        share = other.weight / weight
        between = self.weight * share * float(shift @ shift)
        return Moments(weight, self.mean + share * shift, self.scatter + other.scatter + between)


def _moments(part: Dataset, classes: int) -> Moments:
    _, y, weights = Rows.of(part)
    total = part.total_weight
    if y.dtype.kind not in "fiub":
        raise ValueError(f"regression needs numbers as labels, not {y.item(0)!r}")
    if not total:
        return Moments()
    if classes:
        shares = np.bincount(y, weights, classes) / total
        return Moments(total, shares, total * float(shares @ (1 - shares)))
    mean = weights @ y / total
    return Moments(total, np.array([mean]), float(weights @ (y - mean) ** 2))


class LabelHistory(NamedTuple):
    older: Moments = Moments()
    newer: Moments = Moments()  # since the sample was last thinned
    missing: float = 1.0  # the share of the classes not yet seen; 1 while every number is zero

    @classmethod
    def complete(cls) -> "LabelHistory":
        """After a fit, which has seen every class."""
        return cls(missing=0.0)

    @property
    def is_complete(self) -> bool:
        return not self.missing

    def with_batch(self, batch: Dataset, classes: int) -> "LabelHistory":
        """`classes` is their number, or 0 in a regression."""
        newer = self.newer
        for moments in batch.gather(_moments, classes):
            newer = newer.plus(moments)
        if self.is_complete:
            return self._replace(newer=newer)
        return LabelHistory(self.older, newer, float(np.mean(self.older.plus(newer).mean == 0)))

    def aged(self) -> "LabelHistory":
        return LabelHistory(self.older.plus(self.newer), Moments(), self.missing)

    def drift(self) -> float:
        """From 0 for shuffled labels to 1 for sorted ones."""
        both, moved = self.older.plus(self.newer), 0.0
        if self.older.weight and self.newer.weight and both.scatter > 0:
            shift = self.newer.mean - self.older.mean
            moved = float(shift @ shift) * both.weight / both.scatter
        return min(max(moved, self.missing) / _SORTED, 1.0)

    def constant_score(self, loss: Loss) -> float:
        """The score that predicts a regression's mean label."""
        mean = self.older.plus(self.newer).mean
        return float(loss.score_for(mean)[0]) if mean[0] else 0.0
