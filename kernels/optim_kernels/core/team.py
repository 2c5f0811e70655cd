"""Sharing the chunks of a loop among threads, from inside compiled code.

A team is a small table in memory. The caller posts a job there, wakes the workers, and takes chunks
from the front while they take them from the back. A worker that comes late finds nothing left and
costs nothing. Workers never leave compiled code, so they never ask for the GIL.
"""

import functools
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .jit import Function, callback, helper, kernel
from .memory import WORD, atomic_add, atomic_load, atomic_swap, call, pointer

# Word offsets in the table. Each counter that threads contend for has a cache line to itself.
RUN, DRAIN, ACQUIRE, RELEASE, YIELD, OPENMP, OPENMP_INDEX, WORKERS = range(8)
BUSY, BODY, ARGUMENTS, FAILED = range(8, 12)
UNCLAIMED, BACK, UNFINISHED = 16, 24, 32
SEATS = 40  # then two words for each worker: its lock, and whether it sleeps on it

# Yields before an idle worker sleeps: long enough to bridge the Python between two kernels.
_PATIENCE = 200
# What running a job returns, unless that is a chunk that raised.
_ALL_DONE, _NOT_RUN = -1, -2


@helper
def _drain(team: int, from_front: bool) -> None:
    table = pointer(team, types.int64)
    taken = 0
    # The job cannot end, or be replaced, while a claimed chunk is unfinished.
    while atomic_add(team + 8 * UNCLAIMED, -1) > 0:
        chunk = taken if from_front else atomic_add(team + 8 * BACK, -1)
        taken += 1
        if call(table[BODY], (table[ARGUMENTS], chunk)) != 0:
            atomic_swap(team + 8 * FAILED, chunk)
        atomic_add(team + 8 * UNFINISHED, -1)


def _drain_in_openmp(team: int) -> int:
    index = call(pointer(team, types.int64)[OPENMP_INDEX], (0,)) & 0xFFFFFFFF
    _drain(team, index == 0)
    return 0


def _run(team: int, body: int, arguments: int, chunks: int) -> int:
    """Run every chunk. Return one that raised, or _ALL_DONE; or _NOT_RUN if the team is busy."""
    table = pointer(team, types.int64)
    if atomic_swap(team + 8 * BUSY, 1) != 0:
        return _NOT_RUN
    table[BODY], table[ARGUMENTS], table[FAILED] = body, arguments, _ALL_DONE
    table[BACK], table[UNFINISHED] = chunks - 1, chunks
    atomic_swap(team + 8 * UNCLAIMED, chunks)
    if table[OPENMP] != 0:
        call(table[OPENMP], (table[DRAIN], team, 0, 0))
    else:
        for worker in range(min(table[WORKERS], chunks - 1)):
            seat = SEATS + 2 * worker
            if atomic_swap(team + 8 * (seat + 1), 0) != 0:
                call(table[RELEASE], (table[seat],))
        _drain(team, True)
        while atomic_load(team + 8 * UNFINISHED) != 0:
            call(table[YIELD], (0,))
    failed = table[FAILED]
    atomic_swap(team + 8 * BUSY, 0)
    return failed


@functools.cache
def run_address() -> int:
    return callback(_run)


@functools.cache
def drain_address() -> int:
    return callback(_drain_in_openmp)


@kernel
def serve(team: int, worker: int) -> None:
    """A worker's whole life."""
    table = pointer(team, types.int64)
    seat = SEATS + 2 * worker
    while True:
        idle = 0
        while idle < _PATIENCE and worker < atomic_load(team + 8 * WORKERS):
            if atomic_load(team + 8 * UNCLAIMED) > 0:
                _drain(team, False)
                idle = 0
            call(table[YIELD], (0,))
            idle += 1
        atomic_swap(team + 8 * (seat + 1), 1)
        call(table[ACQUIRE], (table[seat], 1))


def shared(body: Function, **options: Any) -> Any:
    """Turn `body(chunk, *arguments)` into `loop(team, chunks, arguments)`, for kernels to call.

    Team 0 runs the chunks in order on the calling thread. An exception reaches the caller: the
    chunk that raised is run again on its thread.
    """
    compiled = kernel(body, cache=False, no_cpython_wrapper=True, **options)

    @intrinsic
    def loop(typing: Any, team: Any, chunks: Any, arguments: Any) -> Any:
        kinds = (types.int64, *(types.unliteral(kind) for kind in arguments))
        compiled.compile(kinds)
        result = compiled.overloads[kinds]

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            team, chunks, packed = values
            context.add_linking_libs([result.library])
            entry = _entry_point(context, builder.module, result, packed.type)
            stored = builder.ptrtoint(cgutils.alloca_once_value(builder, packed), WORD)
            outcome = cgutils.alloca_once_value(builder, WORD(_NOT_RUN))
            with builder.if_then(builder.icmp_signed("!=", team, WORD(0))):
                run = ir.FunctionType(WORD, [WORD] * 4).as_pointer()
                run = builder.load(builder.inttoptr(team, run.as_pointer()))  # the word at RUN
                job = [team, builder.ptrtoint(entry, WORD), stored, chunks]
                builder.store(builder.call(run, job), outcome)
            failed = builder.load(outcome)
            alone = builder.icmp_signed("==", failed, WORD(_NOT_RUN))
            first = builder.select(alone, WORD(0), failed)
            again = builder.zext(builder.icmp_signed(">=", failed, WORD(0)), WORD)
            end = builder.select(alone, chunks, builder.add(failed, again))
            with cgutils.for_range(builder, end, start=first) as chunk:
                unpacked = [chunk.index, *cgutils.unpack_tuple(builder, packed)]
                context.call_internal(builder, result.fndesc, result.signature, unpacked)

        return types.void(types.int64, types.int64, arguments), generate

    return loop


def _entry_point(context: Any, module: Any, result: Any, packed_type: Any) -> Any:
    """A C function of (address of the arguments, chunk) that returns whether the body raised."""
    entry = ir.Function(
        module, ir.FunctionType(WORD, [WORD, WORD]), module.get_unique_name("chunk")
    )
    entry.linkage = "internal"
    builder = ir.IRBuilder(entry.append_basic_block())
    packed = builder.load(builder.inttoptr(entry.args[0], packed_type.as_pointer()))
    unpacked = [entry.args[1], *cgutils.unpack_tuple(builder, packed)]
    status, _ = context.call_internal_no_propagate(
        builder, result.fndesc, result.signature, unpacked
    )
    builder.ret(builder.zext(status.is_error, WORD))
    return entry
