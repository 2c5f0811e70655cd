"""The one loop that applies any rule, with any options, to a run of elements."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from optim_kernels.core.jit import Function, callback, is_ours
from optim_kernels.core.memory import pointer, record_reader
from optim_kernels.penalties import soft_threshold
from optim_kernels.rules import Rule

from .storage import (
    BFLOAT16,
    ELEMENT_STRIDE,
    FLOAT32,
    FLOAT64,
    STEP_STRIDE,
    flush,
    load,
    machine_type,
    slot_access,
    store,
)

MAX_SLOTS, MAX_CONSTANTS = 4, 16

# One array of a step. Most fields are addresses.
ROW = np.dtype(
    [
        ("size", "i8"),  # elements in the gradient
        ("end", "i8"),  # where the row ends in the run of elements that is cut into chunks
        ("param", "i8"),
        ("grad", "i8"),  # 0 while the key is frozen
        ("count", "i8"),
        ("carry", "i8"),
        ("average", "i8"),
        ("slots", "i8", (MAX_SLOTS,)),
        ("index", "i8"),  # the rows that a sparse gradient touches, or 0
        ("width", "i8"),
        ("constants", "i8"),
        ("bad", "i8"),  # set when a gradient entry was counted as zero
    ]
)
read_row = record_reader(ROW)

# The float64 settings that every rule has. Its own follow them.
SHARED_SETTINGS = (
    *("lr", "carry", "scale", "l1", "l2", "weight_decay", "clip_value", "ema_decay"),
)
read_shared = record_reader(np.dtype([(name, "f8") for name in SHARED_SETTINGS]))


class Options(NamedTuple):
    """What is compiled into the loop, so that an option that is off costs nothing."""

    rule: Rule
    slots_in_use: tuple[bool, ...]
    bfloat16_state: bool
    scale: bool
    clip_value: bool
    l1: bool
    penalty: Function | None
    weight_decay: bool
    average: bool
    zero_grad: bool


def arithmetic_dtype(param: np.dtype) -> np.dtype:
    return FLOAT64 if param == FLOAT64 else FLOAT32


def state_dtype(options: Options, param: np.dtype) -> np.dtype:
    return BFLOAT16 if options.bfloat16_state and param == FLOAT32 else param


def gradient_limit(options: Options, param: np.dtype) -> float:
    """The largest gradient that the rule can take without overflow."""
    largest = float(np.finfo(arithmetic_dtype(param)).max)
    return largest**0.5 / 2 if options.rule.squares_gradient else largest


def _constants_reader(rule: Rule, number: Any) -> Any:
    """Make `read(address)`, which gives what `prepare` stored there as a tuple of `number`."""

    @intrinsic
    def read(typing: Any, address: Any) -> Any:
        result = types.UniTuple(number, _count_constants(rule))

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            stored = types.UniTuple(types.float64, result.count)
            cell = builder.inttoptr(values[0], context.get_value_type(stored).as_pointer())
            return context.cast(builder, builder.load(cell), stored, result)

        return result(types.int64), generate

    return read


def _settings_layout(rule: Rule) -> np.dtype:
    return np.dtype([(name, "f8") for name in SHARED_SETTINGS + rule.settings])


def _count_constants(rule: Rule) -> int:
    layout = _settings_layout(rule)
    with np.errstate(all="ignore"):
        count = len(rule.prepare(np.rec.array([(0.5,) * (layout.itemsize // 8)], layout)[0], 1.0))
    if count > MAX_CONSTANTS or len(rule.slots) > MAX_SLOTS:
        raise ValueError(f"a rule may have {MAX_CONSTANTS} constants and {MAX_SLOTS} slots at most")
    return count


@functools.cache
def preparer(rule: Rule) -> int:
    """The address of `prepare(settings, count, constants)`, whose arguments are addresses."""
    read_settings, prepare = record_reader(_settings_layout(rule)), rule.prepare

    def prepare_row(settings: int, count: int, constants: int) -> int:
        values = prepare(read_settings(settings, 0), pointer(count, types.float64)[0])
        for i in range(len(values)):
            pointer(constants, types.float64)[i] = values[i]
        return 0

    return callback(prepare_row, variant=prepare.__qualname__, cache=is_ours(prepare))


@functools.cache
def updater(options: Options, param: np.dtype, grad: np.dtype) -> int:
    """The address of `update(row, settings, start, grad_start, length)`."""
    rule, slots_in_use, _, scales, clips, shrinks, penalty, decays, averages, zeroes = options
    update, penalises = rule.update, penalty is not None
    number, grad_number = (machine_type(arithmetic_dtype(dtype)) for dtype in (param, grad))
    param_type, grad_type, state = (
        machine_type(param),
        machine_type(grad),
        state_dtype(options, param),
    )
    param_size, grad_size, state_size = param.itemsize, grad.itemsize, state.itemsize
    number_size = arithmetic_dtype(param).itemsize
    load_slots, store_slots = slot_access(state, slots_in_use)
    read_constants = _constants_reader(rule, number)
    limit = gradient_limit(options, param)
    finite = float(np.finfo(arithmetic_dtype(grad)).max)

    def update_run(
        row_address: int, settings: int, start: int, grad_start: int, length: int
    ) -> int:
        row, h = read_row(row_address, 0), read_shared(settings, 0)
        weights = pointer(row.param + start * param_size, param_type)
        grads = pointer(row.grad + grad_start * grad_size, grad_type)
        average = pointer(row.average + start * number_size, number)
        at, first = start * state_size, row.slots
        slots = (first[0] + at, first[1] + at, first[2] + at, first[3] + at)
        constants = read_constants(row.constants)
        count = types.int64(pointer(row.count, types.float64)[0])
        phase = types.uint32(start * ELEMENT_STRIDE + count * STEP_STRIDE)
        scale, bound = grad_number(h.scale), grad_number(min(h.clip_value, finite))
        l1, l2, kept = number(h.l1), number(h.l2), number(1 - h.lr * h.weight_decay)
        blend = number(1 - h.ema_decay)
        bad = False
        for i in range(length):
            raw = load(grads, i)
            if scales:
                raw *= scale
            if clips and abs(raw) <= grad_number(finite):
                raw = min(max(raw, -bound), bound)
            g = number(raw)
            sound = abs(g) <= number(limit)
            bad |= not sound
            g = g if sound else number(0)
            w = load(weights, i)
            if penalises:
                g += l2 * number(penalty(w)[1])  # type: ignore[misc]
            if decays:
                w *= kept
            w, moments, step = update(w, g, load_slots(slots, i), constants)
            if shrinks:
                w = soft_threshold(w, step * l1)
            if penalises or decays:
                w = flush(w)
            store_slots(slots, i, moments, phase)
            store(weights, i, w)
            if averages:
                average[i] = flush(average[i] + blend * (w - average[i]))
            if zeroes:
                store(grads, i, grad_number(0))
        if bad:
            row.bad = 1
        return 0

    functions = [update] if penalty is None else [update, penalty]
    names = [function.__qualname__ for function in functions]
    variant = (names, options._replace(rule=None, penalty=None), param, grad)  # type: ignore[arg-type]
    return callback(update_run, variant=variant, cache=is_ours(*functions))
