"""L-BFGS (Liu and Nocedal, 1989). Under an L1 term it is OWL-QN, and under bounds it projects."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from optim.runtime import threads
from optim.runtime.checks import count, fits_in_memory
from optim_kernels import lbfgs as kernels
from optim_kernels.search import BLOCK

from .descent import Descent
from .objective import Objective

MAX_HISTORY = 1000
_SHARED_SIZE = 300_000  # numbers in the history


class Memory:
    """The last pairs of steps and changes in gradient, which stand for the inverse Hessian H."""

    def __init__(self, size: int, history: int | None) -> None:
        if history is None:  # more pairs cost nothing on few variables, and save evaluations
            history = 10 if size >= 100 else 30
        self.history = count("history", history, 1, MAX_HISTORY)
        fits_in_memory(8 * size * (2 * self.history + 6), f"L-BFGS on {size:,} variables")
        self.pairs = np.empty((self.history, 2, size))
        self.products = np.zeros((2, self.history, self.history))
        self._sums = np.empty((size // BLOCK + 1, self.history, 4))
        self._shares = self.pairs.size >= _SHARED_SIZE
        self.clear()

    def clear(self) -> None:
        self.count, self.newest = 0, -1

    def direction(
        self,
        mode: int,
        old_x: np.ndarray,
        x: np.ndarray,
        old_g: np.ndarray,
        g: np.ndarray,
        steepest: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """Store the pair between two points as `mode` says, then fill `out` with -H `steepest`."""
        if mode != kernels.KEEP:
            self.newest = (self.newest + 1) % self.history
            self.count += self.count < self.history
        team = threads.team() if self._shares else 0
        if not self.count or not kernels.direction(
            self.pairs, self.products, self._sums, self.count, self.newest, mode,
            old_x, x, old_g, g, steepest, out, team,
        ):  # fmt: skip
            self.clear()
            np.negative(steepest, out=out)

    def snapshot(self) -> dict[str, Any]:
        pairs, products = self.pairs[: self.count].copy(), self.products.copy()
        return {"pairs": pairs, "products": products, "newest": self.newest}

    def restore(self, snapshot: Mapping[str, Any]) -> None:
        self.count = len(snapshot["pairs"])
        self.newest = count("newest", snapshot["newest"], min(self.count - 1, 0), self.count - 1)
        self.pairs[: self.count], self.products[:] = snapshot["pairs"], snapshot["products"]

    def times(self, vector: np.ndarray) -> np.ndarray:
        """H times a vector."""
        vector, out = np.negative(vector, dtype=np.float64).ravel(), np.empty(self.pairs.shape[2])
        self.direction(kernels.KEEP, out, out, out, out, vector, out)
        return out


class QuasiNewton(Descent):
    """`rate(iteration)` scales the step that the search tries first."""

    def __init__(
        self,
        objective: Objective,
        x: np.ndarray,
        tolerance: float,
        history: int | None = None,
        rate: Callable[[int], float] | None = None,
    ) -> None:
        self.memory, self._rate = Memory(len(x), history), rate
        super().__init__(objective, x, tolerance)
        self._adding = kernels.ADD_MOVED if objective.is_constrained else kernels.ADD

    def aim(self, iteration: int) -> float:
        # Only a pair with positive curvature keeps H positive definite.
        mode = self._adding if self.curvature > 1e-10 else kernels.KEEP
        memory, steepest = self.memory, self.steepest
        memory.direction(mode, self.old_x, self.x, self.old_g, self.g, steepest, self.direction)
        if memory.count:
            return 1.0 if self._rate is None else self._rate(iteration)
        # With no scale known yet, try a step of length one, or one that a large x can feel.
        self.direction /= self.gradient_norm
        return max(1.0, 1e-8 * min(self.weight_norm, 1e150)) / float(np.linalg.norm(self.direction))

    def restart(self) -> bool:
        had_pairs = self.memory.count > 0
        self.memory.clear()
        return had_pairs
