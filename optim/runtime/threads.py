"""How many threads to use, and the workers that join a caller's compiled loop."""

import ctypes
import operator
import os
import sys
import threading
import time

import numpy as np

from optim_kernels.core import team as teams
from optim_kernels.core.memory import address_of, c_address

MAX_THREADS = 256

_chosen: int | None = None
_team: "_Team | None" = None
_forked = False
_default, _default_expires = 1, 0.0


def set_num_threads(count: int | None) -> None:
    """Use at most `count` threads, the caller's included. None restores the default."""
    global _chosen
    if count is not None and not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    _chosen = count


def get_num_threads() -> int:
    """What `set_num_threads` chose, else OMP_NUM_THREADS, within the CPUs this process may use."""
    if _chosen is not None:
        return _chosen
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(asked) if asked.isdecimal() and int(asked) else cpus, cpus, MAX_THREADS)


def _new_table(seats: int) -> np.ndarray:
    table = np.zeros(teams.SEATS + 2 * seats, np.int64)
    table[teams.RUN] = teams.run_address()
    return table


class _Team:
    def __init__(self) -> None:
        self.table = _new_table(MAX_THREADS)
        self.address = address_of(self.table)
        self.workers = 0
        self._hiring = threading.Lock()
        # Python's own locks work without the GIL, and on every platform.
        self.table[teams.ACQUIRE] = c_address(ctypes.pythonapi.PyThread_acquire_lock)
        self.table[teams.RELEASE] = c_address(ctypes.pythonapi.PyThread_release_lock)
        if sys.platform == "win32":
            self.table[teams.YIELD] = c_address(ctypes.windll.kernel32.SwitchToThread)
        else:
            self.table[teams.YIELD] = c_address(ctypes.CDLL(None).sched_yield)

    def resize(self, workers: int) -> None:
        new_lock = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
        with self._hiring:
            teams.serve.compile("(int64, int64)")  # here, so that no worker holds a lock at a fork
            for worker in range(workers):
                seat = teams.SEATS + 2 * worker
                if not self.table[seat]:
                    self.table[seat] = new_lock()
                    threading.Thread(
                        target=self._serve, args=(worker,), name=f"optim-{worker}", daemon=True
                    ).start()
            self.table[teams.WORKERS] = self.workers = workers

    def _serve(self, worker: int) -> None:
        teams.serve(self.address, worker)


def team() -> int:
    """The team for a compiled loop that is worth sharing, or 0 to run it alone."""
    global _team, _default, _default_expires
    # Asking the system takes as long as a small step, so its answer is kept for a moment.
    if _chosen is None and (now := time.perf_counter()) >= _default_expires:
        _default, _default_expires = get_num_threads(), now + 0.002
    workers = (_chosen or _default) - 1
    if workers == 0:
        return 0
    current = _team = _team or _Team()
    if current.workers != workers:
        current.resize(workers)
    return current.address


class OpenMPTeam:
    """The threads of the OpenMP runtime that `library` links, lent to our loops.

    A framework's threads spin between its operations, so ours would only fight them for the cores.
    """

    def __init__(self, library: str) -> None:
        runtime = ctypes.CDLL(library)
        self._table = None
        if hasattr(runtime, "GOMP_parallel"):
            self._table = _new_table(0)
            self._table[teams.OPENMP] = c_address(runtime.GOMP_parallel)
            self._table[teams.OPENMP_INDEX] = c_address(runtime.omp_get_thread_num)
            self._table[teams.DRAIN] = teams.drain_address()
            self._address = address_of(self._table)

    def __call__(self, threads: int) -> int:
        """The team to use while the framework runs on `threads` threads."""
        if self._table is not None and not _forked and _chosen in (None, threads):
            return self._address if threads > 1 else 0
        return team() if threads > 1 or _chosen else 0


def _forget_workers() -> None:
    # A child has none of its parent's threads, and OpenMP would wait for them for ever.
    global _team, _forked
    _team, _forked = None, True


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_workers)
