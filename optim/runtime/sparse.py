"""Gradients that touch only some rows of a parameter."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from optim.runtime.arrays import real_array
from optim_kernels.step.stepping import sum_rows
from optim_kernels.step.storage import widened


@dataclass(eq=False)
class RowSparse:
    """A gradient that is `values[i]` in row `rows[i]`. Rows that repeat are summed.

    Only these rows are stepped: the others keep their weights and state, and do not decay.

    Args:
        rows: Integer indices along the parameter's first axis.
        values: Their gradients, of shape `rows.shape + parameter.shape[1:]`.

    Examples:
        >>> import numpy as np, optim
        >>> params = {"table": np.zeros(3)}
        >>> optim.SGD(1.0).step(params, {"table": optim.RowSparse([2, 2], [1.0, 0.5])})
        >>> params["table"].tolist()
        [0.0, 0.0, -1.5]
    """

    rows: ArrayLike
    values: ArrayLike


def coalesced(
    gradient: RowSparse, shape: tuple[int, ...], dtype: np.dtype, what: str
) -> tuple[np.ndarray, np.ndarray]:
    """Distinct rows and their summed values, checked against the parameter's shape."""
    rows = real_array(gradient.rows, what)
    values = widened(real_array(gradient.values, what))
    if rows.size and rows.dtype.kind not in "iu":
        raise TypeError(f"{what} needs integer rows, not {rows.dtype}")
    if not shape or values.shape != rows.shape + shape[1:]:
        raise ValueError(
            f"{what} has rows of shape {rows.shape} and values of shape {values.shape}, "
            f"which do not fit a parameter of shape {shape}"
        )
    rows = rows.astype(np.int64, order="C").reshape(-1)
    if not values.size:
        return rows[:0], np.zeros(0, dtype)
    order = np.argsort(rows, kind="stable")
    for row in rows[order[0]], rows[order[-1]]:
        if not 0 <= row < shape[0]:
            raise IndexError(f"{what} names row {row} of a parameter with {shape[0]} rows")
    values = np.require(values, dtype, ["C", "A"]).reshape(len(rows), -1)
    distinct, sums = np.empty_like(rows), np.empty_like(values)
    count = sum_rows(rows, order, values, distinct, sums)
    return distinct[:count], sums[:count]
