"""Reaching a cluster, and reading files on its workers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import dask

from optim.data.dataset import Dataset
from optim.io.archive import FilePath
from optim.io.libsvm import Rows, common_columns, read_rows

from .dataset import DaskDataset, new_part
from .tasks import persist_on_cluster, task, task_for_each

if TYPE_CHECKING:
    from distributed import Client

_CONNECT_SECONDS = 10  # a scheduler that is up answers at once, so a wrong address fails soon


def connect(address: str) -> Client:
    """Connect to a Dask scheduler. Fits then run on its workers until the client is closed.

    Args:
        address: The scheduler's, such as `"tcp://localhost:8786"`.

    Returns:
        A client, which is also a context manager.

    Examples:
        >>> from distributed import LocalCluster
        >>> from optim.dask import connect
        >>> scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
        >>> cluster = LocalCluster(n_workers=0, host="127.0.0.1", scheduler_kwargs=scheduler)
        >>> with cluster, connect(cluster.scheduler_address) as client:
        ...     client.status
        'running'
    """
    from distributed import Client

    return Client(address, timeout=_CONNECT_SECONDS)


def _file_part(rows: Rows, base: int, width: int) -> Dataset | None:
    # The rows may be asked for again, and `matrix` renumbers its indices in place.
    return new_part(rows._replace(indices=rows.indices.copy()).matrix(base, width), rows.labels)


def read_libsvm(paths: Sequence[FilePath]) -> tuple[DaskDataset, int]:
    """Have the workers read LIBSVM files, as one part each.

    Args:
        paths: The files, as the workers see them.

    Returns:
        The rows and labels, and the index of the first feature: 0 if any file has it, else 1.

    Examples:
        >>> from pathlib import Path
        >>> from optim.dask import read_libsvm
        >>> _ = Path("a.txt").write_text("1 1:0.5"), Path("b.txt").write_text("0 3:2")
        >>> data, base = read_libsvm(["a.txt", "b.txt"])
        >>> data.rows, data.width, base
        (2, 3, 1)
    """
    files = persist_on_cluster([task(read_rows, path) for path in paths])
    base, width = common_columns(dask.compute(*(task(Rows.index_range, rows) for rows in files)))
    names = list(map(str, paths))
    parts = task_for_each(names, [(rows,) for rows in files], _file_part, base, width)
    return DaskDataset.from_parts(names, parts), base
