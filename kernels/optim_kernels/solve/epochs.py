"""A pass of mini-batch descent, for any source of gradients and any rule."""

from typing import Any

from optim_kernels.core.jit import Function, helper, kernel
from optim_kernels.step.stepping import step_batch


def epoch_loop(add_rows: Function, step: Function) -> Function:
    """The loop in plain Python. `step(rule, lr)` returns whether the gradient was not finite.

    The loop returns the sum of the losses, how many rows reported none, and whether every gradient
    was finite. `row_scale` is one over the mean weight of a row.
    """

    def run(
        data: Any, order: Any, size: int, row_scale: float, g: Any, rule: Any, lr: float
    ) -> Any:
        losses, unreported = 0.0, 0
        for low in range(0, len(order), size):
            high = min(low + size, len(order))
            _clear(g)
            loss, missing = add_rows(data, order, low, high, row_scale / (high - low), g)
            losses, unreported = losses + loss, unreported + missing
            if step(rule, lr):
                return losses, unreported, False
        return losses, unreported, True

    return run


@kernel
def _clear(g: Any) -> None:
    for j in range(len(g)):
        g[j] = 0.0


@helper
def _step_batches(batches: Any, lr: float) -> bool:
    nonfinite = 0
    for batch in batches:
        nonfinite += step_batch(batch, lr, 1.0, 0)
    return nonfinite > 0


def compiled_epoch(add_rows: Any, cache: bool) -> Function:
    """The loop compiled around a kernel. Its `rule` is the addresses of a plan's batches."""
    loop = epoch_loop(add_rows, _step_batches)
    return kernel(loop, variant=add_rows.py_func.__qualname__ if cache else None, cache=cache)
