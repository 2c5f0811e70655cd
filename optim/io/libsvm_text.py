"""What the compiled LIBSVM parser leaves to Python: words, rare numbers, sorting and errors."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from optim_kernels.text import libsvm as kernels

from .archive import FilePath

MAX_LABEL = 200  # characters. An array of labels gives every row the room of the longest.
_QUOTED_LENGTH = 40  # characters of a word, so that an error stays on one line
_INDEX_BITS, _INDEX_DIGITS = kernels.MAX_INDEX.bit_length(), len(str(kernels.MAX_INDEX))
_WORD = re.compile(rb"[^\s#]*")
_NUMBER = re.compile(
    r"[+-]?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?|[+-]?(nan|inf|infinity)", re.A | re.I
)
_NOT_LIBSVM = "Is this a CSV file? LIBSVM lines read 'label index:value ...'"


class Parsed(NamedTuple):
    """The arrays that the parser fills."""

    labels: np.ndarray
    rows: np.ndarray  # where each starts in the text, and how many entries it has
    indices: np.ndarray
    values: np.ndarray


class Block:
    """The rows that the parser found in one buffer of text, which starts at `line`."""

    def __init__(
        self, path: FilePath, text: bytearray, line: int, parts: np.ndarray, out: Parsed
    ) -> None:
        self._path, self._text, self._line, self._parts = path, text, line, parts
        # A word that may be a stray title, to report if other labels turn out to be numbers.
        self.suspect_label: ValueError | None = None
        errors = parts[parts[:, kernels.ERROR] >= 0, kernels.ERROR]
        if len(errors):
            raise self._error(errors[0], _feature_fault(self._word(errors[0])))
        self.labels = self._packed(out.labels, kernels.ROW, kernels.ROWS)
        rows = self._packed(out.rows, kernels.ROW, kernels.ROWS)
        self._positions, self.lengths = rows[:, 0], rows[:, 1].copy()
        self.indices = self._packed(out.indices, kernels.ENTRY, kernels.ENTRIES)
        self.values = self._packed(out.values, kernels.ENTRY, kernels.ENTRIES)

    def _packed(self, array: np.ndarray, start: int, length: int) -> np.ndarray:
        """Close the gaps between the parts, in place."""
        end = 0
        for first, size in self._parts[:, [start, length]].tolist():
            if first != end:
                array[end : end + size] = array[first : first + size]
            end += size
        return array[:end]

    def _word(self, position: int) -> str:
        found = _WORD.match(self._text, position)
        return found.group().decode(errors="replace") if found else ""

    def _error(self, position: int, cause: str) -> ValueError:
        before = self._text[:position]
        line = self._line + before.count(b"\n") + before.count(b"\r") - before.count(b"\r\n")
        return ValueError(f"{self._path}, line {line}: {cause}")

    def finish(self, words: dict[str, int]) -> np.ndarray:
        """Returns the number that `words` gives each row's label, or -1 for a numeric label."""
        codes = np.full(len(self.labels), -1, np.int32)
        if self._parts[:, kernels.DEFERRALS].any():
            for row, position in _left_to_python(self.labels):
                # Files that were joined bring their byte-order marks along.
                word = self._word(position).removeprefix("\ufeff")
                if word not in words and _NUMBER.fullmatch(word):
                    self.labels[row] = self._finite(word, position)
                else:
                    if word not in words:
                        self._check_word(word, row)
                    codes[row] = words.setdefault(word, len(words))
            for entry, position in _left_to_python(self.values):
                self.values[entry] = self._finite(self._word(position), position)
        if self._parts[:, kernels.UNSORTED].any():
            self._sort()
        return codes

    def _finite(self, word: str, position: int) -> float:
        if not math.isfinite(value := float(word)):
            raise self._error(position, f"{_quoted(word)} is not a finite number")
        return value

    def _check_word(self, word: str, row: int) -> None:
        if fault := _label_fault(word):
            raise self._error(self._positions[row], fault)
        if not self.suspect_label and not (self.lengths[row] and any(map(str.isalpha, word))):
            cause = f"{_quoted(word)} is not a number, but other labels are; start a title with #"
            self.suspect_label = self._error(self._positions[row], cause)

    def _sort(self) -> None:
        rows = np.repeat(np.arange(len(self.lengths)), self.lengths)
        keys = rows << _INDEX_BITS | self.indices
        order = np.argsort(keys)
        self.indices[:], self.values[:], keys = self.indices[order], self.values[order], keys[order]
        repeated = np.flatnonzero(keys[1:] == keys[:-1])
        if len(repeated):
            entry = repeated[0]
            cause = f"the index {self.indices[entry]} appears twice"
            raise self._error(self._positions[rows[entry]], cause)


def _left_to_python(numbers: np.ndarray) -> Iterator[tuple[int, int]]:
    """The place of each number that the parser deferred, and its position in the text."""
    places = np.flatnonzero(np.isnan(numbers))
    positions = numbers.view(np.int64)[places] & kernels.POSITION_MASK
    return zip(places.tolist(), positions.tolist(), strict=True)


def _quoted(word: str) -> str:
    return repr(word if len(word) <= _QUOTED_LENGTH else word[:_QUOTED_LENGTH] + "...")


def _encoding_fault(word: str) -> str | None:
    if "\0" in word or "\ufffd" in word:
        return "this is not UTF-8 text; save it as that, or name a compressed file .gz, .bz2 or .xz"
    if not word.isprintable():
        return f"{_quoted(word)} has a character that does not print; separate with plain spaces"
    return None


def _label_fault(word: str) -> str | None:
    if fault := _encoding_fault(word):
        return fault
    if ":" in word or not word:
        return f"the line has no label before its features: {_quoted(word)}"
    if "," in word or ";" in word or "|" in word:
        return f"{_quoted(word)} is not one label. {_NOT_LIBSVM}"
    if len(word) > MAX_LABEL:
        return f"the label {_quoted(word)} is longer than the limit of {MAX_LABEL} characters"
    return None


def _feature_fault(word: str) -> str:
    index, colon, value = word.partition(":")
    if fault := _encoding_fault(word):
        return fault
    if not colon:
        return f"{_quoted(word)} is not index:value. {_NOT_LIBSVM}"
    if not (index.isascii() and index.isdigit()):
        return f"the index in {_quoted(word)} is not a whole number from 0"
    if len(index.lstrip("0")) > _INDEX_DIGITS or int(index[-_INDEX_DIGITS:]) > kernels.MAX_INDEX:
        return f"the index in {_quoted(word)} is past the limit of {kernels.MAX_INDEX:,}"
    if not value:
        return f"{_quoted(word)} has no value; is the line cut short?"
    hint = "; write a decimal point, and no other commas" if "," in value else ""
    return f"the value in {_quoted(word)} is not a finite number{hint}"
