"""A solver chosen by name, whose success is decided by the certificate."""

from collections.abc import Callable

import numpy as np

from optim.solve.loop import Method
from optim.solve.result import Result, Stop

from .methods.newton import Newton

_TIGHTER = 1e-2  # what a failed proof does to the solver's own tolerance
_HOPEFUL_CHANGE = 100  # times the tolerance; a run that still falls faster is not worth a proof


class Judged(Method):
    """Runs `solver` until its own test passes at a point where the gap can be proved.

    `newton_at` gives Newton's method at one of the solver's points. It only examines the point.
    """

    def __init__(
        self, solver: Method, newton_at: Callable[[np.ndarray], Newton], gap: float
    ) -> None:
        super().__init__(solver.objective, solver.x, gap)
        self._solver, self._newton_at = solver, newton_at
        self._gap: float | None = None

    def _follow(self, action: Callable[[], None]) -> None:
        solver = self._solver
        try:
            action()
        finally:
            self.x, self.value, self.gradient_norm = solver.x, solver.value, solver.gradient_norm
            self.step_norm, self.weight_norm = solver.step_norm, solver.weight_norm

    def start(self) -> None:
        self._follow(self._solver.start)

    def iterate(self, iteration: int) -> None:
        self._follow(lambda: self._solver.iterate(iteration))

    def settle(self) -> None:
        self._follow(self._solver.settle)

    def start_gradient_norm(self) -> float:
        return self._solver.start_gradient_norm()

    def check_optimality(self) -> None:
        try:
            self._follow(self._solver.check_optimality)
        except Stop as stop:
            newton = self._newton_at(self.x)
            if verdict := newton.judge():
                self._gap = newton.gap
                raise verdict from None
            if not (stop.success and self.gradient_norm):
                raise
            self._solver.tolerance = _TIGHTER * min(self._solver.tolerance, self.gradient_norm)

    def conclude(self, result: Result) -> None:
        """Give the result its gap, and a verdict on any other way in which the run has ended."""
        if self._gap is not None:
            result.gap = self._gap
            return
        result.gap = 1.0
        losses = result.history.loss[-2:]
        change = abs(losses[0] - losses[1]) if len(losses) == 2 else 0.0
        is_falling = change > _HOPEFUL_CHANGE * self.tolerance * abs(result.fun)
        if result.status in ("diverged", "nonfinite") or (is_falling and not result.success):
            return
        newton = self._newton_at(self.x)
        verdict = newton.judge() or newton.separation()
        if verdict is None and result.success:
            verdict = Stop(
                "stalled",
                "Stalled: the solver's own test has passed, but the objective is not proved to be "
                "near its minimum. Use solver 'auto', or scale the features.",
            )
        result.gap = newton.gap
        if verdict:
            result.status, result.success = verdict.status, verdict.success
            result.message = str(verdict)
