"""A term of an objective that stands for the losses of rows which are gone."""

from typing import NamedTuple

import numpy as np

from optim_kernels.core.vectors import dot


class Quadratic(NamedTuple):
    """A convex quadratic, by its value and derivatives at `point`."""

    point: np.ndarray
    value: float
    gradient: np.ndarray
    curvature: np.ndarray  # a matrix, or a diagonal

    def times(self, v: np.ndarray) -> np.ndarray:
        is_full = self.curvature.ndim == 2
        return np.einsum("ij,j", self.curvature, v) if is_full else self.curvature * v

    def about(self, point: np.ndarray) -> "Quadratic":
        """The same function, expanded at another point."""
        step = point - self.point
        change = self.times(step)
        value = self.value + dot(step, self.gradient + change / 2)
        return Quadratic(point, value, self.gradient + change, self.curvature)

    def plus(self, other: "Quadratic | None") -> "Quadratic":
        if other is None:
            return self
        other = other.about(self.point)
        curvatures = [self.curvature, other.curvature]
        if self.curvature.ndim != other.curvature.ndim:
            curvatures = [np.diag(each) if each.ndim == 1 else each for each in curvatures]
        value, gradient = self.value + other.value, self.gradient + other.gradient
        return Quadratic(self.point, value, gradient, curvatures[0] + curvatures[1])

    def bounded(self) -> "Quadratic":
        """With enough curvature that no one variable can take it below zero."""
        least = np.zeros(len(self.point)) if self.value <= 0 else self.gradient**2 / self.value / 2
        if self.curvature.ndim == 1:
            return self._replace(curvature=np.maximum(self.curvature, least))
        extra = np.maximum(least - self.curvature.diagonal(), 0)
        return self._replace(curvature=self.curvature + np.diag(extra))

    def shortfall(self) -> float:
        """How far below zero it reaches, for having lost its Hessian's other entries."""
        if self.curvature.ndim == 2:
            return 0.0
        curved = self.curvature > 0
        fall = float(np.sum(self.gradient[curved] ** 2 / self.curvature[curved])) / 2
        return max(fall - self.value, 0.0)


def diagonal_of(curvature: np.ndarray) -> np.ndarray:
    return curvature.diagonal() if curvature.ndim == 2 else curvature
