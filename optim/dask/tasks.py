"""Making and keeping the tasks that work on each part."""

from collections.abc import Callable, Sequence
from typing import Any

import dask


def _task(function: Callable, *arguments: Any) -> Any:
    return dask.delayed(function, pure=False)(*arguments)


def _shared(value: Any) -> Any:
    """One node that all tasks refer to, and that Dask does not look inside."""
    return dask.delayed(_Box(value), traverse=False, pure=False)


class _Box:
    def __init__(self, value: Any) -> None:
        self.value = value


def _on_part(name: str, call: _Box, *inputs: Any) -> Any:
    function, arguments = call.value
    try:
        return function(*inputs, *arguments)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name}: {error}") from error


def _each(
    names: Sequence[str], inputs: Sequence[Any], function: Callable, *arguments: Any
) -> list[Any]:
    """A task for each part. Its errors name the part."""
    call = _shared((function, arguments))
    return [_task(_on_part, name, call, *own) for name, own in zip(names, inputs, strict=True)]


def _kept(tasks: Sequence[Any]) -> Sequence[Any]:
    """On a cluster, hold the results on the workers, which recompute any that they lose."""
    on_cluster = hasattr(getattr(dask.base.get_scheduler(), "__self__", None), "scheduler_info")
    return list(dask.persist(*tasks)) if on_cluster else tasks


def _in_turn(value: Any, calls: Any) -> Any:
    for function, arguments in calls:
        value = function(value, *arguments)
    return value
