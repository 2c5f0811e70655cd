"""The vector work of a line search, with an L1 term and box bounds.

`constraints` is (l1, how many leading variables it applies to, lower bounds, upper bounds). The
bounds are empty where there are none. `slopes` is the pseudo-gradient of OWL-QN, projected onto the
bounds: the part of the gradient that descent can use.
"""

from typing import Any

from numba import types

from optim_kernels.core.jit import SUMS, helper, inlined, kernel
from optim_kernels.core.memory import as_bits, from_bits
from optim_kernels.core.team import shared
from optim_kernels.penalties import least_slope

BLOCK = 4096  # variables to a chunk, so that its vectors stay in the cache between loops
MEASURES = 8  # room for what a chunk reports: a cache line, so that threads share none


@inlined
def block(vector: Any, chunk: int) -> Any:
    return vector[chunk * BLOCK : (chunk + 1) * BLOCK]


@helper(forceinline=True)
def count_blocks(vector: Any) -> int:
    return (len(vector) + BLOCK - 1) // BLOCK


def _move(chunk: int, x: Any, direction: Any, t: float, trial: Any) -> None:
    x, direction, trial = block(x, chunk), block(direction, chunk), block(trial, chunk)
    for j in range(len(x)):
        trial[j] = x[j] + t * direction[j]


_move_blocks = shared(_move)


@kernel
def move(x: Any, direction: Any, t: float, trial: Any, team: int) -> None:
    _move_blocks(team, count_blocks(x), (x, direction, t, trial))


@kernel
def project(x: Any, slopes: Any, trial: Any, constraints: Any) -> bool:
    """Keep the trial point in the box, and in the orthant that `x` is in or is about to enter.

    Returns whether a variable was stopped on its way, so that the path is no longer a line.
    """
    l1, penalised, lower, upper = constraints
    projected = False
    for j in range(penalised if l1 > 0 else 0):
        side = x[j] if x[j] != 0 else -slopes[j]
        crossed = not ((side > 0) & (trial[j] > 0) | (side < 0) & (trial[j] < 0))
        projected |= crossed & (x[j] != 0)
        trial[j] = 0.0 if crossed else trial[j]
    for j in range(len(lower)):
        is_active = (slopes[j] == 0) & ((x[j] == lower[j]) | (x[j] == upper[j]))
        inside = x[j] if is_active else min(max(trial[j], lower[j]), upper[j])
        projected |= (inside != trial[j]) & (inside != x[j])
        trial[j] = inside
    return projected


def _measure(chunk: int, x: Any, g: Any, trial: Any, new_g: Any, copy: Any, sums: Any) -> None:
    x, g, trial = block(x, chunk), block(g, chunk), block(trial, chunk)
    new_g, copy = block(new_g, chunk), block(copy, chunk)
    before = after = step = size = 0.0
    peak = 0
    for j in range(len(x)):
        s, slope = trial[j] - x[j], new_g[j]
        copy[j] = slope
        before += g[j] * s
        after += slope * s
        step += s * s
        size += trial[j] * trial[j]
        peak = max(peak, as_bits(abs(slope)))  # as integers this vectorises, and NaN wins
    out = sums[chunk]
    out[0], out[1], out[2], out[3], out[4] = before, after, step, size, from_bits(peak)


_measure_blocks = shared(_measure, **SUMS)


@kernel
def measure(x: Any, g: Any, trial: Any, new_g: Any, copy: Any, sums: Any, team: int) -> Any:
    """Copy `new_g`, the gradient at `trial`, into `copy`, and describe the step from `x`.

    Returns its products with both gradients, its norm, the trial's norm and the largest slope.
    """
    _measure_blocks(team, count_blocks(x), (x, g, trial, new_g, copy, sums))
    before = after = step = size = 0.0
    peak = 0
    for chunk in range(count_blocks(x)):
        out = sums[chunk]
        before, after, step, size = before + out[0], after + out[1], step + out[2], size + out[3]
        peak = max(peak, as_bits(out[4]))
    return before, after, step**0.5, size**0.5, from_bits(peak)


@kernel(**SUMS)
def absolute_change(x: Any, trial: Any) -> Any:
    """The L1 norm of `trial`, and its change from `x` without the rounding of two large sums."""
    total = change = 0.0
    for j in range(len(x)):
        total += abs(trial[j])
        change += _difference(abs(trial[j]), abs(x[j]))
    return total, change


@helper
def _difference(a: float, b: float) -> float:
    return a - b  # apart, so that it is not reassociated


@kernel
def pseudo_gradient(x: Any, g: Any, slopes: Any, constraints: Any) -> float:
    """Fill in the slopes that descent can use, and return the largest. It is 0 at an optimum."""
    l1, penalised, lower, upper = constraints
    for j in range(len(x)):
        slopes[j] = least_slope(x[j], g[j], l1 if j < penalised else 0.0)
    for j in range(len(lower)):
        blocked = (slopes[j] > 0) & (x[j] <= lower[j]) | (slopes[j] < 0) & (x[j] >= upper[j])
        slopes[j] = 0.0 if blocked else slopes[j]
    peak = types.int64(0)
    for j in range(len(x)):
        peak = max(peak, as_bits(abs(slopes[j])))
    return from_bits(peak)
