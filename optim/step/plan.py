"""A step, checked and laid out once and then repeated for as long as the arrays keep their form."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from optim.runtime import work
from optim_kernels.core.memory import address_of
from optim_kernels.step import stepping, update

from .batch import Batch
from .entry import Entry
from .groups import NormSettings, Recipe
from .operands import Framework, Operand, Operands
from .pacing import pacer_for
from .phases import GlobalNorm, Phase, RulePhase
from .state import State


class _Seat(NamedTuple):
    """Where a key is in the tables."""

    batch: Batch
    row: int


class Plan:
    """Steps `operands`: the parameters, followed by their gradients in the same order.

    Making a plan checks everything and writes nothing. `entries` holds the keys that are not
    frozen, by position, with the state that the caller should keep from now on.
    """

    def __init__(
        self,
        names: Sequence[Hashable],
        operands: list[object],
        states: Sequence[State],
        recipes: Sequence[Recipe],
        norm: NormSettings,
        framework: Framework,
    ) -> None:
        self._count, self._framework = len(names), framework
        self.entries: dict[int, Entry] = {}
        models = list(operands)
        for i, (name, state, recipe) in enumerate(zip(names, states, recipes, strict=True)):
            param, grad = operands[i], operands[self._count + i]
            if grad is None and state and _is_plain(framework.view(param), state):
                # It keeps its row, so that keys can take turns at resting without a new plan.
                grad = models[self._count + i] = framework.stand_in(param)
            if grad is not None:
                self.entries[i] = Entry(name, param, grad, state, recipe, framework.view)
        measured = norm.clip_norm is not None or norm.skip_nonfinite
        self.batches = _batches(self.entries, measured)
        self._seats = {
            i: _Seat(batch, row) for batch in self.batches for row, i in enumerate(batch.positions)
        }
        if self._separate(operands, self._watch(models, operands)):
            for batch in self.batches:
                batch.fill()
            self._watch(models, operands)
        self._staged = [(i, entry) for i, entry in self.entries.items() if entry.is_staged]
        self._resized = {self._seats[i].batch for i, entry in self._staged if entry.is_sparse}
        self.scalars = [i for i, entry in self._staged if entry.is_scalar]
        self.bind = self._operands.bind
        self._norm = GlobalNorm(self.batches, norm, framework) if measured else None
        self._rule_phases = [RulePhase(b) for b in self.batches if b.recipe.options.rule.phase]
        # The norm comes first: it may skip the step, and the rules see clipped gradients.
        self._phases: list[Phase] = [self._norm] if self._norm else []
        self._phases += self._rule_phases
        longest = max((batch.nanoseconds for batch in self.batches), default=0)
        self._pacer = pacer_for(longest) if framework.wakes_threads else None
        self._may_share = work.is_worth_sharing(longest)

    @property
    def grad_norm(self) -> float | None:
        return None if self._norm is None else self._norm.norm

    def _watch(self, models: list[object], operands: list[object]) -> list[list[int]]:
        """Expect operands like `models`. Returns the pairs of `operands` that may overlap."""
        expected = [Operand()] * len(models)
        view = self._framework.view
        tables = {batch: address_of(batch.rows) for batch in self.batches}
        for i, (batch, row) in self._seats.items():
            entry, start = self.entries[i], tables[batch] + row * update.ROW.itemsize
            param, grad = view(models[i]), view(models[self._count + i])
            if isinstance(param, np.ndarray):
                target = start + update.PARAM_OFFSET if entry.param_copy is None else 0
                expected[i] = Operand(param, written=True, target=target)
            if isinstance(grad, np.ndarray):
                expected[self._count + i] = Operand(
                    grad,
                    written=entry.recipe.options.zero_grad,
                    optional=not entry.is_staged,
                    target=start + update.GRAD_OFFSET if entry.grad_copy is None else 0,
                )
        self._operands = Operands(models, expected, self._framework.reader)
        return self._operands.overlapping(operands)

    def _separate(self, operands: list[object], pairs: list[list[int]]) -> bool:
        """Copy the gradients that a step would overwrite. Returns whether there were any."""
        count, view, copied = self._count, self._framework.view, False
        for i, j in pairs:
            if not np.shares_memory(np.asarray(view(operands[i])), np.asarray(view(operands[j]))):
                continue
            first, second = self.entries[i % count], self.entries[j % count]
            if j < count:
                raise ValueError(
                    f"parameters {first.name!r} and {second.name!r} share memory; "
                    "pass one of them, with the sum of their gradients"
                )
            if i < count and second.recipe.options.zero_grad:
                raise ValueError(
                    f"zero_grad would erase parameter {first.name!r}, which shares memory with "
                    f"the gradient of {second.name!r}"
                )
            second.copy_gradient()
            if i >= count:
                first.copy_gradient()
            copied = True
        return copied

    def step(self, operands: list[object]) -> list[Hashable] | None:
        """Step the operands that were last bound.

        Returns the keys that had bad gradient entries, or None if the step was skipped. A step is
        not cut into short calls for Ctrl-C, since half a step is of no use.
        """
        shares = self._pacer is None or self._pacer.shares()
        if self._may_share:
            self._choose_teams(shares)
        if self._staged:
            self._copy_in(operands, shares)
        for phase in self._phases:
            if not phase.run(operands):
                self._zero_gradients(operands)
                return None
        bad = []
        for batch in self.batches:
            recipe = batch.recipe
            scale = recipe.grad_scale * batch.clip
            if stepping.step_batch(batch.address, recipe.lr, scale, batch.team):
                bad += [batch.entries[row].name for row in np.flatnonzero(batch.rows["bad"])]
        for rule_phase in self._rule_phases:
            rule_phase.release()
        for i, entry in self._staged:
            team = self._seats[i].batch.team
            operands[i] = entry.copy_out(operands[i], operands[self._count + i], team)
        if self._pacer is not None:
            self._pacer.stepped()
        return bad

    def _choose_teams(self, shares: bool) -> None:
        team = self._framework.team() if shares else 0
        for batch in self.batches:
            batch.team = team if work.is_worth_sharing(batch.nanoseconds) else 0

    def _copy_in(self, operands: list[object], shares: bool) -> None:
        for i, entry in self._staged:
            batch, row = self._seats[i]
            entry.copy_in(operands[i], operands[self._count + i], batch.rows[row], batch.team)
        if self._resized:
            for batch in self._resized:
                batch.measure()
            self._may_share = any(work.is_worth_sharing(b.nanoseconds) for b in self.batches)
            self._choose_teams(shares and self._may_share)

    def _zero_gradients(self, operands: list[object]) -> None:
        for i, entry in self.entries.items():
            if operands[self._count + i] is not None:
                entry.zero_gradient(operands[self._count + i])


def _batches(entries: dict[int, Entry], measured: bool) -> list[Batch]:
    alike: dict[tuple[Recipe, np.dtype, np.dtype], dict[int, Entry]] = {}
    for i, entry in entries.items():
        alike.setdefault((entry.recipe, entry.dtype, entry.grad_dtype), {})[i] = entry
    return [Batch(members, measured) for members in alike.values()]


def _is_plain(param: object, state: State) -> bool:
    """Whether a frozen parameter could be stepped in place with the state that it has."""
    return (
        type(param) is np.ndarray
        and all(array.shape in ((), param.shape) for array in state.values())
        and param.flags.carray
        and param.dtype in (np.float32, np.float64)
    )
