"""Seeded problems on the tables that people really have.

Targets follow a tame hidden table. Each family then changes how some of its columns are recorded.
"""

import numpy as np
import scipy.sparse
from reference_optimum import Problem

LOSSES = ["logistic", "softmax", "squared", "huber", "poisson"]


class Table:
    """`X` is what a fit sees, and `hidden` is what the targets follow."""

    def __init__(self, rng, rows, width, density):
        self.rng, self.rows, self.width = rng, rows, width
        values = rng.normal(size=(rows, width)) + rng.choice([0, 1, 5]) * rng.normal(size=(rows, 1))
        self.X = (values + rng.choice([0, 0, 3])) * (rng.random(values.shape) < density)
        self.hidden = (self.X - self.X.mean(axis=0)) / (self.X.std(axis=0) + 1e-9)

    def noise(self):
        return self.rng.normal(size=self.rows)

    def some(self, total, most):
        return self.rng.permutation(total)[: self.rng.integers(1, most + 1)]

    def append(self, columns, signal):
        """Add columns, and a signal in them that matters about as much as the rest together."""
        self.X = np.column_stack([self.X, *columns])
        self.hidden = np.column_stack([self.hidden, signal * np.sqrt(self.width)])

    def heavy_tails(self):
        for j in self.some(self.width, 5):
            self.X[:, j] *= np.exp(self.rng.choice([1, 3, 5]) * self.noise())

    def scales(self):
        self.X *= 10 ** (self.rng.choice([3, 8]) * self.rng.uniform(-1, 1, self.width))

    def offsets(self):
        for _ in range(self.rng.integers(1, 4)):
            d = self.noise()
            self.append([self.rng.choice([2e3, -1e5, 1e7, 1.7e9]) + d], d)

    def missing_time(self):
        d = self.noise()
        times = 1.7e9 + self.rng.choice([1, 60, 86400]) * d
        times[self.some(self.rows, 2)] = 0
        self.append([times], d)

    def start_end(self):
        d, epoch = self.noise(), self.rng.choice([1.7e9, 1.7e12])
        start = np.rint(epoch + 10 ** self.rng.uniform(4, 10) * self.rng.random(self.rows))
        self.append([start, start + 1000 + self.rng.choice([10, 100]) * d], d)

    def total(self):
        d, size = self.noise(), 10 ** self.rng.uniform(3, 9)
        spread = self.rng.choice([0.01, 0.3])
        parts = [size * (1 + spread * self.noise()) for _ in range(self.rng.integers(2, 5))]
        self.append([*parts, sum(parts) + d], d)

    def polynomial(self):
        ranges = [(2000, 2020, 4), (-9, -3, 9), (0, 1, 10), (18, 90, 6)]
        low, high, degree = ranges[self.rng.integers(len(ranges))]
        u = self.rng.random(self.rows)
        powers = range(1, self.rng.integers(degree // 2, degree) + 2)
        self.append([(low + (high - low) * u) ** k for k in powers], np.cos(7 * u))

    def indicators(self):
        count = self.rng.integers(2, 7)
        level = self.rng.integers(count, size=self.rows)
        self.append([level == k for k in range(count)], self.rng.normal(size=count)[level])

    def rare_indicators(self):
        rows = np.arange(self.rows)
        flags = [np.isin(rows, self.some(self.rows, 3)) for _ in range(self.rng.integers(1, 5))]
        self.append(flags, 3.0 * flags[0])

    def sentinel_cell(self):
        cell = self.rng.integers(self.X.shape)
        self.X[tuple(cell)] = self.rng.choice([999999999, -9999, 1e15])

    def sentinel_cells(self):
        column = self.rng.integers(self.X.shape[1])
        self.X[self.some(self.rows, 8), column] = self.rng.choice([999999999, -9999, 1e15])

    def sentinel_columns(self):
        # 1e15 twice in a row would ask two weights to cancel in more digits than float64 has.
        code, rows = self.rng.choice([999999999, -9999]), self.some(self.rows, 3)
        for j in self.some(self.X.shape[1], 5):
            self.X[rows if self.rng.random() < 0.5 else self.some(self.rows, 3), j] = code

    def duplicates(self):
        copies = self.X[:, self.some(self.X.shape[1], 8)] * self.rng.choice([1, 1, -1, 2])
        self.X = np.column_stack([self.X, copies])

    def constants(self):
        values = self.rng.choice([0, 0, 1, 0.1, 2024], size=self.rng.integers(1, 4))
        self.X = np.column_stack([self.X, np.tile(values, (self.rows, 1))])


# In the order of use: copies come last, so that they stay exact.
COLUMN_FAMILIES = [
    Table.heavy_tails,
    Table.scales,
    Table.offsets,
    Table.missing_time,
    Table.start_end,
    Table.total,
    Table.polynomial,
    Table.indicators,
    Table.rare_indicators,
    Table.sentinel_cell,
    Table.sentinel_cells,
    Table.sentinel_columns,
    Table.duplicates,
    Table.constants,
]
FAMILIES = [family.__name__ for family in COLUMN_FAMILIES]
FAMILIES += ["large_targets", "offset_targets", "imbalance", "extreme_weights"]
FAMILIES_OF_OTHER_LOSSES = {
    "logistic": {"large_targets", "offset_targets"},
    "softmax": {"large_targets", "offset_targets"},
    "squared": {"imbalance"},
    "huber": {"imbalance"},
    "poisson": {"offset_targets"},
}


def shape(rng, outputs):
    kind = rng.choice(["tall", "many weights", "wide"], p=[0.84, 0.08, 0.08])
    if kind == "tall":
        return int(10 ** rng.uniform(1.6, 3.1)), int(10 ** rng.uniform(0, 1.3))
    width = int(rng.uniform(155, 260) / outputs)
    return int(width * (rng.uniform(0.3, 0.9) if kind == "wide" else rng.uniform(1.5, 3))), width


def targets(rng, loss, outputs, hidden, families):
    z = hidden @ rng.normal(size=(hidden.shape[1], max(outputs, 2)))
    z *= rng.choice([1, 3]) / (z.std() + 1e-9)
    if loss in ("logistic", "softmax"):
        z[:, 0] += 6 * ("imbalance" in families)
        y = (z + rng.gumbel(size=z.shape)).argmax(axis=1)
        y[: z.shape[1]] = range(z.shape[1])
        return y
    if loss == "poisson":
        level = rng.uniform(5, 14) * ("large_targets" in families) - 4 * ("imbalance" in families)
        y = rng.poisson(np.exp(np.minimum(z[:, 0], 6) + level)).astype(float)
        y[0] = max(y[0], 1)
        return y
    y = z[:, 0] + rng.choice([0.1, 1]) * rng.standard_t(rng.choice([2, 30]), size=len(z))
    if "large_targets" in families:
        y *= 10 ** rng.uniform(2, 8)
    return y + rng.choice([1e4, -1e6, 1.7e9]) * ("offset_targets" in families)


def sample_weights(rng, rows, extreme):
    if not extreme:
        return rng.uniform(0.2, 3, rows) if rng.random() < 0.15 else None
    spread, uniform = 10 ** rng.uniform(-8, 8, rows), np.full(rows, 10 ** rng.uniform(-8, 8))
    few_heavy = np.where(rng.random(rows) < 0.03, 1e8, 1.0)
    weights = [spread, uniform, few_heavy, np.ones(rows)][rng.integers(4)]
    # The first rows hold one label of each class, and stay.
    weights[4:] *= rng.random(rows - 4) > rng.choice([0, 0.3])
    return weights


def problem(seed):
    rng = np.random.default_rng(seed)
    loss = str(rng.choice(LOSSES))
    outputs = rng.integers(3, 5) if loss == "softmax" else 1
    choices = [name for name in FAMILIES if name not in FAMILIES_OF_OTHER_LOSSES[loss]]
    count = rng.choice(4, p=[0.12, 0.48, 0.28, 0.12])
    families = sorted(rng.choice(choices, count, replace=False).tolist())

    layout = rng.choice(["C", "Fortran", "float32", "sparse"], p=[0.4, 0.15, 0.1, 0.35])
    density = rng.choice([1, 0.3, 0.05]) if layout == "sparse" else 1
    table = Table(rng, *shape(rng, outputs), density)
    for family in COLUMN_FAMILIES:
        if family.__name__ in families:
            family(table)
    X = {
        "C": np.ascontiguousarray,
        "Fortran": np.asfortranarray,
        "float32": lambda X: X.astype(np.float32),
        "sparse": scipy.sparse.csr_array,
    }[layout](table.X[:, rng.permutation(table.X.shape[1])])

    strength = 10 ** rng.uniform(-4, 3) * (rng.random() > 0.2)
    l1_ratio = rng.choice([0, 0.5, 1], p=[0.45, 0.2, 0.35])
    return Problem(
        loss,
        X,
        targets(rng, loss, outputs, table.hidden, families),
        l1=float(strength * l1_ratio),
        l2=float(strength * (1 - l1_ratio)),
        intercept=bool(rng.random() < 0.75),
        sample_weight=sample_weights(rng, table.rows, "extreme_weights" in families),
        family="+".join(families or ["plain"]) + f"/{layout}",
    )
