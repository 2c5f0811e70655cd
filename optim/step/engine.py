"""The order of a step, for any framework: follow the settings, bind or plan, run, keep."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

from .groups import Groups, Recipe, Settings
from .operands import Framework
from .plan import Plan
from .state import State

Source = TypeVar("Source")  # what a framework's step is given: the optimizer and its arrays

_NAMES_IN_AN_ERROR = 5


class Key(NamedTuple):
    """One parameter."""

    name: Hashable
    group: int
    state: State


class Layout(NamedTuple):
    """All that a plan is made from."""

    keys: list[Key]
    operands: list[object]  # the parameters, followed by their gradients in the same order
    framework: Framework


class Engine(ABC, Generic[Source]):
    """Steps one optimizer. A subclass says where its settings, arrays and state are.

    It holds no reference to the optimizer, so the state is freed as soon as that is dropped.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.steps = self.skipped_steps = 0
        self.plan: Plan | None = None
        self.groups = Groups()
        self._has_new_state = False

    @abstractmethod
    def _settings(self, source: Source) -> Sequence[Settings]:
        """Dicts that compare equal from step to step unless a recipe may have changed."""

    @abstractmethod
    def _recipes(self, source: Source) -> list[Recipe]:
        """Check each group's settings, and translate them."""

    @abstractmethod
    def _set_rates(self, source: Source) -> None:
        """Give each of `groups.recipes` its rate for this step."""

    @abstractmethod
    def _operands(self, source: Source) -> list[object] | None:
        """The operands, or None unless the keys are those of the last layout."""

    @abstractmethod
    def _layout(self, source: Source) -> Layout:
        """Look at the keys anew."""

    def _accept(self, source: Source, plan: Plan) -> None:
        """Raise if this plan cannot be carried out."""

    @abstractmethod
    def _keep_state(self, source: Source, plan: Plan) -> None:
        """Store the state of the plan's entries, in place of what the layout had."""

    def _finish(self, source: Source, plan: Plan, operands: list[object]) -> None:
        """Do what is left to the framework once the plan has run, even if it skipped the step."""

    @property
    def grad_norm(self) -> float | None:
        return None if self.plan is None else self.plan.grad_norm

    def step(self, source: Source) -> None:
        with self.lock:
            plan, operands = self._bind(source)
            bad = plan.step(operands)
            if bad is None:
                self.skipped_steps += 1
            else:
                self.steps += 1
                if self._has_new_state:  # which is kept only once a step has used it
                    self._keep_state(source, plan)
                    self._has_new_state = False
            self._finish(source, plan, operands)
        if bad:
            raise _bad_gradient_error(bad)

    def prepare(self, source: Source) -> Plan:
        """A bound plan whose state is kept, for compiled code that will run its batches."""
        with self.lock:
            plan, _ = self._bind(source)
            self._keep_state(source, plan)
            self._has_new_state = False
        return plan

    def _bind(self, source: Source) -> tuple[Plan, list[object]]:
        settings = self._settings(source)
        if not self.groups.are_current(settings):
            plan, self.plan = self.plan, None  # no plan outlives an update that fails halfway
            if self.groups.update(settings, lambda: self._recipes(source)):
                self.plan = plan
        self._set_rates(source)
        if self.plan is not None:
            operands = self._operands(source)
            if operands is not None and self.plan.bind(operands):
                return self.plan, operands
        self.plan = None
        keys, operands, framework = self._layout(source)
        names, states = [key.name for key in keys], [key.state for key in keys]
        recipes = [self.groups.recipes[key.group] for key in keys]
        plan = Plan(names, operands, states, recipes, self.groups.recipes[0].norm, framework)
        self._accept(source, plan)
        self._has_new_state = True
        self.plan = plan
        return plan, operands


def _bad_gradient_error(names: Sequence[Hashable]) -> FloatingPointError:
    listed = ", ".join(map(repr, names[:_NAMES_IN_AN_ERROR]))
    if len(names) > _NAMES_IN_AN_ERROR:
        listed += f" and {len(names) - _NAMES_IN_AN_ERROR} more"
    return FloatingPointError(
        f"the gradient of {listed} has entries that are NaN, infinite or too large for the "
        "parameter's dtype; they counted as zero in this step. "
        "Pass skip_nonfinite=True to skip such steps instead"
    )
