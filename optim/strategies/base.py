"""The base class of every optimizer."""

from abc import ABC, abstractmethod
from typing import Any


class BaseOptimizer(ABC):
    """Define `step`, and the rest follows."""

    learning_rate: Any

    @abstractmethod
    def step(self, params: Any, grads: Any) -> None:
        """Update the arrays in the dict `params` in place, from those in `grads`."""

    @property
    def lr(self) -> Any:
        """Another name for `learning_rate`."""
        return self.learning_rate

    @lr.setter
    def lr(self, rate: Any) -> None:
        self.learning_rate = rate
