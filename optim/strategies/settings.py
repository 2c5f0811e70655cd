"""What each setting of a step rule may be. A name means the same in every rule."""

from collections.abc import Mapping
from typing import Any

from optim.runtime.checks import flag, number
from optim_kernels.penalties import SMOOTH_PENALTIES

_FRACTIONS = ("beta1", "beta2", "alpha", "rho", "ema_decay")
_FLAGS = (
    *("nesterov", "rate_in_velocity", "epsilon_after_correction", "amsgrad", "centered"),
    *("penalty_per_step", "skip_nonfinite", "zero_grad"),
)
_OPTIONAL = ("clip_norm", "clip_value", "ema_decay")
# These act on the whole step, so a group cannot have its own.
GLOBAL = ("clip_norm", "skip_nonfinite", "groups")


def checked(name: str, value: Any) -> Any:
    """`value` as the setting is stored, or an error that says what is allowed."""
    if (name in _OPTIONAL and value is None) or (name == "learning_rate" and callable(value)):
        return value
    if name in _FLAGS:
        return flag(name, value)
    if name in _FRACTIONS:
        return number(name, value, below=1.0)
    if name in ("momentum", "dampening"):
        return number(name, value, most=1.0)
    if name in ("clip_norm", "clip_value"):
        return number(name, value, above=0.0, most=float("inf"))
    if name == "grad_scale":
        return number(name, value, above=float("-inf"))
    if name == "state_dtype":
        if value not in (None, "bfloat16"):
            raise ValueError(f"state_dtype must be None or 'bfloat16', not {value!r}")
        return value
    if name == "penalty":
        if value not in SMOOTH_PENALTIES:
            raise ValueError(f"penalty must be one of {list(SMOOTH_PENALTIES)}, not {value!r}")
        return value
    if name == "groups":
        if not isinstance(value, Mapping) or not all(
            isinstance(pattern, str) and isinstance(settings, Mapping)
            for pattern, settings in value.items()
        ):
            raise TypeError("groups must map patterns to settings, as in {'*bias': {'l2': 0}}")
        return {pattern: dict(settings) for pattern, settings in value.items()}
    return number(name, value)
