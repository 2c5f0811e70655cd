"""The one engine that takes a step, under NumPy and torch."""
