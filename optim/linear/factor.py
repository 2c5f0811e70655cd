"""A Cholesky factor that stays accurate on nearly collinear columns.

Forming a Hessian squares the data's condition number, so its rounding hides every direction in
which the columns agree to eight digits. Pivoting leaves those directions for last, and their
curvature is then measured on the rows themselves, by products. See docs/linear-solvers.md.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from optim_kernels.linear import triangles

Linear = Callable[[np.ndarray], np.ndarray]

# Pivots are those of the matrix scaled to a unit diagonal.
_TRUSTED_PIVOT = 1e-8  # beside the entries that it was found from, which leaves it half its digits
_VISIBLE_PIVOT = 1e-13  # more than the rounding of a matrix
_NULL_PIVOT = 1e-28  # the columns agree to 14 digits, so they are dependent but for rounding
_PRODUCT_ERROR = 3e-14  # relative, of a sum over the rows
_NOISE = 1e-7  # a smaller part of a null direction is the rounding of the matrix
_MOST_PASSES = 5  # each gains 8 digits, or corrects the directions for the next
_PANEL, _SINGLE_PANEL = 96, 400  # rows to a call of the kernel; BLAS does the rest
_FEW_PRODUCTS = 1 << 22  # which NumPy's own loop does in about a time slice of the scheduler


class NullSpace(NamedTuple):
    """Directions in some of the `variables`."""

    variables: np.ndarray
    basis: np.ndarray  # a line for each dependent column
    cleaned: np.ndarray  # the same, without the parts that may be rounding
    mix: np.ndarray  # of them all, as exact as float64 allows


def require_finite(is_finite: bool) -> None:
    if not is_finite:
        raise OverflowError("the features are too large to square in float64; scale them down")


def restricted(times: Linear, chosen: np.ndarray, size: int) -> Linear:
    """The product with the rows and columns `chosen` of a matrix."""

    def product(v: np.ndarray) -> np.ndarray:
        whole = np.zeros(size)
        whole[chosen] = v
        return times(whole)[chosen]

    return product


def _eliminate(
    matrix: np.ndarray, order: np.ndarray, first: int, least: float
) -> tuple[int, float]:
    """Go on factoring from row `first` while a pivot is above `least`.

    Returns the rows done, and the largest pivot that is left.
    """
    size, pivots = len(matrix), matrix.diagonal().copy()
    while True:
        stop = size if size - first <= _SINGLE_PANEL else first + _PANEL
        done = triangles.factor_panel(matrix, order, pivots, first, stop, least)
        if done < stop or done == size:
            return done, pivots[done:].max() if done < size else 0.0
        panel = matrix[first:stop, stop:]
        matrix[stop:, stop:] -= panel.T @ panel
        first = stop


class Factor:
    """The upper triangle of `R`, with R' R the matrix once it is scaled and put in `order`.

    `matrix` is overwritten. `times` multiplies by it without its rounding; with none, the doubtful
    directions count as null, and unless `checks_null` so do those in which `matrix` shows no
    curvature at all. The last `len(R) - rank` directions are null, and get the curvature
    `null_pivot`, so that a slope along one gives a long step but a finite one.
    """

    def __init__(
        self,
        matrix: np.ndarray,
        times: Linear | None = None,
        null_pivot: float = _TRUSTED_PIVOT,
        checks_null: bool = True,
    ) -> None:
        size, self._times = len(matrix), times
        self._null_mix: np.ndarray | None = None
        self.R = np.ascontiguousarray(matrix)
        self.scale, self.order = np.empty(size), np.arange(size)
        require_finite(triangles.scale_to_unit_diagonal(self.R, self.scale))
        self.rank, left = _eliminate(self.R, self.order, 0, _TRUSTED_PIVOT)
        trusted = self.rank
        if times is not None and trusted < size:
            is_curved = left > _VISIBLE_PIVOT or (checks_null and not self._is_rest_null(times))
            if is_curved:
                self._measure_rest(times)
        self._trusted, self.is_refined = trusted, self.rank > trusted
        self._null_pivot = null_pivot
        self._null_basis: tuple[np.ndarray, Factor] | None = None
        if self.rank < size:
            self.R[self.rank :, self.rank :] = np.eye(size - self.rank) * null_pivot**0.5

    def _directions(self, mixes: np.ndarray) -> np.ndarray:
        """Mixes of the columns that are left, less their best fits by the factored ones."""
        rank = self.rank
        directions = np.hstack([-inner(mixes, self.R[:rank, rank:]), mixes])
        triangles.substitute(self.R, directions, rank, False)
        return directions

    def _measure(self, directions: np.ndarray, times: Linear) -> tuple[np.ndarray, np.ndarray]:
        """The curvature between the directions, and what the factored columns explain of each."""
        products, v = np.empty(directions.shape), np.empty(len(self.R))
        for direction, product in zip(directions, products, strict=True):
            v[self.order] = direction
            product[:] = (times(v * self.scale) * self.scale)[self.order]
        curvature = inner(directions, products)
        triangles.substitute(self.R, products, self.rank, True)
        return curvature, products[:, : self.rank]

    def _is_rest_null(self, times: Linear) -> bool:
        """Dependent columns are common, and one irregular mix of them shows it in one product."""
        direction = self._irregular_mix()
        curvature, explained = self._measure(direction, times)
        if curvature[0, 0] - (explained**2).sum() > max(_floors(direction, curvature)):
            return False
        fit = explained.copy()
        triangles.substitute(self.R, fit, self.rank, False)
        direction[:, : self.rank] -= fit
        self._null_mix = direction
        return True

    def _irregular_mix(self) -> np.ndarray:
        return self._directions(2 + np.sin(np.arange(len(self.R) - self.rank))[None])

    def null_space(self) -> NullSpace | None:
        """The directions that it has taken for null, if any."""
        size = len(self.R)
        if self.rank == size:
            return None
        if self._null_mix is None and self._times:
            self._is_rest_null(self._times)  # which keeps the mix that it has refined
        mix = self._irregular_mix() if self._null_mix is None else self._null_mix
        basis = self._directions(np.eye(size - self.rank))
        cleaned = basis * (abs(basis) >= _NOISE * abs(basis).max(axis=1, keepdims=True))
        scale = self.scale[self.order]
        return NullSpace(self.order, basis * scale, cleaned * scale, mix[0] * scale)

    def _measure_rest(self, times: Linear) -> None:
        for _ in range(_MOST_PASSES):
            rank, size = self.rank, len(self.R)
            directions = self._directions(np.eye(size - rank))
            curvature, explained = self._measure(directions, times)
            self.R[:rank, rank:] += explained.T
            self.R[rank:, rank:] = (curvature + curvature.T) / 2 - inner(explained, explained)
            doubt, null = _floors(directions, curvature)
            doubt = max(doubt, _TRUSTED_PIVOT * curvature.diagonal().max())
            self.rank, _ = _eliminate(self.R, self.order, rank, max(doubt, null))
            if self.rank == size or doubt <= null:
                return

    def solve(self, v: np.ndarray) -> np.ndarray:
        work, out = np.empty(len(v)), np.empty(len(v))
        triangles.solve_scaled(self.R, self.order, self.scale, np.ascontiguousarray(v), work, out)
        return out

    def correction(self, slopes: np.ndarray, is_whole: bool) -> np.ndarray:
        """The step that cancels `slopes`. Unless `is_whole`, it leaves the weak directions alone.

        A step along those is long, and the rounding of its scores brings new slopes.
        """
        if is_whole or not self.is_refined:
            return self.solve_evenly(-slopes)
        strong = self.order[: self._trusted]
        values, step = (-slopes * self.scale)[None, strong].copy(), np.zeros(len(slopes))
        for transposed in True, False:
            triangles.substitute(self.R, values, len(strong), transposed)
        step[strong] = values[0]
        return step * self.scale

    def solve_evenly(self, v: np.ndarray) -> np.ndarray:
        """Like `solve`, but dependent columns share the solution, which then has the least norm."""
        if self.rank == len(v):
            return self.solve(v)
        if self._null_basis is None:
            directions = self._directions(np.eye(len(v) - self.rank))
            overlaps = Factor(inner(directions, directions))
            self._null_basis = directions[:, np.argsort(self.order)], overlaps
        directions, overlaps = self._null_basis

        def null_part(scaled: np.ndarray) -> np.ndarray:
            return np.einsum(
                "i,ij", overlaps.solve(np.einsum("ij,j", directions, scaled)), directions
            )

        slope = null_part(v * self.scale)
        step = self.solve(v - slope / self.scale) / self.scale
        return (step - null_part(step) + slope / self._null_pivot) * self.scale


def _floors(directions: np.ndarray, curvature: np.ndarray) -> tuple[float, float]:
    """The pivot that may be the rounding of these measurements, and the one that counts as null."""
    length = (directions**2).sum(axis=1).max()
    return _PRODUCT_ERROR * (length * abs(curvature).max()) ** 0.5, _NULL_PIVOT * length


def inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The inner products of the rows. A small job must not wait for BLAS's threads."""
    return np.einsum("ik,jk->ij", a, b) if a.size * len(b) < _FEW_PRODUCTS else a @ b.T
