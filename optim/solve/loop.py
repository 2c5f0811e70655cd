"""The one outer loop, which every solver runs on."""

from __future__ import annotations

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from .options import OptimizerOptions
from .result import History, Point, Progress, Result, Stop

if TYPE_CHECKING:
    from tqdm import tqdm

Callback = Callable[[Progress], object]  # returns True to stop


class CountsEvaluations(Protocol):
    """All that the loop needs of an objective."""

    @property
    def evaluations(self) -> int: ...


class Limits(NamedTuple):
    """When to stop short of the method's own optimality test."""

    iterations: float = math.inf
    evaluations: float = math.inf
    small_step: float = 0.0  # of norm(dw) / norm(w)
    small_steps: int = 1  # in a row

    @classmethod
    def of(cls, options: OptimizerOptions) -> Limits:
        return cls(
            iterations=options.max_iterations or math.inf,
            small_step=options.converging_delta_weight,
            small_steps=options.converging_steps or 1,
        )


class Method(ABC):
    """One way to take an iteration. `x` is always the last good point."""

    def __init__(self, objective: CountsEvaluations, x: np.ndarray, tolerance: float) -> None:
        self.objective, self.x, self.tolerance = objective, x, tolerance
        self.value = self.gradient_norm = self.first_gradient_norm = math.nan
        self.step_norm = self.weight_norm = math.nan

    @abstractmethod
    def start(self) -> None:
        """Look at the starting point."""

    @abstractmethod
    def iterate(self, iteration: int) -> None:
        """Move `x`, or raise Stop."""

    def settle(self) -> None:  # noqa: B027 (most methods are always settled)
        """Make `value` and the gradient norms exact, if iterations only estimate them."""

    def start_gradient_norm(self) -> float:
        return self.first_gradient_norm

    def check_optimality(self) -> None:
        """Raise Stop if `x` is optimal."""
        if self.gradient_norm == 0:
            raise Stop("optimal", "Converged: the gradient is zero.", True)

    def gradient_has_fallen(self, share: float) -> bool:
        """Whether the gradient is down to this share of the first, which bears out small steps."""
        return self.gradient_norm <= share * self.start_gradient_norm()

    def bad_start(self) -> Stop:
        return Stop(
            "nonfinite",
            "The objective or its gradient is NaN or infinite at the starting point. "
            "Start where both are finite.",
        )


def is_power_of_two(iteration: int) -> bool:
    """Costly checks run at these iterations, so that their share of a long run vanishes."""
    return iteration.bit_count() == 1


def run(
    method: Method,
    limits: Limits,
    unflatten: Callable[[np.ndarray], Point],
    callback: Callback | None = None,
    progress: bool = False,
) -> Result:
    """Iterate until something says stop. `unflatten` gives a point the user's form, as a copy."""
    history: list[float] = []
    iteration = 0
    try:
        with _progress_bar(limits, progress) as bar:
            method.start()
            iterations, evaluations, small_step, small_steps = limits
            small, objective = 0, method.objective
            while True:
                method.check_optimality()
                if small >= small_steps:
                    raise _small_progress(method, limits)
                if iteration >= iterations:
                    raise _limit_reached(method, "iterations", iterations)
                if objective.evaluations >= evaluations:
                    raise _limit_reached(method, "evaluations", evaluations)
                method.iterate(iteration)
                value, step, size = method.value, method.step_norm, method.weight_norm
                history += value, method.gradient_norm, step, size
                iteration += 1
                small = small + 1 if step < small_step * size else 0
                if bar is not None:
                    bar.set_postfix(loss=f"{value:.8g}", refresh=False)
                    bar.update()
                if callback is not None:
                    state = Progress(unflatten(method.x), value, method.gradient_norm, iteration)
                    _call_back(callback, state, method)
    except Stop as stop:
        return Result(
            x=unflatten(method.x),
            fun=method.value,
            success=stop.success,
            status=stop.status,
            message=str(stop),
            nit=iteration,
            nfev=method.objective.evaluations,
            gradient_norm=method.gradient_norm,
            history=History(*np.array(history).reshape(-1, len(History._fields)).T),
        )


@contextlib.contextmanager
def _progress_bar(limits: Limits, wanted: bool) -> Iterator[tqdm | None]:
    if not wanted:
        yield None
        return
    from tqdm import auto

    with auto.tqdm(
        total=limits.iterations if limits.iterations < math.inf else None, leave=False
    ) as bar:
        yield bar


def _call_back(callback: Callback, state: Progress, method: Method) -> None:
    try:
        answer = callback(state)
    except StopIteration:
        answer = True
    if answer is True or answer is np.True_:
        method.settle()
        raise Stop("stopped", "Stopped by the callback.")


def _limit_reached(method: Method, what: str, limit: float) -> Stop:
    method.settle()
    method.check_optimality()
    return Stop(
        "limit",
        f"Stopped at the limit of {limit} {what}, with a gradient of {method.gradient_norm:.2g}. "
        "Raise the limit to go on.",
    )


def _small_progress(method: Method, limits: Limits) -> Stop:
    """Small steps are success only if the gradient agrees: a tiny rate makes them anywhere."""
    method.settle()
    method.check_optimality()
    now, first = method.gradient_norm, method.start_gradient_norm()
    if method.gradient_has_fallen(math.sqrt(limits.small_step)):
        message = (
            f"Converged: the steps are small, and the gradient went from {first:.2g} to {now:.2g}."
        )
        return Stop("small_steps", message, True)
    return Stop(
        "stalled",
        f"Stalled: the steps are small, but not every slope has fallen to match; the largest went "
        f"from {first:.2g} to {now:.2g}. Lower the threshold on the steps, raise the learning "
        "rate, or scale the features.",
    )
