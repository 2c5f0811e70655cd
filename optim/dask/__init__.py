"""Data sets whose parts Dask holds. Workers run the ordinary kernels; only sums travel."""

from .cluster import connect, read_libsvm
from .dataset import DaskDataset

__all__ = ["DaskDataset", "connect", "read_libsvm"]
