"""Checks on plain arguments. An error names the argument and what is allowed."""

import math
import numbers

import numpy as np

_SURELY_FITS = 1e8  # bytes, for which asking the system would cost more than it is worth


def number(
    name: str,
    value: object,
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


def count(name: str, value: object, least: int = 0, most: float = math.inf) -> int:
    """A whole number from `least` to `most`."""
    if isinstance(value, (int, numbers.Integral)) or (
        isinstance(value, float) and value.is_integer()
    ):
        whole = int(value)
        if least <= whole <= most:
            return whole
    limit = f"from {least} to {most}" if most < math.inf else f"of at least {least}"
    raise ValueError(f"{name} must be a whole number {limit}, not {value!r}")


def flag(name: str, value: object) -> bool:
    if value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def fits_in_memory(size: float, what: str) -> None:
    """Refuse a job before it allocates `size` bytes that the machine does not have."""
    if size > _SURELY_FITS:
        import psutil

        if size > (free := psutil.virtual_memory().available):
            raise MemoryError(
                f"{what} needs {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free"
            )
