"""What all the built-in step rules share: their options, their state, and the step itself."""

import copy
import dataclasses
import fnmatch
import threading
import warnings
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar

import numpy as np

from optim.runtime.checks import number
from optim.runtime.tree import Tree, label
from optim.solve.first_order import Stepper
from optim.solve.objective import DataObjective, Penalty
from optim.step.entry import Recipe, State
from optim.step.plan import Plan, bad_gradient_error
from optim_kernels import rules
from optim_kernels.penalties import SMOOTH_PENALTIES
from optim_kernels.step.storage import widened
from optim_kernels.step.update import SHARED_SETTINGS, Options

from . import snapshots
from .base import BaseOptimizer
from .schedules import Schedule
from .settings import GLOBAL, checked

_ALIASES = {"lr": "learning_rate", "eps": "epsilon"}
_UNPENALISED = {"l1": 0.0, "l2": 0.0, "weight_decay": 0.0}
_SMALLEST_EPSILON = 1e-30  # keeps 0 / 0 out of the weights, in float32 too


@dataclass(eq=False)
class FusedOptimizer(BaseOptimizer):
    """A rule that runs, with all these options, in one pass over memory. See docs/steps.md."""

    rule: ClassVar[Any]  # one of optim_kernels.rules
    reads_weights: ClassVar[bool] = False

    learning_rate: float | Schedule = field(default=0.001)
    _: KW_ONLY
    l1: float = 0.0
    l2: float = 0.0
    penalty: str = "ridge"
    weight_decay: float = 0.0
    grad_scale: float = 1.0
    clip_norm: float | None = None
    clip_value: float | None = None
    skip_nonfinite: bool = False
    ema_decay: float | None = None
    zero_grad: bool = False
    state_dtype: str | None = None
    lr_scale: float = 1.0
    groups: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.clear()
        self._members()

    def __setattr__(self, name: str, value: Any) -> None:
        name = _ALIASES.get(name, name)
        if name in self.__dataclass_fields__:
            value = checked(name, value)
            self.__dict__["_stale"] = self.__dict__.get("_stale") or name != "learning_rate"
        object.__setattr__(self, name, value)

    @property
    def eps(self) -> float:
        return self.epsilon  # type: ignore[attr-defined]

    def clear(self) -> None:
        """Forget all state and counts."""
        self.steps = self.skipped_steps = 0
        self._state: dict[Any, State] = {}
        self._forget_plan()

    def _forget_plan(self) -> None:
        self._lock = threading.Lock()
        self._planned: tuple[Tree, Plan] | None = None
        self._recipes: list[tuple[Recipe, Any, float]] = []
        self._stale = True

    def __getstate__(self) -> dict[str, Any]:
        transient = ("_lock", "_planned", "_recipes")
        return {name: value for name, value in self.__dict__.items() if name not in transient}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._forget_plan()

    # What a rule's class may override.

    def _slots(self) -> tuple[str, ...]:
        """The rule's slots that these settings need."""
        return self.rule.slots

    def _initial(self) -> dict[str, float]:
        return {}

    def _numbers(self) -> dict[str, Any]:
        """The values of the kernel's settings, by name."""
        epsilon = max(getattr(self, "epsilon", 0.0), _SMALLEST_EPSILON)
        return {**self.__dict__, "epsilon": epsilon}

    def recipe(self) -> Recipe:
        """These settings as the kernels take them."""
        values, slots = self._numbers(), self._slots()
        options = Options(
            rule=self.rule,
            slots_in_use=tuple(slot in slots for slot in self.rule.slots),
            bfloat16_state=self.state_dtype == "bfloat16",
            scale=self.grad_scale != 1 or self.clip_norm is not None,
            clip_value=self.clip_value is not None,
            l1=self.l1 != 0,
            penalty=SMOOTH_PENALTIES[self.penalty] if values["l2"] else None,
            weight_decay=self.weight_decay != 0,
            average=self.ema_decay is not None,
            zero_grad=self.zero_grad,
        )
        settings = [values.get(name) or 0.0 for name in SHARED_SETTINGS + self.rule.settings]
        return Recipe(
            options, np.array(settings, np.float64), self._initial(), 0.0, self.grad_scale
        )

    def _members(self) -> list["FusedOptimizer"]:
        """An optimizer with each group's settings, and then this one for the other keys."""
        members = []
        for pattern, settings in self.groups.items():
            members.append(copy.copy(self))
            for name, value in settings.items():
                if name in GLOBAL or _ALIASES.get(name, name) not in self.__dataclass_fields__:
                    raise ValueError(f"group {pattern!r} cannot set {name!r}")
                setattr(members[-1], name, value)
        return [*members, self]

    def _refresh(self) -> None:
        """Take in changed settings. The plan stays if only numbers have changed."""
        fresh = [
            (member.recipe(), _own_rate(settings), member.lr_scale)
            for member, settings in zip(self._members(), [*self.groups.values(), {}], strict=True)
        ]
        form: list[Any] = [list(self.groups), self.clip_norm, self.skip_nonfinite]
        form += [recipe.options for recipe, _, _ in fresh]
        if self._recipes and form == self._form:
            fresh = [
                (old.take_numbers(new), rate, scale)
                for (old, _, _), (new, rate, scale) in zip(self._recipes, fresh, strict=True)
            ]
        else:
            self._planned = None
        self._recipes, self._stale = fresh, False
        self._form: list[Any] = form

    def _plan(self, params: Any, grads: Any) -> tuple[list[Any], Tree, Plan]:
        self._planned = None
        tree = Tree(params)
        operands = tree.operands(params, grads)
        assert operands is not None
        patterns = [*self.groups, "*"]
        chosen = [
            next(i for i, glob in enumerate(patterns) if fnmatch.fnmatchcase(label(name), glob))
            for name in tree.names
        ]
        for unused in set(range(len(self.groups))) - set(chosen):
            warnings.warn(f"no key falls in the group {patterns[unused]!r}", stacklevel=3)
        recipes = [self._recipes[group][0] for group in chosen]
        states = [self._state.get(name, {}) for name in tree.names]
        plan = Plan(tree.names, operands, states, recipes, self.clip_norm, self.skip_nonfinite)
        places = list(tree.places(params)) if plan.scalars else []
        for name, container, _ in (places[i] for i in plan.scalars):
            if not hasattr(container, "__setitem__"):
                raise TypeError(f"parameter {name!r} is a float in a container that cannot change")
        self._planned, self._unsaved = (tree, plan), True
        return operands, tree, plan

    def _keep_state(self, plan: Plan) -> None:
        self._state.update((entry.name, entry.state) for entry in plan.entries.values())
        self._unsaved = False

    def step(self, params: Any, grads: Any) -> None:
        """Update `params` in place. Both are dicts of arrays, or nests of dicts and lists."""
        with self._lock:
            if self._stale:
                self._refresh()
            for recipe, own_rate, lr_scale in self._recipes:
                rate = self.learning_rate if own_rate is None else own_rate
                if type(rate) is not float:
                    rate = self._scheduled(rate)
                recipe.lr = rate * lr_scale
            operands = None
            if self._planned is not None:
                tree, plan = self._planned
                operands = tree.operands(params, grads)
            if operands is None or not plan.bind(operands):
                operands, tree, plan = self._plan(params, grads)
            bad = plan.step(operands)
            if bad is None:
                self.skipped_steps += 1
                return
            self.__dict__["steps"] += 1
            if self._unsaved:  # new state is kept only once a step has used it
                self._keep_state(plan)
            if plan.scalars:
                places = list(tree.places(params))
                for i in plan.scalars:
                    places[i][1][places[i][2]] = operands[i]
        if bad:
            raise bad_gradient_error(bad)

    def _scheduled(self, schedule: Any) -> float:
        return number("the scheduled learning_rate", schedule(self.steps))

    @property
    def current_lr(self) -> float:
        """The rate of the next step."""
        rate = self.learning_rate
        return self._scheduled(rate) if callable(rate) else rate

    @property
    def grad_norm(self) -> float | None:
        """The last step's global norm before clipping, if `clip_norm` or `skip_nonfinite` is on."""
        return None if self._planned is None else self._planned[1].grad_norm

    def averaged_params(self, params: Any) -> Any:
        """A copy of `params` with the moving average in place of each array that has one."""
        if all(member.ema_decay is None for member in self._members()):
            raise ValueError("no moving average is kept; pass ema_decay")
        return snapshots.with_leaves(params, lambda name: self._state.get(name, {}).get("average"))

    def _increment(self, x: np.ndarray, g: np.ndarray) -> np.ndarray:
        # From zero the increment is exact. Only a rule that solves for the weights needs them.
        start = x if self.reads_weights else np.zeros_like(x)
        params = {"x": start.copy()}
        with self._overriding(learning_rate=1.0, **_UNPENALISED):
            self.step(params, {"x": g})
        return params["x"] - start

    def _penalty(self, l1: float, l2: float) -> Penalty:
        return Penalty(self.l1 + l1, self.l2 + l2, smooth=self.penalty)

    def _penalty_settings(self, penalty: Penalty) -> dict[str, Any]:
        groups = {"intercept": _UNPENALISED} if penalty.free else {}
        return {"l1": penalty.l1, "l2": penalty.l2, "penalty": penalty.smooth, "groups": groups}

    def _stepper(self, objective: DataObjective, weights: np.ndarray, g: np.ndarray) -> Stepper:
        spans = {"weights": slice(objective.penalised)}
        if objective.penalty.free:
            spans["intercept"] = slice(objective.penalised, None)
        params, grads = (
            {key: array[span] for key, span in spans.items()} for array in (weights, g)
        )
        self._refresh()
        plan = self._plan(params, grads)[2]
        self._keep_state(plan)

        def step(lr: float) -> None:
            self.learning_rate = lr
            self.step(params, grads)

        options = self._recipes[-1][0].options
        if options.scale or self.skip_nonfinite or self.lr_scale != 1:
            return Stepper(step, None, False)  # these are settled in Python, before each step
        extras = options.clip_value or options.weight_decay or options.average
        plain = self.rule is rules.sgd and self.penalty == "ridge" and not extras
        return Stepper(step, np.array([batch.address for batch in plan.batches]), plain, plan)

    def settings(self) -> dict[str, Any]:
        """The arguments that would build this optimizer."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def state_dict(self) -> dict[str, Any]:
        """Copies of the state by key, with the counts and every setting but schedules."""
        with self._lock:
            state = {
                key: {name: widened(array).copy("K") for name, array in slots.items()}
                for key, slots in self._state.items()
            }
            settings = snapshots.without_schedules(self.settings())
            counts = {"steps": self.steps, "skipped_steps": self.skipped_steps}
        return {"optimizer": type(self).__name__, "settings": settings, **counts, "state": state}

    def load_state_dict(self, snapshot: Mapping[str, Any]) -> None:
        """Resume from a copy of `snapshot`. A bad one raises ValueError and changes nothing."""
        snapshots.check_source(snapshot, type(self).__name__)
        try:
            loaded = dataclasses.replace(
                self, **snapshots.keeping_schedules(snapshot["settings"], self.settings())
            )
            loaded.steps, loaded.skipped_steps = snapshots.counts(snapshot)
            loaded._state = snapshots.checked_state(snapshot["state"], self.rule.slots)
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"not a whole state of {type(self).__name__}: {error!r}") from error
        with self._lock:
            self.__setstate__(loaded.__getstate__())


def _own_rate(settings: Mapping[str, Any]) -> Any:
    rate = settings.get("learning_rate", settings.get("lr"))
    return None if rate is None else checked("learning_rate", rate)
