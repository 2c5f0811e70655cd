"""Learning-rate schedules. A schedule is any function from the steps taken so far to a rate.

These are partial functions, so that an optimizer that holds one can be pickled.
"""

import math
from collections.abc import Callable
from functools import partial

from optim.runtime.checks import count, number

Schedule = Callable[[int], float]


def warmup(then: float | Schedule, steps: int) -> Schedule:
    """Rise in `steps` equal parts to the start of `then`, and follow it from there.

    Args:
        then: The rate or schedule to reach. Its own count starts after the rise.
        steps: The length of the rise.

    Examples:
        >>> from optim.schedules import warmup
        >>> [warmup(1.0, 4)(t) for t in range(5)]
        [0.25, 0.5, 0.75, 1.0, 1.0]
    """
    return partial(_warmup, then if callable(then) else number("then", then), count("steps", steps))


def _warmup(then: float | Schedule, steps: int, t: int) -> float:
    rate = then(max(t - steps, 0)) if callable(then) else then
    return rate * (t + 1) / steps if t < steps else rate


def cosine(rate: float, steps: int, final: float = 0.0) -> Schedule:
    """Fall along half a cosine, and stay at its end (Loshchilov and Hutter, 2017).

    `final + (rate - final) * (1 + cos(pi * min(t / steps, 1))) / 2`

    Args:
        rate: The first rate.
        steps: The length of the fall.
        final: The last rate.

    Examples:
        >>> from optim.schedules import cosine
        >>> [cosine(1.0, 2)(t) for t in range(4)]
        [1.0, 0.5, 0.0, 0.0]
    """
    return partial(_cosine, number("rate", rate), count("steps", steps, 1), number("final", final))


def _cosine(rate: float, steps: int, final: float, t: int) -> float:
    return final + (rate - final) * (1 + math.cos(math.pi * min(t / steps, 1))) / 2


def step(rate: float, every: int, factor: float = 0.1) -> Schedule:
    """Fall in stairs: `rate * factor ** (t // every)`.

    Args:
        rate: The first rate.
        every: The steps between two falls.
        factor: What each fall multiplies by.

    Examples:
        >>> from optim.schedules import step
        >>> [step(1.0, 2, 0.5)(t) for t in range(5)]
        [1.0, 1.0, 0.5, 0.5, 0.25]
    """
    return partial(_step, number("rate", rate), count("every", every, 1), number("factor", factor))


def _step(rate: float, every: int, factor: float, t: int) -> float:
    return rate * factor ** (t // every)


def exponential(rate: float, factor: float) -> Schedule:
    """Fall at every step: `rate * factor ** t`.

    Args:
        rate: The first rate.
        factor: What each step multiplies by.

    Examples:
        >>> from optim.schedules import exponential
        >>> [exponential(1.0, 0.5)(t) for t in range(3)]
        [1.0, 0.5, 0.25]
    """
    return step(rate, 1, factor)


def annealed(rate: float, characteristic_time: float) -> Schedule:
    """Fall as the inverse of time: `rate / (1 + t / characteristic_time)`.

    Args:
        rate: The first rate.
        characteristic_time: The steps after which the rate has halved.

    Examples:
        >>> from optim.schedules import annealed
        >>> [annealed(6.0, 1)(t) for t in range(3)]
        [6.0, 3.0, 2.0]
    """
    time = number("characteristic_time", characteristic_time, above=0.0)
    return partial(_annealed, number("rate", rate), time)


def _annealed(rate: float, time: float, t: int) -> float:
    return rate / (1 + t / time)
