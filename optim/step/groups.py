"""Groups of keys that share their settings, and following those settings as they are edited."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from optim_kernels.step.update import Options

Settings = Mapping[str, object]


class NormSettings(NamedTuple):
    """What is done with the norm of all gradients. It must be the same in every group."""

    clip_norm: float | None
    skip_nonfinite: bool


@dataclass(eq=False)
class Recipe:
    """How a group is stepped. A plan depends on `options` and `norm`; the rest may change."""

    options: Options
    norm: NormSettings
    settings: np.ndarray  # laid out as `update.settings_layout` says
    initial: Mapping[str, float]  # the slots that do not start at zero
    grad_scale: float
    lr: float = 0.0

    def take_numbers(self, other: "Recipe") -> None:
        """Adopt the numbers of a recipe of the same form, in place: plans point at ours."""
        self.settings[:] = other.settings
        self.initial, self.grad_scale = other.initial, other.grad_scale


class Groups:
    """A recipe for each group, made anew only when some group's settings have changed."""

    def __init__(self) -> None:
        self.recipes: list[Recipe] = []
        self._seen: list[Settings] | None = None

    def are_current(self, settings: Sequence[Settings]) -> bool:
        try:
            return settings == self._seen
        except (RuntimeError, ValueError):  # someone keeps arrays in a group
            return False

    def update(self, settings: Sequence[Settings], translate: Callable[[], list[Recipe]]) -> bool:
        """Take in new settings. Returns whether a plan for the old ones still holds."""
        seen: list[Settings] = [dict(group) for group in settings]
        self._seen = None  # after a refusal, even the old settings must be translated again
        fresh = translate()
        if len({recipe.norm for recipe in fresh}) > 1:
            raise ValueError("clip_norm and skip_nonfinite must be the same in every group")
        holds = _forms(fresh) == _forms(self.recipes)
        if holds:
            for old, new in zip(self.recipes, fresh, strict=True):
                old.take_numbers(new)
        else:
            self.recipes = fresh
        self._seen = seen
        return holds


def _forms(recipes: list[Recipe]) -> list[tuple[Options, NormSettings]]:
    return [(recipe.options, recipe.norm) for recipe in recipes]
