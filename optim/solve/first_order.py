"""Any step rule as a solver: full-batch, mini-batch or stochastic descent."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from optim.runtime import work
from optim_kernels.core.vectors import dot
from optim_kernels.solve.epochs import epoch_loop
from optim_kernels.solve.search import pseudo_gradient

from .loop import is_power_of_two
from .objective import DataObjective
from .result import Stop
from .stopping import GradientMethod

_NANOSECONDS = 1.5  # at most, for each weight and row of an epoch
_DIVERGENT_GROWTH = 1e15  # growth of the gradient after which the first one is lost in its rounding
# Between two checks of progress the run doubles in length. It has stalled unless the gradient falls
# by this factor, or the value by this share.
_LEAST_GAIN, _LEAST_DECREASE = 1.05, 1e-4
_LONG_RUN_GAIN = 4.0  # a long run whose gradient falls by less would practically never end
_FIRST_EXACT_GRADIENT = 16  # epochs, before which a pass for the exact gradient costs too much


class Stepper(NamedTuple):
    """A rule, with the penalty in it, bound to one array of weights and one of gradients."""

    step: Callable[[float], None]  # at this rate
    batches: np.ndarray | None  # for a compiled epoch, if the rule can run in one
    is_plain_sgd: bool
    owner: object = None  # keeps the memory behind `batches` alive


class _Merit(NamedTuple):
    """Of two points, the one with the lower merit is better."""

    value: float  # 0 if the objective gives none
    gradient_norm: float


class FirstOrder(GradientMethod):
    """Full-batch descent. `endless` says that no limit will end a run that gets nowhere."""

    # The iterations after which progress is first checked, and after which a run is long.
    _first_check, _long_run = 256, 1 << 14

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
        self._weights = x.copy()
        self._loss_gradient, self._scratch = np.zeros(len(x)), np.empty(len(x))
        self.g, self.slopes = np.zeros(len(x)), np.zeros(len(x))
        self.least_size = min(math.sqrt(dot(x, x)), 1.0)
        self._stepper = bind(self._weights, self._loss_gradient)
        self._best_x, self._best = x.copy(), _Merit(math.inf, math.inf)
        self._least_gradient, self._at_last_check = math.inf, _Merit(math.inf, math.inf)

    def start(self) -> None:
        if not self._evaluate(self.x):
            raise self.bad_start()
        self.first_gradient_norm, self.first_slopes = self.gradient_norm, self.slopes.copy()

    def iterate(self, iteration: int) -> None:
        self._check_progress(iteration)
        try:
            self._stepper.step(self._rate(iteration))
        except FloatingPointError:
            raise self._diverged() from None
        ceiling = _DIVERGENT_GROWTH * self.first_gradient_norm
        if not self._evaluate(self._weights) or self.gradient_norm > ceiling:
            raise self._diverged()
        self._accept()
        self.observe()

    def _penalty(self, x: np.ndarray, gradient: np.ndarray) -> float:
        objective = self._objective
        value = objective.add_smooth_penalty(x, gradient)
        if objective.penalty.l1:
            value += float(objective.penalty.l1 * np.abs(x[: objective.penalised]).sum())
        return value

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
        merit = _Merit(0.0 if loss is None else self.value, norm)
        if merit < self._best:
            self._best, self._best_x[:] = merit, x
        return True

    def _accept(self) -> None:
        with np.errstate(over="ignore"):
            self.step_norm = float(
                np.linalg.norm(np.subtract(self._weights, self.x, self._scratch))
            )
            self.weight_norm = float(np.linalg.norm(self._weights))
        self.x[:] = self._weights

    def _check_progress(self, iteration: int) -> None:
        """At each power of two, end a run that the last half has not brought much closer."""
        if not self._endless or not is_power_of_two(iteration):
            return
        (old_value, old_gradient), value = self._at_last_check, self._best.value
        self._at_last_check = _Merit(value, self._least_gradient)
        gain = old_gradient / self._least_gradient
        stuck = gain < _LEAST_GAIN and not old_value - value > _LEAST_DECREASE * abs(value)
        if iteration >= self._first_check and (
            stuck or (iteration >= self._long_run and gain < _LONG_RUN_GAIN)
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

    _first_check, _long_run = 64, 512

    def __init__(
        self,
        objective: DataObjective,
        x: np.ndarray,
        tolerance: float,
        bind: Callable[[np.ndarray, np.ndarray], Stepper],
        rate: Callable[[int], float],
        endless: bool,
        *,
        batch_size: int,
        seed: int,
    ) -> None:
        super().__init__(objective, x, tolerance, bind, rate, endless)
        self._batch_size, self._random = batch_size, np.random.default_rng(seed)
        self._batches, self._start = self._objective.batches(self._weights), self.x.copy()
        compiled, self._rule = self._batches.compiled_epoch, self._stepper.batches
        if compiled is None or self._rule is None:
            self._epoch = epoch_loop(self._batches.add_rows, self._step_in_python)
        else:
            self._epoch = compiled

    def _step_in_python(self, rule: object, lr: float) -> bool:
        try:
            self._stepper.step(lr)
        except FloatingPointError:
            return True
        return False

    def start(self) -> None:
        """The first gradient costs a pass, so it is left until a test asks for it."""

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
            self._check_progress(iteration)
        dataset, lr = self._objective.dataset, self._rate(iteration)
        order = self._random.permutation(dataset.rows)
        step = self._batch_size * work.items_to_a_call(
            _NANOSECONDS * self._batch_size * len(self.x)
        )
        losses, unreported = self._lazy_epoch(order, lr), 0
        if losses is None:
            losses, row_scale = 0.0, dataset.rows / dataset.total_weight
            for low in range(0, len(order), step):
                rows = order[low : low + step]
                loss, missing, is_finite = self._epoch(
                    self._batches.data,
                    rows,
                    self._batch_size,
                    row_scale,
                    self._loss_gradient,
                    self._rule,
                    lr,
                )
                losses, unreported = losses + loss if is_finite else math.nan, unreported + missing
        penalty = self._penalty(self._weights, self._scratch)
        if not (math.isfinite(losses + penalty) and np.isfinite(self._weights).all()):
            raise self._diverged()
        self._objective.evaluations += 1
        self._accept()
        self.value = math.nan if unreported else losses / dataset.total_weight + penalty
        self.gradient_norm = math.nan
        if iteration + 1 >= _FIRST_EXACT_GRADIENT and is_power_of_two(iteration + 1):
            self.settle()

    def _lazy_epoch(self, order: np.ndarray, lr: float) -> float | None:
        if not self._stepper.is_plain_sgd:
            return None
        return self._objective.lazy_sgd(self._weights, order, self._batch_size, lr)
