"""What a linear fit is asked to do."""

from dataclasses import dataclass, field

from optim.io.archive import FilePath
from optim.solve.loop import Limits
from optim.solve.options import OptimizerOptions

AUTO = "auto"


@dataclass
class Settings:
    """The objective is the weighted sum of the losses, plus `l1 * |w|_1 + l2 * |w|² / 2`."""

    l1: float = 0.0
    l2: float = 1.0
    intercept: bool = True
    gap: float = 1e-6  # to the minimum, as a share of the objective
    options: OptimizerOptions = field(default_factory=lambda: OptimizerOptions(AUTO))
    max_iterations: int | None = None  # in place of the options', which cannot be 0
    checkpoint: FilePath | None = None
    progress: bool = False

    @property
    def limits(self) -> Limits:
        limits, most = Limits.of(self.options), self.max_iterations
        return limits if most is None else limits._replace(iterations=most)
