"""How many threads to use, and the workers that join a caller's compiled loop."""

import ctypes
import operator
import os
import sys
import threading
import time

import numpy as np
import threadpoolctl

from optim_kernels.core import team as teams
from optim_kernels.core.memory import address_of, c_address

MAX_THREADS = 256  # seats in the team's table
# Asking the system for the CPUs takes as long as a small step, so its answer is kept for a moment.
_DEFAULT_LASTS = 0.002  # seconds

_chosen: int | None = None
_limit = MAX_THREADS  # from threadpoolctl
_team: "_Team | None" = None
_forked = False
_default, _default_expires = 1, 0.0


def set_num_threads(count: int | None) -> None:
    """Choose how many threads optim uses. A step gives the same bits with any number.

    Args:
        count: The most threads, the caller's included. None restores the default.

    Examples:
        >>> import optim
        >>> optim.set_num_threads(3)
        >>> optim.get_num_threads()
        3
        >>> optim.set_num_threads(None)
    """
    global _chosen, _limit
    if count is not None and not 1 <= operator.index(count) <= MAX_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MAX_THREADS}, not {count}")
    _chosen, _limit = count, MAX_THREADS


def get_num_threads() -> int:
    """How many threads optim uses.

    That is what `set_num_threads` chose, else OMP_NUM_THREADS within the CPUs that this process may
    use. `threadpoolctl.threadpool_limits` can lower it.

    Examples:
        >>> import optim, threadpoolctl
        >>> with threadpoolctl.threadpool_limits(1):
        ...     optim.get_num_threads()
        1
    """
    return min(_chosen or _available(), _limit)


def _available() -> int:
    cpus = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(int(asked) if asked.isdecimal() and int(asked) else cpus, cpus, MAX_THREADS)


class _Controller(threadpoolctl.LibController):
    """Shows our workers to threadpoolctl, which knows a pool by a shared library that is loaded.

    We have none of our own, so we answer for the one that holds our compiled code.
    """

    user_api = internal_api = "optim"
    filename_prefixes = ("libllvmlite", "llvmlite")

    def get_num_threads(self) -> int:
        return get_num_threads()

    def set_num_threads(self, num_threads: int) -> None:
        global _limit
        # A block ends by setting the old count, which must not pin it from then on.
        _limit = max(num_threads, 1) if num_threads < (_chosen or _available()) else MAX_THREADS

    def get_version(self) -> None:
        return None


threadpoolctl.register(_Controller)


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
    if _chosen is None and (now := time.perf_counter()) >= _default_expires:
        _default, _default_expires = _available(), now + _DEFAULT_LASTS
    workers = min(_chosen or _default, _limit) - 1
    if workers == 0:
        return 0
    current = _team = _team or _Team()
    if current.workers != workers:
        current.resize(workers)
    return current.address


class OpenMPTeam:
    """The threads of the OpenMP runtime of the package in `folder`, lent to our loops.

    A framework's threads spin between its operations, so ours would only fight them for the cores.
    """

    def __init__(self, folder: str) -> None:
        loaded = threadpoolctl.ThreadpoolController().select(user_api="openmp").lib_controllers
        # A wheel brings its own runtime. Otherwise all packages share the environment's.
        own = [found for found in loaded if found.filepath.startswith(os.path.realpath(folder))]
        runtime = next((found.dynlib for found in own or loaded), None)
        self._table = None
        if runtime is not None and hasattr(runtime, "GOMP_parallel"):
            self._table = _new_table(0)
            self._table[teams.OPENMP] = c_address(runtime.GOMP_parallel)
            self._table[teams.OPENMP_INDEX] = c_address(runtime.omp_get_thread_num)
            self._table[teams.DRAIN] = teams.drain_address()
            self._address = address_of(self._table)

    def __call__(self, threads: int) -> int:
        """The team to use while the framework runs on `threads` threads."""
        if (
            self._table is not None
            and not _forked
            and _chosen in (None, threads)
            and threads <= _limit
        ):
            return self._address if threads > 1 else 0
        return team() if threads > 1 or _chosen else 0


def _forget_workers() -> None:
    # A child has none of its parent's threads, and OpenMP would wait for them for ever.
    global _team, _forked
    _team, _forked = None, True


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_forget_workers)
