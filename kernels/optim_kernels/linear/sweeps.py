"""One fused pass over the rows: scores, a stage, and the product back, a block at a time."""

import functools
from typing import Any

from optim_kernels.core.jit import SUMS, kernel
from optim_kernels.core.memory import call, from_bits
from optim_kernels.core.team import shared

from .products import backward, backward_lanes, forward, forward_lanes
from .stages import job_at

# Flags for the halves of the pass to run. With SQUARES, the product back squares the entries.
FORWARD, BACKWARD, SQUARES = 1, 2, 4
SPARE_ROWS = 3  # after a block's scores, since dense rows go four at a time


@functools.cache
def sweeper(single: bool) -> Any:
    """Make the kernel, for one output or for several.

    Part p takes the rows from `cuts[p]` to `cuts[p + 1]` and leaves in `sums[p]` a product for each
    weight, the intercepts last, and its loss in the final cell. `scores[p]` is its scratch.
    """

    def sweep_part(part: int, X: Any, w: Any, task: Any, cuts: Any, scores: Any, sums: Any) -> None:
        stage, job, stride, halves = task
        if single:
            stride = 1
        z, g, intercepts = scores[part], sums[part], len(w) - stride
        block, loss, squares = len(z) // stride - SPARE_ROWS, 0.0, halves & SQUARES != 0
        for j in range(len(g)):
            g[j] = 0.0
        bias, bias_sums = w[intercepts:], g[intercepts:]
        for first in range(cuts[part], cuts[part + 1], block):
            rows = min(block, cuts[part + 1] - first)
            for r in range(rows):
                for k in range(stride):
                    z[r * stride + k] = bias[k]
            if halves & FORWARD:
                if single:
                    forward(X, first, rows, w, z)
                else:
                    forward_lanes(X, first, rows, stride, w, z)
            loss += from_bits(call(stage, (job, first, rows, z.ctypes.data)))
            if halves & BACKWARD:
                if single:
                    backward(X, first, rows, z, g, squares)
                else:
                    for k in range(rows * stride, (rows + SPARE_ROWS) * stride):
                        z[k] = 0.0
                    backward_lanes(X, first, rows, stride, z, g, squares)
                for r in range(rows):
                    for k in range(stride):
                        bias_sums[k] += z[r * stride + k]
        g[-1] = loss

    each_part = shared(sweep_part, variant=single, **SUMS)

    def sweep(
        X: Any,
        x: Any,
        out: Any,
        stage: int,
        halves: int,
        job: int,
        curvatures: Any,
        anchors: Any,
        work: Any,
        cuts: Any,
        w: Any,
        scores: Any,
        sums: Any,
        team: int,
    ) -> float:
        """Pad the flat `x` into `w`, sweep, and add the parts in order to `out`."""
        record = job_at(job, 0)
        record.curvatures, record.anchors = curvatures.ctypes.data, anchors.ctypes.data
        record.work = work.ctypes.data
        outputs, stride = (1, 1) if single else (record.outputs, record.stride)
        features = len(x) // outputs
        if halves & FORWARD:
            for j in range(features):
                if single:
                    w[j] = x[j]
                else:
                    for k in range(outputs):
                        w[j * stride + k] = x[j * outputs + k]
        each_part(team, len(sums), (X, w, (stage, job, stride, halves), cuts, scores, sums))
        loss = 0.0
        for part in range(len(sums)):
            g = sums[part]
            loss += g[-1]
            if single:
                for j in range(features):
                    out[j] += g[j]
            else:
                for j in range(features):
                    for k in range(outputs):
                        out[j * outputs + k] += g[j * stride + k]
        return loss

    return kernel(sweep, variant=single)
