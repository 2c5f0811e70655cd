"""What turns a torch.optim class into ours: the step, the extra keywords, and loading."""

import functools
import inspect
from collections.abc import Callable, Iterable

import torch

from optim.step.state import COUNTERS, known_names
from optim.strategies import rules
from optim.strategies.settings import RuleSettings, keywords_section

from . import hooks, tensors
from .engine import TorchEngine, Values

_TORCH_HAS_ITS_OWN = ("learning_rate", "weight_decay", "lr_scale", "groups")
EXTRAS: Values = {
    name: default
    for name, default in RuleSettings().settings().items()
    if name not in _TORCH_HAS_ITS_OWN
}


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
            if cls.__doc__:
                keywords = keywords_section(without=_TORCH_HAS_ITS_OWN)
                cls.__doc__ = f"{inspect.cleandoc(cls.__doc__)}\n\n{keywords}"

    def __init__(self, params: Iterable[object], *arguments: object, **keywords: object) -> None:
        self._extras = {name: keywords.pop(name, default) for name, default in EXTRAS.items()}
        self._engine = TorchEngine(tensors.sharding_group())
        super().__init__(params, *arguments, **keywords)
        # `fused=True` would promise GradScaler that our step unscales the gradients.
        self._step_supports_amp_scaling = False

    def _rule(self, group: Values, shared: Values) -> RuleSettings:
        """Our rule for a group, with the keywords in `shared`."""
        raise NotImplementedError

    def _names(self, rule: RuleSettings) -> dict[str, str]:
        """torch's name for each part of our state, where it has one."""
        raise NotImplementedError

    def _skips_rows(self, rule: RuleSettings) -> bool:
        """Whether to step only the rows of a sparse gradient: where a zero row changes nothing."""
        plain = not (rule.l1 or rule.l2 or rule.weight_decay or rule.ema_decay is not None)
        return plain and type(rule) in (rules.SGD, rules.Adagrad)

    def _translate(self, group: Values) -> RuleSettings:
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
        return self._rule(group, shared)

    def __setstate__(self, state: Values) -> None:
        """torch calls this to unpickle, and at the end of `load_state_dict`."""
        if "_engine" not in vars(self):
            self._engine = TorchEngine(None)
        with self._engine.lock:
            super().__setstate__(state)
            self._extras = {name: self.defaults[name] for name in EXTRAS}
            self._engine.forget()

    def add_param_group(self, param_group: Values) -> None:
        """Add a group, as torch does. It may set the extra keywords too.

        Args:
            param_group: Its "params", and the settings in which it differs.

        Examples:
            >>> import optim.torch, torch
            >>> opt = optim.torch.SGD([torch.ones(1)], lr=0.1)
            >>> opt.add_param_group({"params": [torch.ones(2)], "l1": 0.5})
            >>> [(group["lr"], group["l1"]) for group in opt.param_groups]
            [(0.1, 0.0), (0.1, 0.5)]
        """
        self.defaults.update({**self._extras, **self.defaults})
        super().add_param_group(param_group)
        try:
            self._translate(self.param_groups[-1])
        except (TypeError, ValueError):
            self.param_groups.pop()
            raise

    @hooks.hooked_on_demand
    def step(self, closure: Callable[[], object] | None = None) -> object:
        """Update every parameter that has a gradient.

        Args:
            closure: Computes the loss and the gradients first.

        Returns:
            What the closure returned, or None.

        Examples:
            >>> import optim.torch, torch
            >>> w = torch.ones(1, requires_grad=True)
            >>> (2 * w).backward()
            >>> optim.torch.SGD([w], lr=0.25).step()
            >>> w.item()
            0.5
        """
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self._engine.step(self)
        return loss

    @property
    def skipped_steps(self) -> int:
        """How many steps `skip_nonfinite` has left out."""
        return self._engine.skipped_steps

    @skipped_steps.setter
    def skipped_steps(self, steps: int) -> None:
        self._engine.skipped_steps = steps

    @property
    def grad_norm(self) -> float | None:
        """The last step's global norm before clipping, if `clip_norm` or `skip_nonfinite` is on."""
        return self._engine.grad_norm

    def load_state_dict(self, state_dict: Values) -> None:
        """Load a copy of our state or torch's. Extras that it lacks keep their values.

        Args:
            state_dict: What `state_dict` of this class, or of torch's, returned.

        Examples:
            >>> import optim.torch, torch
            >>> params = [torch.ones(1)]
            >>> opt = optim.torch.Adam(params, clip_norm=1.0)
            >>> opt.load_state_dict(torch.optim.Adam(params, lr=0.5).state_dict())
            >>> opt.param_groups[0]["lr"], opt.param_groups[0]["clip_norm"]
            (0.5, 1.0)
        """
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
            exact = self._unrounded_names(self._translate(group))
            for param, index in zip(group["params"], saved["params"], strict=True):
                for key, value in stored.get(index, {}).items():
                    if key in exact or getattr(value, "dtype", None) in tensors.CODES:
                        self.state[param][key] = value

    def _unrounded_names(self, rule: RuleSettings) -> set[str]:
        """The state that torch rounds to the parameter's dtype on loading, and must not."""
        own = set(known_names(rule.rule)) - {*rule.rule.slots, *COUNTERS}
        return own | {self._names(rule).get("carry", "carry")}


def _cloned(value: object) -> object:
    return value.detach().clone() if isinstance(value, torch.Tensor) else value
