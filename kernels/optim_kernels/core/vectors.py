"""Vector arithmetic for the solvers. BLAS would wake its threads, which then spin against ours."""

from typing import Any

from .jit import SUMS, helper, kernel

_LEAST_VARIANCE = 1e-14  # of a mean square; less is the rounding of their difference


@helper(forceinline=True, **SUMS)
def add_times(total: Any, factor: float, other: Any) -> None:
    for j in range(len(total)):
        total[j] += factor * other[j]


@kernel(**SUMS)
def dot(a: Any, b: Any) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@kernel(**SUMS)
def add_products(total: Any, a: Any, b: Any) -> None:
    for j in range(len(total)):
        total[j] += a[j] * b[j]


@kernel(**SUMS)
def advance(solution: Any, residual: Any, length: float, v: Any, product: Any) -> float:
    """A step of conjugate gradients. Returns the new residual's squared norm."""
    total = 0.0
    for j in range(len(v)):
        solution[j] += length * v[j]
        residual[j] -= length * product[j]
        total += residual[j] * residual[j]
    return total


@kernel(**SUMS)
def next_direction(v: Any, beta: float, preconditioned: Any) -> None:
    """The next search direction of conjugate gradients, in place of the last."""
    for j in range(len(v)):
        v[j] = preconditioned[j] + beta * v[j]


@kernel(**SUMS)
def centre_rows(matrix: Any) -> None:
    for j in range(len(matrix)):
        row, mean = matrix[j], 0.0
        for k in range(len(row)):
            mean += row[k]
        for k in range(len(row)):
            row[k] -= mean / len(row)


@kernel
def invert_variances(squares: Any, sums: Any, share: float, extra: Any, out: Any) -> None:
    """Fill `out` with 1 / (`share` times each column's centred sum of squares + `extra`).

    The arrays are (features, outputs). `sums` is empty, or ends in the intercepts like the others,
    and becomes the columns' means.
    """
    for j in range(len(out)):
        for k in range(out.shape[1]):
            square = squares[j, k]
            if j < len(sums) - 1:
                mean = sums[j, k] / squares[-1, k] if squares[-1, k] > 0 else 0.0
                square = max(square - mean * sums[j, k], _LEAST_VARIANCE * square)
                sums[j, k] = mean
            total = share * square + extra[j, k]
            out[j, k] = 1 / total if total > 0 else 1.0


@kernel(**SUMS)
def divide_centred(r: Any, inverse: Any, means: Any, out: Any) -> None:
    """Divide by a diagonal, in the basis in which each column has its mean taken off.

    The arrays are (features, outputs), with the intercepts last.
    """
    features, outputs = len(r) - 1, r.shape[1]
    if outputs == 1:
        last, shift = r[features, 0], 0.0
        for j in range(features):
            out[j, 0] = (r[j, 0] - means[j, 0] * last) * inverse[j, 0]
            shift += means[j, 0] * out[j, 0]
        out[features, 0] = last * inverse[features, 0] - shift
        return
    lasts, intercepts = r[features], out[features]
    for k in range(outputs):
        intercepts[k] = lasts[k] * inverse[features, k]
    for j in range(features):
        for k in range(outputs):
            out[j, k] = (r[j, k] - means[j, k] * lasts[k]) * inverse[j, k]
            intercepts[k] -= means[j, k] * out[j, k]
