"""Saving and loading a rule's settings and state: copying, and checking before any change."""

import copy
import dataclasses
from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import numpy as np

from optim.runtime.checks import count
from optim.runtime.tree import Nest, map_leaves
from optim.step.state import COUNTERS, State, coded_slots, known_names
from optim_kernels.rules import Rule
from optim_kernels.step.formats import BLOCK_FORMATS
from optim_kernels.step.storage import widened

from .nests import NestEngine
from .settings import RuleSettings

# Plain values and arrays in dicts. It comes from outside, and is checked as it is read.
Snapshot: TypeAlias = Mapping[str, Any]

_NOT_PICKLED = ("_engine", "_revision")
_ONLY_IN_OLD_PICKLES = ("_stale", "_form", "_unsaved")  # release 0.1.0 stored its plan's form


def check_source(snapshot: object, name: str) -> None:
    source = snapshot.get("optimizer") if isinstance(snapshot, Mapping) else None
    if source != name:
        raise ValueError(f"this state is from {source or 'no optimizer of ours'}, not from {name}")


def take(optimizer: RuleSettings, engine: NestEngine) -> Snapshot:
    with engine.lock:
        return {
            "optimizer": type(optimizer).__name__,
            "settings": _without_schedules(optimizer.settings()),
            "steps": engine.steps,
            "skipped_steps": engine.skipped_steps,
            "state": {
                key: {name: widened(array).copy("K") for name, array in state.items()}
                for key, state in engine.state.items()
            },
        }


def load(optimizer: RuleSettings, engine: NestEngine, snapshot: Snapshot) -> None:
    name = type(optimizer).__name__
    check_source(snapshot, name)
    try:
        settings = _keeping_schedules(snapshot["settings"], optimizer.settings())
        checked = dataclasses.replace(optimizer, **settings)
        steps, skipped_steps = (count(what, snapshot[what]) for what in ("steps", "skipped_steps"))
        state = {
            key: _checked_state(key, arrays, optimizer.rule)
            for key, arrays in snapshot["state"].items()
        }
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"not a whole state of {name}: {error!r}") from error
    with engine.lock:
        vars(optimizer).update(checked.settings())
        optimizer.mark_changed()
        engine.restore(state, steps, skipped_steps)


def pickled(optimizer: RuleSettings, engine: NestEngine) -> dict[str, object]:
    """The attributes, schedules included, with the counts and the state in its storage format."""
    stored = {name: value for name, value in vars(optimizer).items() if name not in _NOT_PICKLED}
    # No lock: the arrays are copied only later, and a signal handler may pickle in mid-step.
    counts = {"steps": engine.steps, "skipped_steps": engine.skipped_steps}
    return {**stored, **counts, "_state": dict(engine.state)}


def unpickle(optimizer: RuleSettings, engine: NestEngine, stored: Snapshot) -> None:
    attributes = {name: v for name, v in stored.items() if name not in _ONLY_IN_OLD_PICKLES}
    engine.restore(*(attributes.pop(name) for name in ("_state", "steps", "skipped_steps")))
    vars(optimizer).update(attributes)
    optimizer.mark_changed()


def _without_schedules(settings: Mapping[str, object]) -> dict[str, object]:
    """A schedule is code, so it is not stored."""
    return {
        name: _without_schedules(value) if isinstance(value, Mapping) else value
        for name, value in settings.items()
        if not callable(value)
    }


def _keeping_schedules(stored: Snapshot, current: Mapping[str, object]) -> Snapshot:
    """The stored settings, with the schedules that the optimizer has now."""
    merged = dict(stored)
    for name, value in current.items():
        if callable(value):
            merged[name] = value
        elif isinstance(value, Mapping) and name in stored:
            merged[name] = _keeping_schedules(stored[name], value)
    return merged


def _checked_state(key: Hashable, stored: Snapshot, rule: Rule) -> State:
    state = {name: np.array(array, order="K") for name, array in stored.items()}
    for name in COUNTERS:
        if name not in state:
            raise ValueError(f"the state of {key!r} lacks {name!r}")
    known = known_names(rule)
    codes = {
        slot: blocks.code
        for blocks in BLOCK_FORMATS.values()
        for slot in coded_slots(state, rule, blocks)
    }
    for name, array in state.items():
        if name not in known:
            raise ValueError(f"the state of {key!r} has the unknown entry {name!r}")
        if name in codes:
            if array.dtype != codes[name]:
                raise ValueError(f"{name!r} in the state of {key!r} is not {codes[name]} codes")
        elif array.dtype.kind != "f" or np.isnan(array).any():
            raise ValueError(f"{name!r} in the state of {key!r} is not an array of floats")
    return state


def averages(params: Nest, state: Mapping[Hashable, State]) -> Nest:
    """A copy of `params`, with the moving average in place of each leaf that has one."""

    def replace(name: Hashable, leaf: Nest) -> object:
        average = state.get(name, {}).get("average")
        if average is None:
            return copy.copy(leaf)
        return average.copy("K") if isinstance(leaf, np.ndarray) else type(leaf)(average)

    return map_leaves(replace, params)
