"""The base class of the step rules, which joins their settings to the engine."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from optim.runtime.tree import Nest
from optim.solve.first_order import Stepper
from optim.solve.objective import DataObjective, Penalty

from . import snapshots, solver
from .base import BaseOptimizer
from .nests import NestEngine, members, rate_at
from .settings import RuleSettings, recipe_of


@dataclass(eq=False)
class FusedOptimizer(RuleSettings, BaseOptimizer):
    """A rule that runs, with all its options, in one pass over memory.

    A subclass is a dataclass that names its `rule` and has a field for each of the rule's settings.

    Args:
        learning_rate: A number, or a schedule: a function of the steps taken so far.

    Examples:
        >>> import optim
        >>> opt, params = optim.SGD(0.5, groups={"bias": {"lr": 0.25}}), {"w": 1.0, "bias": 1.0}
        >>> opt.step(params, {"w": 1.0, "bias": 1.0})
        >>> params, opt.steps
        ({'w': 0.5, 'bias': 0.75}, 1)
    """

    reads_weights: ClassVar[bool] = False  # whether the update depends on the weight

    def __post_init__(self) -> None:
        self._engine = NestEngine()
        self.clear()
        for group in members(self):
            recipe_of(group)  # so that bad settings are refused now, and not at the first step

    def step(self, params: Nest, grads: Nest) -> None:
        """Update the parameters in place.

        Args:
            params: A dict of float32 or float64 arrays or floats, or a nest of dicts and lists.
            grads: The same nest of arrays or `RowSparse`. None freezes a key.

        Raises:
            FloatingPointError: After a step in which NaN or infinite entries counted as zero.

        Examples:
            >>> import numpy as np, optim
            >>> params = {"w": np.ones(2)}
            >>> optim.SGD(0.5).step(params, {"w": np.array([1.0, 4.0])})
            >>> params["w"].tolist()
            [0.5, -1.0]
        """
        self._engine.step((self, params, grads))

    def clear(self) -> None:
        """Forget all state and counts. The settings stay.

        Examples:
            >>> import optim
            >>> opt = optim.Adam(0.5)
            >>> opt.step({"w": 1.0}, {"w": 1.0})
            >>> opt.clear()
            >>> opt.steps, opt.state_dict()["state"], opt.lr
            (0, {}, 0.5)
        """
        with self._engine.lock:
            self._engine.restore({}, 0, 0)

    @property
    def steps(self) -> int:
        """How many steps were taken. A schedule is called with this."""
        return self._engine.steps

    @steps.setter
    def steps(self, steps: int) -> None:
        self._engine.steps = steps

    @property
    def skipped_steps(self) -> int:
        """How many steps `skip_nonfinite` has left out."""
        return self._engine.skipped_steps

    @skipped_steps.setter
    def skipped_steps(self, steps: int) -> None:
        self._engine.skipped_steps = steps

    @property
    def eps(self) -> float:
        """Another name for `epsilon`, in the rules that have one."""
        return self.epsilon  # type: ignore[attr-defined]

    @property
    def current_lr(self) -> float:
        """The rate of the next step."""
        return rate_at(self.learning_rate, self.steps)

    @property
    def grad_norm(self) -> float | None:
        """The last step's global norm before clipping, if `clip_norm` or `skip_nonfinite` is on."""
        return self._engine.grad_norm

    def averaged_params(self, params: Nest) -> Nest:
        """A copy of `params` with the moving average in place of each array that has one.

        Args:
            params: The nest that is stepped, by an optimizer with `ema_decay`.

        Examples:
            >>> import optim
            >>> opt, params = optim.SGD(1.0, ema_decay=0.5), {"w": 0.0}
            >>> opt.step(params, {"w": -2.0})
            >>> params, opt.averaged_params(params)
            ({'w': 2.0}, {'w': 1.0})
        """
        if all(group.ema_decay is None for group in members(self)):
            raise ValueError("no moving average is kept; pass ema_decay")
        return snapshots.averages(params, self._engine.state)

    def state_dict(self) -> snapshots.Snapshot:
        """Copies of the state by key, with the counts and every setting but schedules.

        Examples:
            >>> import optim
            >>> opt = optim.Adam()
            >>> opt.step({"w": 1.0}, {"w": 1.0})
            >>> sorted(opt.state_dict()["state"]["w"])
            ['carry', 'm', 'step', 'v']
        """
        return snapshots.take(self, self._engine)

    def load_state_dict(self, snapshot: snapshots.Snapshot) -> None:
        """Resume from a copy of a snapshot. The optimizer keeps its schedules.

        Args:
            snapshot: What `state_dict` of this class returned.

        Raises:
            ValueError: If it is not that. Nothing is changed then.

        Examples:
            >>> import optim
            >>> opt = optim.Adam()
            >>> opt.load_state_dict(optim.Adam(0.5).state_dict())
            >>> opt.lr
            0.5
        """
        snapshots.load(self, self._engine, snapshot)

    def __getstate__(self) -> dict[str, object]:
        return snapshots.pickled(self, self._engine)

    def __setstate__(self, stored: Mapping[str, object]) -> None:
        self._engine = NestEngine()
        snapshots.unpickle(self, self._engine, stored)

    def _increment(self, x: np.ndarray, g: np.ndarray) -> np.ndarray:
        # From zero the increment is exact. Only a rule that reads the weights needs them.
        start = x if self.reads_weights else np.zeros_like(x)
        return solver.rule_increment(self, type(self).step, start, g)

    def _penalty(self, l1: float, l2: float) -> Penalty:
        return Penalty(self.l1 + l1, self.l2 + l2, smooth=self.penalty)

    def _stepper(self, objective: DataObjective, weights: np.ndarray, g: np.ndarray) -> Stepper:
        return solver.rule_stepper(self, self._engine, type(self).step, objective, weights, g)
