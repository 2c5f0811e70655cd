"""What a solver reports."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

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
    """`success` means that an optimality test passed; `message` says which, or what to try."""

    x: Any
    fun: float  # NaN if the derivative function returns no loss
    success: bool
    status: Status
    message: str
    nit: int
    nfev: int
    gradient_norm: float  # the largest slope along which descent is still possible
    history: History = field(repr=False)
    gap: float = math.nan  # of a linear fit: a bound on (fun - minimum) / fun


class Progress(NamedTuple):
    """What a callback receives after each iteration."""

    x: Any
    fun: float
    gradient_norm: float
    nit: int


class Stop(Exception):
    """Ends the outer loop."""

    def __init__(self, status: Status, message: str, success: bool = False) -> None:
        super().__init__(message)
        self.status, self.success = status, success
