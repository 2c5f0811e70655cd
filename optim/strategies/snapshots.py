"""The parts of `state_dict` and `load_state_dict`: copying, and checking before any change."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from optim.runtime.checks import count
from optim.runtime.tree import map_leaves
from optim.step.entry import State


def check_source(snapshot: Any, name: str) -> None:
    source = snapshot.get("optimizer") if isinstance(snapshot, Mapping) else None
    if source != name:
        raise ValueError(f"this state is from {source or 'no optimizer of ours'}, not from {name}")


def without_schedules(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A schedule is code, so it is not stored."""
    return {
        name: without_schedules(value) if isinstance(value, Mapping) else value
        for name, value in settings.items()
        if not callable(value)
    }


def keeping_schedules(stored: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, Any]:
    """The stored settings, with the schedules that the optimizer has now."""
    merged = dict(stored)
    for name, value in current.items():
        if callable(value):
            merged[name] = value
        elif isinstance(value, Mapping) and name in stored:
            merged[name] = keeping_schedules(stored[name], value)
    return merged


def counts(snapshot: Mapping[str, Any]) -> list[int]:
    return [count(name, snapshot[name]) for name in ("steps", "skipped_steps")]


def checked_state(stored: Mapping[Any, Any], slots: tuple[str, ...]) -> dict[Any, State]:
    state = {}
    for key, arrays in stored.items():
        state[key] = {name: np.array(array, order="K") for name, array in arrays.items()}
        missing = {"step", "carry"} - set(arrays)
        for name in missing | (set(arrays) - {"step", "carry", "average", *slots}):
            problem = "lacks" if name in missing else "has the unknown entry"
            raise ValueError(f"the state of {key!r} {problem} {name!r}")
        for name, array in state[key].items():
            if array.dtype.kind != "f" or np.isnan(array).any():
                raise ValueError(f"{name!r} in the state of {key!r} is not an array of floats")
    return state


def with_leaves(params: Any, find: Callable[[Any], np.ndarray | None]) -> Any:
    """A copy of `params`, with what `find` gives for a leaf's name in its place."""

    def replace(name: Any, leaf: Any) -> Any:
        found = find(name)
        if found is None:
            return copy.copy(leaf)
        return found.copy("K") if isinstance(leaf, np.ndarray) else type(leaf)(found)

    return map_leaves(replace, params)
