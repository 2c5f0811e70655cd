"""A step, checked and laid out once and then repeated for as long as the arrays keep their form."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from optim.runtime import threads
from optim_kernels.core.memory import address_of
from optim_kernels.step import stepping, update
from optim_kernels.step.binding import NDARRAY
from optim_kernels.step.storage import widened

from .entry import Entry, Recipe, State
from .operands import Operand, Operands
from .pacing import Pacer

# The norm of the finite gradient entries, whether all are finite, and the largest of them as a
# multiple of what its rule can take.
Measures = tuple[float, bool, float]

# Bytes read and written: below the first threads never pay, and above the last they always do.
_SHARED_BYTES, _LIKELY_BYTES, _CERTAIN_BYTES = 700_000, 8_000_000, 400_000_000


class Framework(NamedTuple):
    """Whose arrays a plan works on."""

    view: Callable[[Any], Any] = lambda operand: operand
    stand_in: Callable[[Any], Any] = lambda param: param  # looks like this parameter's gradient
    reader: int = NDARRAY
    team: Callable[[], int] = threads.team
    combine: Callable[[Measures], Measures] = lambda own: own  # with other processes' shards
    wakes_threads: bool = True  # or else they are awake already


class Batch:
    """The rows that one kernel call steps."""

    def __init__(self, entries: Sequence[Entry], measured: bool) -> None:
        first = entries[0]
        self.entries, self.recipe = entries, first.recipe
        options = self.recipe.options
        self.limit = update.gradient_limit(options, first.dtype)
        self.rows = np.zeros(len(entries), update.ROW)
        moved = 2 * first.dtype.itemsize + first.grad_dtype.itemsize
        slots = sum(options.slots_in_use) + options.average
        self._element_bytes = moved + 2 * slots * update.state_dtype(options, first.dtype).itemsize
        self.fill()
        self._constants = np.empty((len(entries), update.MAX_CONSTANTS))
        chunk = stepping.chunk_size(self.rows["end"][-1])
        self._sums = np.empty(self.rows["end"][-1] // chunk + 1)
        self.prepare = update.preparer(options.rule)
        self.update = update.updater(options, first.dtype, first.grad_dtype)
        arrays = map(address_of, (self.recipe.settings, self._constants))
        square = stepping.squarer(first.grad_dtype) if measured else 0
        fields = (*arrays, self.prepare, self.update, square, address_of(self._sums))
        self._record = np.array(
            (address_of(self.rows), len(entries), chunk, *fields), stepping.BATCH
        )
        self.address = address_of(self._record)

    def fill(self) -> None:
        self.rows[:] = [entry.row() for entry in self.entries]
        self.measure()

    def measure(self) -> None:
        self.rows["end"] = stepping.row_ends(self.rows["size"])
        # Handing a row to another core costs as much as stepping some thousand bytes.
        self.bytes = int(self.rows["end"][-1]) * self._element_bytes - 16_000 * len(self.rows)


class Plan:
    """Steps `operands`: the parameters, followed by their gradients in the same order.

    Making a plan checks everything and writes nothing. `entries` holds the keys that are not
    frozen, by position, with the state that the caller should keep from now on.
    """

    def __init__(
        self,
        names: Sequence[Any],
        operands: list[Any],
        states: Sequence[State],
        recipes: Sequence[Recipe],
        clip_norm: float | None,
        skip_nonfinite: bool,
        framework: Framework = Framework(),  # noqa: B008 (immutable)
    ) -> None:
        self._count = count = len(names)
        self._clip_norm, self._skips, self._framework = clip_norm, skip_nonfinite, framework
        self._measures = clip_norm is not None or skip_nonfinite
        self.grad_norm: float | None = None
        self.entries: dict[int, Entry] = {}
        models = list(operands)
        for i, (name, state, recipe) in enumerate(zip(names, states, recipes, strict=True)):
            param, grad = operands[i], operands[count + i]
            if grad is not None:
                self.entries[i] = Entry(name, param, grad, state, recipe, framework.view)
            elif state and _is_plain(framework.view(param), state):
                # It keeps its row, so that keys can take turns at resting without a new plan.
                models[count + i] = framework.stand_in(param)
                self.entries[i] = Entry(
                    name, param, models[count + i], state, recipe, framework.view
                )
        groups: dict[Any, dict[int, Entry]] = {}
        for i, entry in self.entries.items():
            groups.setdefault((entry.recipe, entry.dtype, entry.grad_dtype), {})[i] = entry
        self.batches = [Batch(list(group.values()), self._measures) for group in groups.values()]
        self._places = {
            i: (batch, row)
            for batch, group in zip(self.batches, groups.values(), strict=True)
            for row, i in enumerate(group)
        }
        if self._separate(operands, self._watch(models, operands)):
            for batch in self.batches:
                batch.fill()
            self._watch(models, operands)
        self._staged = [(i, entry) for i, entry in self.entries.items() if entry.is_staged]
        self._resized = {self._places[i][0] for i, entry in self._staged if entry.is_sparse}
        self.scalars = [i for i, entry in self._staged if entry.is_scalar]
        self.bind = self._operands.bind
        size = max((batch.bytes for batch in self.batches), default=0)
        paced = framework.wakes_threads and _SHARED_BYTES <= size < _CERTAIN_BYTES
        self._pacer = Pacer(size >= _LIKELY_BYTES) if paced else None
        self._shares = True

    def _team(self, batch: Batch) -> int:
        return self._framework.team() if batch.bytes >= _SHARED_BYTES and self._shares else 0

    def _watch(self, models: list[Any], operands: list[Any]) -> list[list[int]]:
        expected = [Operand()] * len(models)
        view = self._framework.view
        fields: Any = update.ROW.fields
        tables = {batch: address_of(batch.rows) for batch in self.batches}
        for i, (batch, row) in self._places.items():
            entry, start = self.entries[i], tables[batch] + row * update.ROW.itemsize
            param, grad = view(models[i]), view(models[self._count + i])
            if not entry.is_scalar:
                target = start + fields["param"][1] if entry.param_copy is None else 0
                expected[i] = Operand(param, written=True, target=target)
            if isinstance(grad, np.ndarray):
                expected[self._count + i] = Operand(
                    grad,
                    written=entry.recipe.options.zero_grad,
                    optional=not entry.is_staged,
                    target=start + fields["grad"][1] if entry.grad_copy is None else 0,
                )
        self._operands = Operands(models, expected, self._framework.reader)
        return self._operands.overlapping(operands)

    def _separate(self, operands: list[Any], pairs: list[list[int]]) -> bool:
        """Copy the gradients that a step would overwrite. Returns whether there were any."""
        count, view, copied = self._count, self._framework.view, False
        for i, j in pairs:
            if not np.shares_memory(view(operands[i]), view(operands[j])):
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
            for entry in (second,) if i < count else (first, second):
                entry.copy_gradient()
            copied = True
        return copied

    def step(self, operands: list[Any]) -> list[Any] | None:
        """Step the operands that were last bound.

        Returns the keys that had bad gradient entries, or None if the step was skipped.
        """
        if self._pacer is not None:
            self._shares = self._pacer.shares()
        if self._staged:
            self._copy_in(operands)
        clip = 1.0
        if self._measures:
            clip = self._clip_factor(operands)
            if math.isnan(clip):
                for _, entry, grad in self._gradients(operands):
                    entry.zero_gradient(grad)
                return None
        bad = []
        for batch in self.batches:
            recipe = batch.recipe
            if stepping.step_batch(
                batch.address, recipe.lr, recipe.scale * clip, self._team(batch)
            ):
                bad += [
                    batch.entries[row].name for row in np.flatnonzero(batch.rows["bad"]).tolist()
                ]
        for i, entry in self._staged:
            team = self._team(self._places[i][0])
            operands[i] = entry.copy_out(operands[i], operands[self._count + i], team)
        if self._pacer is not None:
            self._pacer.stepped()
        return bad

    def _copy_in(self, operands: list[Any]) -> None:
        for i, entry in self._staged:
            batch, row = self._places[i]
            entry.copy_in(
                operands[i], operands[self._count + i], batch.rows[row], self._team(batch)
            )
        for batch in self._resized:
            batch.measure()

    def _gradients(self, operands: list[Any]) -> list[tuple[Batch, Entry, Any]]:
        found = [
            (self._places[i][0], e, operands[self._count + i]) for i, e in self.entries.items()
        ]
        return [item for item in found if item[2] is not None]

    def _clip_factor(self, operands: list[Any]) -> float:
        """Measure the global norm, and give the factor for the gradients, or NaN to skip."""
        norm, finite, overflow = self._framework.combine(self._measure(operands))
        self.grad_norm = norm if finite else math.nan
        factor = (
            1.0 if self._clip_norm is None or norm <= self._clip_norm else self._clip_norm / norm
        )
        return math.nan if self._skips and not (finite and factor * overflow <= 1) else factor

    def _measure(self, operands: list[Any]) -> Measures:
        norm, limit = 0.0, math.inf
        for batch in self.batches:
            squares = stepping.sum_squares(batch.address, self._team(batch))
            norm = math.hypot(norm, batch.recipe.scale * math.sqrt(squares))
            limit = min(limit, batch.limit)
        if norm <= limit:
            return norm, True, 0.0
        # Rare: an entry is not finite, or is huge. Look at each array without overflowing.
        norm, finite, overflow = 0.0, True, 0.0
        for batch, entry, grad in self._gradients(operands):
            sizes = np.abs(widened(entry.gradient(grad)), dtype=np.float64).ravel("K")
            finite &= bool(np.isfinite(sizes).all())
            sizes = sizes[np.isfinite(sizes)]
            peak, scale = float(sizes.max(initial=1.0)), abs(batch.recipe.scale)
            norm = math.hypot(norm, scale * peak * float(np.linalg.norm(sizes / peak)))
            if not batch.recipe.options.clip_value:
                overflow = max(overflow, scale * peak / batch.limit)
        return norm, finite, overflow


def _is_plain(param: Any, state: State) -> bool:
    """Whether a frozen parameter could be stepped in place with the state that it has."""
    return (
        type(param) is np.ndarray
        and all(array.shape in ((), param.shape) for array in state.values())
        and param.flags.carray
        and param.dtype in (np.float32, np.float64)
    )


def bad_gradient_error(names: Sequence[Any]) -> FloatingPointError:
    listed = ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" * (len(names) > 5))
    return FloatingPointError(
        f"the gradient of {listed} has entries that are NaN, infinite or too large for the "
        "parameter's dtype; they counted as zero in this step. "
        "Pass skip_nonfinite=True to skip such steps instead"
    )
