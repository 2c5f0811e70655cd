"""What a solver minimises: a smooth function that it can evaluate, a penalty, and bounds."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from optim.data.dataset import Dataset
from optim.runtime.arrays import NOTHING
from optim_kernels.penalties import SMOOTH_PENALTIES, penalty_adder


class Penalty(NamedTuple):
    """`l1 * |w| + l2 * smooth(w)`, summed over all but the last `free` variables."""

    l1: float = 0.0
    l2: float = 0.0
    free: int = 0
    smooth: str = "ridge"


class Objective(ABC):
    """A function of one flat float64 vector."""

    def __init__(
        self, size: int, penalty: Penalty, lower: np.ndarray = NOTHING, upper: np.ndarray = NOTHING
    ) -> None:
        self.size, self.penalty, self.penalised = size, penalty, size - penalty.free
        self.lower, self.upper = lower, upper  # empty if there are no bounds
        # For the kernels, which take a plain tuple faster than a named one.
        self.constraints = (float(penalty.l1), self.penalised, lower, upper)
        self.is_constrained = penalty.l1 > 0 or len(lower) > 0
        self.evaluations = 0

    @abstractmethod
    def evaluate(self, x: np.ndarray) -> tuple[float | None, np.ndarray]:
        """The value, if it is known, and the gradient, of all but the L1 term.

        `x` is only lent, and so is the gradient: it may be overwritten by the next call.
        """

    def add_smooth_penalty(
        self, x: np.ndarray, gradient: np.ndarray, curvature: np.ndarray = NOTHING
    ) -> float:
        if not self.penalty.l2:
            return 0.0
        add, end = penalty_adder(SMOOTH_PENALTIES[self.penalty.smooth]), self.penalised
        return add(x[:end], self.penalty.l2, gradient, curvature[:end])


class Batches(NamedTuple):
    """What optim_kernels.solve.epochs needs to walk an objective's rows."""

    data: object  # the first argument of both functions
    add_rows: Callable[..., tuple[float, int]]
    compiled_epoch: Callable[..., tuple[float, int, bool]] | None


class DataObjective(Objective):
    """The weighted mean of the rows' losses, plus the penalty, which is applied once."""

    def __init__(self, dataset: Dataset, size: int, penalty: Penalty) -> None:
        super().__init__(size, penalty)
        self.dataset = dataset

    @abstractmethod
    def sums(self, x: np.ndarray) -> tuple[float | None, np.ndarray]:
        """The plain sums of the rows' losses and gradients."""

    @abstractmethod
    def batches(self, x: np.ndarray) -> Batches:
        """For mini-batches at weights that change in place."""

    def lazy_sgd(self, x: np.ndarray, order: np.ndarray, size: int, lr: float) -> float | None:
        """Run plain SGD at the cost of the rows' non-zeros, and give the sum of their losses.

        None, with nothing done, if this objective cannot.
        """
        return None

    def mean_loss(self, x: np.ndarray) -> tuple[float | None, np.ndarray]:
        self.evaluations += 1
        loss, gradient = self.sums(x)
        gradient /= self.dataset.total_weight
        return None if loss is None else loss / self.dataset.total_weight, gradient

    def evaluate(self, x: np.ndarray) -> tuple[float | None, np.ndarray]:
        loss, gradient = self.mean_loss(x)
        penalty = self.add_smooth_penalty(x, gradient)
        return None if loss is None else loss + penalty, gradient
