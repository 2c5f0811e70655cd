"""The limited-memory inverse Hessian of L-BFGS (Liu and Nocedal, 1989)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from optim.runtime import threads
from optim.runtime.checks import count, fits_in_memory
from optim_kernels.solve import lbfgs as kernels
from optim_kernels.solve.search import BLOCK

MAX_HISTORY = 1000
_SHARED_SIZE = 300_000  # numbers in the history, from which threads pay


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
        slopes: np.ndarray,
        out: np.ndarray,
    ) -> None:
        """Store the pair between two points as `mode` says, then fill `out` with -H `slopes`."""
        if mode != kernels.KEEP:
            self.newest = (self.newest + 1) % self.history
            self.count += self.count < self.history
        team = threads.team() if self._shares else 0
        if not self.count or not kernels.direction(
            self.pairs, self.products, self._sums, self.count, self.newest, mode,
            old_x, x, old_g, g, slopes, out, team,
        ):  # fmt: skip
            self.clear()
            np.negative(slopes, out=out)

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
