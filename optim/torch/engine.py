"""The engine's side for torch: `param_groups`, `.grad`, and state in torch's names and tensors."""

import functools
from collections.abc import Sequence
from operator import attrgetter, is_
from typing import Any, Protocol, TypeAlias

import numpy as np
import torch

from optim.runtime.checks import number
from optim.runtime.sparse import RowSparse
from optim.step.engine import Engine, Key, Layout
from optim.step.groups import Recipe, Settings
from optim.step.operands import Operand, Operands
from optim.step.plan import Plan
from optim.step.state import COUNTERS, State, known_names
from optim.strategies.settings import RuleSettings, recipe_of

from . import tensors

Values: TypeAlias = dict[str, Any]  # a parameter group, or one parameter's state

_NOT_IN_A_RECIPE: Values = {"params": None, "param_names": None, "lr": None}
_gradient = attrgetter("grad")


class Optimizer(Protocol):
    """What the engine needs of `fused.Fused`."""

    param_groups: list[Values]
    state: dict[torch.Tensor, Values]

    def _translate(self, group: Values) -> RuleSettings: ...
    def _names(self, rule: RuleSettings) -> dict[str, str]: ...
    def _skips_rows(self, rule: RuleSettings) -> bool: ...


class TorchEngine(Engine[Optimizer]):
    def __init__(self, shard_group: "tensors.ProcessGroup | None") -> None:
        super().__init__()
        self._shard_group = shard_group
        self._rules: list[RuleSettings] = []
        self.forget()

    def forget(self) -> None:
        """Drop all that refers to the optimizer's present state."""
        self.plan = None
        self._params: list[torch.Tensor] = []
        self._sizes: list[int] = []
        self._keys: list[Key] = []
        self._sparse: list[int] = []  # positions of the gradients that are not strided
        self._counts: dict[torch.Tensor, np.ndarray] = {}  # for rules where torch stores none
        self._watched: Operands | None = None

    def _settings(self, source: Optimizer) -> Sequence[Settings]:
        settings = [group | _NOT_IN_A_RECIPE for group in source.param_groups]
        for group in settings:
            if "betas" in group:  # a list or tensors can change in place
                group["betas"] = tuple(map(float, group["betas"]))
        return settings

    def _recipes(self, source: Optimizer) -> list[Recipe]:
        self._rules = list(map(source._translate, source.param_groups))
        return list(map(recipe_of, self._rules))

    def _set_rates(self, source: Optimizer) -> None:
        for i, group in enumerate(source.param_groups):
            self.groups.recipes[i].lr = number("lr", float(group["lr"]))

    def _operands(self, source: Optimizer) -> list[object] | None:
        groups = source.param_groups
        if self._sizes != [len(group["params"]) for group in groups] or self._watched is None:
            return None
        params = [param for group in groups for param in group["params"]]
        if not all(map(is_, params, self._params)) or not self._watched.bind(_values(source)):
            return None
        grads = list(map(_gradient, params))
        for i in self._sparse:
            grads[i] = self._dense_or_rows(source, grads[i], self._keys[i].group)
        return params + grads

    def _dense_or_rows(self, source: Optimizer, grad: torch.Tensor | None, group: int) -> object:
        if grad is None or grad.layout == torch.strided:
            return grad
        if grad.is_sparse and grad.sparse_dim() == 1 and source._skips_rows(self._rules[group]):
            tensors.check(grad._values(), "a sparse gradient")
            return RowSparse(grad._indices()[0].numpy(), tensors.array_of(grad._values()))
        return grad.to_dense()

    def _layout(self, source: Optimizer) -> Layout:
        self._params, self._keys, self._sparse, self._watched = [], [], [], None
        self._sizes = [len(group["params"]) for group in source.param_groups]
        grads: list[object] = []
        for group, given in enumerate(source.param_groups):
            positions = [f"group {group}, parameter {j}" for j in range(len(given["params"]))]
            stored_as = self._stored_names(source, group)
            for name, param in zip(
                given.get("param_names") or positions, given["params"], strict=True
            ):
                grad = param.grad
                if grad is not None or source.state.get(param):
                    tensors.check(param, repr(name))
                if grad is not None and grad.layout != torch.strided:
                    self._sparse.append(len(grads))
                    grad = self._dense_or_rows(source, grad, group)
                if isinstance(grad, torch.Tensor):
                    tensors.check(grad, f"the gradient of {name!r}")
                self._keys.append(Key(name, group, self._state_of(source, param, stored_as, name)))
                self._params.append(param)
                grads.append(grad)
        framework = tensors.framework()
        if self._shard_group is not None:
            combine = functools.partial(tensors.combine_shards, self._shard_group)
            framework = framework._replace(combine=combine)
        return Layout(self._keys, [*self._params, *grads], framework)

    def _stored_names(self, source: Optimizer, group: int) -> dict[str, str]:
        """torch's name for each part of our state that it keeps. It keeps only named counters."""
        rule = self._rules[group]
        own = {name: name for name in known_names(rule.rule) if name not in COUNTERS}
        return own | source._names(rule)

    def _state_of(
        self, source: Optimizer, param: torch.Tensor, stored_as: dict[str, str], name: str
    ) -> State:
        theirs, state = source.state.get(param, {}), {}
        for ours, key in stored_as.items():
            if theirs.get(key) is not None:
                if not _is_dense(theirs[key]):  # torch's sparse momentum, or a count as an int
                    theirs[key] = torch.as_tensor(theirs[key]).to_dense().double()
                what = f"{key} in the state of {name!r}"
                tensors.check(theirs[key], what, tensors.FLOATS + tensors.CODES)
                state[ours] = tensors.array_of(theirs[key])
        if state and "step" not in state:
            state["step"] = self._counts.get(param, np.array(1.0))
        return state

    def _keep_state(self, source: Optimizer, plan: Plan) -> None:
        stored_as = [self._stored_names(source, group) for group in range(len(self._rules))]
        for i, entry in plan.entries.items():
            param, key = self._params[i], self._keys[i]
            self._counts[param] = entry.state["step"]
            for ours, theirs in stored_as[key.group].items():
                if entry.state.get(ours) is key.state.get(ours):
                    continue
                if ours in entry.state:
                    source.state[param][theirs] = tensors.as_tensor(entry.state[ours])
                else:  # the scales of a storage format that is no longer used
                    del source.state[param][theirs]
            self._keys[i] = key._replace(state=entry.state)
        self._watched = None

    def _finish(self, source: Optimizer, plan: Plan, operands: list[object]) -> None:
        pairs = zip(self._params, operands[len(self._params) :], strict=True)
        torch.autograd.graph.increment_version([param for param, g in pairs if g is not None])
        for i in self._sparse:
            if self._rules[self._keys[i].group].zero_grad and self._params[i].grad is not None:
                self._params[i].grad.zero_()
        if self._watched is None:
            values = _values(source)
            views = [tensors.array_of(value) if _is_dense(value) else None for value in values]
            expected = [Operand(view, pinned=True) for view in views]
            self._watched = Operands(values, expected, tensors.framework().reader)


def _values(source: Optimizer) -> list[object]:
    return [value for state in source.state.values() for value in state.values()]


def _is_dense(value: object) -> bool:
    if not isinstance(value, torch.Tensor) or value.is_sparse:
        return False
    return value.is_floating_point() or value.dtype in tensors.CODES
