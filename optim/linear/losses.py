"""The built-in losses. Each also serves as the `derivative_func` of `optimize_weights`."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from optim.runtime.checks import number
from optim.solve.objective import Penalty
from optim_kernels import losses as formulas
from optim_kernels.core.elementary import LEAST_EXPONENT
from optim_kernels.linear import duals, stages

LOSSES: dict[str, type["Loss"]] = {}
_NO_SHARE = np.exp(1.25 * LEAST_EXPONENT)  # stands for a mean of 0, as the kernels round it to that


@dataclass(frozen=True)
class Loss:
    """A subclass names its scalar `formula`, and is then known by its name in lower case."""

    formula: ClassVar[Any]
    classifies: ClassVar[bool] = False
    has_flat_parts: ClassVar[bool] = False
    saturates: ClassVar[bool] = False  # its curvature dies away exponentially
    allowed_labels: ClassVar[str] = "finite numbers"

    def __init_subclass__(cls) -> None:
        LOSSES[cls.__name__.lower()] = cls

    @property
    def parameter(self) -> float:
        return 0.0

    def stage(self) -> int:
        return stages.scalar_loss(type(self).formula)

    def dual_stage(self) -> int:
        return duals.scalar_dual(type(self).formula)

    @property
    def is_built_in(self) -> bool:
        """Whether its formula is known to be convex, with the right slope."""
        return type(self).__module__ == __name__

    def allows(self, y: np.ndarray, outputs: int) -> NDArray[np.bool_]:
        return np.isfinite(y)

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """The expected label, or the probabilities of the classes."""
        return scores

    def score_for(self, mean: np.ndarray) -> np.ndarray:
        """The inverse of `predict`, which gives the intercept its start."""
        return mean

    def objective(self, dataset: Any, weights: np.ndarray, penalty: Penalty) -> Any:
        from .objective import LinearObjective

        outputs = len(weights) if isinstance(self, Softmax) else 1
        shapes = [(outputs, dataset.width)] + [(dataset.width,)] * (not isinstance(self, Softmax))
        if weights.shape not in shapes or (isinstance(self, Softmax) and outputs < 2):
            wanted = f"(classes, {dataset.width})" if isinstance(self, Softmax) else shapes[1]
            raise ValueError(f"{self} needs weights of shape {wanted}, not {weights.shape}")
        return LinearObjective(dataset, self, outputs, penalty)


@dataclass(frozen=True)
class Logistic(Loss):
    """`log(1 + exp(-s * z))`, where s is +1 for the label 1, and -1 for the label 0 or -1."""

    formula = formulas.logistic
    classifies = saturates = True
    allowed_labels = "0 and 1, or -1 and 1"

    def allows(self, y: np.ndarray, outputs: int) -> NDArray[np.bool_]:
        return (y == 1) | (y == (-1 if y.min() < 0 else 0))

    def predict(self, scores: np.ndarray) -> np.ndarray:
        odds = np.multiply.outer([1.0, -1.0], scores)  # against each class
        with np.errstate(over="ignore"):
            np.exp(odds, out=odds)
        odds += 1
        return np.reciprocal(odds, out=odds).T

    def score_for(self, mean: np.ndarray) -> np.ndarray:
        return np.log((mean + 1e-12) / (1 - mean + 1e-12))


@dataclass(frozen=True)
class Softmax(Loss):
    """`log(sum(exp(z))) - z[y]`, with a row of weights for each class 0, 1, ..."""

    classifies = saturates = True
    allowed_labels = "whole numbers from 0, one for each row of the weights"

    def stage(self) -> int:
        return stages.address(stages.softmax_loss)

    def dual_stage(self) -> int:
        return stages.address(duals.softmax_dual)

    def allows(self, y: np.ndarray, outputs: int) -> NDArray[np.bool_]:
        return (y >= 0) & (y < outputs) & (y == np.floor(y))

    def predict(self, scores: np.ndarray) -> np.ndarray:
        shares = np.array(scores.T, order="C")  # NumPy is slow along a short last axis
        shares -= shares.max(axis=0)
        np.exp(shares, out=shares)
        shares /= shares.sum(axis=0)
        return shares.T

    def score_for(self, mean: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(mean, _NO_SHARE))


@dataclass(frozen=True)
class Squared(Loss):
    """`(z - y)² / 2`."""

    formula = formulas.squared


@dataclass(frozen=True)
class Huber(Loss):
    """`r² / 2` for a residual r within `delta`, and `delta * (|r| - delta / 2)` beyond."""

    formula = formulas.huber
    has_flat_parts = True
    delta: float = 1.0

    def __post_init__(self) -> None:
        number("delta", self.delta, above=0.0)

    @property
    def parameter(self) -> float:
        return self.delta


@dataclass(frozen=True)
class Poisson(Loss):
    """Half the deviance of counts y with the mean `exp(z)`: `exp(z) - y + y * (log(y) - z)`."""

    formula = formulas.poisson
    saturates = True
    allowed_labels = "at least 0"

    def allows(self, y: np.ndarray, outputs: int) -> NDArray[np.bool_]:
        return y >= 0

    def predict(self, scores: np.ndarray) -> np.ndarray:
        return np.exp(scores)

    def score_for(self, mean: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(mean, _NO_SHARE))


def log_softmax(scores: np.ndarray) -> np.ndarray:
    """The logarithms of the classes' probabilities. A single score is the second class's."""
    if scores.ndim == 1:
        shared = np.log1p(np.exp(-abs(scores)))
        return np.stack([-np.maximum(scores, 0) - shared, np.minimum(scores, 0) - shared], axis=1)
    scores = scores - scores.max(axis=1, keepdims=True)
    return scores - np.log(np.exp(scores).sum(axis=1, keepdims=True))


def regression_loss(name: str, delta: float) -> Loss:
    choices = [known for known, loss in LOSSES.items() if not loss.classifies]
    if name not in choices:
        raise ValueError(f"loss must be one of {choices}, not {name!r}")
    return Huber(delta) if name == "huber" else LOSSES[name]()
