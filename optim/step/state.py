"""The state of one key: what it holds, and bringing it into the form that a step needs.

It maps names to arrays: the key's `step` count and `carry`, the rule's slots in their storage
format, the rule's own arrays, and the moving `average` of the weights.
"""

import math
from collections.abc import Hashable, Mapping

import numpy as np

from optim.runtime.arrays import Axes, is_flat, zeros
from optim_kernels.core.memory import address_of
from optim_kernels.rules import Rule
from optim_kernels.step.blocks import converter
from optim_kernels.step.formats import BLOCK_FORMATS, BlockFormat
from optim_kernels.step.storage import FLOAT32, FLOAT64, assign, widened
from optim_kernels.step.update import Options, arithmetic_dtype, state_dtype

from .groups import Recipe

State = dict[str, np.ndarray]
COUNTERS = {"step": 0.0, "carry": 1.0}  # with their first values


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """An array as a phase sees it: the first axis against the others. A vector is one row."""
    if len(shape) < 2:
        return 1, math.prod(shape)
    return shape[0], math.prod(shape[1:])


def known_names(rule: Rule) -> list[str]:
    """Every name that a state of this rule can hold."""
    scales = [blocks.scales_name(slot) for blocks in BLOCK_FORMATS.values() for slot in rule.slots]
    return [*COUNTERS, "average", *rule.slots, *scales, *dict(rule.arrays)]


def coded_slots(state: State, rule: Rule, blocks: BlockFormat) -> list[str]:
    """The slots that this format has written."""
    return [slot for slot in rule.slots if blocks.scales_name(slot) in state]


def _slots_in_use(options: Options) -> list[str]:
    pairs = zip(options.rule.slots, options.slots_in_use, strict=True)
    return [slot for slot, used in pairs if used]


def conformed(
    name: Hashable, state: State, recipe: Recipe, param: np.ndarray, order: Axes
) -> State:
    """The state, whole and flat in `order`. The arrays that already fit are the same ones."""
    options, dtype = recipe.options, param.dtype.newbyteorder("=")
    number, slots = arithmetic_dtype(dtype), _slots_in_use(options)
    fitter = _Fitter(name, dict(state), param.shape, order)
    for counter, start in COUNTERS.items():
        value = fitter.state[counter] = np.require(state.get(counter, start), FLOAT64, ["A", "W"])
        if value.shape or not 0 <= value < np.inf:
            raise ValueError(f"the {counter} of {name!r} must be one number, at least 0")
    is_coded = False
    for blocks in BLOCK_FORMATS.values():
        if coded := coded_slots(state, options.rule, blocks):
            fitter.fit_codes(blocks, coded)
            is_coded = blocks is options.blocks and coded == slots
            if not is_coded:
                fitter.state.update(decoded(fitter.state, blocks, coded, number))
                for slot in coded:
                    del fitter.state[blocks.scales_name(slot)]
    if not is_coded:
        for slot in slots:
            fitter.fit(slot, state_dtype(options, dtype), start=recipe.initial.get(slot) or None)
        if options.blocks is not None:
            fitter.encode(options.blocks, slots, number)
    if options.average:
        fitter.fit("average", number, start=param)
    for array, shape_of in options.rule.arrays:
        fitter.fit(array, number, tuple(shape_of(*matrix_shape(param.shape))))
    return fitter.state


class _Fitter:
    """Replaces the arrays of `state` that a kernel could not use as they are."""

    def __init__(self, name: Hashable, state: State, shape: tuple[int, ...], order: Axes) -> None:
        self.state, self._name, self._shape, self._order = state, name, shape, order

    def fit(
        self,
        entry: str,
        dtype: np.dtype,
        shape: tuple[int, ...] | None = None,
        start: np.ndarray | float | None = None,
    ) -> None:
        """Without a `shape` the entry is laid out like the parameter, and with one in C order."""
        order = self._order if shape is None else tuple(range(len(shape)))
        shape = self._shape if shape is None else shape
        old = self.state.get(entry)
        if old is not None and old.shape != shape:
            raise ValueError(
                f"parameter {self._name!r} has shape {self._shape}, but its state has shape "
                f"{old.shape}; give a new parameter a new name, or clear the optimizer"
            )
        if old is not None and old.dtype.kind in "iu" and old.dtype != dtype:
            raise ValueError(f"{entry!r} in the state of {self._name!r} has codes without scales")
        if old is not None and old.dtype == dtype and old.flags.writeable and is_flat(old, order):
            return
        self.state[entry] = zeros(shape, dtype, order)
        source = start if old is None else old
        if source is not None:
            assign(self.state[entry], np.asarray(source))

    def fit_codes(self, blocks: BlockFormat, slots: list[str]) -> None:
        for slot in slots:
            self.fit(slot, blocks.code, self._shape)
            self.fit(
                blocks.scales_name(slot), FLOAT32, (-(-math.prod(self._shape) // blocks.block),)
            )

    def encode(self, blocks: BlockFormat, slots: list[str], number: np.dtype) -> None:
        values = {slot: self.state.pop(slot) for slot in slots}
        self.fit_codes(blocks, slots)
        _convert(values, self.state, blocks, number, encodes=True)


def decoded(state: State, blocks: BlockFormat, slots: list[str], number: np.dtype) -> State:
    """The numbers that the codes of a conformed state stand for."""
    values = {slot: np.empty(state[slot].shape, number) for slot in slots}
    _convert(values, state, blocks, number, encodes=False)
    return values


def slot_values(state: State, options: Options, number: np.dtype) -> State:
    """The slots of a conformed state as plain numbers, whatever their storage."""
    if options.blocks is not None:
        return decoded(state, options.blocks, _slots_in_use(options), number)
    return {slot: widened(state[slot]) for slot in _slots_in_use(options)}


def _convert(
    values: Mapping[str, np.ndarray],
    state: State,
    blocks: BlockFormat,
    number: np.dtype,
    encodes: bool,
) -> None:
    numbers = tuple(map(address_of, values.values()))
    codes = tuple(address_of(state[slot]) for slot in values)
    scales = tuple(address_of(state[blocks.scales_name(slot)]) for slot in values)
    size = next(iter(values.values())).size
    converter(blocks, len(values), number)(numbers, codes, scales, size, encodes)
