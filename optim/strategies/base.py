"""The base class of every optimizer."""

import contextlib
import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from optim.data.dataset import Dataset
from optim.runtime.arrays import real_array, writable_floats
from optim.solve.first_order import FirstOrder, Stepper, Stochastic
from optim.solve.instances import InstanceObjective
from optim.solve.loop import Callback, Limits, Method, run
from optim.solve.objective import DataObjective, Penalty
from optim.solve.options import OptimizerOptions
from optim.solve.result import Result
from optim_kernels.penalties import shrink

from . import snapshots

TOLERANCE = 1e-8  # on the gradient of a mean loss


class BaseOptimizer(ABC):
    """Define `step`, and the optimizer is also a solver."""

    learning_rate: Any
    options: OptimizerOptions | None = None  # set by `new_optimizer`
    solver_settings: ClassVar[Mapping[str, Any]] = {}  # what `new_optimizer` passes to the class

    @abstractmethod
    def step(self, params: Any, grads: Any) -> None:
        """Update the arrays in the dict `params` in place, from those in `grads`."""

    @property
    def lr(self) -> Any:
        """Another name for `learning_rate`."""
        return self.learning_rate

    @lr.setter
    def lr(self, rate: Any) -> None:
        self.learning_rate = rate

    def clear(self) -> None:  # noqa: B027 (a rule without state has nothing to do)
        """Forget all state, before a new task."""

    def state_dict(self) -> dict[str, Any]:
        """A copy of the optimizer's attributes."""
        attributes = {name: value for name, value in vars(self).items() if name != "options"}
        return {"optimizer": type(self).__name__, "attributes": copy.deepcopy(attributes)}

    def load_state_dict(self, snapshot: Mapping[str, Any]) -> None:
        snapshots.check_source(snapshot, type(self).__name__)
        vars(self).update(copy.deepcopy(snapshot["attributes"]))

    def get_delta_x(self, x: Any, g: Any) -> np.ndarray:
        """The increment to `x` before the learning rate and without penalty. Advances the state."""
        x, g = real_array(x, "x"), real_array(g, "g")
        if x.shape != g.shape:
            raise ValueError(f"x has shape {x.shape}, but g has shape {g.shape}")
        return self._increment(x if x.dtype == np.float32 else x.astype(np.float64, copy=False), g)

    def _increment(self, x: np.ndarray, g: np.ndarray) -> np.ndarray:
        params = {"x": x.copy()}
        with self._overriding(learning_rate=1.0):
            self.step(params, {"x": g})
        return params["x"] - x

    @contextlib.contextmanager
    def _overriding(self, **settings: Any) -> Iterator[None]:
        before = {name: getattr(self, name) for name in settings if hasattr(self, name)}
        try:
            for name in before:
                setattr(self, name, settings[name])
            yield
        finally:
            for name, value in before.items():
                setattr(self, name, value)

    def optimize_weights(
        self,
        weights: np.ndarray,
        derivative_func: Any,
        dataset: Dataset,
        *,
        callback: Callback | None = None,
        progress: bool = False,
    ) -> Result:
        """Minimise `(sum of losses + factor * R(weights)) / N`, changing `weights` in place.

        `derivative_func(weights, instance, out)` writes one row's gradient into `out`, which
        arrives zeroed, and may return the row's loss. It can be an `@njit` function, or one of
        `optim.losses`. After an exception or Ctrl-C, `weights` holds the last good point.
        """
        if not isinstance(weights, np.ndarray) or not weights.size:
            raise TypeError("weights must be a NumPy array that is not empty")
        if not np.isfinite(writable_floats(weights, "weights")).all():
            raise ValueError("weights has entries that are NaN or infinite")
        if not isinstance(dataset, Dataset):
            raise TypeError(f"dataset must be an optim.Dataset, not {type(dataset).__name__}")
        if not dataset.total_weight:
            raise ValueError("every sample weight is zero")
        dataset.recheck()
        options = self.options or OptimizerOptions()
        penalty = self._penalty(*(factor / dataset.total_weight for factor in options.strengths()))
        # A built-in loss keeps the weights of one feature together, whatever the user's layout.
        view: Any = np.transpose
        if hasattr(derivative_func, "objective"):
            objective = derivative_func.objective(dataset, weights, penalty)
        else:
            objective = InstanceObjective(dataset, derivative_func, weights.shape, penalty)
            view = np.asarray
        target = view(weights)

        def unflatten(x: np.ndarray) -> np.ndarray:
            return view(x.reshape(target.shape)).copy()

        x = np.array(target, np.float64, order="C").reshape(-1)
        with self.as_method(objective, x, options) as method:
            try:
                result = run(method, Limits.of(options), unflatten, callback, progress)
            finally:
                target[...] = method.x.reshape(target.shape)
        result.x = weights
        return result

    def _penalty(self, l1: float, l2: float) -> Penalty:
        return Penalty(l1, l2)

    @contextlib.contextmanager
    def as_method(
        self,
        objective: DataObjective,
        x: np.ndarray,
        options: OptimizerOptions,
        tolerance: float = TOLERANCE,
    ) -> Iterator[Method]:
        """This optimizer as the outer loop runs it, from the flat point `x`."""
        base = getattr(self, "learning_rate", 1.0)

        def rate(iteration: int) -> float:
            return float(base(iteration) if callable(base) else base) * options.annealing(iteration)

        def bind(weights: np.ndarray, g: np.ndarray) -> Stepper:
            return self._stepper(objective, weights, g)

        arguments = (objective, x, tolerance, bind, rate, not options.max_iterations)
        with self._overriding(learning_rate=base, **self._penalty_settings(objective.penalty)):
            if 0 < options.gd_batch_size < objective.dataset.rows:
                yield Stochastic(*arguments, batch_size=options.gd_batch_size, seed=options.seed)
            else:
                yield FirstOrder(*arguments)

    def _penalty_settings(self, penalty: Penalty) -> dict[str, Any]:
        return {}

    def _stepper(self, objective: DataObjective, weights: np.ndarray, g: np.ndarray) -> Stepper:
        """A rule that knows nothing of penalties gets them from outside."""
        penalised, l1 = weights[: objective.penalised], objective.penalty.l1

        def step(lr: float) -> None:
            objective.add_smooth_penalty(weights, g)
            params = {"weights": weights}
            with self._overriding(learning_rate=lr):
                self.step(params, {"weights": g})
            weights[:] = params["weights"]
            if l1:
                shrink(penalised, lr * l1)

        return Stepper(step, None, False)
