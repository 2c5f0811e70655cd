"""Files: LIBSVM data, models and checkpoints."""
