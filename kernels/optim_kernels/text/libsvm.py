"""Parsing LIBSVM text: a label, then index:value pairs, on each line.

The text is cut into parts that each end with a line end, which is what stops every scan here. A
part never stores more entries than it has colons, or more rows than it has line ends and one.
"""

from typing import Any

import numpy as np
from numba.types import int64, uint64

from optim_kernels.core.jit import helper, kernel
from optim_kernels.core.memory import from_bits
from optim_kernels.core.team import shared

from .decimal_text import DEFERRED, EXACT, INVALID, digit_at, read_number

MAX_INDEX = 2**31 - 2  # so that the number of columns fits in an int32
# The columns of the table of parts.
START, STOP, LINES, COLONS, ROW, ENTRY, ROWS, ENTRIES, UNSORTED, DEFERRALS, ERROR = range(11)
COLUMNS = 16  # two cache lines, so that threads share none
_COUNTED_BYTES = 4096  # at a time, few enough for a counter of 16 bits
# A value that is left to Python is a NaN that holds its position in the text.
POSITION_MASK, _NAN_BITS = (1 << 51) - 1, 0x7FF8 << 48

_LF, _CR, _COLON, _HASH = b"\n\r:#"
_Q, _I, _D = b"qid"
_ONE, _TEN, _NINE = (np.uint64(n) for n in (1, 10, 9))


@helper(forceinline=True)
def _is_space(byte: Any) -> bool:
    return byte == 32 or byte == 9 or byte == 11 or byte == 12


@helper(forceinline=True)
def _ends_line(byte: Any) -> bool:
    return (byte == _LF) | (byte == _CR)


@helper(forceinline=True)
def _ends_word(byte: Any) -> bool:
    return _is_space(byte) or _ends_line(byte) or byte == _HASH


@helper(forceinline=True)
def _past_word(text: Any, at: Any) -> Any:
    while not _ends_word(text[at]):
        at += _ONE
    return at


@helper(forceinline=True)
def _next_word(text: Any, at: Any) -> Any:
    """Skip spaces and a comment, to a word or to the line's end."""
    while _is_space(text[at]):
        at += _ONE
    if text[at] == _HASH:
        while not _ends_line(text[at]):
            at += _ONE
    return at


@helper
def _is_query_id(text: Any, at: Any) -> bool:
    word = text[at:]
    return word[0] == _Q and word[1] == _I and word[2] == _D and word[3] == _COLON


def _count(part: int, text: Any, parts: Any) -> None:
    own = parts[part]
    here, following = text[own[START] : own[STOP]], text[own[START] + 1 :]
    lines = colons = 0
    for low in range(0, len(here), _COUNTED_BYTES):
        some, after = here[low : low + _COUNTED_BYTES], following[low:]
        ends = marks = np.uint16(0)  # narrow counters fit more to a vector
        for i in range(len(some)):
            ends = np.uint16(ends + ((some[i] == _LF) | ((some[i] == _CR) & (after[i] != _LF))))
            marks = np.uint16(marks + (some[i] == _COLON))
        lines, colons = lines + int64(ends), colons + int64(marks)
    own[LINES], own[COLONS] = lines, colons


def _parse(part: int, text: Any, parts: Any, powers: Any, out: Any) -> None:
    """`rows[r]` becomes where row r starts in the text, and how many entries it has."""
    own = parts[part]
    labels, rows, indices, values = out
    at, row, entry = uint64(own[START]), own[ROW], uint64(own[ENTRY])
    unsorted, deferred = False, 0
    own[ERROR] = -1
    while at < uint64(own[STOP]):
        at = _next_word(text, at)
        if not _ends_line(text[at]):
            label, end, reading = read_number(text, at, powers)
            if reading != EXACT or not _ends_word(text[end]):
                label, end, deferred = (
                    from_bits(_NAN_BITS | int64(at)),
                    _past_word(text, at),
                    deferred + 1,
                )
            labels[row], rows[row, 0], first, previous = label, at, entry, -1
            at = _next_word(text, end)
            while not _ends_line(text[at]):
                index, end = uint64(0), at
                while digit_at(text, end) <= _NINE:
                    index = min(index * _TEN + digit_at(text, end), uint64(MAX_INDEX + 1))
                    end += _ONE
                if end == at and _is_query_id(text, at):
                    at = _next_word(text, _past_word(text, at))
                    continue
                if end == at or text[end] != _COLON or index > uint64(MAX_INDEX):
                    own[ERROR] = at
                    return
                value, stop, reading = read_number(text, end + _ONE, powers)
                if reading == INVALID or not _ends_word(text[stop]):
                    own[ERROR] = at
                    return
                if reading == DEFERRED:
                    value, deferred = from_bits(_NAN_BITS | int64(end + _ONE)), deferred + 1
                indices[entry], values[entry] = index, value
                unsorted |= int64(index) <= previous
                previous, entry, at = int64(index), entry + _ONE, _next_word(text, stop)
            rows[row, 1] = entry - first
            row += 1
        at += _ONE
    own[ROWS], own[ENTRIES] = row - own[ROW], int64(entry) - own[ENTRY]
    own[UNSORTED], own[DEFERRALS] = unsorted, deferred


_count_parts, _parse_parts = shared(_count), shared(_parse)


@kernel
def count(text: Any, parts: Any, team: int) -> None:
    """`text` must have one byte to spare after the last part."""
    _count_parts(team, len(parts), (text, parts))


@kernel
def parse(text: Any, parts: Any, powers: Any, out: Any, team: int) -> None:
    _parse_parts(team, len(parts), (text, parts, powers, out))
