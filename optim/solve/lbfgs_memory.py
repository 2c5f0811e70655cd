"""The limited-memory inverse Hessian of L-BFGS (Liu and Nocedal, 1989)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from optim.runtime import work
from optim.runtime.checks import count, fits_in_memory
from optim_kernels.solve import lbfgs as kernels
from optim_kernels.solve.search import BLOCK

MAX_HISTORY = 1000  # the recursion costs its square, and far fewer pairs are ever of use
# By default. On few variables, more pairs cost next to nothing and save evaluations.
_USUAL_HISTORY, _LONG_HISTORY, _FEW_VARIABLES = 10, 30, 100
_WORK_VECTORS = 6  # that a solver holds beside the history
_SWEEP_NANOSECONDS = 0.07  # for each number in the history, while that is in the cache


class Memory:
    """The last pairs of steps and changes in gradient, which stand for the inverse Hessian H."""

    def __init__(self, size: int, history: int | None) -> None:
        if history is None:
            history = _LONG_HISTORY if size < _FEW_VARIABLES else _USUAL_HISTORY
        self.history = count("history", history, 1, MAX_HISTORY)
        vectors = 2 * self.history + _WORK_VECTORS
        fits_in_memory(8 * size * vectors, f"L-BFGS on {size:,} variables")
        self.pairs = np.empty((self.history, 2, size))
        self.products = np.zeros((2, self.history, self.history))
        self._sums = np.empty((size // BLOCK + 1, self.history, 4))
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
        slopes: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """Store the pair between two points as `mode` says, then fill `out` with -H `slopes`."""
        if mode != kernels.KEEP:
            self.newest = (self.newest + 1) % self.history
            if self.count < self.history:
                self.count += 1
        team = work.team_for(_SWEEP_NANOSECONDS * self.pairs.size)
        if not self.count or not kernels.direction(
            self.pairs, self.products, self._sums, self.count, self.newest, mode,
            old_x, x, old_g, g, slopes, out, team,
        ):  # fmt: skip
            self.clear()
            np.negative(slopes, out=out)

    def snapshot(self) -> dict[str, np.ndarray | int]:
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
