"""The one loop that applies any rule, with any options, to a run of elements."""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from optim_kernels.core.jit import Function, callback, helper, is_ours
from optim_kernels.core.memory import pointer, record_reader
from optim_kernels.penalties import soft_threshold
from optim_kernels.rules import INPUT_KINDS, Rule

from .formats import BlockFormat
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

MAX_SLOTS, MAX_INPUTS, MAX_CONSTANTS = 4, 4, 16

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
        ("scales", "i8", (MAX_SLOTS,)),  # of the slots, in a block format
        ("update", "i8"),  # the loop for a decoded block
        ("inputs", "i8", (MAX_INPUTS,)),  # from the rule's phase
        ("columns", "i8"),  # of the array as the phase sees it
    ]
)
read_row = record_reader(ROW)
PARAM_OFFSET, GRAD_OFFSET = (ROW.fields[name][1] for name in ("param", "grad"))  # type: ignore[index]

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
    blocks: BlockFormat | None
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
    """The dtype of the slots as the loop sees them, which is after a block has been decoded."""
    if options.blocks is not None:
        return arithmetic_dtype(param)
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


def _inputs_reader(rule: Rule, number: Any) -> Any:
    """Make `read(constants, addresses, positions)`, which appends an element's inputs.

    `positions` holds the element's index into an input of each of INPUT_KINDS.
    """

    @intrinsic
    def read(typing: Any, constants: Any, addresses: Any, positions: Any) -> Any:
        result = types.UniTuple(number, constants.count + len(rule.inputs))

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            numbers, starts, indices = (cgutils.unpack_tuple(builder, value) for value in values)
            cells = context.get_value_type(types.CPointer(number))
            for start, kind in zip(starts, rule.inputs, strict=False):
                index = indices[INPUT_KINDS.index(kind)]
                cell = builder.gep(builder.inttoptr(start, cells), [index], inbounds=True)
                numbers.append(builder.load(cell))
            return context.make_tuple(builder, result, numbers)

        indices = types.UniTuple(types.int64, len(INPUT_KINDS))
        return result(constants, addresses, indices), generate

    return read


def settings_layout(rule: Rule) -> np.dtype:
    return np.dtype([(name, "f8") for name in SHARED_SETTINGS + rule.settings])


def _count_constants(rule: Rule) -> int:
    layout = settings_layout(rule)
    with np.errstate(all="ignore"):
        count = len(rule.prepare(np.rec.array([(0.5,) * (layout.itemsize // 8)], layout)[0], 1.0))
    if count > MAX_CONSTANTS or len(rule.slots) > MAX_SLOTS:
        raise ValueError(f"a rule may have {MAX_CONSTANTS} constants and {MAX_SLOTS} slots at most")
    if len(rule.inputs) > MAX_INPUTS:
        raise ValueError(f"a rule may have {MAX_INPUTS} inputs at most")
    return count


@functools.cache
def preparer(rule: Rule) -> int:
    """The address of `prepare(settings, count, constants)`, whose arguments are addresses."""
    read_settings, prepare = record_reader(settings_layout(rule)), rule.prepare

    def prepare_row(settings: int, count: int, constants: int) -> int:
        values = prepare(read_settings(settings, 0), pointer(count, types.float64)[0])
        for i in range(len(values)):
            pointer(constants, types.float64)[i] = values[i]
        return 0

    return callback(prepare_row, variant=prepare.__qualname__, cache=is_ours(prepare))


def identity(options: Options, *dtypes: np.dtype) -> dict[str, Any]:
    """The keywords of `callback` for a loop with these options: its name, and whether to cache."""
    rule, blocks = options.rule, options.blocks
    # Two rules or formats may share a function, and differ in all else that is compiled in.
    flags: list[object] = [value for value in options if isinstance(value, bool | tuple)]
    flags += [rule.inputs, rule.squares_gradient]
    functions = [rule.prepare, rule.update, options.penalty]
    if blocks is not None:
        flags += [blocks.block, blocks.code]
        functions += [blocks.encode, blocks.decode]
    used = [function for function in functions if function is not None]
    names = [function.__qualname__ for function in used]
    return {"variant": (names, flags, dtypes), "cache": is_ours(*used)}


def gradient_reader(options: Options, param: np.dtype, grad: np.dtype) -> tuple[Any, Any]:
    """Make `terms(h)` and `read(raw, w, terms)`, which gives the gradient that a rule sees.

    That is scaled, clipped and penalised. `read` also tells whether the raw entry was usable.
    """
    scales, clips, penalty = options.scale, options.clip_value, options.penalty
    penalises = penalty is not None
    number, grad_number = (machine_type(arithmetic_dtype(dtype)) for dtype in (param, grad))
    limit = gradient_limit(options, param)
    finite = float(np.finfo(arithmetic_dtype(grad)).max)

    def terms(h: Any) -> Any:
        return grad_number(h.scale), grad_number(min(h.clip_value, finite)), number(h.l2)

    def read(raw: Any, w: Any, terms: Any) -> Any:
        scale, bound, l2 = terms
        if scales:
            raw *= scale
        if clips and abs(raw) <= grad_number(finite):
            raw = min(max(raw, -bound), bound)
        g = number(raw)
        usable = abs(g) <= number(limit)
        g = g if usable else number(0)
        if penalises:
            g += l2 * number(penalty(w)[1])  # type: ignore[misc]
        return g, usable

    inline = functools.partial(
        helper, variant=identity(options, param, grad)["variant"], forceinline=True
    )
    return inline(terms), inline(read)


@functools.cache
def updater(options: Options, param: np.dtype, grad: np.dtype) -> int:
    """The address of `update(row, settings, start, grad_start, length)`."""
    rule, state = options.rule, state_dtype(options, param)
    update, penalises, decays = rule.update, options.penalty is not None, options.weight_decay
    shrinks, averages, zeroes = options.l1, options.average, options.zero_grad
    number, grad_number = (machine_type(arithmetic_dtype(dtype)) for dtype in (param, grad))
    param_type, grad_type = machine_type(param), machine_type(grad)
    param_size, grad_size, state_size = param.itemsize, grad.itemsize, state.itemsize
    number_size = arithmetic_dtype(param).itemsize
    load_slots, store_slots = slot_access(state, options.slots_in_use)
    read_constants, with_inputs = _constants_reader(rule, number), _inputs_reader(rule, number)
    gradient_terms, read_gradient = gradient_reader(options, param, grad)
    by_rows = "row" in rule.inputs or "column" in rule.inputs

    def update_run(
        row_address: int, settings: int, start: int, grad_start: int, length: int
    ) -> int:
        row, h = read_row(row_address, 0), read_shared(settings, 0)
        constants, terms = read_constants(row.constants), gradient_terms(h)
        inputs = (row.inputs[0], row.inputs[1], row.inputs[2], row.inputs[3])
        count = types.int64(pointer(row.count, types.float64)[0])
        l1, kept = number(h.l1), number(1 - h.lr * h.weight_decay)
        blend = number(1 - h.ema_decay)
        bad = False
        while length > 0:
            line, column, run = 0, 0, length
            if by_rows:  # one row of the matrix at a time, so that the loop below vectorises
                line, column = start // row.columns, start % row.columns
                run = min(length, row.columns - column)
            weights = pointer(row.param + start * param_size, param_type)
            grads = pointer(row.grad + grad_start * grad_size, grad_type)
            average = pointer(row.average + start * number_size, number)
            at, first = start * state_size, row.slots
            slots = (first[0] + at, first[1] + at, first[2] + at, first[3] + at)
            seed = types.uint32(start * ELEMENT_STRIDE + count * STEP_STRIDE)
            for i in range(run):
                w = load(weights, i)
                g, usable = read_gradient(load(grads, i), w, terms)
                bad |= not usable
                if decays:
                    w *= kept
                given = with_inputs(constants, inputs, (0, line, column + i, start + i))
                w, moments, step = update(w, g, load_slots(slots, i), given)
                if shrinks:
                    w = soft_threshold(w, step * l1)
                if penalises or decays:
                    w = flush(w)
                store_slots(slots, i, moments, seed)
                store(weights, i, w)
                if averages:
                    average[i] = flush(average[i] + blend * (w - average[i]))
                if zeroes:
                    store(grads, i, grad_number(0))
            start, grad_start, length = start + run, grad_start + run, length - run
        if bad:
            row.bad = 1
        return 0

    return callback(update_run, **identity(options, param, grad))
