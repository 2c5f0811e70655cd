"""The two-loop recursion, the sweeps of a line search, and epochs."""
