"""Work with a Cholesky factor R, an upper triangle, where R' R is the matrix."""

from math import inf, sqrt
from typing import Any

from optim_kernels.core.jit import SUMS, helper, kernel
from optim_kernels.core.vectors import add_times


@kernel
def scale_to_unit_diagonal(matrix: Any, scale: Any) -> bool:
    """Returns whether the diagonal was finite. Where it is 0, the scale is 1."""
    for i in range(len(scale)):
        if not abs(matrix[i, i]) < inf:
            return False
        scale[i] = 1 / sqrt(matrix[i, i]) if matrix[i, i] > 0 else 1.0
    for i in range(len(scale)):
        row, own = matrix[i], scale[i]
        for j in range(len(scale)):
            row[j] = row[j] * own * scale[j]
    return True


@helper(forceinline=True)
def _swap(A: Any, order: Any, pivots: Any, j: int, p: int) -> None:
    """Exchange the variables j < p, in an upper triangle whose diagonal is in `pivots`."""
    order[j], order[p] = order[p], order[j]
    pivots[j], pivots[p] = pivots[p], pivots[j]
    for i in range(j):
        A[i, j], A[i, p] = A[i, p], A[i, j]
    for i in range(j + 1, p):
        A[j, i], A[i, p] = A[i, p], A[j, i]
    first, second = A[j][p + 1 :], A[p][p + 1 :]
    for i in range(len(first)):
        first[i], second[i] = second[i], first[i]


@kernel(**SUMS)
def factor_panel(A: Any, order: Any, pivots: Any, first: int, stop: int, least: float) -> int:
    """Cholesky with pivoting: turn the rows of `A` from `first` to `stop` into rows of the factor.

    From `first` on, A holds what the earlier rows leave, and `pivots` its diagonal. Returns where
    it ended, which is before `stop` if no pivot is above `least`.
    """
    for j in range(first, stop):
        best = j
        for i in range(j + 1, len(A)):
            best = i if pivots[i] > pivots[best] else best
        if not pivots[best] > least:
            return j
        if best != j:
            _swap(A, order, pivots, j, best)
        row, i = A[j][j + 1 :], first
        while i + 3 < j:  # four rows share each load and store
            a, b, c, d = A[i][j + 1 :], A[i + 1][j + 1 :], A[i + 2][j + 1 :], A[i + 3][j + 1 :]
            p, q, r, s = A[i, j], A[i + 1, j], A[i + 2, j], A[i + 3, j]
            for k in range(len(row)):
                row[k] -= p * a[k] + q * b[k] + r * c[k] + s * d[k]
            i += 4
        for rest in range(i, j):
            add_times(row, -A[rest, j], A[rest][j + 1 :])
        A[j, j] = sqrt(pivots[j])
        inverse, later = 1 / A[j, j], pivots[j + 1 :]
        for k in range(len(row)):
            row[k] *= inverse
            later[k] -= row[k] * row[k]
    return stop


@helper(forceinline=True, **SUMS)
def _forward(R: Any, v: Any) -> None:
    for i in range(len(v)):
        v[i] = v[i] / R[i, i] if R[i, i] != 0 else 0.0
        add_times(v[i + 1 :], -v[i], R[i][i + 1 :])


@helper(forceinline=True, **SUMS)
def _backward(R: Any, v: Any) -> None:
    for i in range(len(v) - 1, -1, -1):
        total, row, solved = v[i], R[i][i + 1 :], v[i + 1 :]
        for k in range(len(solved)):
            total -= row[k] * solved[k]
        v[i] = total / R[i, i] if R[i, i] != 0 else 0.0


@kernel(**SUMS)
def substitute(R: Any, vectors: Any, size: int, transposed: bool) -> None:
    """Divide the first `size` entries of each vector by the leading block of R, or of R'."""
    for i in range(len(vectors)):
        if transposed:
            _forward(R, vectors[i][:size])
        else:
            _backward(R, vectors[i][:size])


@helper(**SUMS)
def solve(R: Any, v: Any) -> None:
    """`v = (R' R)^-1 v` for an upper triangle, leaving out the rows whose diagonal is 0."""
    _forward(R, v)
    _backward(R, v)


@helper(**SUMS)
def leave_out(R: Any, gone: int) -> None:
    """Rotate a row of the factor into the later ones, which then factor the rest."""
    spare = R[gone]
    spare[gone] = 0.0
    for i in range(gone + 1, len(R)):
        if R[i, i] != 0:
            row, rest = R[i][i:], spare[i:]
            length = sqrt(row[0] * row[0] + rest[0] * rest[0])
            cosine, sine = row[0] / length, rest[0] / length
            for k in range(len(row)):
                row[k], rest[k] = cosine * row[k] + sine * rest[k], cosine * rest[k] - sine * row[k]


@kernel
def solve_scaled(R: Any, order: Any, scale: Any, v: Any, work: Any, out: Any) -> None:
    """Solve with the factor of a matrix that was multiplied by `scale`, and put in `order`."""
    for i in range(len(v)):
        work[i] = scale[order[i]] * v[order[i]]
    solve(R, work)
    for i in range(len(v)):
        out[order[i]] = scale[order[i]] * work[i]
