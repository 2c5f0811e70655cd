"""The LIBSVM parser."""
