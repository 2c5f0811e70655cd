"""Making and keeping the tasks that work on each part."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import dask
from dask.delayed import Delayed


class Call(NamedTuple):
    """A function that still lacks its first arguments."""

    function: Callable[..., object]
    last_arguments: tuple[object, ...] = ()

    def __call__(self, *first_arguments: object) -> object:
        return self.function(*first_arguments, *self.last_arguments)


class _Opaque:
    """Dask looks for tasks inside tuples and lists, but not inside this."""

    def __init__(self, call: Call) -> None:
        self.call = call


def task(function: Callable[..., object], *arguments: object) -> Delayed:
    return dask.delayed(function, pure=False)(*arguments)


def _on_part(name: str, shared: _Opaque, *inputs: object) -> object:
    try:
        return shared.call(*inputs)
    except (ValueError, TypeError) as error:
        raise ValueError(f"{name}: {error}") from error


def task_for_each(
    names: Sequence[str],
    inputs: Sequence[Sequence[object]],
    function: Callable[..., object],
    *arguments: object,
) -> list[Delayed]:
    """`function(*inputs[i], *arguments)` for each part `i`. An error names the part."""
    # One node holds the arguments for all the tasks, so that they are sent once.
    shared = dask.delayed(_Opaque(Call(function, arguments)), traverse=False, pure=False)
    return [task(_on_part, name, shared, *own) for name, own in zip(names, inputs, strict=True)]


def partition_names(count: int) -> list[str]:
    return [f"partition {i}" for i in range(count)]


def persist_on_cluster(tasks: Sequence[Delayed]) -> Sequence[Delayed]:
    """On a cluster, hold the results on the workers, which recompute any that they lose."""
    on_cluster = hasattr(getattr(dask.base.get_scheduler(), "__self__", None), "scheduler_info")
    return list(dask.persist(*tasks)) if on_cluster else tasks


def pipe(value: object, calls: Iterable[Callable[..., object]]) -> object:
    """Pass the value through each function in turn."""
    for call in calls:
        value = call(value)
    return value
