"""The keys that share a recipe and dtypes, as the table that one kernel call steps."""

import numpy as np

from optim_kernels.core.memory import address_of
from optim_kernels.step import stepping, update
from optim_kernels.step.blocks import block_updater

from .entry import Entry

_BYTES_A_NANOSECOND = 35  # read and written by one core, from its cache
_ROW_BYTES = 16_000  # handing a row to another core costs as much as stepping these


class Batch:
    """`entries` maps each key's position among the operands to its entry, in the order of rows."""

    def __init__(self, entries: dict[int, Entry], measured: bool) -> None:
        self.positions, self.entries = list(entries), list(entries.values())
        first = self.entries[0]
        self.recipe, options = first.recipe, first.recipe.options
        self.limit = update.gradient_limit(options, first.dtype)
        self.clip = 1.0  # multiplies the gradients, beside the recipe's scale
        self.team = 0  # for this step
        self.rows = np.zeros(len(entries), update.ROW)
        moved = 2 * first.dtype.itemsize + first.grad_dtype.itemsize
        slots = sum(options.slots_in_use) + options.average
        self._element_bytes = moved + 2 * slots * update.state_dtype(options, first.dtype).itemsize
        self._update = loop = update.updater(options, first.dtype, first.grad_dtype)
        self._block = 1
        if options.blocks is not None:
            self._block, loop = options.blocks.block, block_updater(options, first.dtype)
        self.fill()
        self._constants = np.empty((len(entries), update.MAX_CONSTANTS))
        chunk = stepping.chunk_size(self.rows["end"][-1])
        self._sums = np.empty(self.rows["end"][-1] // chunk + 1)
        fields = {
            "rows": address_of(self.rows),
            "count": len(entries),
            "chunk": chunk,
            "settings": address_of(self.recipe.settings),
            "constants": address_of(self._constants),
            "prepare": update.preparer(options.rule),
            "update": loop,
            "square": stepping.squarer(first.grad_dtype) if measured else 0,
            "sums": address_of(self._sums),
        }
        self._record = np.array(tuple(fields[f] for f in stepping.BATCH_FIELDS), stepping.BATCH)
        self.address = address_of(self._record)

    def fill(self) -> None:
        self.rows[:] = [entry.row(self._update) for entry in self.entries]
        self.measure()

    def measure(self) -> None:
        """Lay the rows end to end, and estimate the time that threads could share."""
        self.rows["end"] = stepping.row_ends(self.rows["size"], self._block)
        size = int(self.rows["end"][-1]) * self._element_bytes - _ROW_BYTES * len(self.rows)
        self.nanoseconds = size / _BYTES_A_NANOSECOND

    def row_address(self, row: int) -> int:
        return address_of(self.rows) + row * update.ROW.itemsize
