"""The built-in losses of linear models.

Each serves as the `derivative_func` of `optimize_weights`, where it costs only the rows' non-zeros.
"""

from .linear.losses import LOSSES, Huber, Logistic, Loss, Poisson, Softmax, Squared

__all__ = ["LOSSES", "Huber", "Logistic", "Loss", "Poisson", "Softmax", "Squared"]
