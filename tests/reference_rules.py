"""Every rule as plain NumPy, from its paper. The tests and the benchmarks share this table.

Each takes the weights, the gradient, a dict of state, the step count from 1 and the rate, and
returns the new weights.
"""

from collections import defaultdict

import numpy as np


def sgd(w, g, s, t, lr):
    return w - lr * g


def momentum(w, g, s, t, lr, mu=0.9):
    s["v"] = mu * s["v"] - lr * g
    return w + s["v"]


def nesterov(w, g, s, t, lr, mu=0.9):
    s["v"] = mu * s["v"] - lr * g
    return w + mu * s["v"] - lr * g


def _moments(g, s, b1=0.9, b2=0.999):
    s["m"] = b1 * s["m"] + (1 - b1) * g
    s["v"] = b2 * s["v"] + (1 - b2) * g**2
    return s["m"], s["v"]


def adam(w, g, s, t, lr):
    m, v = _moments(g, s)
    return w - lr * (1 - 0.999**t) ** 0.5 / (1 - 0.9**t) * m / (np.sqrt(v) + 1e-8)


def adamw(w, g, s, t, lr):
    return adam(w * (1 - lr * 0.01), g, s, t, lr)


def amsgrad(w, g, s, t, lr):
    m, v = _moments(g, s)
    s["top"] = np.maximum(s["top"], v)
    return w - lr * (1 - 0.999**t) ** 0.5 / (1 - 0.9**t) * m / (np.sqrt(s["top"]) + 1e-8)


def nadam(w, g, s, t, lr):
    m, v = _moments(g, s)
    mu, ahead = (0.9 * (1 - 0.5 * 0.96 ** (k * 0.004)) for k in (t, t + 1))
    s["product"] = product = s.get("product", 1.0) * mu
    mean = ahead * m / (1 - product * ahead) + (1 - mu) * g / (1 - product)
    return w - lr * mean / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)


def radam(w, g, s, t, lr):
    m, v = _moments(g, s)
    top = 2 / (1 - 0.999) - 1
    rho = top - 2 * t * 0.999**t / (1 - 0.999**t)
    if rho <= 5:
        return w - lr * m / (1 - 0.9**t)
    r = ((rho - 4) * (rho - 2) * top / ((top - 4) * (top - 2) * rho)) ** 0.5
    return w - lr * r * m / (1 - 0.9**t) * (1 - 0.999**t) ** 0.5 / (np.sqrt(v) + 1e-8)


def adamax(w, g, s, t, lr):
    s["m"] = 0.9 * s["m"] + 0.1 * g
    s["u"] = np.maximum(0.999 * s["u"], np.abs(g) + 1e-8)
    return w - lr / (1 - 0.9**t) * s["m"] / s["u"]


def rmsprop(w, g, s, t, lr):
    s["v"] = 0.99 * s["v"] + 0.01 * g**2
    return w - lr * g / (np.sqrt(s["v"]) + 1e-8)


def adagrad(w, g, s, t, lr):
    s["sum"] = s["sum"] + g**2
    return w - lr * g / (np.sqrt(s["sum"]) + 1e-10)


def adadelta(w, g, s, t, lr):
    s["v"] = 0.9 * s["v"] + 0.1 * g**2
    change = np.sqrt(s["u"] + 1e-6) / np.sqrt(s["v"] + 1e-6) * g
    s["u"] = 0.9 * s["u"] + 0.1 * change**2
    return w - lr * change


def lion(w, g, s, t, lr):
    direction = np.sign(0.9 * s["m"] + 0.1 * g)
    s["m"] = 0.99 * s["m"] + 0.01 * g
    return w - lr * direction


def ftrl(w, g, s, t, lr, l1=0.0, l2=0.0):
    sigma = (np.sqrt(s["n"] + g**2) - np.sqrt(s["n"])) / lr
    s["z"], s["n"] = s["z"] + g - sigma * w, s["n"] + g**2
    free = -(s["z"] - np.sign(s["z"]) * l1) / ((1 + np.sqrt(s["n"])) / lr + l2)
    return np.where(np.abs(s["z"]) <= l1, 0, free)


RULES = {
    rule.__name__: rule
    for rule in (
        *(sgd, momentum, nesterov, adam, adamw, amsgrad, nadam, radam, adamax, rmsprop),
        *(adagrad, adadelta, lion, ftrl),
    )
}


# The slope of each smooth penalty.
PENALTIES = {"ridge": lambda w: w}


class Reference:
    """One of the rules, with the library's `step`."""

    def __init__(self, name, lr, **settings):
        self.rule, self.lr, self.settings = RULES[name.lower()], lr, settings
        self.state = defaultdict(lambda: defaultdict(float))

    def step(self, params, grads):
        for key, w in params.items():
            state = self.state[key]
            state["t"] += 1
            params[key] = self.rule(w, grads[key], state, state["t"], self.lr, **self.settings)
