"""What turns a torch.optim class into ours: the step, the extra keywords, and the state."""

import functools
import inspect
from operator import attrgetter, is_
from typing import Any

import numpy as np
import torch

from optim.runtime.checks import number
from optim.runtime.sparse import RowSparse
from optim.step.entry import Recipe, State
from optim.step.operands import Operand, Operands
from optim.step.plan import Plan, bad_gradient_error
from optim.strategies import rules

from . import hooks, tensors

EXTRAS = {
    name: getattr(rules.SGD, name)
    for name in (
        *("l1", "l2", "penalty", "grad_scale", "clip_norm", "clip_value", "skip_nonfinite"),
        *("ema_decay", "zero_grad", "state_dtype"),
    )
}
_PER_STEP = {"params": None, "param_names": None, "lr": None}
_gradient = attrgetter("grad")


class _Group:
    """A parameter group's settings as one of our rules."""

    def __init__(self, settings: dict[str, Any], rule: Any) -> None:
        self.settings, self.rule = settings, rule
        self.recipe: Recipe = rule.recipe()


class Fused(torch.optim.Optimizer):
    """Goes before a torch.optim class among the bases, and replaces its `step`."""

    def __init_subclass__(cls) -> None:
        theirs = [base for base in cls.__bases__ if not issubclass(base, Fused)]
        if theirs and "__init__" not in vars(cls):
            signature = inspect.signature(theirs[0])
            keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
            extras = [keyword(name, default=default) for name, default in EXTRAS.items()]
            cls.__signature__ = signature.replace(
                parameters=[*signature.parameters.values(), *extras]
            )

    def __init__(self, params: Any, *arguments: Any, **keywords: Any) -> None:
        self._extras = {name: keywords.pop(name, default) for name, default in EXTRAS.items()}
        self._shard_group = tensors.sharding_group()
        self._forget_plan()
        super().__init__(params, *arguments, **keywords)
        # `fused=True` would promise GradScaler that our step unscales the gradients.
        self._step_supports_amp_scaling = False

    def _rule(self, group: dict[str, Any], **shared: Any) -> Any:
        raise NotImplementedError

    def _names(self, rule: Any) -> dict[str, str]:
        """torch's name for each part of our state."""
        raise NotImplementedError

    def _skips_rows(self, rule: Any) -> bool:
        """Whether to step only the rows of a sparse gradient: where a zero row changes nothing."""
        plain = not (rule.l1 or rule.l2 or rule.weight_decay or rule.ema_decay is not None)
        return plain and type(rule) in (rules.SGD, rules.Adagrad)

    def _forget_plan(self) -> None:
        self._groups: list[_Group] = []
        self._plan: Plan | None = None
        self._counts: dict[Any, np.ndarray] = {}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__dict__.setdefault("_shard_group", None)
        self._extras = {name: self.defaults[name] for name in EXTRAS}
        self._forget_plan()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.defaults.update({**self._extras, **self.defaults})
        super().add_param_group(param_group)
        try:
            self._translate(self.param_groups[-1])
        except (TypeError, ValueError):
            self.param_groups.pop()
            raise

    def _translate(self, group: dict[str, Any]) -> Any:
        if group.get("differentiable"):
            raise ValueError("optim.torch cannot differentiate through a step; use torch.optim")
        shared = {name: group.get(name, self.defaults[name]) for name in EXTRAS}
        decay = float(group.get("weight_decay", 0.0))
        if group.get("decoupled_weight_decay"):
            shared["weight_decay"] = decay
        else:
            shared["l2"] += decay
        if group.get("maximize"):
            shared["grad_scale"] = -shared["grad_scale"]
        return self._rule(group, **shared)

    def _refresh(self) -> None:
        """Follow what schedulers and users have written into the groups."""
        if len(self._groups) != len(self.param_groups):
            self._groups, self._plan = [], None
        for i, group in enumerate(self.param_groups):
            settings = group | _PER_STEP
            if "betas" in group:  # a list or tensors can change in place
                settings["betas"] = tuple(map(float, group["betas"]))
            if i == len(self._groups):
                self._groups.append(_Group(settings, self._translate(group)))
            elif not _same_values(settings, self._groups[i].settings):
                old, new = self._groups[i], _Group(settings, self._translate(group))
                if new.recipe.options == old.recipe.options and _globals(new) == _globals(old):
                    new.recipe = old.recipe.take_numbers(new.recipe)
                else:
                    self._plan = None
                self._groups[i] = new
            self._groups[i].recipe.lr = number("lr", float(group["lr"]))

    @hooks.hooked_on_demand
    def step(self, closure: Any = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._refresh()
        params = [param for group in self.param_groups for param in group["params"]]
        grads = list(map(_gradient, params))
        operands = params + grads
        plan = self._plan
        if not (plan and self._is_current(params, operands) and plan.bind(operands)):
            operands = params + grads
            plan = self._make_plan(params, operands)
        torch.autograd.graph.increment_version(
            [param for param, grad in zip(params, grads, strict=True) if grad is not None]
        )
        bad = plan.step(operands)
        for i, group in self._sparse.items():
            if group.rule.zero_grad and grads[i] is not None:
                grads[i].zero_()
        if bad is None:
            self.skipped_steps += 1
        elif bad:
            raise bad_gradient_error(bad)
        return loss

    skipped_steps = 0

    @property
    def grad_norm(self) -> float | None:
        """The last step's global norm before clipping, if `clip_norm` or `skip_nonfinite` is on."""
        return None if self._plan is None else self._plan.grad_norm

    def _is_current(self, params: list[Any], operands: list[Any]) -> bool:
        """Whether the plan's parameters, groups and state tensors are still the optimizer's."""
        if self._sizes != [len(group["params"]) for group in self.param_groups]:
            return False
        if not all(map(is_, params, self._params)) or not self._watched.bind(self._state_values()):
            return False
        for i, group in self._sparse.items():
            operands[len(params) + i] = self._dense_or_rows(operands[len(params) + i], group)
        return True

    def _state_values(self) -> list[Any]:
        return [value for state in self.state.values() for value in state.values()]

    def _dense_or_rows(self, grad: Any, group: _Group) -> Any:
        if grad is None or grad.layout == torch.strided:
            return grad
        if grad.is_sparse and grad.sparse_dim() == 1 and self._skips_rows(group.rule):
            tensors.check(grad._values(), "a sparse gradient")
            return RowSparse(grad._indices()[0].numpy(), tensors.as_array(grad._values()))
        return grad.to_dense()

    def _make_plan(self, params: list[Any], operands: list[Any]) -> Plan:
        self._plan, count = None, len(params)
        if len({_globals(group) for group in self._groups}) > 1:
            raise ValueError("clip_norm and skip_nonfinite must be the same in every group")
        names: list[str] = []
        groups, states = [], []
        for i, (given, own) in enumerate(zip(self.param_groups, self._groups, strict=True)):
            positions = [f"group {i}, parameter {j}" for j in range(len(given["params"]))]
            names += given.get("param_names") or positions
            groups += [own] * len(positions)
        self._sparse: dict[int, _Group] = {}
        for i, (name, param, group) in enumerate(zip(names, params, groups, strict=True)):
            grad = operands[count + i]
            if grad is not None or self.state.get(param):
                tensors.check(param, repr(name))
            if grad is not None and grad.layout != torch.strided:
                self._sparse[i] = group
                operands[count + i] = grad = self._dense_or_rows(grad, group)
            if isinstance(grad, torch.Tensor):
                tensors.check(grad, f"the gradient of {name!r}")
            states.append(self._our_state(param, group, name))
        framework = tensors.framework()
        if self._shard_group is not None:
            combine = functools.partial(tensors.combine_shards, self._shard_group)
            framework = framework._replace(combine=combine)
        recipes = [group.recipe for group in groups]
        plan = Plan(names, operands, states, recipes, *_globals(self._groups[0]), framework)
        for i, entry in plan.entries.items():
            self._counts[params[i]] = entry.state["step"]
            for ours, theirs in self._all_names(groups[i]).items():
                if ours in entry.state and entry.state[ours] is not states[i].get(ours):
                    self.state[params[i]][theirs] = tensors.as_tensor(entry.state[ours])
        values = self._state_values()
        views = [tensors.as_array(value) if _is_dense(value) else None for value in values]
        expected = [Operand(view, pinned=True) for view in views]
        self._watched = Operands(values, expected, framework.reader)
        self._params, self._sizes = params, [len(group["params"]) for group in self.param_groups]
        self._plan = plan
        return plan

    def _all_names(self, group: _Group) -> dict[str, str]:
        return {**self._names(group.rule), "average": "average"}

    def _our_state(self, param: Any, group: _Group, name: str) -> State:
        theirs, state = self.state.get(param, {}), {}
        for ours, key in self._all_names(group).items():
            if theirs.get(key) is not None:
                if not _is_dense(theirs[key]):  # torch's sparse momentum, or a count as an int
                    theirs[key] = torch.as_tensor(theirs[key]).to_dense().double()
                tensors.check(theirs[key], f"{key} in the state of {name!r}")
                state[ours] = tensors.as_array(theirs[key])
        if state and "step" not in state:
            state["step"] = self._counts.get(param, np.array(1.0))
        return state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Load a copy of our state or torch's. Extras that it lacks keep their values."""
        extras = [{name: group[name] for name in EXTRAS} for group in self.param_groups]
        stored = {
            index: {key: _cloned(value) for key, value in state.items()}
            for index, state in state_dict["state"].items()
        }
        super().load_state_dict({**state_dict, "state": stored})
        for group, own, saved in zip(
            self.param_groups, extras, state_dict["param_groups"], strict=True
        ):
            group.update(own | group)
            for param, index in zip(group["params"], saved["params"], strict=True):
                # torch rounds these to the parameter's dtype.
                for key in {"mu_product", "average"} & set(stored.get(index, ())):
                    self.state[param][key] = stored[index][key]


def _globals(group: _Group) -> tuple[Any, Any]:
    return group.rule.clip_norm, group.rule.skip_nonfinite


def _same_values(new: dict[str, Any], old: dict[str, Any]) -> bool:
    try:
        return new == old
    except (RuntimeError, ValueError):  # someone keeps arrays in the group
        return False


def _is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and not value.is_sparse


def _cloned(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, torch.Tensor) else value
