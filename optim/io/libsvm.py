"""Reading LIBSVM files."""

import bz2
import gzip
import lzma
import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from optim.runtime import threads
from optim.runtime.checks import count, fits_in_memory, flag
from optim_kernels.text import libsvm as kernels
from optim_kernels.text.decimal_text import powers_of_ten
from optim_kernels.text.libsvm import MAX_INDEX

from .archive import FilePath
from .libsvm_text import Block

__all__ = ["MAX_INDEX", "read_libsvm"]

MAX_LINE = 1 << 28  # bytes
_BLOCK, _PART = 1 << 22, 1 << 17
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


class Rows(NamedTuple):
    """A file's rows, with the indices as written."""

    labels: np.ndarray
    starts: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    def required(self, source: Any) -> "Rows":
        if not len(self.labels):
            raise ValueError(f"{source} has no rows")
        return self

    def index_range(self) -> tuple[int, int]:
        return int(self.indices.min(initial=1)), int(self.indices.max(initial=0))

    def matrix(self, base: int, width: int) -> Any:
        """A CSR matrix of the `width` indices from `base` on. It uses up the rows."""
        from scipy.sparse import csr_matrix

        starts, indices, values = self.starts, self.indices, self.values
        least, greatest = self.index_range()
        indices -= base
        if least < base or greatest - base >= width:
            inside = (indices >= 0) & (indices < width)
            starts = np.append(0, np.cumsum(inside))[starts]
            indices, values = indices[inside], values[inside]
        return csr_matrix((values, indices, starts), (len(self.labels), width))


def common_columns(ranges: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """The index base and the width that files with these ranges of indices share."""
    base = min(least for least, _ in ranges)
    return base, max(greatest for _, greatest in ranges) + 1 - base


def read_libsvm(
    path: FilePath | Sequence[FilePath],
    n_features: int | None = None,
    zero_based: bool | None = None,
) -> Any:
    """A file's CSR matrix and labels. It may be plain, or end in .gz, .bz2 or .xz.

    Indices count from 1, unless the file has an index 0 or `zero_based` says so. A list of paths
    gives a list of (X, y) with the same columns. Features past `n_features` are left out.
    """
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    files = [read_rows(each).required(each) for each in paths]
    ranges = [rows.index_range() for rows in files]
    if zero_based is not None and flag("zero_based", zero_based):
        ranges.append((0, -1))
    base, width = common_columns(ranges)
    if base == 0 and zero_based is not None and not zero_based:
        culprit = paths[[least for least, _ in ranges].index(0)]
        raise ValueError(f"{culprit} has the index 0, but zero_based is False")
    width = width if n_features is None else count("n_features", n_features, 0, MAX_INDEX + 1)
    pairs = [(rows.matrix(base, width), rows.labels) for rows in files]
    return pairs[0] if isinstance(path, str | os.PathLike) else pairs


def read_joined(paths: Sequence[FilePath]) -> tuple[Any, np.ndarray, int]:
    """The rows of all the files as one matrix, their labels, and the index base."""
    files = [rows for rows in map(read_rows, paths) if len(rows.labels)]
    if not files:
        raise ValueError(f"{', '.join(map(str, paths))} has no rows")
    if len({rows.labels.dtype.kind for rows in files}) > 1:
        raise ValueError("the labels are words in some files and numbers in others")
    base, width = common_columns([rows.index_range() for rows in files])
    if len(files) == 1:
        return files[0].matrix(base, width), files[0].labels, base
    from scipy.sparse import vstack

    labels = np.concatenate([rows.labels for rows in files])
    return vstack([rows.matrix(base, width) for rows in files], "csr"), labels, base


def read_rows(path: FilePath) -> Rows:
    indices, values, filled = np.empty(0, np.int32), np.empty(0), 0
    labels: list[np.ndarray] = [np.empty(0)]
    lengths: list[np.ndarray] = [np.zeros(1, np.int64)]
    words: dict[str, int] = {}
    codes: list[np.ndarray] = []
    line, doubt = 1, None
    for text, end in _blocks(path):
        data = np.frombuffer(text, np.uint8)
        parts = _parts(text, end)
        team = threads.team() if len(parts) > 1 else 0
        kernels.count(data, parts, team)
        room = parts[:, [kernels.LINES, kernels.COLONS]] + (1, 0)
        parts[:, [kernels.ROW, kernels.ENTRY]] = np.cumsum(room, axis=0) - room
        row_room, entry_room = room.sum(axis=0)
        if filled + entry_room > len(values):
            fits_in_memory(12 * len(values) + 32 * sum(map(len, labels)), f"reading on in {path}")
            capacity = max(
                filled + entry_room, _expected_entries(path, entry_room, end), 2 * filled
            )
            indices, values = _grown(indices, filled, capacity), _grown(values, filled, capacity)
        out = (
            np.empty(row_room),
            np.empty((row_room, 2), np.int64),
            indices[filled:],
            values[filled:],
        )
        kernels.parse(data, parts, powers_of_ten(), out, team)
        block = Block(path, text, line, parts, out)
        codes.append(block.finish(words))
        doubt = doubt or block.doubt
        labels.append(block.labels)
        lengths.append(block.lengths)
        filled, line = filled + len(block.values), line + parts[:, kernels.LINES].sum()
    y = np.concatenate(labels)
    if words:
        y = _named(y, np.concatenate(codes), words, doubt)
    return Rows(y, np.cumsum(np.concatenate(lengths)), indices[:filled], values[:filled])


def _expected_entries(path: FilePath, entries: int, size: int) -> int:
    """A generous guess from one block. Pages that are never written cost nothing."""
    return int(min(1.25 * entries * os.path.getsize(path) / size, 1 << 28))


def _grown(array: np.ndarray, filled: int, capacity: int) -> np.ndarray:
    larger = np.empty(capacity, array.dtype)
    larger[:filled] = array[:filled]
    return larger


def _named(numbers: np.ndarray, codes: np.ndarray, words: dict[str, int], doubt: Any) -> np.ndarray:
    """All labels as text, since some are."""
    names, numeric = list(words), codes < 0
    if numeric.any():
        if doubt:
            raise doubt
        distinct, positions = np.unique(numbers[numeric], return_inverse=True)
        codes[numeric] = len(names) + positions
        names += map(label_text, distinct.tolist())
    return np.array(names)[codes]


def label_text(label: Any) -> str:
    return repr(label + 0.0).removesuffix(".0") if isinstance(label, float) else str(label)


def _blocks(path: FilePath) -> Iterator[tuple[bytearray, int]]:
    """A buffer, and where its whole lines end. It has at least one more byte."""
    with _OPENERS.get(Path(path).suffix.lower(), open)(path, "rb") as file:
        size = (
            _BLOCK
            if Path(path).suffix in _OPENERS
            else min(_BLOCK, os.path.getsize(path) or _BLOCK)
        )
        text, held, first = bytearray(size + 8), 0, True
        while True:
            try:
                added = file.readinto(memoryview(text)[held:-2])
            except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
                raise ValueError(f"{path} cannot be read: {error}") from error
            held += added
            if first and text.startswith(b"\xef\xbb\xbf"):
                text[:3] = b"   "
            first = False
            if not added:
                text[held : held + 2] = b"\n\0"
                if held:
                    yield text, held + 1
                return
            # A carriage return that comes last may be half of a line end.
            if end := (text.rfind(b"\n", 0, held) + 1 or text.rfind(b"\r", 0, held - 1) + 1):
                yield text, end
                text[: held - end], held = text[end:held], held - end
            elif held > MAX_LINE:
                raise ValueError(
                    f"{path} has a line of over {MAX_LINE:,} bytes, which is the limit"
                )
            if held > len(text) // 2:
                text = text + bytes(len(text))


def _parts(text: bytearray, end: int) -> np.ndarray:
    cuts = [0]
    while cuts[-1] < end:
        aim = cuts[-1] + _PART
        cuts.append(text.find(b"\n", aim, end) + 1 or text.find(b"\r", aim, end) + 1 or end)
    parts = np.zeros((len(cuts) - 1, kernels.COLUMNS), np.int64)
    parts[:, kernels.START], parts[:, kernels.STOP] = cuts[:-1], cuts[1:]
    return parts
