"""What a solver reports."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

# A point in the form that the user gave it: an array, or a dict of them.
Point: TypeAlias = Any

Status = Literal[
    "optimal", "small_steps", "limit", "stalled", "diverged", "no_minimum", "nonfinite",
    "bad_gradient", "stopped",
]  # fmt: skip


class History(NamedTuple):
    """One entry for each iteration. NaN stands for a figure that was not computed."""

    loss: np.ndarray
    gradient_norm: np.ndarray
    step_norm: np.ndarray
    weight_norm: np.ndarray


@dataclass
class Result:
    """Where a solver ended, and why. NaN stands for a figure that was not computed.

    Attributes:
        x: The last good point, in the form of the starting point.
        fun: The objective there, with its penalty. NaN if the function gives only gradients.
        success: Whether an optimality test passed.
        status: `"optimal"` or `"small_steps"` on success. Otherwise `"limit"`, `"stopped"`,
            `"stalled"`, `"diverged"`, `"no_minimum"`, `"nonfinite"` or `"bad_gradient"`.
        message: Which test passed, or what to try next.
        nit: The number of iterations.
        nfev: The number of evaluations of the objective.
        gradient_norm: The largest slope along which descent is still possible.
        history: The arrays `loss`, `gradient_norm`, `step_norm` and `weight_norm`, with an entry
            for each iteration.
        gap: Of a linear fit by the solver `"auto"`, the relative duality gap: an upper bound on
            `(fun - minimum) / fun`.

    Examples:
        >>> import optim
        >>> result = optim.minimize(lambda x: (x @ x, 2 * x), [3.0, 4.0])
        >>> result.success, result.status
        (True, 'optimal')
        >>> len(result.history.loss) == result.nit
        True
    """

    x: Point
    fun: float
    success: bool
    status: Status
    message: str
    nit: int
    nfev: int
    gradient_norm: float
    history: History = field(repr=False)
    gap: float = math.nan


class Progress(NamedTuple):
    """What a callback receives after each iteration."""

    x: Point
    fun: float
    gradient_norm: float
    nit: int


class Stop(Exception):
    """Ends the outer loop."""

    def __init__(self, status: Status, message: str, success: bool = False) -> None:
        super().__init__(message)
        self.status, self.success = status, success
