"""Every loss as plain NumPy: the rows' values and slopes at the scores `z`."""

import math

import numpy as np
from scipy.special import expit, logsumexp, xlogy


def logistic(z, y):
    return np.logaddexp(0, z) - y * z, expit(z) - y


def softmax(z, y):
    chosen, total = y == np.arange(z.shape[1]), logsumexp(z, axis=1, keepdims=True)
    return total - (z * chosen).sum(axis=1, keepdims=True), np.exp(z - total) - chosen


def squared(z, y):
    return (z - y) ** 2 / 2, z - y


def huber(z, y):
    slope = np.clip(z - y, -1, 1)
    return slope * (z - y - slope / 2), slope


def poisson(z, y):
    return np.exp(z) - y - y * z + xlogy(y, y), np.exp(z) - y


LOSSES = {loss.__name__: loss for loss in (logistic, softmax, squared, huber, poisson)}


def logistic_derivative(weights, instance, out):
    """For `optimize_weights`, with the labels -1 and 1. Numba can compile it."""
    z = 0.0
    for k in range(len(instance.indices)):
        z += weights[instance.indices[k]] * instance.values[k]
    slope = -instance.label / (1 + math.exp(instance.label * z))
    for k in range(len(instance.indices)):
        out[instance.indices[k]] = slope * instance.values[k]
    return math.log1p(math.exp(-instance.label * z))


def objective(name, X, y, coef, intercept, l1=0.0, l2=1.0, sample_weight=1.0):
    """The summed objective, and the slopes of its smooth part in the weights and the intercepts."""
    coef, weights = np.atleast_2d(coef), np.reshape(sample_weight, (-1, 1))
    values, slopes = (weights * part for part in LOSSES[name](X @ coef.T + intercept, y[:, None]))
    value = values.sum() + l1 * abs(coef).sum() + l2 * (coef**2).sum() / 2
    return value, (X.T @ slopes).T + l2 * coef, slopes.sum(axis=0)
