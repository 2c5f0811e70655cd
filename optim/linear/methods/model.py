"""What Newton's method asks of a quadratic model, and what it tells the model in return."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

from ..certificate import Step
from ..problem import Point

# Shares of the slope that a step leaves: the model was right along the step, or it was not.
_RIGHT, _WRONG = 0.1, 0.5
_MORE_EFFORT, _MOST_EFFORT = 4.0, 1e3  # the growth after a solve that ended too early, and its cap


class LastStep(NamedTuple):
    """What a model may learn from."""

    length: float = 1.0  # that the search took
    slope_left: float = math.nan  # as a share of the first
    decrease: float = math.inf  # that the model promised, as a share of the objective
    effort: float = 1.0  # how much further than usual an iterative solve should go

    @property
    def was_off(self) -> bool:
        """Whether the model has missed the minimum along its own step."""
        return self.length != 1 or self.effort > 1 or abs(self.slope_left) > _WRONG

    def followed_by(self, length: float, slope_left: float, decrease: float) -> "LastStep":
        effort = self.effort
        if length < 1:
            effort = 1.0
        elif abs(slope_left) < _RIGHT and self.decrease / 2 < decrease < math.inf:
            # A model that is right converges fast, unless its solves are ended too early.
            effort = min(_MORE_EFFORT * effort, _MOST_EFFORT)
        return LastStep(length, slope_left, decrease, effort)


class Model(ABC):
    """A way to minimise the quadratic model of the objective, with its L1 term."""

    forms_hessian = False  # at every point
    holds_back = False  # whether its last step was short on purpose

    @abstractmethod
    def minimise(self, point: Point, goal: float, last: LastStep) -> Step:
        """If the decrease is within `goal`, the step must be exact enough to prove that gap."""
