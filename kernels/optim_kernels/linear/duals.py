"""The two halves of a duality gap: the rows' and the penalty's. See docs/linear-solvers.md.

The stages here take a step's change of the scores, plus any earlier change that `work` holds. They
give each row the change of slope that the step predicts, limited to what its loss can reach. They
leave the size of each slope in `work`, and return a bound on the rows' Fenchel-Young gaps.
"""

import functools
import math
from typing import Any

from optim_kernels.core.elementary import difference
from optim_kernels.core.jit import SUMS, Function, callback, is_ours, kernel
from optim_kernels.core.memory import as_bits, from_bits
from optim_kernels.penalties import least_slope, soft_threshold

from .stages import floats, job_at, mean_change

# A predicted slope counts as reached if the loss has it within this many steps. A row on an
# exponential tail moves by 1 in each step, for a slope of 0, and must not count.
_REACH = 1.5
_MOST_LOST = 0.5  # of a probability, for the same reason
_ROUNDING = 2.0**-50  # of a slope, a few units in the last place


@functools.cache
def scalar_dual(loss: Function) -> int:
    def stage(job_address: int, first: int, rows: int, scores: int) -> int:
        job = job_at(job_address, 0)
        moves, y, z = floats(scores, 0), floats(job.labels, first), floats(job.anchors, first)
        weights, weighted = floats(job.weights, first), job.weights != 0
        work, parameter, total = floats(job.work, first), job.parameter, 0.0
        for i in range(rows):
            move = moves[i] + work[i]
            value, slope, curvature = loss(z[i], y[i], parameter, 0.0)
            far_value, far_slope, _ = loss(z[i] + _REACH * move, y[i], parameter, 0.0)
            reach = abs(far_slope - slope) + _ROUNDING * (abs(slope) + curvature * abs(z[i]))
            change = min(curvature * abs(move), reach)
            # Both bound the gap of a convex loss. The second is tighter, but may be rounding.
            gap = change * _REACH * abs(move)
            tighter = change / reach * abs(value - far_value + far_slope * _REACH * move)
            weight = weights[i] if weighted else 1.0
            total += weight * (tighter if tighter < gap else gap) if weight != 0 else 0.0
            moves[i] = weight * math.copysign(change, move) if weight != 0 else 0.0
            work[i] = weight * (abs(slope) + change) if weight != 0 else 0.0
        return as_bits(total)

    return callback(stage, variant=loss.__qualname__, cache=is_ours(loss), **SUMS)


def softmax_dual(job_address: int, first: int, rows: int, scores: int) -> int:
    """The gap of new probabilities is their Kullback-Leibler divergence from the old."""
    job = job_at(job_address, 0)
    outputs, total = job.outputs, 0.0
    labels, likeliest = floats(job.labels, first), floats(job.anchors, first)
    for i in range(rows):
        z, h = floats(scores, i * job.stride), floats(job.curvatures, (first + i) * outputs)
        work, top, label = floats(job.work, (first + i) * outputs), int(likeliest[i]), labels[i]
        for k in range(outputs):
            z[k] += work[k]
        origin, gained, wrong = z[top], 0.0, 0.0
        mean = mean_change(z, h, origin, outputs)
        for k in range(outputs):
            z[k] = max(difference(difference(z[k], origin), mean), -_MOST_LOST)
            gained += h[k] * z[k] if k != top else 0.0
            wrong += h[k] if k != label else 0.0
        # The likeliest class pays for the others' gains.
        z[top] = -gained / h[top] if h[top] > 0 else 0.0
        share = -_MOST_LOST / min(z[top], -_MOST_LOST)
        for k in range(outputs):
            relative = share * z[k]
            z[k] = h[k] * relative
            total += z[k] * relative / (2 * min(1 + relative, 1.0))
            work[k] = abs(z[k]) + (h[k] if k != label else wrong)
    return as_bits(total)


@kernel(**SUMS)
def add_elastic_net(x: Any, gradient: Any, penalised: int, l1: float, l2: float) -> Any:
    """Add the ridge's slopes. Returns the penalty, and the largest slope that descent can use."""
    value, largest = 0.0, 0  # as integers, sizes vectorise, and NaN is the largest
    for j in range(penalised):
        value += abs(x[j]) * (l1 + 0.5 * l2 * abs(x[j]))
        gradient[j] += l2 * x[j]
        slope = gradient[j] + math.copysign(l1, x[j])
        slope = slope if x[j] != 0 else soft_threshold(gradient[j], l1)
        largest = max(largest, as_bits(abs(slope)))
    for j in range(penalised, len(x)):
        largest = max(largest, as_bits(abs(gradient[j])))
    return value if from_bits(largest) < math.inf else math.inf, from_bits(largest)


@kernel
def elastic_net_gaps(w: Any, slopes: Any, rounding: Any, l1: float, l2: float) -> Any:
    """The penalty's side of the gap. `slopes` is X' a + l2 w, known to within `rounding`.

    With v = -X' a, and R the penalty, it returns four numbers:

    - the Fenchel-Young gap R(w) + R*(v) - v . w, which is the sum of
      l1 |w| - clip(v, l1) w + (shrink(v, l1) - l2 w)² / 2 l2;
    - R(w) - v . w, then v . w, then the largest |v|, for a dual point that is scaled to fit in l1.

    The first two include an estimate of what the slopes that count as rounding may cost.
    """
    gap = surplus = product = largest = 0.0
    for j in range(len(w)):
        residual = least_slope(w[j], slopes[j], l1)
        excused = residual - soft_threshold(residual, rounding[j])
        # A slope that is put down to rounding may be the penalty's own, along dependent columns.
        doubt = 2 * abs(w[j]) * min(abs(excused), l1 + l2 * abs(w[j]))
        gap, surplus = gap + doubt, surplus + doubt
        pull = excused - slopes[j]  # v - l2 w
        v = pull + l2 * w[j]
        within = min(max(v, -l1), l1)
        beyond = pull - within if v != within else -l2 * w[j]
        gap += l1 * abs(w[j]) - within * w[j] + (beyond * beyond / (2 * l2) if beyond else 0.0)
        surplus += l1 * abs(w[j]) + (0.5 * l2 * w[j] - v) * w[j]
        product += v * w[j]
        largest = max(largest, abs(v)) if not math.isnan(v) else math.inf
    return gap, surplus, product, largest
