"""The settings that every step rule has, and how they become a recipe for the engine."""

import dataclasses
import inspect
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, TypeVar

import numpy as np

from optim.step.groups import NormSettings, Recipe
from optim_kernels.penalties import SMOOTH_PENALTIES
from optim_kernels.step.formats import BLOCK_FORMATS
from optim_kernels.step.update import SHARED_SETTINGS, Options

from . import fields
from .fields import setting
from .schedules import Schedule

Self = TypeVar("Self", bound="RuleSettings")

ALIASES = {"lr": "learning_rate", "eps": "epsilon"}
_SMALLEST_EPSILON = 1e-30  # keeps 0 / 0 out of the weights, in float32 too
_SET_AT_EACH_STEP = {"lr": 0.0, "carry": 0.0, "scale": 0.0}
_KEYWORDS_TITLE = "Keyword Args:"


@dataclass(eq=False)
class RuleSettings:
    """The keywords of every rule. Each is also an attribute that may be set between steps.

    Keyword Args:
        l1: After the update, moves each weight towards zero by this times its own step size.
        l2: Adds `l2 * w` to the gradient.
        penalty: The name of a smooth penalty to take the place of the L2 term.
        weight_decay: `w *= 1 - lr * weight_decay`, apart from the gradient.
        grad_scale: Multiplies the gradients, as after loss scaling or accumulation.
        clip_norm: Scales all gradients so that their joint norm is at most this.
        clip_value: Limits each entry of a gradient to this size.
        skip_nonfinite: Skips a step that has a NaN or infinite gradient, and raises no error.
        ema_decay: Keeps a moving average of the weights, with this decay.
        zero_grad: Zeroes the gradients in the step.
        state_dtype: "bfloat16" halves the state of float32 parameters.
        lr_scale: Multiplies the rate. It is meant for groups.
        groups: Maps shell-style patterns to settings. A key takes the first that matches.
    """

    rule: ClassVar[Any]  # a `Rule`, which type checkers take for the class that `@rule` was given

    learning_rate: float | Schedule = setting(0.001, fields.rate)  # noqa: RUF009 (a field)
    _: KW_ONLY
    l1: float = 0.0
    l2: float = 0.0
    penalty: str = setting("ridge", fields.smooth_penalty)
    weight_decay: float = 0.0
    grad_scale: float = setting(1.0, fields.signed)
    clip_norm: float | None = setting(None, fields.optional(fields.bound))
    clip_value: float | None = setting(None, fields.optional(fields.bound))
    skip_nonfinite: bool = False
    ema_decay: float | None = setting(None, fields.optional(fields.fraction))
    zero_grad: bool = False
    state_dtype: str | None = setting(None, fields.storage_format)
    lr_scale: float = 1.0
    groups: Mapping[str, Mapping[str, object]] = field(
        default_factory=dict, metadata={"check": fields.patterns}
    )

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if cls.__doc__ and _KEYWORDS_TITLE not in cls.__doc__:
            cls.__doc__ = f"{inspect.cleandoc(cls.__doc__)}\n\n{keywords_section()}"

    def __setattr__(self, name: str, value: object) -> None:
        name = ALIASES.get(name, name)
        check = fields.checks_of(self).get(name)
        object.__setattr__(self, name, value if check is None else check(name, value))
        if check is not None and name != "learning_rate":
            self.mark_changed()

    def mark_changed(self) -> None:
        """Make the next step read the settings anew. It reads the rate in any case."""
        self._revision: dict[str, object]
        self.__dict__["_revision"] = {"token": object()}  # equal to no other

    def settings(self) -> dict[str, object]:
        """The arguments that would build this optimizer.

        Examples:
            >>> import optim
            >>> optim.Adam(beta1=0.5).settings()["beta1"]
            0.5
        """
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    # What a rule's class may override.

    def _slots(self) -> tuple[str, ...]:
        """The rule's slots that these settings need."""
        return self.rule.slots

    def _initial(self) -> dict[str, float]:
        """The slots that do not start at zero."""
        return {}

    def _numbers(self) -> dict[str, object]:
        """The values of the kernel's settings, by name."""
        values = dict(vars(self))
        if "epsilon" in values:
            values["epsilon"] = max(values["epsilon"], _SMALLEST_EPSILON)
        return values


def keywords_section(without: tuple[str, ...] = ()) -> str:
    """The part of a docstring that lists the shared keywords."""
    _, title, lines = inspect.cleandoc(RuleSettings.__doc__ or "").partition(_KEYWORDS_TITLE)
    kept = [line for line in lines.split("\n") if line.strip().partition(":")[0] not in without]
    return title + "\n".join(kept)


def variant(original: Self, changes: Mapping[str, object]) -> Self:
    """A copy with other settings. It shares all else, so it steps with the original's state."""
    twin = object.__new__(type(original))
    vars(twin).update(vars(original))
    for name, value in changes.items():
        setattr(twin, name, value)
    return twin


def copy_own_attributes(source: RuleSettings, target: RuleSettings) -> None:
    """Copy the attributes that are not settings."""
    attributes = vars(source)
    for name in attributes.keys() - fields.checks_of(source).keys():
        if name != "_revision":
            vars(target)[name] = attributes[name]


def recipe_of(settings: RuleSettings) -> Recipe:
    """These settings as the kernels take them."""
    rule, slots = settings.rule, settings._slots()
    values = {**settings._numbers(), **_SET_AT_EACH_STEP}
    if unknown := [name for name in rule.settings if name not in values]:
        raise TypeError(
            f"the rule of {type(settings).__name__} reads the setting {unknown[0]!r}, "
            "but the class has no such field"
        )
    options = Options(
        rule=rule,
        slots_in_use=tuple(slot in slots for slot in rule.slots),
        bfloat16_state=settings.state_dtype == "bfloat16",
        blocks=BLOCK_FORMATS.get(settings.state_dtype or "") if slots else None,
        scale=settings.grad_scale != 1 or settings.clip_norm is not None,
        clip_value=settings.clip_value is not None,
        l1=settings.l1 != 0,
        penalty=SMOOTH_PENALTIES[settings.penalty] if values["l2"] else None,
        weight_decay=settings.weight_decay != 0,
        average=settings.ema_decay is not None,
        zero_grad=settings.zero_grad,
    )
    numbers = np.array([values[name] or 0.0 for name in SHARED_SETTINGS + rule.settings], float)
    norm = NormSettings(settings.clip_norm, settings.skip_nonfinite)
    return Recipe(options, norm, numbers, settings._initial(), settings.grad_scale)
