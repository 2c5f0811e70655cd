"""Stored pickles of a `Dataset` name this module."""

from optim.data.dataset import Dataset

__all__ = ["Dataset"]
