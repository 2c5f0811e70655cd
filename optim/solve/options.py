"""The options of a solver."""

from dataclasses import dataclass
from typing import Any

from optim.runtime.checks import count, number

NONE, L1, L2 = range(3)


@dataclass
class OptimizerOptions:
    """Every number defaults to 0, which means what the comment beside it says."""

    optimizer_name: str = "lbfgs"
    regularization_scheme: int = 0  # none; 1 is L1 and 2 is L2
    regularization_factor: float = 0.0  # 1
    learning_rate: float = 0.0  # 1
    characteristic_time: float = 0.0  # a constant rate
    max_iterations: int = 0  # no limit
    converging_delta_weight: float = 0.0  # no test on the size of the steps
    converging_steps: int = 0  # 1
    gd_batch_size: int = 0  # the full batch
    seed: int = 0  # of the order in which mini-batches take the rows

    def __setattr__(self, name: str, value: Any) -> None:
        kinds = OptimizerOptions.__annotations__
        if name not in kinds:
            raise AttributeError(f"OptimizerOptions has no {name!r}; it has {', '.join(kinds)}")
        if name == "regularization_scheme":
            value = count(name, value, NONE, L2)
        elif kinds[name] is not str:
            value = (count if kinds[name] is int else number)(name, value)
        object.__setattr__(self, name, value)

    def strengths(self) -> tuple[float, float]:
        """The factors of the L1 and L2 terms beside the sum of the losses."""
        factor, scheme = self.regularization_factor or 1.0, self.regularization_scheme
        return factor * (scheme == L1), factor * (scheme == L2)

    def annealing(self, iteration: int) -> float:
        """What the learning rate is multiplied by."""
        time = self.characteristic_time
        return 1 / (1 + iteration / time) if time else 1.0
