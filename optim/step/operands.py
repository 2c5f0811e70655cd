"""Watching a list of arrays or tensors from step to step."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from optim.runtime import threads
from optim_kernels.core.memory import address_of
from optim_kernels.step import binding as kernels


class Measures(NamedTuple):
    """What a pass over the gradients found."""

    norm: float  # of the finite entries
    finite: bool  # whether all are
    overflow: float  # the largest entry, as a multiple of what its rule can take


class Framework(NamedTuple):
    """Whose arrays a plan works on. The defaults are NumPy's."""

    view: Callable[[object], object] = lambda operand: operand  # an array over a tensor's memory
    stand_in: Callable[[object], object] = lambda param: param  # looks like its gradient
    reader: int = kernels.NDARRAY
    team: Callable[[], int] = threads.team
    combine: Callable[[Measures], Measures] = lambda own: own  # with other processes' shards
    wakes_threads: bool = True  # or else they are awake already


class Operand(NamedTuple):
    """What to expect at one place in the list."""

    view: np.ndarray | None = None  # its memory; None where only its type is watched
    written: bool = False
    pinned: bool = False  # a new address counts as a change
    optional: bool = False  # it may also be None
    target: int = 0  # where to deliver its address


class Operands:
    """Remembers the types and layouts of `objects`, and finds their addresses at each step."""

    def __init__(self, objects: list[object], expected: Sequence[Operand], reader: int) -> None:
        kernels.check_ndarray_struct()
        self._count = len(objects)
        self._types = set(map(type, objects))  # compared by address, so they must stay alive
        ranks = np.array([0 if o.view is None else o.view.ndim for o in expected], np.int64)
        words = kernels.signature_words(ranks)
        starts = np.cumsum(words) - words
        self._signatures = np.zeros(words.sum(), np.int64)
        self._signatures[starts + 2] = ranks
        signatures = address_of(self._signatures) + 8 * starts
        self._table = np.array(
            [_record(o, reader, at) for o, at in zip(expected, signatures.tolist(), strict=True)],
            kernels.OPERAND,
        )
        self._order = np.arange(2 * self._count, dtype=np.int64)  # the second half is scratch
        self._binding = kernels.new_binding(self._table, self._order)
        self._address = address_of(self._binding)
        if kernels.bind(self._address, id(objects)) == kernels.CHANGED:
            raise RuntimeError("an array's memory is not laid out as it reports")
        self._binding["recording"] = 0
        self._table["pinned"] = [operand.pinned for operand in expected]

    def bind(self, objects: list[object]) -> bool:
        """Deliver the addresses. False if anything changed, or if memory may now overlap."""
        if len(objects) != self._count:
            return False
        found = kernels.bind(self._address, id(objects))
        return found == kernels.SAME or (
            found == kernels.MOVED and kernels.overlaps(self._address, 0, 0) == 0
        )

    def overlapping(self, objects: list[object]) -> list[list[int]]:
        """Bind, and give the pairs whose extents overlap where one of them is written."""
        kernels.bind(self._address, id(objects))
        pairs = np.empty((0, 2), np.int64)
        while True:
            self._table["moved"] = 1
            count = kernels.overlaps(self._address, address_of(pairs), len(pairs))
            if count <= len(pairs):
                return np.sort(pairs).tolist()
            pairs = np.empty((count, 2), np.int64)


def _record(operand: Operand, reader: int, signature: int) -> tuple[int, ...]:
    view, below, above = operand.view, 0, 0
    if view is None:
        reader = kernels.OPAQUE
    elif view.flags.forc:
        above = view.nbytes
    else:
        spans = [stride * (n - 1) for stride, n in zip(view.strides, view.shape, strict=True)]
        below = sum(span for span in spans if span < 0)
        above = sum(span for span in spans if span > 0) + view.itemsize
    flags = operand.written, False, operand.optional
    return (reader, *flags, operand.target, signature, 0, below, above, 0)
