"""Checks on data, before any kernel trusts its indices."""

from typing import Any

from .jit import SUMS, helper, kernel
from .team import shared

_PIECE = 1 << 16  # values that a thread takes at once, which is worth the handing over


def count_pieces(length: int) -> int:
    return length // _PIECE + 1


def _sum_of_zeros(piece: int, values: Any, out: Any) -> None:
    values, total = values[piece * _PIECE : (piece + 1) * _PIECE], 0.0
    for j in range(len(values)):
        total += _zero_if_finite(values[j])
    out[piece] = total


@helper
def _zero_if_finite(value: Any) -> Any:
    return value - value


_zero_pieces = shared(_sum_of_zeros, **SUMS)


@kernel
def find_nonfinite(values: Any, pieces: Any, team: int) -> int:
    """The position of the first NaN or infinity, or -1."""
    _zero_pieces(team, len(pieces), (values, pieces))
    for piece in range(len(pieces)):
        if pieces[piece] != 0:
            for j in range(piece * _PIECE, len(values)):
                if _zero_if_finite(values[j]) != 0:
                    return j
    return -1


@kernel
def inspect_indices(indices: Any, starts: Any) -> Any:
    """The least and the greatest index, and whether every row rises. `starts` must be sound."""
    indices = indices[: starts[-1]]
    if len(indices) == 0:
        return 0, -1, True
    least = greatest = indices[0]
    following, falls = indices[1:], 0
    for k in range(len(following)):
        least, greatest = min(least, following[k]), max(greatest, following[k])
        falls += following[k] <= indices[k]
    for i in range(1, len(starts) - 1):  # a fall between two rows is none
        if 0 < starts[i] < starts[i + 1]:
            falls -= indices[starts[i]] <= indices[starts[i] - 1]
    return least, greatest, falls == 0


@kernel
def has_duplicates(indices: Any, starts: Any, last_row: Any) -> bool:
    """`last_row` is zeros, one for each column."""
    for i in range(1, len(starts)):
        for k in range(starts[i - 1], starts[i]):
            if last_row[indices[k]] == i:
                return True
            last_row[indices[k]] = i
    return False
