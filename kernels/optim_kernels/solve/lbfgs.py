"""The L-BFGS direction, in two blocked sweeps over the history.

The first sweep takes every inner product that is needed. The two-loop recursion then runs on those
numbers alone, and the second sweep adds up the direction (Chen, Wang and Zhou, 2014).

`pairs[i]` holds a step s and the change y of the gradient. `products[0][i, j]` is s_i . y_j for i
no newer than j, and `products[1]` holds y_i . y_j. The slots form a ring that ends at `newest`.
"""

from math import inf
from typing import Any

from optim_kernels.core.jit import SUMS, helper, kernel
from optim_kernels.core.team import shared

from .search import block, count_blocks

# Whether to store a new pair. ADD_MOVED leaves out the variables that a bound or the L1 term held
# still, so that the history comes to describe the problem in the free ones.
KEEP, ADD, ADD_MOVED = range(3)


def _inner_products(
    chunk: int, pairs: Any, count: int, newest: int, points: Any, mode: int, sums: Any
) -> None:
    old_x, x, old_g, g, slopes = points
    new_s, new_y = block(pairs[newest, 0], chunk), block(pairs[newest, 1], chunk)
    if mode != KEEP:
        old_x, x = block(old_x, chunk), block(x, chunk)
        old_g, g = block(old_g, chunk), block(g, chunk)
        for j in range(len(x)):
            new_s[j] = step = x[j] - old_x[j]
            new_y[j] = 0.0 if (mode == ADD_MOVED) & (step == 0) else g[j] - old_g[j]
    slopes = block(slopes, chunk)
    for i in range(count):
        s, y = block(pairs[i, 0], chunk), block(pairs[i, 1], chunk)
        sg = yg = sy = yy = 0.0
        for j in range(len(s)):
            sg += s[j] * slopes[j]
            yg += y[j] * slopes[j]
            sy += s[j] * new_y[j]
            yy += y[j] * new_y[j]
        out = sums[chunk, i]
        out[0], out[1], out[2], out[3] = sg, yg, sy, yy


def _combine(
    chunk: int, pairs: Any, count: int, g: Any, scale: float, weights: Any, out: Any
) -> None:
    g, out = block(g, chunk), block(out, chunk)
    for j in range(len(g)):
        out[j] = -scale * g[j]
    for i in range(count):
        s, y = block(pairs[i, 0], chunk), block(pairs[i, 1], chunk)
        of_s, of_y = weights[i, 0], weights[i, 1]
        for j in range(len(s)):
            out[j] += of_s * s[j] + of_y * y[j]


_inner_product_blocks = shared(_inner_products, **SUMS)
_combine_blocks = shared(_combine, **SUMS)


@helper(**SUMS)
def _two_loops(products: Any, count: int, newest: int, work: Any) -> float:
    """Turn `work[i]` = (s_i . g, y_i . g) into the weights of s_i and y_i in -H g.

    Returns the weight of -g, or NaN if rounding has spoiled the history.
    """
    sy, yy = products[0], products[1]
    scale = sy[newest, newest] / yy[newest, newest]
    i = newest
    for age in range(count):  # newest first; alpha_i goes to work[i, 2]
        work[i, 2] = alpha = work[i, 0] / sy[i, i]
        j = i = i - 1 if i > 0 else count - 1
        later = i + 1 if i + 1 < count else 0
        for _ in range(count - age - 1):
            work[j, 0] -= alpha * sy[j, later]
            j = j - 1 if j > 0 else count - 1
    for i in range(count):
        along = work[i, 1]
        for j in range(count):
            along -= work[j, 2] * yy[i, j]
        work[i, 3] = scale * along
    i, size = newest, 0.0
    for age in range(count):  # oldest first
        j = i = i + 1 if i + 1 < count else 0
        gain = work[i, 2] - work[i, 3] / sy[i, i]
        for _ in range(count - age - 1):
            j = j + 1 if j + 1 < count else 0
            work[j, 3] += gain * sy[i, j]
        work[i, 0], work[i, 1] = -gain, scale * work[i, 2]
        size += abs(gain) + abs(work[i, 1])
    return scale if scale > 0 and size + scale < inf else inf - inf


@kernel
def direction(
    pairs: Any,
    products: Any,
    sums: Any,
    count: int,
    newest: int,
    mode: int,
    old_x: Any,
    x: Any,
    old_g: Any,
    g: Any,
    slopes: Any,
    out: Any,
    team: int,
) -> bool:
    """Store the newest pair as `mode` says, and fill `out` with -H `slopes`. False on failure."""
    chunks, points = count_blocks(out), (old_x, x, old_g, g, slopes)
    _inner_product_blocks(team, chunks, (pairs, count, newest, points, mode, sums))
    work = sums[0]
    for chunk in range(1, chunks):
        for i in range(count):
            for k in range(4):
                work[i, k] += sums[chunk, i, k]
    for i in range(count):
        products[0, i, newest] = work[i, 2]
        products[1, i, newest] = products[1, newest, i] = work[i, 3]
    scale = _two_loops(products, count, newest, work)
    if not scale > 0:
        return False
    _combine_blocks(team, chunks, (pairs, count, slopes, scale, work, out))
    return True
