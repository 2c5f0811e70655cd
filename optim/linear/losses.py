"""The built-in losses. Each also serves as the `derivative_func` of `optimize_weights`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from optim.data.dataset import Dataset
from optim.runtime.checks import number
from optim.solve.objective import Penalty
from optim_kernels import losses as formulas
from optim_kernels.core.elementary import LEAST_EXPONENT
from optim_kernels.linear import duals, stages

from .curvature import EPSILON
from .objective import LinearObjective

LOSSES: dict[str, type["Loss"]] = {}
_NO_SHARE = np.exp(1.25 * LEAST_EXPONENT)  # stands for a mean of 0, as the kernels round it to that


@dataclass(frozen=True)
class Loss:
    """The loss of one row, as a function of its score `z` and its label `y`.

    A subclass names its scalar `formula`, and is then known by its name in lower case. The formula
    must be convex in `z`, with the least value 0. docs/extending.md shows one.

    Examples:
        >>> import optim
        >>> isinstance(optim.losses.LOSSES["huber"](), optim.losses.Loss)
        True
    """

    formula: ClassVar[Callable[[float, float, float, float], tuple[float, float, float]]]
    classifies: ClassVar[bool] = False
    has_flat_parts: ClassVar[bool] = False
    saturates: ClassVar[bool] = False  # its curvature dies away exponentially
    allowed_labels: ClassVar[str] = "finite numbers"

    def __init_subclass__(cls) -> None:
        LOSSES[cls.__name__.lower()] = cls

    @property
    def parameter(self) -> float:
        """What the formula gets as its third argument."""
        return 0.0

    def stage(self) -> int:
        """The address of the compiled loop over a block of rows."""
        return stages.scalar_loss(type(self).formula)

    def dual_stage(self) -> int:
        """The same for the rows' side of the duality gap."""
        return duals.scalar_dual(type(self).formula)

    @property
    def is_built_in(self) -> bool:
        """Whether its formula is known to be convex, with the right slope."""
        return type(self).__module__ == __name__

    def allows(self, y: np.ndarray, outputs: int) -> NDArray[np.bool_]:
        """Which of the labels are in the loss's domain.

        Args:
            y: The labels.
            outputs: The scores for each row.

        Examples:
            >>> import numpy as np, optim
            >>> optim.losses.Poisson().allows(np.array([2, -1]), 1).tolist()
            [True, False]
        """
        return np.isfinite(y)

    def predict(self, scores: np.ndarray) -> np.ndarray:
        """The expected label, or the probabilities of the classes.

        Args:
            scores: One for each row, or under softmax a line of them.

        Examples:
            >>> import numpy as np, optim
            >>> optim.losses.Logistic().predict(np.zeros(1)).tolist()
            [[0.5, 0.5]]
        """
        return scores

    def score_for(self, mean: np.ndarray) -> np.ndarray:
        """The inverse of `predict`, which gives the intercept its start.

        Args:
            mean: The mean label, or each class's share of the rows.

        Examples:
            >>> import numpy as np, optim
            >>> optim.losses.Poisson().score_for(np.ones(1)).tolist()
            [0.0]
        """
        return mean

    def count_outputs(self, shape: tuple[int, ...], width: int) -> int:
        """The scores for each row that weights of this shape give, if they suit the loss.

        Args:
            shape: Of the weights.
            width: The number of features.

        Examples:
            >>> import optim
            >>> optim.losses.Softmax().count_outputs((3, 10), 10)
            3
        """
        if shape not in ((width,), (1, width)):
            raise ValueError(f"{self} needs weights of shape {(width,)}, not {shape}")
        return 1

    def objective(self, dataset: Dataset, weights: np.ndarray, penalty: Penalty) -> LinearObjective:
        """What `optimize_weights` minimises.

        Args:
            dataset: The rows and their labels.
            weights: Only their shape is used.
            penalty: Beside the mean loss.
        """
        outputs = self.count_outputs(weights.shape, dataset.width)
        return LinearObjective(dataset, self, outputs, penalty)


@dataclass(frozen=True)
class Logistic(Loss):
    """`log(1 + exp(-s * z))`, where s is +1 for the label 1, and -1 for the label 0 or -1.

    This is logistic regression (Cox, 1958).

    Examples:
        >>> import numpy as np, optim
        >>> data = optim.Dataset(np.ones((4, 1)), [1, 1, 1, 0])
        >>> w = optim.LBFGS().optimize_weights(np.zeros(1), optim.losses.Logistic(), data).x
        >>> np.exp(w).round(3)  # the odds
        array([3.])
    """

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
        rest = np.maximum(1 - mean, EPSILON)  # the share may have been rounded to 1
        return np.log(np.maximum(mean, _NO_SHARE) / rest)


@dataclass(frozen=True)
class Softmax(Loss):
    """`log(sum(exp(z))) - z[y]`, with a row of weights for each class 0, 1, ...

    This is multinomial logistic regression (McFadden, 1974).

    Examples:
        >>> import numpy as np, optim
        >>> data = optim.Dataset(np.ones((4, 1)), [0, 1, 2, 2])
        >>> w = optim.LBFGS().optimize_weights(np.zeros((3, 1)), optim.losses.Softmax(), data).x
        >>> optim.losses.Softmax().predict(w.T).round(3)
        array([[0.25, 0.25, 0.5 ]])
    """

    classifies = saturates = True
    allowed_labels = "whole numbers from 0, one for each row of the weights"

    def stage(self) -> int:
        return stages.address(stages.softmax_loss)

    def dual_stage(self) -> int:
        return stages.address(duals.softmax_dual)

    def count_outputs(self, shape: tuple[int, ...], width: int) -> int:
        if shape[1:] != (width,) or shape[0] < 2:
            raise ValueError(f"{self} needs weights of shape (classes, {width}), not {shape}")
        return shape[0]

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
    """`(z - y)² / 2`, for least squares.

    Examples:
        >>> import numpy as np, optim
        >>> data = optim.Dataset(np.ones((4, 1)), [1, 2, 3, 10])
        >>> w = optim.LBFGS().optimize_weights(np.zeros(1), optim.losses.Squared(), data).x
        >>> w.round(3)  # the mean
        array([4.])
    """

    formula = formulas.squared


@dataclass(frozen=True)
class Huber(Loss):
    """`r² / 2` for a residual r within `delta`, and `delta * (|r| - delta / 2)` beyond.

    An outlier then pulls no harder than a row at the distance `delta` (Huber, 1964).

    Args:
        delta: Where the loss turns linear, in the units of the labels.

    Examples:
        >>> import numpy as np, optim
        >>> data = optim.Dataset(np.ones((4, 1)), [1, 2, 3, 1000])
        >>> w = optim.LBFGS().optimize_weights(np.zeros(1), optim.losses.Huber(3), data).x
        >>> w.round(3)
        array([3.])
    """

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
    """`exp(z) - y + y * (log(y) - z)`: half the deviance of counts y with the mean `exp(z)`.

    This is Poisson regression with a log link (Nelder and Wedderburn, 1972).

    Examples:
        >>> import numpy as np, optim
        >>> data = optim.Dataset(np.ones((4, 1)), [0, 1, 2, 5])
        >>> w = optim.LBFGS().optimize_weights(np.zeros(1), optim.losses.Poisson(), data).x
        >>> np.exp(w).round(3)  # the mean count
        array([2.])
    """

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
    from scipy import special  # slow to import, and seldom needed

    if scores.ndim == 1:
        return special.log_expit(np.multiply.outer(scores, [-1.0, 1.0]))
    return special.log_softmax(scores, axis=1)


def regression_loss(name: str, delta: float) -> Loss:
    choices = [known for known, loss in LOSSES.items() if not loss.classifies]
    if name not in choices:
        raise ValueError(f"loss must be one of {choices}, not {name!r}")
    return Huber(delta) if name == "huber" else LOSSES[name]()
