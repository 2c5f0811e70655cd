"""A step rule as a solver: binding it to an objective's weights, gradient and penalty."""

from collections.abc import Callable

import numpy as np

from optim.runtime.tree import Nest
from optim.solve.first_order import Stepper
from optim.solve.objective import DataObjective
from optim_kernels import rules

from .nests import NestEngine
from .settings import RuleSettings, copy_own_attributes, variant

_UNPENALISED = {"l1": 0.0, "l2": 0.0, "weight_decay": 0.0}


def rule_stepper(
    optimizer: RuleSettings,
    engine: NestEngine,
    step: Callable[..., None],
    objective: DataObjective,
    weights: np.ndarray,
    g: np.ndarray,
) -> Stepper:
    """Call `step(copy, params, grads)`, on a copy of `optimizer` with the objective's penalty."""
    penalty = objective.penalty
    spans = {"weights": slice(objective.penalised)}
    groups = {}
    if penalty.free:
        spans["intercept"], groups["intercept"] = slice(objective.penalised, None), _UNPENALISED
    changes = {"l1": penalty.l1, "l2": penalty.l2, "penalty": penalty.smooth, "groups": groups}
    changes["learning_rate"] = 0.0
    solver, revision = variant(optimizer, changes), optimizer._revision
    params, grads = ({key: array[span] for key, span in spans.items()} for array in (weights, g))
    plan = engine.prepare((solver, params, grads))

    def step_at(lr: float) -> None:
        nonlocal solver, revision
        if optimizer._revision is not revision:  # a callback has changed a setting
            solver, revision = variant(optimizer, changes), optimizer._revision
        solver.learning_rate = lr
        _step_in_place_of(optimizer, solver, step, params, grads)

    options = engine.groups.recipes[-1].options
    if options.scale or solver.skip_nonfinite or solver.lr_scale != 1 or solver.rule.phase:
        return Stepper(step_at, None, False)  # these are settled in Python, before each step
    extras = options.clip_value or options.weight_decay or options.average
    plain = solver.rule is rules.sgd and solver.penalty == "ridge" and not extras
    return Stepper(step_at, np.array([batch.address for batch in plan.batches]), plain, plan)


def rule_increment(
    optimizer: RuleSettings, step: Callable[..., None], start: np.ndarray, g: np.ndarray
) -> np.ndarray:
    """How far one step moves `start`, at a rate of 1 and without penalty."""
    params = {"x": start.copy()}
    twin = variant(optimizer, {"learning_rate": 1.0, **_UNPENALISED})
    _step_in_place_of(optimizer, twin, step, params, {"x": g})
    return params["x"] - start


def _step_in_place_of(
    optimizer: RuleSettings,
    twin: RuleSettings,
    step: Callable[..., None],
    params: Nest,
    grads: Nest,
) -> None:
    """Step `twin`. What a subclass's `step` keeps in its attributes belongs to `optimizer`."""
    copy_own_attributes(optimizer, twin)
    try:
        step(twin, params, grads)
    finally:
        copy_own_attributes(twin, optimizer)
