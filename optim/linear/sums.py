"""Plain sums over the rows that one process holds: loss, gradient and curvature.

Every result adds up over parts of the rows, so Dask runs the same methods on its partitions.
"""

from typing import ClassVar, Protocol

import numpy as np

from optim.data.dataset import Dataset
from optim.runtime.arrays import real_array
from optim_kernels.core.memory import address_of
from optim_kernels.linear.sweeps import BACKWARD, FORWARD

from .curvature import Curvature, SoftmaxCurvature
from .sweeps import Sweeps


class RowLoss(Protocol):
    """What the sums need of a `Loss`."""

    allowed_labels: ClassVar[str]

    @property
    def parameter(self) -> float: ...
    def allows(self, y: np.ndarray, outputs: int) -> np.ndarray: ...
    def stage(self) -> int: ...
    def dual_stage(self) -> int: ...


class RowSums(Sweeps):
    def __init__(
        self, dataset: Dataset, loss: RowLoss, outputs: int, centres: np.ndarray | None = None
    ) -> None:
        super().__init__(dataset, outputs, centres)
        # A copy, since the kernels index by these labels.
        self._labels = real_array(dataset.y, "y").astype(np.float64)
        if self._labels.ndim != 1:
            raise ValueError(f"{loss} needs one label for each row")
        allowed = loss.allows(self._labels, outputs)
        if not allowed.all():
            found = f"row {allowed.argmin()} has {self._labels[allowed.argmin()]:g}"
            raise ValueError(f"the labels of {loss} must be {loss.allowed_labels}; {found}")
        self.job["labels"], self.job["parameter"] = address_of(self._labels), loss.parameter
        if len(dataset.sample_weight):
            self.job["weights"] = address_of(dataset.sample_weight)
        self.loss, self.stage = loss, loss.stage()

    def evaluate(
        self, x: np.ndarray, damping: float = 1.0, with_hessian: bool = False
    ) -> tuple[float, np.ndarray, Curvature]:
        """The loss, gradient and curvature. `with_hessian` lets a cluster save a round trip."""
        self.job["damping"] = damping
        kind = Curvature if self.outputs == 1 else SoftmaxCurvature
        curvature = kind(self, self.loss.dual_stage, len(x))
        loss, gradient = self.run(x, self.stage, FORWARD | BACKWARD, *curvature.arrays)
        return loss, gradient, curvature
