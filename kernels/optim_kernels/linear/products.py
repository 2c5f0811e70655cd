"""A block of rows times the weights, and its transpose times the block's slopes.

Weights are flat, with `stride` numbers for each feature: 1, or the classes padded to whole lanes.
`z` likewise has `stride` numbers for each row of the block.
"""

from typing import Any

from numba.types import int64

from optim_kernels.core import lanes
from optim_kernels.core.jit import by_type
from optim_kernels.core.lanes import LANES

from .rows import entry, is_by_columns, is_dense, row_times, span


@by_type
def forward(X: Any, first: Any, rows: Any, w: Any, z: Any) -> Any:
    """z += X w, for one output."""

    def by_rows(X: Any, first: int, rows: int, w: Any, z: Any) -> None:
        for r in range(rows):
            z[r] += row_times(X, first + r, w)

    def by_columns(X: Any, first: int, rows: int, w: Any, z: Any) -> None:
        for j in range(X.shape[1]):
            weight = w[j]
            for r in range(rows):
                z[r] += entry(X, first + r, j)[1] * weight

    return by_columns if is_by_columns(X) else by_rows


@by_type
def backward(X: Any, first: Any, rows: Any, z: Any, g: Any, squares: Any) -> Any:
    """g += X' z, for one output; with `squares`, of the squared entries."""

    def by_rows(X: Any, first: int, rows: int, z: Any, g: Any, squares: bool) -> None:
        for r in range(rows):
            slope = z[r]
            for k in range(*span(X, first + r)):
                j, value = entry(X, first + r, k)
                g[j] += slope * (value * value if squares else value)

    def by_columns(X: Any, first: int, rows: int, z: Any, g: Any, squares: bool) -> None:
        for j in range(X.shape[1]):
            total = 0.0
            for r in range(rows):
                value = entry(X, first + r, j)[1]
                total += z[r] * (value * value if squares else value)
            g[j] += total

    return by_columns if is_by_columns(X) else by_rows


# Dense rows go four at a time, which shares each load and store of the weights among them. Past the
# block's end the last row stands in, so `z` needs three rows to spare, and they must be zero.


@by_type
def forward_lanes(X: Any, first: Any, rows: Any, stride: Any, w: Any, z: Any) -> Any:
    def singly(X: Any, first: int, rows: int, stride: int, w: Any, z: Any) -> None:
        for r in range(rows):
            for lane in range(0, stride, LANES):
                total = lanes.load(z, r * stride + lane)
                for k in range(*span(X, first + r)):
                    j, value = entry(X, first + r, k)
                    total = lanes.add_times(total, value, lanes.load(w, int64(j) * stride + lane))
                lanes.store(z, r * stride + lane, total)

    def in_fours(X: Any, first: int, rows: int, stride: int, w: Any, z: Any) -> None:
        last = first + rows - 1
        for r in range(0, rows, 4):
            i = first + r
            i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            for lane in range(0, stride, LANES):
                at = r * stride + lane
                a = b = c = d = lanes.load(z, at)
                for j in range(X.shape[1]):
                    weights = lanes.load(w, j * stride + lane)
                    a = lanes.add_times(a, entry(X, i, j)[1], weights)
                    b = lanes.add_times(b, entry(X, i1, j)[1], weights)
                    c = lanes.add_times(c, entry(X, i2, j)[1], weights)
                    d = lanes.add_times(d, entry(X, i3, j)[1], weights)
                lanes.store(z, at, a)
                lanes.store(z, at + stride, b)
                lanes.store(z, at + 2 * stride, c)
                lanes.store(z, at + 3 * stride, d)

    return in_fours if is_dense(X) else singly


@by_type
def backward_lanes(X: Any, first: Any, rows: Any, stride: Any, z: Any, g: Any, squares: Any) -> Any:
    def singly(X: Any, first: int, rows: int, stride: int, z: Any, g: Any, squares: bool) -> None:
        for r in range(rows):
            for lane in range(0, stride, LANES):
                slopes = lanes.load(z, r * stride + lane)
                for k in range(*span(X, first + r)):
                    j, value = entry(X, first + r, k)
                    at, factor = int64(j) * stride + lane, value * value if squares else value
                    lanes.store(g, at, lanes.add_times(lanes.load(g, at), factor, slopes))

    def in_fours(X: Any, first: int, rows: int, stride: int, z: Any, g: Any, squares: bool) -> None:
        last = first + rows - 1
        for r in range(0, rows, 4):
            i = first + r
            i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            for lane in range(0, stride, LANES):
                at = r * stride + lane
                a, b = lanes.load(z, at), lanes.load(z, at + stride)
                c, d = lanes.load(z, at + 2 * stride), lanes.load(z, at + 3 * stride)
                for j in range(X.shape[1]):
                    p, q = entry(X, i, j)[1], entry(X, i1, j)[1]
                    s, t = entry(X, i2, j)[1], entry(X, i3, j)[1]
                    if squares:
                        p, q, s, t = p * p, q * q, s * s, t * t
                    total = lanes.add_times(lanes.load(g, j * stride + lane), p, a)
                    total = lanes.add_times(lanes.add_times(total, q, b), s, c)
                    lanes.store(g, j * stride + lane, lanes.add_times(total, t, d))

    return in_fours if is_dense(X) else singly
