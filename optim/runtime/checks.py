"""Checks on plain arguments. An error names the argument and what is allowed."""

import math
import numbers
from typing import Any

import numpy as np


def number(
    name: str,
    value: Any,
    *,
    above: float | None = None,
    below: float = math.inf,
    most: float | None = None,
) -> float:
    """A float that is at least 0 and finite, unless the keywords set other bounds."""
    if type(value) is not float:
        if isinstance(value, np.ndarray) and value.ndim == 0:
            value = value[()]
        if not isinstance(value, numbers.Real):
            raise TypeError(f"{name} must be a number, not {value!r}")
        value = float(value)
    if (value >= 0 if above is None else value > above) and (
        value < below if most is None else value <= most
    ):
        return value
    interval = "[0" if above is None else f"({above:g}"
    interval += f", {below:g})" if most is None else f", {most:g}]"
    raise ValueError(f"{name} must be in {interval}, not {value!r}")


def count(name: str, value: Any, least: int = 0, most: float = math.inf) -> int:
    whole = isinstance(value, (int, numbers.Integral))
    whole = whole or (isinstance(value, float) and value.is_integer())
    if not whole or not least <= value <= most:
        limit = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
        raise ValueError(f"{name} must be a whole number {limit}, not {value!r}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def fits_in_memory(size: float, what: str) -> None:
    """Refuse a job before it allocates `size` bytes that the machine does not have."""
    if size > 1e8:
        import psutil

        if size > (free := psutil.virtual_memory().available):
            raise MemoryError(
                f"{what} needs {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free"
            )
