"""Work with a Cholesky factor R, an upper triangle, where R' R is the matrix."""

from math import inf, sqrt
from typing import Any

from .jit import SUMS, helper, kernel
from .vectors import add_times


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


@helper(**SUMS)
def solve(R: Any, v: Any) -> None:
    """`v = (R' R)^-1 v` for an upper triangle, leaving out the rows whose diagonal is 0."""
    for i in range(len(v)):
        v[i] = v[i] / R[i, i] if R[i, i] != 0 else 0.0
        add_times(v[i + 1 :], -v[i], R[i][i + 1 :])
    for i in range(len(v) - 1, -1, -1):
        total, row, solved = v[i], R[i][i + 1 :], v[i + 1 :]
        for k in range(len(row)):
            total -= row[k] * solved[k]
        v[i] = total / R[i, i] if R[i, i] != 0 else 0.0


@helper(**SUMS)
def leave_out(R: Any, gone: int) -> None:
    """Rotate a row of the factor into the later ones, which then factor the rest."""
    spare = R[gone]
    spare[gone] = 0.0
    for i in range(gone + 1, len(R)):
        if R[i, i] != 0:
            row, rest, length = R[i][i:], spare[i:], sqrt(R[i, i] ** 2 + spare[i] ** 2)
            cosine, sine = row[0] / length, rest[0] / length
            for k in range(len(row)):
                row[k], rest[k] = cosine * row[k] + sine * rest[k], cosine * rest[k] - sine * row[k]


@kernel
def solve_scaled(R: Any, scale: Any, v: Any, out: Any) -> None:
    for i in range(len(v)):
        out[i] = scale[i] * v[i]
    solve(R, out)
    for i in range(len(v)):
        out[i] *= scale[i]
