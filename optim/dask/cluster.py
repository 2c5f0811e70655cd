"""Reaching a cluster, and reading files on its workers."""

from collections.abc import Sequence
from typing import Any

import dask

from optim.data.dataset import Dataset
from optim.io.archive import FilePath
from optim.io.libsvm import Rows, common_columns, read_rows

from .dataset import DaskDataset, _new_part
from .tasks import _each, _kept, _task


def connect(address: str) -> Any:
    """A client of the scheduler at `address`, as a context manager."""
    from distributed import Client

    return Client(address, timeout=10)


def _file_part(rows: Rows, base: int, width: int) -> Dataset | None:
    # The rows may be asked for again, and `matrix` renumbers its indices in place.
    return _new_part(rows._replace(indices=rows.indices.copy()).matrix(base, width), rows.labels)


def read_libsvm(paths: Sequence[FilePath]) -> tuple[DaskDataset, int]:
    """Have the workers read these files, one part each. Also returns the index base."""
    files = _kept([_task(read_rows, path) for path in paths])
    base, width = common_columns(dask.compute(*(_task(Rows.index_range, rows) for rows in files)))
    names = list(map(str, paths))
    parts = _each(names, [(rows,) for rows in files], _file_part, base, width)
    return DaskDataset.from_parts(names, parts), base
