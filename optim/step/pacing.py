"""Finding out whether worker threads make a caller's loop faster.

Waking a worker can cost the rest of an iteration more than it saves the step: it takes a core from
BLAS's spinning threads, and moves the weights to another cache. Only the loop itself can tell, and
a step gives the same bits either way.
"""

from statistics import median
from time import perf_counter

from optim.runtime import work

# A step's nanoseconds on one core, from which threads are likely to pay, and from which they
# always do. The first is about what a core's cache holds, and the second far more than all caches.
_LIKELY_TO_PAY, _CERTAIN_TO_PAY = 230_000, 11_500_000
_STILL_AWAKE = 30e-6  # seconds after a step, in which the workers have not yet gone to sleep
_FIRST_TRIAL = 20  # steps, so that compiling and first touches of memory are not timed
_CLEARLY_FASTER = 0.99  # a smaller gain is noise
_STEPS_TO_A_TURN = 3
# The first step after each switch pays for the move, so it is not counted.
_TRIAL = [shares for shares in (True, False, False, True) * 2 for _ in range(_STEPS_TO_A_TURN)]
_SHORTEST_REST, _LONGEST_REST = 100, 10_000  # steps between trials


class Pacer:
    """Call `shares` before each step and `stepped` after it. `likely` is what to do in doubt."""

    def __init__(self, likely: bool) -> None:
        self._likely = self._choice = likely
        self._rest, self._wait = _SHORTEST_REST, _FIRST_TRIAL
        self._starts: list[float] = []
        self._started = self._ended = -1.0

    def shares(self) -> bool:
        now, lasted = perf_counter(), self._ended - self._started
        self._started = now
        if now - self._ended < _STILL_AWAKE + lasted / 4:
            return True  # steps follow each other, with little in between to disturb
        if self._wait:
            self._wait -= 1
            return self._choice
        self._starts.append(now)
        if len(self._starts) <= len(_TRIAL):
            return _TRIAL[len(self._starts) - 1]
        self._decide()
        return self._choice

    def stepped(self) -> None:
        self._ended = perf_counter()

    def _decide(self) -> None:
        periods: dict[bool, list[float]] = {True: [], False: []}
        for i, shared in enumerate(_TRIAL):
            if i % _STEPS_TO_A_TURN:
                periods[shared].append(self._starts[i + 1] - self._starts[i])
        upset = median(periods[not self._likely]) < _CLEARLY_FASTER * median(periods[self._likely])
        choice = self._likely != upset
        self._rest = (
            min(4 * self._rest, _LONGEST_REST) if choice == self._choice else _SHORTEST_REST
        )
        self._choice, self._wait, self._starts = choice, self._rest, []


def pacer_for(nanoseconds: float) -> Pacer | None:
    """A pacer for a step of this length, unless it is plain whether threads pay."""
    if work.is_worth_sharing(nanoseconds) and nanoseconds < _CERTAIN_TO_PAY:
        return Pacer(nanoseconds >= _LIKELY_TO_PAY)
    return None
