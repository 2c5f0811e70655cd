"""Learning-rate schedules. A schedule is any function from the steps taken so far to a rate.

These are partial functions, so that an optimizer that holds one can be pickled.
"""

import math
from collections.abc import Callable
from functools import partial

from optim.runtime.checks import count, number

Schedule = Callable[[int], float]


def warmup(then: float | Schedule, steps: int) -> Schedule:
    """Rise in `steps` equal parts to the start of `then`, and follow it from there."""
    return partial(_warmup, then if callable(then) else number("then", then), count("steps", steps))


def _warmup(then: float | Schedule, steps: int, t: int) -> float:
    rate = then(max(t - steps, 0)) if callable(then) else then
    return rate * (t + 1) / steps if t < steps else rate


def cosine(rate: float, steps: int, final: float = 0.0) -> Schedule:
    """Fall along half a cosine to `final` in `steps` steps, and stay there."""
    return partial(_cosine, number("rate", rate), count("steps", steps, 1), number("final", final))


def _cosine(rate: float, steps: int, final: float, t: int) -> float:
    return final + (rate - final) * (1 + math.cos(math.pi * min(t / steps, 1))) / 2


def step(rate: float, every: int, factor: float = 0.1) -> Schedule:
    """`rate * factor ** (t // every)`."""
    return partial(_step, number("rate", rate), count("every", every, 1), number("factor", factor))


def _step(rate: float, every: int, factor: float, t: int) -> float:
    return rate * factor ** (t // every)


def exponential(rate: float, factor: float) -> Schedule:
    """`rate * factor ** t`."""
    return step(rate, 1, factor)


def annealed(rate: float, characteristic_time: float) -> Schedule:
    """`rate / (1 + t / characteristic_time)`."""
    time = number("characteristic_time", characteristic_time, above=0.0)
    return partial(_annealed, number("rate", rate), time)


def _annealed(rate: float, time: float, t: int) -> float:
    return rate / (1 + t / time)
