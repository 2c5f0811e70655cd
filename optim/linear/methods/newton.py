"""Newton's method, which pays for as much of the Hessian as the problem turns out to need."""

import math
from abc import abstractmethod

import numpy as np

from optim.solve.descent import Descent
from optim.solve.result import Stop
from optim_kernels import vectors

from .. import costs
from ..objective import LinearObjective
from . import preconditioners

_LEAST_GAP = 1e-15


class SecondOrder(Descent):
    """Stops after a step whose model put the objective within `gap`, relatively, of its minimum.

    Unlike a test on the gradient, that does not depend on the scale of the columns.
    """

    objective: LinearObjective

    def __init__(self, objective: LinearObjective, x: np.ndarray, gap: float) -> None:
        super().__init__(objective, x, 0.0)
        self._gap = self._goal = max(gap, _LEAST_GAP)
        self.estimate, self._floor = math.inf, 0.0
        self.rigour = 1.0  # how much harder than usual to work on the model

    @abstractmethod
    def solve_model(self, enough: float) -> float:
        """Fill `direction`. Returns the model's decrease, or infinity if it could be much more.

        `enough` is the decrease below which the fit will end.
        """

    def start(self) -> None:
        super().start()
        self._floor = 1e-12 * abs(self.value)  # the minimum may be 0

    def aim(self, iteration: int) -> float:
        scale = max(abs(self.value), self._floor, 1e-300)
        self.estimate = self.solve_model(self._goal * scale) / scale
        return 1.0

    def iterate(self, iteration: int) -> None:
        earlier = self.estimate
        try:
            super().iterate(iteration)
        except Stop:
            if not self.estimate <= self._gap:  # else the step was too small to measure
                raise
            self.retry()
            raise self._converged() from None
        objective, is_full = self.objective, self.length >= 1
        if not is_full:
            self.rigour = 1.0
        elif abs(self.curvature - 1) < 0.1 and earlier / 2 < self.estimate < math.inf:
            self.rigour = min(4 * self.rigour, 1e3)  # the model is right, but was left too early
        if is_full and self.estimate > _LEAST_GAP:
            # Where the slope has hardly flattened, the model was too curved, and there is more.
            self.estimate /= min(max(self.curvature, 1e-3), 1.0)
        # Only estimates that fall fast can be taken at their word. Slow ones add up to more.
        fell_fast = self.estimate <= earlier / 20 < math.inf
        if self.estimate <= self._goal and not (fell_fast and self.gradient_agrees()):
            self._goal = max(self._gap / 100, _LEAST_GAP)
        if objective.loss.has_flat_parts:
            factor = 4.0 if not is_full else 0.03 if self.estimate <= self._gap else 0.25
            if objective.caution > 1e-6 and self.estimate > _LEAST_GAP:
                self.estimate /= objective.caution  # the model was too curved to judge the gap
            objective.caution = min(max(objective.caution * factor, 1e-8), 1.0)

    def gradient_agrees(self) -> bool:
        """Whether the new gradient bears out a small estimate, where that needs checking."""
        return True

    def retry(self) -> None:
        self.objective.evaluate(self.x)  # the search has replaced the curvature

    def check_optimality(self) -> None:
        if self.estimate <= self._goal or self.gradient_norm == 0:
            raise self._converged()

    def _converged(self) -> Stop:
        message = f"Converged: the objective is within about {self._gap:.1g} of its minimum."
        return Stop("optimal", message, True)


class Newton(SecondOrder):
    """Solves for each step by conjugate gradients, unless it has a fresh exact factor.

    It starts with a diagonal preconditioner, and buys a factorisation whenever the products since
    the last one have cost as much, so it spends at most about twice what hindsight would.
    """

    def __init__(self, objective: LinearObjective, x: np.ndarray, gap: float) -> None:
        super().__init__(objective, x, gap)
        shape = objective.shape
        self._product = costs.product(shape)
        self._prices = {preconditioners.whole: costs.hessian(shape)}
        if objective.needs_hessian:
            self._prices[preconditioners.whole] = 0.0
        if shape.outputs > 1:
            self._prices[preconditioners.by_class] = costs.class_blocks(shape)
        self._credit = dict.fromkeys(self._prices, 12 * self._product)
        self._factor: preconditioners.Solve | None = None
        # Shifting every class alike leaves the loss as it is, so a ridge wants no shift at all.
        ridge_only = objective.penalty.smooth == "ridge" and objective.past is None
        self._centred = slice(0 if ridge_only else objective.penalised, None)
        self._centre(x)

    def gradient_agrees(self) -> bool:
        # A few very long rows can hide a slope from a cheap model. The ridge bounds what is left.
        bound = 2 * self.objective.penalty.l2 * self._gap * abs(self.value)
        return self._factor is not None or vectors.dot(self.g, self.g) <= bound

    def _centre(self, vector: np.ndarray) -> np.ndarray:
        if self.objective.outputs > 1:
            vectors.centre_rows(vector[self._centred].reshape(-1, self.objective.outputs))
        return vector

    def solve_model(self, enough: float) -> float:
        extra = self.objective.diagonal_terms(self.x)
        for build, price in self._prices.items():
            if price <= self._credit[build]:
                self._factor = build(self.objective, extra)
                self._credit[build] = 3 * self._product
                if build is preconditioners.whole:
                    self._credit = dict.fromkeys(self._prices, 3 * self._product)
                    self.direction[:] = self._centre(self._factor(-self.g))
                    return -vectors.dot(self.direction, self.g) / 2
                break
        solve = self._factor or preconditioners.diagonal(self.objective, extra)
        return self._conjugate_gradients(solve, extra, enough)

    def _conjugate_gradients(
        self, solve: preconditioners.Solve, extra: np.ndarray, enough: float
    ) -> float:
        objective, step = self.objective, self.direction
        step[:] = 0
        residual = self._centre(-self.g)
        v = self._centre(solve(residual))
        size = first_size = vectors.dot(residual, v)
        decrease, products = 0.0, 0
        budget = min(max(min(self._prices.values()) / self._product, 10), 1000)
        while size > 0:
            product = objective.rows.hessian_times(v)
            curvature = vectors.finish_product(
                product, 1 / objective.dataset.total_weight, extra, v
            )
            products += 1
            if not curvature > 0:
                step += v if products == 1 else 0
                decrease = math.inf if products == 1 else decrease
                break
            gain = size * size / curvature / 2
            squared = vectors.advance(step, residual, size / curvature, v, product)
            decrease += gain
            z = self._centre(solve(residual))
            old_size, size = size, vectors.dot(residual, z)
            if decrease <= enough:
                # This step may be the last. The ridge bounds what is left; failing that, dig deep.
                if squared <= 2 * objective.penalty.l2 * enough or size <= 1e-6 * first_size:
                    break
            elif size <= 1e-3 * first_size / self.rigour or (
                size <= first_size and self.rigour * products * gain <= decrease / 2
            ):
                break
            if products >= budget:
                decrease = math.inf
                break
            vectors.blend(v, size / old_size, z)
        for build in self._credit:
            self._credit[build] += products * self._product
        return decrease
