"""A cell of the matrix is one job, and the contenders that do it."""

import contextlib
import functools
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass

import optim

OURS = "optim"
# These are shown beside a result, but are no peers.
ONE_THREAD, BYTES_ONLY = "one thread", "bytes only"


@dataclass(eq=False)
class Cell:
    section: str
    name: str
    contenders: dict[str, Callable]  # each builds a Job, or skips
    surroundings: Callable = contextlib.nullcontext


class Job(functools.partial):
    """What is timed. `figures` may hold `own_seconds`, to be reported in place of the timing."""

    def figures(self):
        return {}

    def verify(self):
        return True

    def having(self, **attributes):
        vars(self).update(attributes)
        return self


def on_one_thread(build):
    return lambda: build().having(threads=1)


@contextlib.contextmanager
def busy_machine():
    """Another process keeps one core busy."""
    spin = "print(flush=True)\nwhile True: pass"
    with subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE) as other:
        try:
            other.stdout.readline()
            yield
        finally:
            other.kill()


def data_files(options):
    """The files in --data by name, less the test sets."""
    paths = sorted(options.data.iterdir()) if options.data else []
    names = {path.name.removesuffix(".xz"): path for path in paths if path.suffix != ".md"}
    return {name: path for name, path in names.items() if not name.endswith(".t")}


read = functools.lru_cache(maxsize=1)(optim.read_libsvm)
