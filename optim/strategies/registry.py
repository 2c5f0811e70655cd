"""The one registry of optimizers, and the two factories over it."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar, cast

from optim.solve.options import OptimizerOptions

from .base import BaseOptimizer
from .schedules import Schedule

Class = TypeVar("Class", bound=type[BaseOptimizer])

OPTIMIZERS: dict[str, type[BaseOptimizer]] = {}
_SYNONYMS = {"gd": "sgd"}


def register(optimizer: Class) -> Class:
    """Make a class known to the factories by its name, in any letter case.

    Args:
        optimizer: A subclass of `BaseOptimizer` that takes `learning_rate`. It is returned.

    Examples:
        >>> import optim
        >>> @optim.register
        ... class Plain(optim.SGD):
        ...     pass
        >>> type(optim.build_optimizer("plain", 0.1)).__name__
        'Plain'
    """
    OPTIMIZERS[optimizer.__name__.lower()] = optimizer
    return optimizer


def _lookup(name: str) -> type[BaseOptimizer]:
    key = str(name).lower()
    try:
        return OPTIMIZERS[_SYNONYMS.get(key, key)]
    except KeyError:
        choices = ", ".join(sorted([*OPTIMIZERS, *_SYNONYMS]))
        raise ValueError(f"unknown optimizer_name {name!r}; choose from {choices}") from None


def build_optimizer(
    optimizer_name: str, learning_rate: float | Schedule, **settings: object
) -> BaseOptimizer:
    """The optimizer of this name.

    Args:
        optimizer_name: A registered class, in any letter case. "gd" is `SGD`.
        learning_rate: A number or a schedule.
        **settings: Further keywords for the class.

    Examples:
        >>> import optim
        >>> optim.build_optimizer("adam", 0.01, beta1=0.5).beta1
        0.5
    """
    build = cast(Callable[..., BaseOptimizer], _lookup(optimizer_name))
    return build(learning_rate=learning_rate, **settings)


def new_optimizer(options: OptimizerOptions, **settings: object) -> BaseOptimizer:
    """The solver that `options` describes, ready for `optimize_weights`.

    Args:
        options: The name, the rate, the penalty and when to stop. They are copied.
        **settings: Further keywords for the class.

    Examples:
        >>> import optim
        >>> optim.new_optimizer(optim.OptimizerOptions("lbfgs"), history=5).history
        5
    """
    settings = {**_lookup(options.optimizer_name).solver_settings, **settings}
    optimizer = build_optimizer(options.optimizer_name, options.learning_rate or 1.0, **settings)
    optimizer.options = dataclasses.replace(options)
    return optimizer
