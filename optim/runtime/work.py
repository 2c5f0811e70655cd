"""When compiled work gets threads, and how it is cut up so that Ctrl-C is heard.

A caller estimates its job in nanoseconds on one core. Only the order of magnitude matters.
"""

from . import threads

# Handing a job to a worker that is awake, and waiting for its last chunk, takes a few microseconds.
WORTH_SHARING = 20_000
# Python sees a signal only between two compiled calls. A fifth of a second feels immediate.
LONGEST_CALL = 200_000_000


def is_worth_sharing(nanoseconds: float) -> bool:
    return nanoseconds >= WORTH_SHARING


def team_for(nanoseconds: float) -> int:
    """The team to pass to a kernel, or 0 for it to run alone."""
    return threads.team() if nanoseconds >= WORTH_SHARING else 0


def threads_for(nanoseconds: float, each_costs: float = 0.0) -> int:
    """How many parts keep the threads busy, where a further part `each_costs` some time too."""
    if nanoseconds < WORTH_SHARING:
        return 1
    return min(threads.get_num_threads(), int(nanoseconds / (WORTH_SHARING + each_costs)) + 1)


def count_calls(nanoseconds: float) -> int:
    """Into how many compiled calls to cut a job."""
    return int(nanoseconds / LONGEST_CALL) + 1


def items_to_a_call(nanoseconds_each: float) -> int:
    """How many rows, batches or values one compiled call may take."""
    return int(LONGEST_CALL / nanoseconds_each) + 1
