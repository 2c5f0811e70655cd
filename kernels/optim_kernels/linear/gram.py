"""Weighted products of the data with itself, where each row ends in a 1 for the intercept."""

from math import sqrt
from typing import Any

from numba.types import int64, uint64

from optim_kernels.core import lanes
from optim_kernels.core.jit import helper, inlined, kernel
from optim_kernels.core.lanes import LANES
from optim_kernels.core.team import shared

from .rows import entry, span


def _add_outer_products(part: int, X: Any, h: Any, cuts: Any, sums: Any) -> None:
    total, one = sums[part], uint64(1)
    last = total[-1]
    for i in range(cuts[part], cuts[part + 1]):
        if not h[i] > 0:
            continue
        a, stop = span(X, i)
        while a < stop:  # two entries at a time share each read of the later ones
            j, value = entry(X, i, a)
            first, scaled = total[j], h[i] * value
            last[j] += scaled
            first[j] += 0.5 * scaled * value
            if a + one == stop:
                break
            k, value = entry(X, i, a + one)
            second, next_scaled = total[k], h[i] * value
            first[k] += scaled * value
            last[k] += next_scaled
            second[k] += 0.5 * next_scaled * value
            a += one + one
            for b in range(a, stop):
                column, other = entry(X, i, b)
                first[column] += scaled * other
                second[column] += next_scaled * other
        last[-1] += 0.5 * h[i]


_outer_product_parts = shared(_add_outer_products, fastmath={"contract"})


@kernel
def add_half_gram(X: Any, h: Any, cuts: Any, sums: Any, team: int) -> None:
    """For short sparse rows. The parts' sum plus its transpose is X' diag(h) X."""
    _outer_product_parts(team, len(sums), (X, h, cuts, sums))


@helper(forceinline=True)
def _expand_row(X: Any, i: int, factor: float, line: Any) -> None:
    start, stop = span(X, i)
    if int64(stop - start) < len(line) - 1:  # a full row overwrites every cell
        for column in range(len(line)):
            line[column] = 0.0
    for k in range(start, stop):
        j, value = entry(X, i, k)
        line[j] = factor * value
    line[-1] = factor


@kernel
def expand_rows(X: Any, rows: Any, factors: Any, out: Any) -> None:
    """For BLAS: `out[r, m, j]` becomes entry j of row `rows[r]` times `factors[r, m]`."""
    for r in range(len(rows)):
        for m in range(factors.shape[1]):
            _expand_row(X, rows[r], factors[r, m], out[r, m])


@helper
def _add_tiles(block: Any, rows: int, total: Any) -> None:
    """Add the block's product with itself to the square tiles on and above the diagonal."""
    n = len(total)
    for top in range(0, n, LANES):
        for left in range(top, n, LANES):
            at = top * n + left
            a, b, c, d = _load_four(total, at, n)
            e, f, g, h = _load_four(total, at + 4 * n, n)
            for r in range(rows):
                across, down = lanes.load(block, r * n + left), block[r][top:]
                a, b = lanes.add_times(a, down[0], across), lanes.add_times(b, down[1], across)
                c, d = lanes.add_times(c, down[2], across), lanes.add_times(d, down[3], across)
                e, f = lanes.add_times(e, down[4], across), lanes.add_times(f, down[5], across)
                g, h = lanes.add_times(g, down[6], across), lanes.add_times(h, down[7], across)
            for k, line in enumerate((a, b, c, d, e, f, g, h)):
                lanes.store(total, at + k * n, line)


@inlined
def _load_four(array: Any, at: int, step: int) -> Any:
    a, b = lanes.load(array, at), lanes.load(array, at + step)
    return a, b, lanes.load(array, at + 2 * step), lanes.load(array, at + 3 * step)


def _add_blocks(part: int, X: Any, h: Any, side: int, cuts: Any, blocks: Any, sums: Any) -> None:
    block, rows = blocks[part], 0
    for i in range(cuts[part], cuts[part + 1]):
        if h[i] > 0:
            _expand_row(X, i, sqrt(h[i]), block[rows][:side])
            rows += 1
        if rows == len(block) or i + 1 == cuts[part + 1]:
            _add_tiles(block, rows, sums[part])
            rows = 0


_block_parts = shared(_add_blocks)


@kernel
def narrow_gram(X: Any, h: Any, cuts: Any, blocks: Any, sums: Any, out: Any, team: int) -> None:
    """Add X' diag(h) X to `out`, for fewer columns than BLAS is fast on.

    Each part has a block of rows and a sum, both zeros and padded to whole lanes.
    """
    _block_parts(team, len(sums), (X, h, len(out), cuts, blocks, sums))
    for part in range(len(sums)):
        for i in range(len(out)):
            for j in range(len(out)):
                out[i, j] += sums[part, min(i, j), max(i, j)]
