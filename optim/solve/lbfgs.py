"""L-BFGS (Liu and Nocedal, 1989). Under an L1 term it is OWL-QN, and under bounds it projects."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from optim.runtime import work
from optim_kernels.core.vectors import dot
from optim_kernels.solve import search as kernels
from optim_kernels.solve.lbfgs import ADD, ADD_MOVED, KEEP

from .lbfgs_memory import Memory
from .line_search import Failure, Trial, search
from .loop import is_power_of_two
from .objective import Objective
from .result import Stop
from .sensitivity import PROBE_LENGTH
from .stopping import FALL_BETWEEN_PROBES, GradientMethod

# Only a pair with positive curvature keeps H positive definite. Relative to the step's slope,
# less than this may be rounding.
MIN_CURVATURE = 1e-10
# Wolfe's share of the slope that a step may leave. The usual 0.9 creeps along shallow valleys.
_WOLFE_CURVATURE = 0.7
# How much of the objective's value may be rounding: in float64, and where float32 is inside it.
_FINE_NOISE, _COARSE_NOISE = 1e-11, 1e-6
_LAST_DIGITS = 1e-14  # of a value in float64
# The first step has length 1, or this share of a large x, so that x does not absorb it.
_LEAST_FIRST_STEP = 1e-8
_LARGEST_NORM = 1e150  # whose square is finite
_DIVERGENT_GROWTH = (
    1e20  # growth of x, along a slope that never flattens, that counts as divergence
)
# Slopes can lead on for ever in rounding noise. So within the patience, the gradient must reach a
# new low by some margin, the value must fall, or x must move by a share that noise cannot explain.
_PATIENCE, _NEW_LOW, _REAL_MOVE = 20, 0.99, 1e-3
_ITERATIONS_TO_MORE_PATIENCE = 10  # a long run has long plateaus, so its patience grows
_AGREEMENT = 0.1  # between two estimates of a decrease, which noise seldom reaches
_RECOVERY_GAIN = 2.0  # how much nearer a recovery from a stall must get to earn another
# From this iteration, at each power of two, a slow run checks whether its variables' units are off
# by more than this factor. Below it, a diagonal preconditioner does as much harm as good.
_FIRST_RESCALING, _BADLY_SCALED = 256, 1e3
_STEADY = 30.0  # the spread between two measurements of the same units, which are rough
_SWEEP_NANOSECONDS = 0.2  # for each variable, in one of the line search's loops


def _spread(factors: np.ndarray) -> float:
    return float(factors.max() / factors.min())


class _Iterate(NamedTuple):
    x: np.ndarray
    value: float
    slopes: np.ndarray


@dataclass(slots=True)
class _Candidate(Trial):
    """A trial, with what is needed to move there."""

    smooth_value: float | None
    l1_term: float
    step_norm: float
    weight_norm: float
    largest_slope: float


class QuasiNewton(GradientMethod):
    """`rate(iteration)` scales the step that the search tries first.

    After a step, `old_x` and `old_g` hold the point before it. The next search writes its trial
    points there.
    """

    trials = 50  # to a line search
    small_decrease = 0.0  # a relative decrease in an iteration at which to try to stop early

    def __init__(
        self,
        objective: Objective,
        x: np.ndarray,
        tolerance: float,
        history: int | None = None,
        rate: Callable[[int], float] | None = None,
    ) -> None:
        size = len(x)
        self.memory, self._rate = Memory(size, history), rate
        super().__init__(objective, x, tolerance)
        self.g, self.old_x, self.old_g, self.direction = (np.zeros(size) for _ in range(4))
        self.slopes = np.zeros(size) if objective.is_constrained else self.g
        self._add_pair = ADD_MOVED if objective.is_constrained else ADD
        self._has_pair = False  # whether the last step is still to enter the memory
        self._team = work.team_for(_SWEEP_NANOSECONDS * size)
        self._sums = np.empty((size // kernels.BLOCK + 1, kernels.MEASURES))
        self._relative_noise, self.value_noise = _FINE_NOISE, 0.0
        self._decrease = self._decrease_since_check = 0.0  # as the slopes tell it
        self._stagnant = 0  # iterations since the gradient reached a new low
        self._least_gradient = math.inf
        # What a stall has shown: units for the variables, and the rounding in each slope.
        self.scales: np.ndarray | None = None
        self._measured_scales: np.ndarray | None = None
        self.slope_noise: np.ndarray | None = None
        self._stall_distance, self._stall_value = math.inf, math.inf
        self._last_value, self._early_stop_below = math.nan, math.inf

    def start(self) -> None:
        self.refresh()
        self.first_gradient_norm, self.first_slopes = self.gradient_norm, self.slopes.copy()
        self.step_norm, self.least_size = math.nan, min(self.weight_norm, 1.0)
        self._first_value = self.value
        self._value_at_last_fall, self._norm_at_last_fall = self.value, self.weight_norm
        self._divergent_norm = _DIVERGENT_GROWTH * min(max(self.weight_norm, 1.0), _LARGEST_NORM)

    def refresh(self) -> None:
        """Evaluate the objective at `x`."""
        self.direction[:] = 0
        if not math.isfinite(self._try_step(0.0).last):
            raise self.bad_start()
        self._accept()

    def iterate(self, iteration: int) -> None:
        if self.small_decrease and self._can_stop_early():
            message = "Converged: the objective has stopped falling, and the gradient agrees."
            raise Stop("small_steps", message, True)
        if iteration >= _FIRST_RESCALING and is_power_of_two(iteration):
            self._rescale()
        if self._stagnant >= _PATIENCE // 2:
            self._check_progress(iteration)
        while failure := self._search(iteration):
            self._has_pair = False
            self.after_failed_search(failure)
        self._last_value = self.value
        self._accept()
        if self._value_at_last_fall - self.value > _LAST_DIGITS * abs(self.value):
            self._value_at_last_fall, self._norm_at_last_fall = self.value, self.weight_norm
        self._stagnant += 1
        if self.gradient_norm < self._least_gradient:
            self._stagnant, self._least_gradient = 0, _NEW_LOW * self.gradient_norm
        self.observe()

    def _rescale(self) -> None:
        """Start afresh in better units, if the present ones are far off.

        The units must be steady since the last check. Curvature that vanishes along an asymptote
        is not, and units taken from it would fling those variables away.
        """
        earlier, scales = self._measured_scales, self.equilibrate()
        self._measured_scales = scales
        if earlier is None or _spread(scales / earlier) > _STEADY:
            return
        if _spread(scales if self.scales is None else scales / self.scales) > _BADLY_SCALED:
            self.restart(scales, np.zeros(len(scales)))

    def _check_progress(self, iteration: int) -> None:
        """While the gradient reaches no new low, see that the run is getting somewhere."""
        if self._stagnant == _PATIENCE // 2:
            self._at_last_check = _Iterate(self.x.copy(), self.value, self.slopes.copy())
            self._decrease_since_check = 0.0
        elif self._stagnant > _PATIENCE + iteration // _ITERATIONS_TO_MORE_PATIENCE:
            x, value, slopes = self._at_last_check
            self._stagnant = 0
            has_fallen = value - self.value > _FINE_NOISE * abs(self.value)
            moved = (abs(self.x - x) / self.sizes()).max()
            # Where rounding hides the values, real decreases still add up to that of one step
            # between the ends.
            at_once = -dot(self.x - x, self.slopes + slopes) / 2
            adds_up = abs(self._decrease_since_check - at_once) < _AGREEMENT * at_once
            if not (has_fallen or moved > _REAL_MOVE or (adds_up and moved > PROBE_LENGTH)):
                self.recover("precision")

    def _can_stop_early(self) -> bool:
        """The value also falls slowly in a narrow valley, so probes must bear it out."""
        is_slow = self._last_value - self.value <= self.small_decrease * max(abs(self.value), 1.0)
        if not (is_slow and self.gradient_norm < self._early_stop_below):
            return False
        self._early_stop_below = self.gradient_norm / FALL_BETWEEN_PROBES
        return self.is_near_stationary(math.sqrt(self.small_decrease))

    def _search(self, iteration: int) -> Failure | None:
        """Leave the next iterate in `old_x`, or say why there is none."""
        mode = self._add_pair if self._has_pair else KEEP
        memory, direction = self.memory, self.direction
        if self.slope_noise is None:
            memory.direction(mode, self.old_x, self.x, self.old_g, self.g, self.slopes, direction)
        else:
            self._preconditioned_direction(mode, self.slope_noise)
        if memory.count:
            length = 1.0 if self._rate is None else self._rate(iteration)
        elif direction.any():
            direction /= abs(direction).max()
            distance = max(1.0, _LEAST_FIRST_STEP * min(self.weight_norm, _LARGEST_NORM))
            length = distance / float(np.linalg.norm(direction))
        else:
            return "precision"
        magnitude = self._decrease if self.smooth_value is None else abs(self.value)
        noise = self._relative_noise * magnitude + self.value_noise
        failure = search(self._try_step, length, noise, _WOLFE_CURVATURE, self.trials)
        if failure == "unbounded" and self._candidate.weight_norm < self._divergent_norm:
            return None
        return failure

    def _preconditioned_direction(self, mode: int, slope_noise: np.ndarray) -> None:
        """The direction in the variables `x / scales`, from the slopes that are above rounding."""
        scales = 1.0 if self.scales is None else self.scales
        slopes = np.where(abs(self.slopes) > slope_noise, self.slopes, 0.0) * scales
        s = y = zero = np.zeros(len(slopes))
        if mode != KEEP:
            s, y = (self.x - self.old_x) / scales, (self.g - self.old_g) * scales
        self.memory.direction(mode, zero, s, zero, y, slopes, self.direction)
        self.direction *= scales

    def inverse_hessian(self, vector: np.ndarray) -> np.ndarray:
        if self.scales is None:
            return self.memory.times(vector)
        return self.scales * self.memory.times(self.scales * vector)

    def _try_step(self, length: float) -> Trial:
        objective, x, trial = self.objective, self.x, self.old_x
        kernels.move(x, self.direction, length, trial, self._team)
        projected = False
        if objective.is_constrained and length:
            projected = kernels.project(x, self.slopes, trial, objective.constraints)
        smooth, gradient = objective.evaluate(trial)
        first, last, step, size, largest_slope = kernels.measure(
            x, self.g, trial, gradient, self.old_g, self._sums, self._team
        )
        l1_term = l1_change = 0.0
        if objective.is_constrained and (l1 := objective.penalty.l1):
            end = objective.penalised
            norm, growth = kernels.absolute_change(x[:end], trial[:end])
            l1_term, l1_change = l1 * norm, l1 * growth
            first, last = first + l1_change, last + l1_change
        if not math.isfinite(last + largest_slope + (smooth or 0.0)):
            change, last = math.nan, math.nan
        elif smooth is None or self.smooth_value is None:
            change = None
        else:
            change = smooth - self.smooth_value + l1_change
        self._candidate = _Candidate(
            change, first, last, projected, smooth, l1_term, step, size, largest_slope
        )
        return self._candidate

    def _accept(self) -> None:
        """Move to the trial point."""
        new = self._candidate
        smooth, first, last = new.smooth_value, new.first, new.last
        self.x, self.old_x, self.g, self.old_g = self.old_x, self.x, self.old_g, self.g
        self.smooth_value, self.value = smooth, math.nan if smooth is None else smooth + new.l1_term
        self.step_norm, self.weight_norm = new.step_norm, new.weight_norm
        if self.objective.is_constrained:
            constraints = self.objective.constraints
            self.gradient_norm = kernels.pseudo_gradient(self.x, self.g, self.slopes, constraints)
        else:
            self.slopes, self.gradient_norm = self.g, new.largest_slope
        self._has_pair = last - first > -MIN_CURVATURE * first > 0
        if first + last < 0:
            decrease = -(first + last) / 2
            self._decrease += decrease
            self._decrease_since_check += decrease

    def after_failed_search(self, failure: Failure) -> None:
        """Drop what may have misled the search, the cheapest first, or raise Stop."""
        if failure == "unbounded":
            raise self.failed(failure)
        self.check_rounding()
        trusts_values = self._relative_noise == _FINE_NOISE and self.smooth_value is not None
        if failure == "precision" and trusts_values:
            self._relative_noise = _COARSE_NOISE
        elif self.memory.count:
            self.memory.clear()
        else:
            self.recover(failure)

    def recover(self, failure: Failure) -> None:
        """No step is left. Measure what is in the way and go on without it, or give the verdict."""
        probe, is_first = self.probe_each_variable(), self._stall_value == math.inf
        is_near, noise = (
            probe.is_within(self.attainable_distance, self.products()),
            probe.rounding(),
        )
        can_improve = not is_near or (abs(self.slopes) > np.maximum(noise, self.tolerance)).any()
        # A tiny variable that was probed at a size of 1 may only seem settled: try once more.
        if self.has_gained(float(probe.distances.max())) and (can_improve or is_first):
            self.value_noise = max(self.value_noise, probe.value_noise)
            self.restart(self.scales if is_near else probe.scales(), noise)
            return
        # Variables that are all tiny are noise around zero only if moving them gained nothing.
        is_near &= self.least_size >= 1 or not self.has_descended()
        if is_near or self.is_at_infimum() or self.is_near_stationary(self.attainable_distance):
            raise self.converged()
        raise self.failed(failure)

    def is_at_infimum(self) -> bool:
        """Whether x has grown without lowering the value any more, as along an asymptote."""
        has_grown = self.weight_norm > (1 + _REAL_MOVE) * self._norm_at_last_fall
        return has_grown and self.gradient_norm <= self.tolerance and self.has_descended()

    def has_descended(self) -> bool:
        return self._first_value - self.value > _COARSE_NOISE * abs(self.value)

    def has_gained(self, distance: float) -> bool:
        """Whether this stall is the first, or nearer or lower than every one before it."""
        is_first = self._stall_value == math.inf
        is_nearer = _RECOVERY_GAIN * distance < self._stall_distance
        is_lower = self._stall_value - self.value > _COARSE_NOISE * abs(self.value)
        self._stall_distance = min(self._stall_distance, distance)
        self._stall_value = min(self.value, self._stall_value)
        return is_first or is_nearer or (is_lower and distance > self.attainable_distance)

    def restart(self, scales: np.ndarray | None, slope_noise: np.ndarray) -> None:
        self.memory.clear()
        self.scales, self.slope_noise, self._has_pair = scales, slope_noise, False
        self._stagnant, self._least_gradient = 0, math.inf

    def failed(self, failure: Failure) -> Stop:
        if failure == "nonfinite":
            return Stop(
                "nonfinite",
                "The objective or its gradient is NaN or infinite wherever the search went next; "
                "the last finite point is kept. Check the function there, or add bounds.",
            )
        if failure == "unbounded" or self.weight_norm > self._divergent_norm:
            return Stop(
                "diverged",
                "Diverged: the objective seems to fall without end. Check the gradient's sign, or "
                "add a penalty or bounds.",
            )
        if failure == "bad_gradient":
            return Stop(
                "bad_gradient",
                "The objective rises where its gradient says that it falls. Check the gradient, "
                "its sign first, against finite differences.",
            )
        return Stop(
            "stalled",
            f"Stalled at the limit of precision, with a gradient of {self.gradient_norm:.2g} that "
            "rounding does not explain. Scale the variables, and check that the gradient is exact "
            "and smooth and that a minimum exists.",
        )
