"""What runs before the elementwise update: the norm of all gradients, and a rule's own phase."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from optim_kernels.core.memory import address_of
from optim_kernels.step import stepping, sums
from optim_kernels.step.storage import widened
from optim_kernels.step.update import arithmetic_dtype, settings_layout

from .batch import Batch
from .entry import Entry
from .groups import NormSettings
from .operands import Framework, Measures
from .state import matrix_shape, slot_values


class Phase(Protocol):
    def run(self, operands: list[object]) -> bool:
        """Read the bound operands, and leave what the update needs. False skips the step."""


class _Moving(NamedTuple):
    row: int
    entry: Entry
    param: object
    grad: object


def _moving(batch: Batch, operands: list[object]) -> Iterator[_Moving]:
    """The keys that have a gradient in this step."""
    count = len(operands) // 2
    for row, (i, entry) in enumerate(zip(batch.positions, batch.entries, strict=True)):
        if operands[count + i] is not None:
            yield _Moving(row, entry, operands[i], operands[count + i])


class GlobalNorm:
    """Sums the squares of all gradients, to clip them or to skip the step."""

    def __init__(self, batches: list[Batch], settings: NormSettings, framework: Framework) -> None:
        self._batches, self._settings, self._combine = batches, settings, framework.combine
        self.norm: float | None = None

    def run(self, operands: list[object]) -> bool:
        norm, finite, overflow = self._combine(self._measure(operands))
        self.norm = norm if finite else math.nan
        most, skips = self._settings.clip_norm, self._settings.skip_nonfinite
        factor = 1.0 if most is None or norm <= most else most / norm
        for batch in self._batches:
            batch.clip = factor
        return not skips or (finite and factor * overflow <= 1)

    def _measure(self, operands: list[object]) -> Measures:
        norm, limit = 0.0, math.inf
        for batch in self._batches:
            squares = stepping.sum_squares(batch.address, batch.team)
            norm = math.hypot(norm, batch.recipe.grad_scale * math.sqrt(squares))
            limit = min(limit, batch.limit)
        if norm <= limit:
            return Measures(norm, True, 0.0)
        # Rare: an entry is not finite, or is huge. Look at each array without overflowing.
        norm, finite, overflow = 0.0, True, 0.0
        for batch in self._batches:
            for key in _moving(batch, operands):
                sizes = np.abs(widened(key.entry.gradient(key.grad)), dtype=np.float64).ravel("K")
                finite &= bool(np.isfinite(sizes).all())
                sizes = sizes[np.isfinite(sizes)]
                peak, scale = float(sizes.max(initial=1.0)), abs(batch.recipe.grad_scale)
                norm = math.hypot(norm, scale * peak * float(np.linalg.norm(sizes / peak)))
                if not batch.recipe.options.clip_value:
                    overflow = max(overflow, scale * peak / batch.limit)
        return Measures(norm, finite, overflow)


class Squares(NamedTuple):
    """Sums of the squared gradient, in float64."""

    by_row: np.ndarray
    by_column: np.ndarray
    total: float


class Matrix:
    """One parameter as a rule's phase sees it: its first axis against the others, or one row.

    Attributes:
        shape: The rows and columns.
        state: The rule's own `arrays`, to change or to assign.
    """

    def __init__(self, batch: Batch, key: _Moving) -> None:
        entry, options = key.entry, batch.recipe.options
        self.shape = matrix_shape(entry.shape)
        self.state = {name: entry.state[name] for name, _ in options.rule.arrays}
        self._key, self._options, self._number = key, options, arithmetic_dtype(entry.dtype)
        self._variant = options, entry.dtype, entry.grad_dtype
        self._addresses = batch.row_address(key.row), address_of(batch.recipe.settings)

    def gradient(self) -> np.ndarray:
        """A copy of the gradient as `update` will get it: scaled, clipped and penalised."""
        out = np.empty(self.shape, self._number)
        sums.gradient_copier(*self._variant)(*self._addresses, out.reshape(-1))
        return out

    def squares(self) -> Squares:
        """The sums of that gradient's squares, in one pass and without a copy."""
        by_row, by_column = map(np.zeros, self.shape)
        sums.squares_adder(*self._variant)(*self._addresses, by_row, by_column)
        return Squares(by_row, by_column, float(by_row.sum()))

    def weights(self) -> np.ndarray:
        """The weights before this step, to read."""
        return self._read_only(widened(self._key.entry.weights(self._key.param)))

    def slot(self, name: str) -> np.ndarray:
        """A slot before this step, out of its storage format, to read."""
        slots = slot_values(self._key.entry.state, self._options, self._number)
        return self._read_only(slots[name])

    def _read_only(self, array: np.ndarray) -> np.ndarray:
        view = array.reshape(self.shape).view()
        view.flags.writeable = False
        return view


class RulePhase:
    """Calls a rule's phase on each array of a batch, and hands what it returns to the update."""

    def __init__(self, batch: Batch) -> None:
        self._batch, self._rule = batch, batch.recipe.options.rule
        self._settings = batch.recipe.settings.view(settings_layout(self._rule)).view(np.recarray)
        self._inputs: list[np.ndarray] = []  # the table holds only their addresses

    def run(self, operands: list[object]) -> bool:
        batch, h, phase = self._batch, self._settings[0], self._rule.phase
        assert phase is not None
        h.lr, h.scale = batch.recipe.lr, batch.recipe.grad_scale * batch.clip
        for key in _moving(batch, operands):
            if key.entry.size:
                matrix = Matrix(batch, key)
                values = phase(h, float(key.entry.state["step"]) + 1, matrix)
                self._deliver(key, matrix.shape, values)
                for name, array in matrix.state.items():
                    if array is not key.entry.state[name]:  # the phase assigned a new one
                        key.entry.state[name][...] = array
        return True

    def release(self) -> None:
        """Free the inputs, which may be as large as the gradients, until the next step."""
        self._inputs.clear()

    def _deliver(self, key: _Moving, shape: tuple[int, int], values: Sequence[object]) -> None:
        kinds, (rows, columns) = self._rule.inputs, shape
        if not isinstance(values, tuple | list) or len(values) != len(kinds):
            raise TypeError(f"a phase must return a tuple with a value for each of {kinds}")
        shapes = {"array": (), "row": (rows,), "column": (columns,), "element": shape}
        for i, (kind, value) in enumerate(zip(kinds, values, strict=True)):
            # "W" copies a view of the weights or a slot, which the update is about to overwrite.
            array = np.require(value, arithmetic_dtype(key.entry.dtype), ["C", "A", "W"])
            if array.shape != shapes[kind]:
                raise ValueError(
                    f"the phase gave {key.entry.name!r} an input by {kind} of shape "
                    f"{array.shape}, not {shapes[kind]}"
                )
            self._inputs.append(array)
            self._batch.rows["inputs"][key.row, i] = address_of(array)
