"""Checking arrays and handing them to the kernels; threads."""
