"""Named arrays laid end to end in one float64 vector, as the solvers want them."""

import math
from collections.abc import Hashable, Iterable, Mapping

import numpy as np

from .arrays import gradient_array


class FlatLayout:
    """Where each array is in the vector. They follow each other as in `shapes`."""

    def __init__(self, shapes: Mapping[Hashable, tuple[int, ...]]) -> None:
        self.shapes, self.size = dict(shapes), 0
        self._spans: dict[Hashable, slice] = {}
        for name, shape in shapes.items():
            self._spans[name] = slice(self.size, self.size + math.prod(shape))
            self.size += math.prod(shape)

    def part(self, vector: np.ndarray, name: Hashable) -> np.ndarray:
        """A view of one array."""
        return vector[self._spans[name]].reshape(self.shapes[name])

    def join(self, arrays: Iterable[np.ndarray], out: np.ndarray | None = None) -> np.ndarray:
        """The vector of arrays that have these shapes."""
        out = np.empty(self.size) if out is None else out
        for name, array in zip(self.shapes, arrays, strict=True):
            self.part(out, name)[...] = array
        return out

    def join_gradients(self, grads: Iterable[object], out: np.ndarray | None = None) -> np.ndarray:
        """The same for a user's gradients. An error names the one that does not fit."""
        pairs = zip(grads, self.shapes.items(), strict=True)
        return self.join((gradient_array(g, name, shape) for g, (name, shape) in pairs), out)
