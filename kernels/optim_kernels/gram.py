"""Weighted products of the data with itself, where each row ends in a 1 for the intercept."""

from typing import Any

from numba.types import int64, uint64

from .jit import kernel
from .rows import entry, span
from .team import shared


def _add_outer_products(part: int, X: Any, h: Any, cuts: Any, sums: Any) -> None:
    total = sums[part]
    last = total[-1]
    for i in range(cuts[part], cuts[part + 1]):
        start, stop = span(X, i)
        for a in range(start, stop if h[i] > 0 else start):
            j, value = entry(X, i, a)
            row, scaled = total[j], h[i] * value
            last[j] += scaled
            row[j] += 0.5 * scaled * value
            for b in range(a + uint64(1), stop):
                column, other = entry(X, i, b)
                row[column] += scaled * other
        last[-1] += 0.5 * h[i]


_outer_product_parts = shared(_add_outer_products, fastmath={"contract"})


@kernel
def add_half_gram(X: Any, h: Any, cuts: Any, sums: Any, team: int) -> None:
    """For short sparse rows. The parts' sum plus its transpose is X' diag(h) X."""
    _outer_product_parts(team, len(sums), (X, h, cuts, sums))


@kernel
def expand_rows(X: Any, rows: Any, factors: Any, out: Any) -> None:
    """For BLAS: `out[r, m, j]` becomes entry j of row `rows[r]` times `factors[r, m]`."""
    for r in range(len(rows)):
        start, stop = span(X, rows[r])
        for m in range(factors.shape[1]):
            line, factor = out[r, m], factors[r, m]
            for column in range(len(line) if int64(stop - start) < len(line) - 1 else 0):
                line[column] = 0.0
            for k in range(start, stop):
                j, value = entry(X, rows[r], k)
                line[j] = factor * value
            line[-1] = factor
