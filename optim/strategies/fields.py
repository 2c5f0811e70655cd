"""Declaring a setting with its check, as in `beta1: float = setting(0.9, fraction)`.

A check takes the setting's name and a value. It returns the value to store, or raises an error
that says what is allowed. A field without one keeps the check of the field that it overrides, or
else is a flag if its default is a bool, and otherwise a number from 0.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import TypeVar

from optim.runtime.checks import flag, number
from optim_kernels.penalties import SMOOTH_PENALTIES
from optim_kernels.step.formats import BLOCK_FORMATS

Check = Callable[[str, object], object]
Value = TypeVar("Value")


def setting(default: Value, check: Check) -> Value:
    """A dataclass field whose every value passes through `check`."""
    return dataclasses.field(default=default, metadata={"check": check})


def checks_of(instance: object) -> dict[str, Check]:
    """The check of each field of a dataclass."""
    cls: type = type(instance)
    return _checks(cls)


@functools.cache
def _checks(cls: type) -> dict[str, Check]:
    checks: dict[str, Check] = {}
    for base in filter(dataclasses.is_dataclass, reversed(cls.__mro__)):
        for field in dataclasses.fields(base):
            implied = flag if isinstance(field.default, bool) else number
            checks[field.name] = field.metadata.get("check", checks.get(field.name, implied))
    return checks


def fraction(name: str, value: object) -> float:
    """From 0 to below 1, as the decay of a moving average."""
    return number(name, value, below=1.0)


def up_to_one(name: str, value: object) -> float:
    return number(name, value, most=1.0)


def signed(name: str, value: object) -> float:
    return number(name, value, above=-math.inf)


def bound(name: str, value: object) -> float:
    """Above 0, and perhaps infinite."""
    return number(name, value, above=0.0, most=math.inf)


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def rate(name: str, value: object) -> object:
    """A number from 0, or a schedule."""
    return value if callable(value) else number(name, value)


def smooth_penalty(name: str, value: object) -> object:
    return _one_of(name, value, list(SMOOTH_PENALTIES))


def storage_format(name: str, value: object) -> object:
    return _one_of(name, value, [None, "bfloat16", *BLOCK_FORMATS])


def _one_of(name: str, value: object, choices: list[str | None]) -> object:
    if value not in choices:
        raise ValueError(f"{name} must be one of {choices}, not {value!r}")
    return value


def patterns(name: str, value: object) -> dict[str, dict[str, object]]:
    if not isinstance(value, Mapping) or not all(
        isinstance(pattern, str) and isinstance(settings, Mapping)
        for pattern, settings in value.items()
    ):
        raise TypeError(f"{name} must map patterns to settings, as in {{'*bias': {{'l2': 0}}}}")
    return {pattern: dict(settings) for pattern, settings in value.items()}
