"""Any step rule as a solver: full-batch, mini-batch or stochastic descent."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from optim_kernels.core.vectors import dot
from optim_kernels.solve.epochs import epoch_loop
from optim_kernels.solve.search import pseudo_gradient

from .objective import DataObjective
from .result import Stop
from .stopping import GradientMethod

_WORK_TO_A_CALL = 1 << 27  # numbers touched, so that Ctrl-C is heard
_EXPLOSION = 1e15  # growth of the gradient after which the first one is lost in its rounding
# Between two reviews the run doubles in length. It is stuck unless the gradient falls by the first
# factor or the value by the share. A long run must reach the second factor, or it will never end.
_LEAST_GAIN, _LEAST_DECREASE, _BRISK_GAIN = 1.05, 1e-4, 4.0
_FIRST_EXACT_GRADIENT = 16  # epochs, before which a pass for the exact gradient costs too much


class Stepper(NamedTuple):
    """A rule, with the penalty in it, bound to one array of weights and one of gradients."""

    step: Callable[[float], None]  # at this rate
    batches: np.ndarray | None  # for a compiled epoch, if the rule can run in one
    is_plain_sgd: bool
    owner: Any = None  # keeps the memory behind `batches` alive


class FirstOrder(GradientMethod):
    """Full-batch descent. `endless` says that no limit will end a run that gets nowhere."""

    # The iterations after which progress is first reviewed, and after which it must be brisk.
    _first_review, _strict_review = 256, 1 << 14

    def __init__(
        self,
        objective: DataObjective,
        x: np.ndarray,
        tolerance: float,
        bind: Callable[[np.ndarray, np.ndarray], Stepper],
        rate: Callable[[int], float],
        endless: bool,
    ) -> None:
        super().__init__(objective, x, tolerance)
        self._objective, self._rate, self._endless = objective, rate, endless
        self._weights, self._loss_gradient, self._scratch = (
            x.copy(),
            np.zeros(len(x)),
            np.empty(len(x)),
        )
        self.g, self.slopes = np.zeros(len(x)), np.zeros(len(x))
        self.least_size = min(math.sqrt(dot(x, x)), 1.0)
        self._stepper = bind(self._weights, self._loss_gradient)
        self._best_x, self._best = x.copy(), (math.inf, math.inf)
        self._least_gradient, self._reviewed = math.inf, (math.inf, math.inf)

    def start(self) -> None:
        if not self._evaluate(self.x):
            raise self.bad_start()
        self.first_gradient_norm, self.first_slopes = self.gradient_norm, self.slopes.copy()

    def iterate(self, iteration: int) -> None:
        self._review(iteration)
        try:
            self._stepper.step(self._rate(iteration))
        except FloatingPointError:
            raise self._diverged() from None
        ceiling = _EXPLOSION * self.first_gradient_norm
        if not self._evaluate(self._weights) or self.gradient_norm > ceiling:
            raise self._diverged()
        self._accept()
        self.observe()

    def _penalty(self, x: np.ndarray, gradient: np.ndarray) -> float:
        objective = self._objective
        l1 = objective.penalty.l1 and objective.penalty.l1 * np.abs(x[: objective.penalised]).sum()
        return objective.add_smooth_penalty(x, gradient) + float(l1)

    def _evaluate(self, x: np.ndarray) -> bool:
        """Evaluate the whole objective, leaving the loss's gradient for the rule."""
        loss, gradient = self._objective.mean_loss(x)
        self._loss_gradient[:] = gradient
        penalty = self._penalty(x, gradient)
        self.g[:] = gradient
        norm = pseudo_gradient(x, gradient, self.slopes, self._objective.constraints)
        if not math.isfinite(norm + penalty + (loss or 0.0)):
            return False
        self.value, self.gradient_norm = math.nan if loss is None else loss + penalty, norm
        self._least_gradient = min(self._least_gradient, norm)
        if (merit := (0.0 if loss is None else self.value, norm)) < self._best:
            self._best, self._best_x[:] = merit, x
        return True

    def _accept(self) -> None:
        with np.errstate(over="ignore"):
            self.step_norm = float(
                np.linalg.norm(np.subtract(self._weights, self.x, self._scratch))
            )
            self.weight_norm = float(np.linalg.norm(self._weights))
        self.x[:] = self._weights

    def _review(self, iteration: int) -> None:
        """At each power of two, end a run that the last half has not brought much closer."""
        if not self._endless or iteration & (iteration - 1):
            return
        (old_value, old_gradient), value = self._reviewed, self._best[0]
        self._reviewed = value, self._least_gradient
        gain = old_gradient / self._least_gradient
        stuck = gain < _LEAST_GAIN and not old_value - value > _LEAST_DECREASE * abs(value)
        if iteration >= self._first_review and (
            stuck or (iteration >= self._strict_review and gain < _BRISK_GAIN)
        ):
            self._return_to_best()
            if self.gradient_norm <= self.tolerance and self.is_near_stationary(self.tolerance):
                raise self.converged()
            raise Stop(
                "stalled",
                f"Stalled after {iteration} iterations at a gradient of {self.gradient_norm:.2g}. "
                "If the loss jumps about, lower learning_rate or set characteristic_time; if it "
                "creeps, raise the rate, scale the features or use 'lbfgs'.",
            )

    def _return_to_best(self) -> None:
        self.x[:] = self._best_x
        self._evaluate(self.x)

    def _diverged(self) -> Stop:
        self.x[:] = self._best_x
        value, self.gradient_norm = self._best
        self.value = math.nan if math.isnan(self.value) else value
        return Stop(
            "diverged",
            "Diverged: the weights or the gradient became huge, infinite or NaN; the best finite "
            "point is kept. Lower learning_rate, scale the features, or check the gradient.",
        )


class Stochastic(FirstOrder):
    """Mini-batches in a seeded order. An iteration's loss is the mean of those met on the way.

    The exact gradient costs a pass of its own, so it is taken at powers of two and at the end.
    """

    _first_review, _strict_review = 64, 512

    def __init__(self, *arguments: Any, batch_size: int, seed: Any) -> None:
        super().__init__(*arguments)
        self._size, self._random = batch_size, np.random.default_rng(seed)
        self._batches, self._start = self._objective.batches(self._weights), self.x.copy()
        self._epoch, self._rule = self._batches.compiled_epoch, self._stepper.batches
        if self._epoch is None or self._rule is None:
            self._epoch = epoch_loop(self._batches.add_rows, self._step_in_python)

    def _step_in_python(self, rule: Any, lr: float) -> bool:
        try:
            self._stepper.step(lr)
        except FloatingPointError:
            return True
        return False

    def start(self) -> None:
        pass

    def start_gradient_norm(self) -> float:
        if math.isnan(self.first_gradient_norm):
            now = self.value, self.gradient_norm, self.g.copy(), self.slopes.copy()
            if not self._evaluate(self._start):
                raise self.bad_start()
            self.first_gradient_norm, self.first_slopes = self.gradient_norm, self.slopes
            self.value, self.gradient_norm, self.g, self.slopes = now
        return self.first_gradient_norm

    def settle(self) -> None:
        if math.isnan(self.gradient_norm):
            if not self._evaluate(self.x):
                raise self._diverged()
            self.observe()

    def _diverged(self) -> Stop:
        self.start_gradient_norm()
        return super()._diverged()

    def iterate(self, iteration: int) -> None:
        if iteration >= _FIRST_EXACT_GRADIENT:
            self._review(iteration)
        dataset, lr = self._objective.dataset, self._rate(iteration)
        order = self._random.permutation(dataset.rows)
        step = self._size * max(_WORK_TO_A_CALL // (self._size * len(self.x)), 1)
        losses, silent = self._lazily(order, lr), 0
        if losses is None:
            losses, unit = 0.0, dataset.rows / dataset.total_weight
            for low in range(0, len(order), step):
                rows = order[low : low + step]
                loss, missing, sound = self._epoch(
                    self._batches.data, rows, self._size, unit, self._loss_gradient, self._rule, lr
                )
                losses, silent = losses + loss if sound else math.nan, silent + missing
        penalty = self._penalty(self._weights, self._scratch)
        if not (math.isfinite(losses + penalty) and np.isfinite(self._weights).all()):
            raise self._diverged()
        self._objective.evaluations += 1
        self._accept()
        self.value = math.nan if silent else losses / dataset.total_weight + penalty
        self.gradient_norm = math.nan
        if iteration + 1 >= _FIRST_EXACT_GRADIENT and not iteration & (iteration + 1):
            self.settle()

    def _lazily(self, order: np.ndarray, lr: float) -> float | None:
        if not self._stepper.is_plain_sgd:
            return None
        return self._objective.lazy_sgd(self._weights, order, self._size, lr)
