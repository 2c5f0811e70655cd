"""The engine's side for NumPy: parameters in a nest, groups by pattern, and state by name."""

import fnmatch
import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from optim.runtime.checks import number
from optim.runtime.tree import Nest, Tree, label
from optim.step.engine import Engine, Key, Layout
from optim.step.groups import NormSettings, Recipe, Settings
from optim.step.operands import Framework
from optim.step.plan import Plan
from optim.step.state import State

from .fields import checks_of
from .schedules import Schedule
from .settings import ALIASES, RuleSettings, recipe_of, variant

Source = tuple[RuleSettings, Nest, Nest]  # the optimizer, the parameters and their gradients

_NOT_FOR_A_GROUP = (*NormSettings._fields, "groups")  # these act on the whole step
_CALLER_OF_STEP = 5  # frames above the warning


@dataclass(slots=True)
class _Rate:
    recipe_index: int
    own: float | Schedule | None  # in place of the optimizer's
    scale: float


def members(optimizer: RuleSettings) -> list[RuleSettings]:
    """The settings of each group, and last the optimizer's own, for the other keys."""
    fields = checks_of(optimizer)
    for pattern, changes in optimizer.groups.items():
        for name in changes:
            if name in _NOT_FOR_A_GROUP or ALIASES.get(name, name) not in fields:
                raise ValueError(f"group {pattern!r} cannot set {name!r}")
    return [*(variant(optimizer, changes) for changes in optimizer.groups.values()), optimizer]


def rate_at(rate: float | Schedule, steps: int) -> float:
    return number("the scheduled learning_rate", rate(steps)) if callable(rate) else rate


def _sets_rate(changes: Mapping[str, object]) -> bool:
    return any(ALIASES.get(name, name) == "learning_rate" for name in changes)


class NestEngine(Engine[Source]):
    def __init__(self) -> None:
        super().__init__()
        self.state: dict[Hashable, State] = {}
        self._tree = Tree({})
        self._patterns: list[str] = []
        self._rates: list[_Rate] = []

    def restore(self, state: dict[Hashable, State], steps: int, skipped_steps: int) -> None:
        """Replace all that steps have left. The caller holds the lock."""
        self.plan = None
        self.state, self.steps, self.skipped_steps = state, steps, skipped_steps

    def _settings(self, source: Source) -> Sequence[Settings]:
        optimizer, _, _ = source
        return [optimizer._revision, *optimizer.groups.values()]

    def _recipes(self, source: Source) -> list[Recipe]:
        optimizer, _, _ = source
        groups, changes = members(optimizer), [*optimizer.groups.values(), {}]
        recipes = list(map(recipe_of, groups))
        self._rates = [
            _Rate(i, group.learning_rate if _sets_rate(changes[i]) else None, group.lr_scale)
            for i, group in enumerate(groups)
        ]
        return recipes

    def _set_rates(self, source: Source) -> None:
        optimizer, _, _ = source
        for group in self._rates:
            rate = optimizer.learning_rate if group.own is None else group.own
            if type(rate) is not float:
                rate = rate_at(rate, self.steps)
            self.groups.recipes[group.recipe_index].lr = rate * group.scale

    def _operands(self, source: Source) -> list[object] | None:
        optimizer, params, grads = source
        if (self._patterns or optimizer.groups) and self._patterns != [*optimizer.groups]:
            return None
        return self._tree.operands(params, grads)

    def _layout(self, source: Source) -> Layout:
        optimizer, params, grads = source
        self._tree, self._patterns = Tree(params), list(optimizer.groups)
        operands = self._tree.operands(params, grads)
        assert operands is not None
        keys = [
            Key(name, self._group_of(name), self.state.get(name, {})) for name in self._tree.names
        ]
        used = {key.group for key in keys}
        for group, pattern in enumerate(self._patterns):
            if group not in used:
                warnings.warn(f"no key falls in the group {pattern!r}", stacklevel=_CALLER_OF_STEP)
        return Layout(keys, operands, Framework())

    def _group_of(self, name: Hashable) -> int:
        for group, pattern in enumerate(self._patterns):
            if fnmatch.fnmatchcase(label(name), pattern):
                return group
        return len(self._patterns)

    def _accept(self, source: Source, plan: Plan) -> None:
        _, params, _ = source
        places = list(self._tree.places(params)) if plan.scalars else []
        for i in plan.scalars:
            places[i].require_assignable()

    def _keep_state(self, source: Source, plan: Plan) -> None:
        self.state.update((entry.name, entry.state) for entry in plan.entries.values())

    def _finish(self, source: Source, plan: Plan, operands: list[object]) -> None:
        if plan.scalars:
            _, params, _ = source
            places = list(self._tree.places(params))
            for i in plan.scalars:
                places[i].container[places[i].key] = operands[i]
