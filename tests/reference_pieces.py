"""The losses and the L1 term, in the form that `reference_optimum` minimises them.

A loss turns accurate scores into `offsets`, small numbers such as residuals that float64 holds
well. `roots` gives each row a matrix `M` whose `M.T @ M` is its curvature. A step that moves the
offsets by `change` predicts new slopes, which are a dual point. `gaps` bounds each row's part of
the duality gap at that point, and is infinite where the point is not safely in the domain of the
conjugate.
"""

import numpy as np

SAFE_FALL = 0.5  # a predicted probability or mean must keep this share, so errors cannot flip it
OVERSHOOT = 1e-12  # scaling a dual point back into its box by this much costs the bound as little
APPROACH = 0.05  # a dual estimate keeps this share of its distance from the edge of its box
NEGLIGIBLE = -90  # exp of less counts as 0: the other rows' rounding would hide such a row's fall


def exp(x):
    return np.where(x < NEGLIGIBLE, 0, np.exp(x))


def stay_inside(old, new):
    """Move estimates in [-1, 1] towards `new`, short of the edge, where curvature would vanish."""
    return np.clip(new, -1 + APPROACH * (1 + old), 1 - APPROACH * (1 - old))


class Squared:
    outputs = 1

    def __init__(self, y):
        self.y = np.asarray(y, dtype=float)[:, None]

    def offsets(self, scores):
        return (scores.high - self.y) + scores.low

    def change(self, scores):
        return scores.high

    def values(self, r):
        return r[:, 0] ** 2 / 2

    def slopes(self, r):
        return r

    def roots(self, r):
        return np.ones((len(r), 1, 1))

    def gaps(self, r, change):
        return change[:, 0] ** 2 / 2

    def follow(self, r, change):
        """Only a loss with kinks keeps an estimate of its dual point."""


class Huber(Squared):
    """With `delta=1`. A row on a straight part is lent curvature until its slope is settled."""

    LEAST_SHARE = 1e-14  # keeps the factor regular when few rows are on the curved part

    def __init__(self, y):
        super().__init__(y)
        self.dual = np.zeros_like(self.y)

    def values(self, r):
        slope = self.slopes(r)
        return (slope * (r - slope / 2))[:, 0]

    def slopes(self, r):
        return np.clip(r, -1, 1)

    def curvature(self, r):
        lent = np.maximum(1 - self.dual * np.sign(r), self.LEAST_SHARE) / np.maximum(abs(r), 1)
        return np.where(abs(r) <= 1, 1, lent)

    def roots(self, r):
        return np.sqrt(self.curvature(r))[:, :, None]

    def gaps(self, r, change):
        slope, shift = self.slopes(r), self.curvature(r) * change
        gaps = shift**2 / 2 + abs(shift * (r - slope))
        return np.where(abs(slope + shift) <= 1 + OVERSHOOT, gaps, np.inf)[:, 0]

    def follow(self, r, change):
        self.dual = stay_inside(self.dual, self.slopes(r) + self.curvature(r) * change)


class Poisson(Squared):
    """The offset is `z - log(y)`, or `z` where the count is 0."""

    def __init__(self, y):
        super().__init__(y)
        self.counted, self.unit = self.y > 0, np.where(self.y > 0, self.y, 1)

    def offsets(self, scores):
        return (scores.high - np.log(self.unit.astype(np.longdouble)) + scores.low).astype(float)

    def values(self, t):
        return np.where(self.counted, self.y * (np.expm1(t) - t), exp(t))[:, 0]

    def slopes(self, t):
        return np.where(self.counted, self.unit * np.expm1(t), exp(t))

    def roots(self, t):
        return np.sqrt(self.unit * exp(t))[:, :, None]

    def gaps(self, t, change):
        mean = self.unit * exp(t)
        return np.where((mean == 0) | (change > -SAFE_FALL), mean * change**2, np.inf)[:, 0]


class Softmax:
    """Logistic too. Class 0 scores 0, and the offsets are each class's lead over the label."""

    def __init__(self, y):
        self.labels = np.unique(y, return_inverse=True)[1]
        self.outputs = self.labels.max()
        self.chosen = self.labels[:, None] == np.arange(self.outputs + 1)

    def offsets(self, scores):
        high, low = (np.column_stack([np.zeros(len(part)), part]) for part in scores)
        return (high - high[self.chosen][:, None]) + (low - low[self.chosen][:, None])

    change = offsets

    def values(self, leads):
        return np.logaddexp.reduce(leads, axis=1)

    def probabilities(self, leads):
        return exp(leads - self.values(leads)[:, None])

    def slopes(self, leads):
        wrong = np.where(self.chosen, 0, self.probabilities(leads))
        return wrong - self.chosen * wrong.sum(axis=1, keepdims=True)

    def roots(self, leads):
        """The Cholesky factor of `diag(p) - p pᵀ`, written without a subtraction."""
        p, tiny = self.probabilities(leads), np.finfo(float).smallest_subnormal
        roots = np.zeros((len(p), self.outputs, self.outputs))
        for k in range(self.outputs):
            own, later = p[:, k + 1], p[:, k + 2 :]
            rest = p[:, 0] + later.sum(axis=1)
            roots[:, k, k] = np.sqrt(own * rest / (own + rest + tiny))
            roots[:, k, k + 1 :] = -roots[:, k, [k]] * (later / (rest[:, None] + tiny))
        return roots

    def gaps(self, leads, change):
        p = self.probabilities(leads)
        growth = change - (p * change).sum(axis=1, keepdims=True)
        # The gap is a Kullback-Leibler divergence, which chi-squared bounds.
        return np.where((p == 0) | (growth > -SAFE_FALL), p * growth**2, np.inf).sum(axis=1)

    def follow(self, leads, change):
        """The loss is smooth."""


class Absolute:
    """`|x|`, rounded off within `width` of 0 by a logarithmic barrier on its dual variable."""

    LEAST_SHARE = 0.01  # of the barrier's own curvature, which a stale dual estimate might erase

    def __init__(self, count, width):
        self.dual, self.width = np.zeros(count), width

    def slopes(self, x):
        return x / (self.width + np.hypot(self.width, x))

    def curvature(self, x):
        radius = np.hypot(self.width, x)
        share = np.maximum(1 - self.dual * x / radius, self.LEAST_SHARE * self.width / radius)
        return share / (self.width + radius)

    def gaps(self, x, change):
        dual = self.slopes(x) + self.curvature(x) * change
        return np.where(abs(dual) <= 1 + OVERSHOOT, abs(abs(x) - dual * x), np.inf)

    def follow(self, x, change):
        self.dual = stay_inside(self.dual, self.slopes(x) + self.curvature(x) * change)


LOSSES = {
    "logistic": Softmax,
    "softmax": Softmax,
    "squared": Squared,
    "huber": Huber,
    "poisson": Poisson,
}
