"""L-BFGS as an optimizer class."""

import contextlib
from collections.abc import Iterator

import numpy as np

from optim.runtime.arrays import writable_floats
from optim.runtime.checks import count, number
from optim.runtime.flat import FlatLayout
from optim.runtime.tree import Nest, Tree
from optim.solve.lbfgs import MIN_CURVATURE, QuasiNewton
from optim.solve.lbfgs_memory import MAX_HISTORY, Memory
from optim.solve.loop import Method
from optim.solve.objective import DataObjective
from optim.solve.options import OptimizerOptions
from optim_kernels.solve.lbfgs import ADD, KEEP

from . import snapshots
from .base import TOLERANCE, BaseOptimizer
from .registry import register


@register
class LBFGS(BaseOptimizer):
    """Limited-memory BFGS (Liu and Nocedal, 1989): `w -= lr * H @ g`, for an inverse Hessian H.

    As a solver it searches along each direction, starting at the learning rate. `step` has no
    objective to search on, so it moves by the rate times `get_delta_x`.

    Args:
        learning_rate: The first step that is tried, or what `step` multiplies by.
        history: How many pairs of steps and changes in gradient stand for H. By default 10, or 30
            for fewer than 100 variables.

    Examples:
        >>> import optim
        >>> opt, params = optim.LBFGS(), {"w": 1.0}
        >>> for _ in range(2):
        ...     opt.step(params, {"w": 4 * (params["w"] - 3)})
        >>> round(params["w"], 9)
        3.0
    """

    learning_rate: float

    def __init__(self, learning_rate: float = 1.0, history: int | None = None) -> None:
        self.learning_rate = number("learning_rate", learning_rate, above=0.0)
        self.history = None if history is None else count("history", history, 1, MAX_HISTORY)
        self.clear()

    def clear(self) -> None:
        """Forget the history, before a new task.

        Examples:
            >>> import optim
            >>> opt = optim.LBFGS()
            >>> opt.step({"w": 1.0}, {"w": 1.0})
            >>> opt.clear()
            >>> opt.get_delta_x([0.0, 0.0], [2.0, 3.0]).tolist()
            [-2.0, -3.0]
        """
        self._memory: Memory | None = None
        self._last: list[np.ndarray] = []

    def _increment(self, x: np.ndarray, g: np.ndarray) -> np.ndarray:
        point, slope = (np.array(array, np.float64, order="C").reshape(-1) for array in (x, g))
        if not (np.isfinite(point).all() and np.isfinite(slope).all()):
            raise FloatingPointError("x or its gradient has entries that are NaN or infinite")
        old_point, old_slope = self._last or (point, slope)
        if len(old_point) != len(point):
            raise ValueError(f"x has {len(point)} entries, but had {len(old_point)}; call clear()")
        memory = self._memory = self._memory or Memory(len(point), self.history)
        s, y = point - old_point, slope - old_slope
        curved = s @ y > MIN_CURVATURE * np.linalg.norm(s) * np.linalg.norm(y) > 0
        memory.direction(ADD if curved else KEEP, old_point, point, old_slope, slope, slope, s)
        self._last = [point, slope]
        return s.reshape(x.shape).astype(x.dtype, copy=False)

    def step(self, params: Nest, grads: Nest) -> None:
        """Move the parameters in place, by the rate times `get_delta_x` of them all.

        Args:
            params: A dict of float arrays or floats, or a nest of dicts and lists.
            grads: The same nest of gradients. None freezes a key.

        Examples:
            >>> import optim
            >>> params = {"w": 1.0}
            >>> optim.LBFGS(0.25).step(params, {"w": 2.0})
            >>> params
            {'w': 0.5}
        """
        tree = Tree(params)
        gradients = (tree.operands(params, grads) or [])[len(tree.names) :]
        pairs = zip(tree.places(params), gradients, strict=True)
        moving = {place.name: (place, grad) for place, grad in pairs if grad is not None}
        if not moving:
            return
        # The history must not depend on the order of the keys.
        places, slopes = zip(*(moving[name] for name in sorted(moving, key=repr)), strict=True)
        arrays = {p.name: writable_floats(p.value, f"parameter {p.name!r}") for p in places}
        for place in places:
            place.require_assignable()
        layout = FlatLayout({name: array.shape for name, array in arrays.items()})
        x, g = layout.join(arrays.values()), layout.join_gradients(slopes)
        precision = np.result_type(*arrays.values())
        delta = self.learning_rate * self._increment(x, g).astype(precision, copy=False)
        for place in places:
            place.assign(arrays[place.name] + layout.part(delta, place.name))

    @contextlib.contextmanager
    def as_method(
        self,
        objective: DataObjective,
        x: np.ndarray,
        options: OptimizerOptions,
        tolerance: float = TOLERANCE,
    ) -> Iterator[Method]:
        def rate(iteration: int) -> float:
            return self.learning_rate * options.annealing(iteration)

        yield QuasiNewton(objective, x, tolerance, self.history, rate)

    def state_dict(self) -> snapshots.Snapshot:
        """Copies of the settings, the last point and the history."""
        memory = self._memory
        return {
            "optimizer": type(self).__name__,
            "settings": {"learning_rate": self.learning_rate, "history": self.history},
            "last": [array.copy() for array in self._last],
            "memory": memory and memory.snapshot(),
        }

    def load_state_dict(self, snapshot: snapshots.Snapshot) -> None:
        """Resume from a copy of a snapshot.

        Args:
            snapshot: What `state_dict` returned.
        """
        snapshots.check_source(snapshot, type(self).__name__)
        loaded = LBFGS(**snapshot["settings"])
        if snapshot["memory"]:
            loaded._last = list(np.array(snapshot["last"], np.float64).reshape(2, -1))
            loaded._memory = Memory(len(loaded._last[0]), loaded.history)
            loaded._memory.restore(snapshot["memory"])
        vars(self).update(vars(loaded))

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_memory": self._memory and self._memory.snapshot()}

    def __setstate__(self, stored: snapshots.Snapshot) -> None:
        vars(self).update(stored)
        memory = stored["_memory"]
        if memory is not None:
            self._memory = Memory(len(self._last[0]), self.history)
            # Release 0.1.0 stored the object itself.
            self._memory.restore(memory.snapshot() if isinstance(memory, Memory) else memory)
