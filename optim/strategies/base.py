"""The base class of every optimizer."""

import contextlib
import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike

from optim.data.dataset import Dataset
from optim.runtime.arrays import real_array, writable_floats
from optim.runtime.tree import Nest
from optim.solve.first_order import FirstOrder, Stepper, Stochastic
from optim.solve.instances import InstanceObjective
from optim.solve.loop import Callback, Limits, Method, run
from optim.solve.objective import DataObjective, Penalty
from optim.solve.options import OptimizerOptions
from optim.solve.result import Result
from optim_kernels.penalties import shrink

from . import snapshots
from .schedules import Schedule

TOLERANCE = 1e-8  # on the gradient of a mean loss


@runtime_checkable
class BuiltInLoss(Protocol):
    """One of `optim.losses`, which brings its own objective."""

    def objective(
        self, dataset: Dataset, weights: np.ndarray, penalty: Penalty
    ) -> DataObjective: ...


class BaseOptimizer(ABC):
    """The base class of every optimizer. Define `step`, and it is also a solver.

    Attributes:
        learning_rate: The rate that `step` should read.
        options: What `optimize_weights` follows. `new_optimizer` sets it.

    Examples:
        >>> import numpy as np, optim
        >>> class SignDescent(optim.BaseOptimizer):
        ...     learning_rate = 0.1
        ...     def step(self, params, grads):
        ...         for key in params:
        ...             params[key] -= self.learning_rate * np.sign(grads[key])
        >>> SignDescent().get_delta_x([1.0], [5.0]).tolist()
        [-1.0]
    """

    learning_rate: float | Schedule
    options: OptimizerOptions | None = None  # set by `new_optimizer`
    solver_settings: ClassVar[Mapping[str, object]] = {}  # what `new_optimizer` passes to the class

    @abstractmethod
    def step(self, params: Nest, grads: Nest) -> None:
        """Update the parameters in place.

        Args:
            params: A dict of arrays.
            grads: Their gradients, under the same keys.
        """

    @property
    def lr(self) -> float | Schedule:
        """Another name for `learning_rate`."""
        return self.learning_rate

    @lr.setter
    def lr(self, rate: float | Schedule) -> None:
        self.learning_rate = rate

    def clear(self) -> None:  # noqa: B027 (a rule without state has nothing to do)
        """Forget all state, before a new task.

        Examples:
            >>> import optim
            >>> opt = optim.Momentum(momentum=0.5)
            >>> [opt.get_delta_x([0.0], [1.0]).item() for _ in range(2)]
            [-1.0, -1.5]
            >>> opt.clear()
            >>> opt.get_delta_x([0.0], [1.0]).item()
            -1.0
        """

    def state_dict(self) -> snapshots.Snapshot:
        """A copy of the optimizer's attributes."""
        attributes = {name: value for name, value in vars(self).items() if name != "options"}
        return {"optimizer": type(self).__name__, "attributes": copy.deepcopy(attributes)}

    def load_state_dict(self, snapshot: snapshots.Snapshot) -> None:
        """Resume from a copy of a snapshot.

        Args:
            snapshot: What `state_dict` of this class returned.

        Examples:
            >>> import optim
            >>> opt = optim.LBFGS()
            >>> opt.load_state_dict(optim.LBFGS(0.5).state_dict())
            >>> opt.lr
            0.5
        """
        snapshots.check_source(snapshot, type(self).__name__)
        vars(self).update(copy.deepcopy(snapshot["attributes"]))

    def get_delta_x(self, x: ArrayLike, g: ArrayLike) -> np.ndarray:
        """The increment to `x` before the learning rate and without penalty. Advances the state.

        Args:
            x: The point, which is left alone.
            g: The gradient there.

        Examples:
            >>> import optim
            >>> optim.SGD(0.1).get_delta_x([1.0, 1.0], [2.0, -3.0]).tolist()
            [-2.0, 3.0]
        """
        x, g = real_array(x, "x"), real_array(g, "g")
        if x.shape != g.shape:
            raise ValueError(f"x has shape {x.shape}, but g has shape {g.shape}")
        return self._increment(x if x.dtype == np.float32 else x.astype(np.float64, copy=False), g)

    def _increment(self, x: np.ndarray, g: np.ndarray) -> np.ndarray:
        params = {"x": x.copy()}
        self._step_at(1.0, params, {"x": g})
        return params["x"] - x

    def _step_at(self, lr: float, params: Nest, grads: Nest) -> None:
        """A subclass's `step` can be told a rate only through the attribute, so lend it one."""
        if not hasattr(self, "learning_rate"):
            self.step(params, grads)
            return
        own, self.learning_rate = self.learning_rate, lr
        try:
            self.step(params, grads)
        finally:
            self.learning_rate = own

    def optimize_weights(
        self,
        weights: np.ndarray,
        derivative_func: Callable[..., float | None] | BuiltInLoss,
        dataset: Dataset,
        *,
        callback: Callback | None = None,
        progress: bool = False,
    ) -> Result:
        """Minimise `(sum of losses + factor * R(weights)) / N`, changing `weights` in place.

        The penalty R, its factor and the limits come from `options`.

        Args:
            weights: The start. After an exception or Ctrl-C it holds the last good point.
            derivative_func: One of `optim.losses`, or `f(weights, instance, out)`, which may be an
                `@njit` function. It writes one row's gradient into `out`, which arrives zeroed, and
                may return the row's loss.
            dataset: The rows.
            callback: Called after each iteration.
            progress: Whether to show a progress bar.

        Returns:
            How the run ended.

        Examples:
            >>> import numpy as np, optim
            >>> rows = optim.Dataset(np.array([[1.0], [2.0]]), np.array([3.0, 6.0]))
            >>> weights = np.zeros(1)
            >>> result = optim.LBFGS().optimize_weights(weights, optim.losses.Squared(), rows)
            >>> result.success, weights.round(6).tolist()
            (True, [3.0])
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
        view: Callable[[np.ndarray], np.ndarray] = np.transpose
        if isinstance(derivative_func, BuiltInLoss):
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
        """This optimizer as the outer loop runs it.

        Args:
            objective: What to minimise.
            x: The flat starting point.
            options: The annealing, the batch size and the seed.
            tolerance: On the gradient.
        """
        base = getattr(self, "learning_rate", 1.0)

        def rate(iteration: int) -> float:
            return float(base(iteration) if callable(base) else base) * options.annealing(iteration)

        def bind(weights: np.ndarray, g: np.ndarray) -> Stepper:
            return self._stepper(objective, weights, g)

        arguments = (objective, x, tolerance, bind, rate, not options.max_iterations)
        if 0 < options.gd_batch_size < objective.dataset.rows:
            yield Stochastic(*arguments, batch_size=options.gd_batch_size, seed=options.seed)
        else:
            yield FirstOrder(*arguments)

    def _stepper(self, objective: DataObjective, weights: np.ndarray, g: np.ndarray) -> Stepper:
        """A rule that knows nothing of penalties gets them from outside."""
        penalised, l1 = weights[: objective.penalised], objective.penalty.l1

        def step(lr: float) -> None:
            objective.add_smooth_penalty(weights, g)
            params = {"weights": weights}
            self._step_at(lr, params, {"weights": g})
            weights[:] = params["weights"]
            if l1:
                shrink(penalised, lr * l1)

        return Stepper(step, None, False)
