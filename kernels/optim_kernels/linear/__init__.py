"""Row sweeps, Gram matrices, factors and coordinate descent for linear models."""
