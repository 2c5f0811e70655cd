"""torch's step hooks and profiler marks, paid for only by those who use them."""

import functools
import importlib
from collections.abc import Callable

import torch

_base = importlib.import_module("torch.optim.optimizer")  # torch.optim deletes this attribute


def hooked_on_demand(step: Callable) -> Callable:
    """torch's own wrapper takes longer than a small step, even with nothing to call."""
    observed = torch.optim.Optimizer.profile_hook_step(step)

    @functools.wraps(step)
    def wrapper(self: torch.optim.Optimizer, *arguments: object, **keywords: object) -> object:
        wanted = (
            self._optimizer_step_pre_hooks
            or self._optimizer_step_post_hooks
            or _base._global_optimizer_pre_hooks
            or _base._global_optimizer_post_hooks
            or torch.autograd._profiler_enabled()
        )
        # torch wraps the `step` of a subclass itself.
        run = observed if wanted and type(self).step is wrapper else step
        return run(self, *arguments, **keywords)

    wrapper.hooked = True  # type: ignore[attr-defined]
    return wrapper
