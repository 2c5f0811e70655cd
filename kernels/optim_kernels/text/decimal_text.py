"""Decimal text to the nearest float64."""

import functools
import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import leading_zeros
from numba.extending import intrinsic
from numba.types import int64, uint64

from optim_kernels.core.jit import helper
from optim_kernels.core.memory import WORD, from_bits

# How a number was read. DEFERRED ones are valid but too close to call, and are left to Python.
EXACT, DEFERRED, INVALID = range(3)

_LEAST_POWER, _GREATEST_POWER = -325, 308
_TENS = tuple(10.0**k for k in range(23))  # all exact
_ONE, _TEN, _NINE, _ZERO = (np.uint64(n) for n in (1, 10, 9, ord("0")))
_ROOMY = np.uint64(10**18)
_PLUS, _MINUS, _POINT, _E = b"+-.e"


@functools.cache
def powers_of_ten() -> np.ndarray:
    """For each power, its top 64 bits (rounded down) and the power of two that they are times."""
    table = np.empty((_GREATEST_POWER - _LEAST_POWER + 1, 2), np.int64)
    for row, power in enumerate(range(_LEAST_POWER, _GREATEST_POWER + 1)):
        whole = 10**power << 1200 if power >= 0 else (1 << 1200) // 10**-power
        spare = whole.bit_length() - 64
        table[row] = (whole >> spare) - (1 << 64), spare - 1200
    return table


@intrinsic
def _high_product(typing: Any, a: Any, b: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wide = ir.IntType(128)
        product = builder.mul(*(builder.zext(value, wide) for value in values))
        return builder.trunc(builder.lshr(product, wide(64)), WORD)

    return types.uint64(types.uint64, types.uint64), generate


@helper
def _scaled(digits: Any, power: int, cut_short: bool, powers: Any) -> float:
    """digits * 10**power by one wide product (after Lemire, 2021), or NaN where that is unsure."""
    if not _LEAST_POWER <= power <= _GREATEST_POWER:
        return math.nan
    zeros = leading_zeros(digits)
    top = _high_product(digits << zeros, uint64(powers[power - _LEAST_POWER, 0]))
    spare = 10 + int64(top >> uint64(63))  # bits below the 53 that are kept
    rest, half = int64(top & ((_ONE << uint64(spare)) - _ONE)), 1 << (spare - 1)
    # The true product is less than 2 above `top`, or 19 if digits were dropped.
    if half - (20 if cut_short else 2) <= rest <= half:
        return math.nan
    exponent = powers[power - _LEAST_POWER, 1] + 64 - int64(zeros) + spare + 52 + 1023
    if not 1 <= exponent <= 2045:
        return math.nan
    return from_bits(((exponent - 1) << 52) + int64(top >> uint64(spare)) + int64(rest > half))


@helper(forceinline=True)
def digit_at(text: Any, at: Any) -> Any:
    """Above 9 for anything but a digit."""
    return uint64(text[at]) - _ZERO


@helper(forceinline=True)
def read_number(text: Any, at: Any, powers: Any) -> Any:
    """The number at `at`, where it ends, and how it was read. A line end must follow."""
    negative = text[at] == _MINUS
    if negative or text[at] == _PLUS:
        at += _ONE
    digits, power, cut_short, start = uint64(0), 0, False, at
    while digit_at(text, at) <= _NINE:
        if digits < _ROOMY:
            digits = digits * _TEN + digit_at(text, at)
        else:
            power, cut_short = power + 1, True
        at += _ONE
    if text[at] == _POINT:
        at, start = at + _ONE, start + _ONE
        while digit_at(text, at) <= _NINE:
            if digits < _ROOMY:
                digits, power = digits * _TEN + digit_at(text, at), power - 1
            else:
                cut_short = True
            at += _ONE
    if at == start:
        return 0.0, at, INVALID
    if text[at] | 32 == _E:
        at += _ONE
        sign = -1 if text[at] == _MINUS else 1
        if sign < 0 or text[at] == _PLUS:
            at += _ONE
        exponent, start = 0, at
        while digit_at(text, at) <= _NINE:
            exponent, at = min(exponent * 10 + int64(digit_at(text, at)), 1 << 40), at + _ONE
        if at == start:
            return 0.0, at, INVALID
        power += sign * exponent
    value = float(int64(digits))
    if digits > uint64(1 << 53) or (not -22 <= power <= 22 and digits != uint64(0)):
        value = _scaled(digits, power, cut_short, powers)
        if value != value:
            return 0.0, at, DEFERRED
    elif power != 0 and digits != uint64(0):  # two exact numbers, so one rounding
        value = value * _TENS[power] if power > 0 else value / _TENS[-power]
    return -value if negative else value, at, EXACT
