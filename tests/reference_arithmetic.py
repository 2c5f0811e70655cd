"""Arithmetic that survives cancellation: pairs of floats (about 32 digits), and exact ranks."""

from typing import NamedTuple

import numpy as np

SPLITTER = 2.0**27 + 1  # cuts a float64 into halves whose products are exact
PRIME = 2_147_483_629  # the product of two residues fits in an int64
LEAST_EXPONENT = -1074
POWERS_OF_TWO = np.array([pow(2, k, PRIME) for k in range(2100)])


class Pair(NamedTuple):
    """The unrounded sum `high + low`."""

    high: np.ndarray
    low: np.ndarray


def exact_sum(a, b):
    total = a + b
    part = total - a
    return Pair(total, (a - (total - part)) + (b - part))


def halves(a):
    scaled = SPLITTER * a
    high = scaled - (scaled - a)
    return Pair(high, a - high)


def exact_product(a, b):
    product, (a1, a2), (b1, b2) = a * b, halves(a), halves(b)
    return Pair(product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2)


def add(a, b):
    high, low = exact_sum(a.high, b.high)
    return exact_sum(high, low + a.low + b.low)


def matmul(A, B):
    """`A @ B` as a pair, with an error near 1e-30 of the largest term of each sum."""
    high, low = np.empty((2, len(A), B.shape[1]))
    for k, column in enumerate(B.T):
        terms, errors = exact_product(A, column)
        # Rounded to the last place of a large power of two, the terms add up without error.
        bound = abs(terms).sum(axis=1, keepdims=True)
        pivot = np.ldexp(4.0, np.frexp(bound)[1])
        coarse = (terms + pivot) - pivot
        high[:, k], low[:, k] = coarse.sum(axis=1), (terms - coarse + errors).sum(axis=1)
    return exact_sum(high, low)


def independent_columns(A):
    """The first columns that span the rest exactly, by elimination modulo a large prime."""
    fraction, exponent = np.frexp(A.T)
    digits = np.ldexp(fraction, 53).astype(np.int64) % PRIME
    columns, kept = digits * POWERS_OF_TWO[exponent - LEAST_EXPONENT] % PRIME, []
    for j, column in enumerate(columns):
        if column.any():
            row, later = column.argmax(), columns[j + 1 :]
            later[:] = (later * column[row] - later[:, [row]] * column) % PRIME
            kept.append(j)
    return np.array(kept, dtype=int)
