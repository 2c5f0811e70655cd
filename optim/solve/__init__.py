"""The solvers: one outer loop, and the methods and objectives that it runs."""
