"""exp and log as straight-line code, which vectorises where calls to the C library do not."""

import math
from typing import Any

from numba.core import cgutils
from numba.extending import intrinsic

from .jit import helper
from .memory import as_bits, from_bits

_FUSED: dict[str, Any] = {"forceinline": True, "fastmath": {"contract"}}
_EXP_SERIES = tuple(1 / math.factorial(k) for k in range(13, -1, -1))
_ATANH_SERIES = tuple(2 / (2 * k + 1) for k in range(16, -1, -1))
_LN2_HIGH = math.floor(math.log(2) * 2**32) / 2**32  # its multiples are exact
_LN2_LOW = 1.9082149292705877e-10
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the low bits
LEAST_EXPONENT = -300.0  # keeps products of exp(x) away from subnormals, which are slow
_GREATEST_EXPONENT = 709.0


@intrinsic
def _polynomial(typing: Any, x: Any, coefficients: Any) -> Any:
    """Estrin's scheme: pairs of terms combine side by side, which shortens the chain of waits."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        power, terms = values[0], cgutils.unpack_tuple(builder, values[1])[::-1]
        while len(terms) > 1:
            products = [builder.fmul(high, power, flags=["contract"]) for high in terms[1::2]]
            pairs = zip(products, terms[::2], strict=False)
            sums = [builder.fadd(*pair, flags=["contract"]) for pair in pairs]
            power, terms = builder.fmul(power, power), sums + terms[2 * len(sums) :]
        return terms[0]

    return x(x, coefficients), generate


@helper(**_FUSED)
def exp_of_negative(x: float) -> float:
    """exp(x) for x <= 0, to a few units in the last place, and 0 below `LEAST_EXPONENT`."""
    shifted = x * (1 / math.log(2)) + _ROUNDER
    power = shifted - _ROUNDER
    rest = x - power * _LN2_HIGH - power * _LN2_LOW
    series = _polynomial(rest, _EXP_SERIES)
    return 0.0 if x < LEAST_EXPONENT else series * from_bits((as_bits(shifted) + 1023) << 52)


@helper(**_FUSED)
def exp(x: float) -> float:
    """The same for any x: its series holds until the power of two overflows."""
    return math.inf if x > _GREATEST_EXPONENT else exp_of_negative(x)


@helper(**_FUSED)
def log1p_of_fraction(x: float) -> float:
    """log(1 + x) for x from -1/2 to 1, as 2 atanh(x / (2 + x))."""
    s = x / (2 + x)
    return s * _polynomial(s * s, _ATANH_SERIES)


@helper(**_FUSED)
def log(x: float) -> float:
    """log(x) for a positive normal x, as a power of two times a number from 3/4 to 3/2."""
    power = (as_bits(x) - as_bits(0.75)) >> 52
    return power * math.log(2) + log1p_of_fraction(from_bits(as_bits(x) - (power << 52)) - 1)


@helper(forceinline=True)
def difference(a: float, b: float) -> float:
    """`a - b`, kept apart from a caller's sums, which may be reordered."""
    return a - b
