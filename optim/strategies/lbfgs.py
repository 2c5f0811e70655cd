"""L-BFGS as an optimizer class."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from optim.runtime.arrays import real_array, writable_floats
from optim.runtime.checks import count, number
from optim.runtime.tree import Tree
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
    """Limited-memory BFGS (Liu and Nocedal, 1989), keeping `history` pairs.

    As a solver it searches along each direction, starting at the learning rate. `step` has no
    objective to search on, so it moves by the rate times `get_delta_x`.
    """

    def __init__(self, learning_rate: float = 1.0, history: int | None = None) -> None:
        self.learning_rate = number("learning_rate", learning_rate, above=0.0)
        self.history = None if history is None else count("history", history, 1, MAX_HISTORY)
        self.clear()

    def clear(self) -> None:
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

    def step(self, params: Any, grads: Any) -> None:
        tree = Tree(params)
        gradients = (tree.operands(params, grads) or [])[len(tree.names) :]
        moving = []
        for (name, container, key), grad in zip(tree.places(params), gradients, strict=True):
            if grad is not None:
                param = writable_floats(container[key], f"parameter {name!r}")
                grad = real_array(grad, f"the gradient of {name!r}")
                if grad.shape != param.shape:
                    raise ValueError(
                        f"the gradient of {name!r} has shape {grad.shape}, not {param.shape}"
                    )
                moving.append((name, container, key, param, grad))
        moving.sort(key=lambda item: repr(item[0]))  # the history must not depend on key order
        if moving:
            x, g = (np.concatenate([item[i].ravel() for item in moving]) for i in (3, 4))
            delta = self.learning_rate * self.get_delta_x(x, g)
            for _, container, key, param, _ in moving:
                change, delta = delta[: param.size].reshape(param.shape), delta[param.size :]
                if isinstance(container[key], np.ndarray):
                    param += change
                else:
                    container[key] += change[()]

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

    def state_dict(self) -> dict[str, Any]:
        memory = self._memory
        return {
            "optimizer": type(self).__name__,
            "settings": {"learning_rate": self.learning_rate, "history": self.history},
            "last": [array.copy() for array in self._last],
            "memory": memory and memory.snapshot(),
        }

    def load_state_dict(self, snapshot: Mapping[str, Any]) -> None:
        snapshots.check_source(snapshot, type(self).__name__)
        loaded = LBFGS(**snapshot["settings"])
        if snapshot["memory"]:
            loaded._last = list(np.array(snapshot["last"], np.float64).reshape(2, -1))
            loaded._memory = Memory(len(loaded._last[0]), loaded.history)
            loaded._memory.restore(snapshot["memory"])
        vars(self).update(vars(loaded))
