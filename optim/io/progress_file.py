"""The checkpoint of a long fit: the weights so far, and which problem they are for."""

import os
import time
from types import TracebackType

import numpy as np

from .archive import FilePath, check_writable, read_archive, write_archive

_KIND = "fit checkpoint"
_WORK_PER_WRITE = 20  # so that writing takes a twentieth of the time at most


class ProgressFile:
    """Entering it reads the `stored` point, if there is a file. Leaving it writes the last one."""

    def __init__(self, path: FilePath, problem: str) -> None:
        self._path, self._problem = path, problem
        self.stored: np.ndarray | None = None
        self._unsaved: np.ndarray | None = None
        self._next_write = 0.0

    def __enter__(self) -> "ProgressFile":
        check_writable(self._path)
        if os.path.exists(self._path):
            stored = read_archive(self._path, _KIND)
            if stored["problem"] != self._problem:
                raise ValueError(
                    f"{self._path} is the checkpoint of a fit with other data or settings; "
                    "delete it, or choose another path"
                )
            self.stored = np.asarray(stored["x"], np.float64)
        return self

    def save(self, x: np.ndarray) -> None:
        self._unsaved = x
        if time.monotonic() >= self._next_write:
            self._write()

    def _write(self) -> None:
        started = time.monotonic()
        write_archive(self._path, _KIND, {"problem": self._problem, "x": self._unsaved})
        self._unsaved, ended = None, time.monotonic()
        self._next_write = ended + _WORK_PER_WRITE * (ended - started)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        if self._unsaved is not None:
            self._write()
