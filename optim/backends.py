"""The kinds of `Dataset` that need an extra. Listing one here does not import that extra."""

from .data.dataset import Backend, Dataset
from .data.inputs import is_lazy


def _dask_dataset() -> type[Dataset]:
    from .dask import DaskDataset

    return DaskDataset


DASK = Backend(accepts=is_lazy, load=_dask_dataset)
