"""The one registry of optimizers, and the two factories over it."""

import dataclasses
from typing import Any, TypeVar

from optim.solve.options import OptimizerOptions

from .base import BaseOptimizer

Class = TypeVar("Class", bound=type[BaseOptimizer])

OPTIMIZERS: dict[str, Any] = {}
_SYNONYMS = {"gd": "sgd"}


def register(optimizer: Class) -> Class:
    """Make a class known to the factories by its name, in any letter case."""
    OPTIMIZERS[optimizer.__name__.lower()] = optimizer
    return optimizer


def _lookup(name: str) -> Any:
    key = str(name).lower()
    try:
        return OPTIMIZERS[_SYNONYMS.get(key, key)]
    except KeyError:
        choices = ", ".join(sorted([*OPTIMIZERS, *_SYNONYMS]))
        raise ValueError(f"unknown optimizer_name {name!r}; choose from {choices}") from None


def build_optimizer(optimizer_name: str, learning_rate: Any, **settings: Any) -> Any:
    """The optimizer of this name. Further keywords go to its class."""
    return _lookup(optimizer_name)(learning_rate=learning_rate, **settings)


def new_optimizer(options: OptimizerOptions, **settings: Any) -> Any:
    """The solver that `options` describes. Further keywords go to its class."""
    settings = {**_lookup(options.optimizer_name).solver_settings, **settings}
    optimizer = build_optimizer(options.optimizer_name, options.learning_rate or 1.0, **settings)
    optimizer.options = dataclasses.replace(options)
    return optimizer
