"""Refusing a model or a fit that is too large for the free memory, before it is allocated."""

from optim.data.dataset import Dataset
from optim.runtime import threads
from optim.runtime.checks import fits_in_memory

_SOLVER_VECTORS = 16  # of the model's size, roughly: points, gradients, steps and preconditioners
_POINTS_HELD = 3  # by a line search, each with its rows' curvature


def require_room(outputs: int, width: int, copies: float = 1) -> None:
    what = f"a model of {width:,} features and {outputs:,} outputs"
    fits_in_memory(8 * outputs * width * copies, what)


def require_room_to_fit(dataset: Dataset, outputs: int) -> None:
    copies: float = _SOLVER_VECTORS + 2 * threads.get_num_threads()  # each has sums of its own
    if not dataset.is_distributed:
        copies += _POINTS_HELD * dataset.rows / max(dataset.width, 1)
    require_room(outputs, dataset.width, copies)
