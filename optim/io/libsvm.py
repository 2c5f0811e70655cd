"""Reading LIBSVM files."""

from __future__ import annotations

import bz2
import codecs
import gzip
import io
import lzma
import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, overload

import numpy as np

from optim.runtime import work
from optim.runtime.checks import count, fits_in_memory, flag
from optim_kernels.text import libsvm as kernels
from optim_kernels.text.decimal_text import powers_of_ten
from optim_kernels.text.libsvm import MAX_INDEX

from .archive import FilePath
from .libsvm_text import Block, Parsed

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

__all__ = ["MAX_INDEX", "read_libsvm"]

MAX_LINE = 1 << 28  # bytes, so that a file with no line ends cannot fill the memory
_BLOCK = 1 << 22  # bytes to read at a time: they stay in the cache, and parse in milliseconds
_PART = 1 << 17  # bytes for a thread to take at a time, so that a block shares out evenly
_BYTE_NANOSECONDS = 1.0  # to parse
_SPARE_BYTES = 8  # after the text, for a last line end and for the parser to look ahead
_ENTRY_BYTES, _ROW_BYTES = 12, 32  # in memory while reading
# Room for entries is reserved by a guess from the first block, with a margin, up to 3 GB.
_GUESS_MARGIN, _LARGEST_GUESS = 1.25, 1 << 28
_OPENERS: dict[str, Callable[..., io.BufferedIOBase]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}


class IndexRange(NamedTuple):
    least: int
    greatest: int


class Rows(NamedTuple):
    """A file's rows, with the indices as written."""

    labels: np.ndarray
    starts: np.ndarray
    indices: np.ndarray
    values: np.ndarray

    def required(self, source: FilePath) -> Rows:
        if not len(self.labels):
            raise ValueError(f"{source} has no rows")
        return self

    def index_range(self) -> IndexRange:
        return IndexRange(int(self.indices.min(initial=1)), int(self.indices.max(initial=0)))

    def matrix(self, base: int, width: int) -> csr_matrix:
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


def common_columns(ranges: Sequence[IndexRange]) -> tuple[int, int]:
    """The index base and the width that files with these ranges of indices share."""
    base = min(least for least, _ in ranges)
    return base, max(greatest for _, greatest in ranges) + 1 - base


@overload
def read_libsvm(
    path: FilePath, n_features: int | None = None, zero_based: bool | None = None
) -> tuple[csr_matrix, np.ndarray]: ...
@overload
def read_libsvm(
    path: list[str] | Sequence[os.PathLike[str]] | tuple[FilePath, ...],
    n_features: int | None = None,
    zero_based: bool | None = None,
) -> list[tuple[csr_matrix, np.ndarray]]: ...
def read_libsvm(
    path: FilePath | Sequence[FilePath],
    n_features: int | None = None,
    zero_based: bool | None = None,
) -> tuple[csr_matrix, np.ndarray] | list[tuple[csr_matrix, np.ndarray]]:
    r"""Read a LIBSVM file, whose lines are `label index:value index:value ...`.

    Labels may be numbers or words. `#` starts a comment, and `qid:` entries are skipped.

    Args:
        path: A file, which may be compressed and end in .gz, .bz2 or .xz. Or a list of files.
        n_features: The number of columns. Features past it are left out. None fits them all.
        zero_based: Whether indices count from 0. None means from 1, unless a file has an index 0.

    Returns:
        A CSR matrix and the labels. A list of files gives a list of these, with the same columns.

    Raises:
        ValueError: The file is not LIBSVM text. The message names the line and the cause.

    Examples:
        >>> import optim, pathlib
        >>> _ = pathlib.Path("mail.txt").write_text("spam 1:2 3:0.5\nham 2:1\n")
        >>> X, y = optim.read_libsvm("mail.txt")
        >>> X.toarray().tolist(), y.tolist()
        ([[2.0, 0.0, 0.5], [0.0, 1.0, 0.0]], ['spam', 'ham'])
    """
    paths = [path] if isinstance(path, str | os.PathLike) else list(path)
    files = [read_rows(each).required(each) for each in paths]
    ranges = [rows.index_range() for rows in files]
    if zero_based is not None and flag("zero_based", zero_based):
        ranges.append(IndexRange(0, -1))
    base, width = common_columns(ranges)
    if base == 0 and zero_based is not None and not zero_based:
        culprit = paths[[each.least for each in ranges].index(0)]
        raise ValueError(f"{culprit} has the index 0, but zero_based is False")
    width = width if n_features is None else count("n_features", n_features, 0, MAX_INDEX + 1)
    pairs = [(rows.matrix(base, width), rows.labels) for rows in files]
    return pairs[0] if isinstance(path, str | os.PathLike) else pairs


def read_joined(paths: Sequence[FilePath]) -> tuple[csr_matrix, np.ndarray, int]:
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
    line, suspect_label = 1, None
    for text, end in _blocks(path):
        data = np.frombuffer(text, np.uint8)
        parts = _parts(text, end)
        team = work.team_for(_BYTE_NANOSECONDS * (end - _PART))  # the caller takes the first part
        kernels.count(data, parts, team)
        room = parts[:, [kernels.LINES, kernels.COLONS]] + (1, 0)
        parts[:, [kernels.ROW, kernels.ENTRY]] = np.cumsum(room, axis=0) - room
        row_room, entry_room = room.sum(axis=0)
        if filled + entry_room > len(values):
            growth = _ENTRY_BYTES * len(values) + _ROW_BYTES * sum(map(len, labels))
            fits_in_memory(growth, f"reading on in {path}")
            capacity = max(
                filled + entry_room, _expected_entries(path, entry_room, end), 2 * filled
            )
            indices, values = _grown(indices, filled, capacity), _grown(values, filled, capacity)
        out = Parsed(
            np.empty(row_room),
            np.empty((row_room, 2), np.int64),
            indices[filled:],
            values[filled:],
        )
        kernels.parse(data, parts, powers_of_ten(), tuple(out), team)
        block = Block(path, text, line, parts, out)
        codes.append(block.finish(words))
        suspect_label = suspect_label or block.suspect_label
        labels.append(block.labels)
        lengths.append(block.lengths)
        filled, line = filled + len(block.values), line + parts[:, kernels.LINES].sum()
    y = np.concatenate(labels)
    if words:
        y = _as_text(y, np.concatenate(codes), words, suspect_label)
    return Rows(y, np.cumsum(np.concatenate(lengths)), indices[:filled], values[:filled])


def _expected_entries(path: FilePath, entries: int, size: int) -> int:
    """A generous guess from one block. Pages that are never written cost nothing."""
    return int(min(_GUESS_MARGIN * entries * os.path.getsize(path) / size, _LARGEST_GUESS))


def _grown(array: np.ndarray, filled: int, capacity: int) -> np.ndarray:
    larger = np.empty(capacity, array.dtype)
    larger[:filled] = array[:filled]
    return larger


def _as_text(
    numbers: np.ndarray, codes: np.ndarray, words: dict[str, int], suspect_label: ValueError | None
) -> np.ndarray:
    """All labels as text, since some are."""
    names, numeric = list(words), codes < 0
    if numeric.any():
        if suspect_label:
            raise suspect_label
        distinct, positions = np.unique(numbers[numeric], return_inverse=True)
        codes[numeric] = len(names) + positions
        names += map(label_text, distinct.tolist())
    return np.array(names)[codes]


def label_text(label: object) -> str:
    """A label as a file would have it: 1 for 1.0, and 0 for -0.0."""
    return repr(label + 0.0).removesuffix(".0") if isinstance(label, float) else str(label)


def _blocks(path: FilePath) -> Iterator[tuple[bytearray, int]]:
    """A buffer, and where its whole lines end. It has at least one more byte."""
    opener = _OPENERS.get(Path(path).suffix.lower())
    with opener(path, "rb") if opener else open(path, "rb") as file:
        # A pipe has a size of 0, and a compressed file's says little.
        size = _BLOCK if opener else min(_BLOCK, os.path.getsize(path) or _BLOCK)
        text, held, first = bytearray(size + _SPARE_BYTES), 0, True
        while True:
            try:
                added = file.readinto(memoryview(text)[held:-2])
            except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
                raise ValueError(f"{path} cannot be read: {error}") from error
            held += added
            if first and text.startswith(codecs.BOM_UTF8):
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
