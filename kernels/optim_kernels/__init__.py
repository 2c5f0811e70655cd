"""The compiled half of optim, and its only importer of Numba. Not a public API."""
