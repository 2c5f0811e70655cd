"""The options of a solver."""

from dataclasses import dataclass

from optim.runtime.checks import count, number

NONE, L1, L2 = range(3)


@dataclass
class OptimizerOptions:
    """The options of `new_optimizer`. Each is checked when it is set.

    The optimizer's `optimize_weights` then minimises `(sum of losses + factor * R(w)) / N` over `N`
    rows, where `R` is the L1 norm or half the squared L2 norm. Every number defaults to 0.

    Args:
        optimizer_name: `"lbfgs"`, `"gd"`, or the name of any step rule.
        regularization_scheme: 0 for no penalty, 1 for L1 and 2 for L2.
        regularization_factor: The factor above, which is scikit-learn's `1 / C`. 0 means 1.
        learning_rate: The rate, or for L-BFGS the step that the search tries first. 0 means 1.
        characteristic_time: In pass `t`, from 0, the rate is divided by
            `1 + t / characteristic_time`. 0 keeps it constant.
        max_iterations: The most passes over the data. 0 is no limit.
        converging_delta_weight: Stop once `norm(dw) / norm(w)` is below this. 0 is no such test.
        converging_steps: In how many iterations in a row it must be. 0 means 1.
        gd_batch_size: Rows to a step. 0 means all, which L-BFGS always takes.
        seed: Of the order in which mini-batches take the rows.

    Examples:
        >>> import numpy as np, optim
        >>> options = optim.OptimizerOptions("lbfgs", regularization_scheme=2)
        >>> weights, data = np.zeros(1), optim.Dataset([[1.0]], [3.0])
        >>> opt = optim.new_optimizer(options)
        >>> opt.optimize_weights(weights, optim.losses.Squared(), data).success
        True
        >>> weights.round(6).tolist()
        [1.5]
    """

    optimizer_name: str = "lbfgs"
    regularization_scheme: int = NONE
    regularization_factor: float = 0.0
    learning_rate: float = 0.0
    characteristic_time: float = 0.0
    max_iterations: int = 0
    converging_delta_weight: float = 0.0
    converging_steps: int = 0
    gd_batch_size: int = 0
    seed: int = 0

    def __setattr__(self, name: str, value: object) -> None:
        kinds = OptimizerOptions.__annotations__
        if name not in kinds:
            raise AttributeError(f"OptimizerOptions has no {name!r}; it has {', '.join(kinds)}")
        if name == "regularization_scheme":
            value = count(name, value, NONE, L2)
        elif kinds[name] is int:
            value = count(name, value)
        elif kinds[name] is float:
            value = number(name, value)
        object.__setattr__(self, name, value)

    def strengths(self) -> tuple[float, float]:
        """The factors of the L1 and L2 terms beside the sum of the losses."""
        factor, scheme = self.regularization_factor or 1.0, self.regularization_scheme
        return factor if scheme == L1 else 0.0, factor if scheme == L2 else 0.0

    def annealing(self, iteration: int) -> float:
        """What the learning rate is multiplied by.

        Args:
            iteration: The number of the pass, from 0.
        """
        time = self.characteristic_time
        return 1 / (1 + iteration / time) if time else 1.0
