"""Learning-rate schedules. A schedule is any function from the steps taken so far to a rate."""

from .strategies.schedules import Schedule, annealed, cosine, exponential, step, warmup

__all__ = ["Schedule", "annealed", "cosine", "exponential", "step", "warmup"]
