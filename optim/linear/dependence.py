"""Whether columns that a factor takes for dependent really are.

A sum over the rows cannot tell. It misses a difference in the columns' last digits, and one huge
row drowns all the others. So some rows are looked at one by one.
"""

from .curvature import EPSILON, SATURATED
from .factor import NullSpace
from .problem import Point, Problem

_ROW_TOLERANCE = 1e-6  # the basis is only as exact as the Hessian's matrix
_MIX_TOLERANCE = 1.5 * EPSILON  # the rounding of the data and of a product with it


def is_exact(problem: Problem, point: Point, null: NullSpace) -> bool:
    """Whether no row's scores change along `null`, but for their own rounding."""
    least = SATURATED if problem.loss.classifies else 0.0
    moved, change, size = point.hessian.rows.changes_along(null, _ROW_TOLERANCE, least)
    return not moved and change <= _MIX_TOLERANCE**2 * size
