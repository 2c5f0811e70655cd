"""The minimum of a linear model's objective, by code that shares nothing with optim.

Weights, scores and gradients are carried in pairs of floats, so cancellation costs nothing and no
platform needs a long double. Newton steps come from a QR factor of the weighted rows. An answer is
`sure` only if a duality gap proves it, with a factor that is regular enough to believe.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize
import scipy.sparse
from reference_arithmetic import Pair, add, exact_product, exact_sum, independent_columns, matmul
from reference_pieces import LOSSES, Absolute, Poisson, Softmax

ACCURACY = 1e-10  # the relative duality gap of a sure minimum
WORST_CONDITION = 1e14  # beyond it, a float64 factor gives steps with no correct digit
MAX_STEPS = 200
ROUNDING_HARM = 5e-14  # more may be real, though it is within a linear program's tolerance
NARROWING = 20  # of the barrier, each time its own minimum is near
FLAT_ENOUGH = 0.1  # a line search ends once the slope is this share of the first
SEARCH_TRIALS = 200  # enough to cross 40 decades and then bisect to the last bit


class Problem(NamedTuple):
    """Minimise `sum(sample_weight * loss) + l1 |w|₁ + l2 |w|² / 2`."""

    loss: str
    X: np.ndarray | scipy.sparse.sparray
    y: np.ndarray
    l1: float = 0.0
    l2: float = 1.0
    intercept: bool = True
    sample_weight: np.ndarray | None = None
    family: str = ""


class Optimum(NamedTuple):
    value: float  # reached by some weights, so never below the infimum, sure or not
    exists: bool
    sure: bool
    rounded: float  # the objective once those weights are rounded to float64


def weighted_rows(problem):
    """The rows that count: dense, behind a column for the intercept; their loss; their weights."""
    X = problem.X.toarray() if scipy.sparse.issparse(problem.X) else problem.X
    weight = np.ones(len(X)) if problem.sample_weight is None else problem.sample_weight
    A, used = np.column_stack([np.full(len(X), float(problem.intercept)), X]), weight > 0
    return A[used], LOSSES[problem.loss](problem.y[used]), weight[used]


@np.errstate(all="ignore")
def objective(problem, coef, intercept):
    """The objective at an estimator's `coef_` and `intercept_`, to about 13 digits."""
    A, loss, weight = weighted_rows(problem)
    coef = np.atleast_2d(coef).astype(float)
    scores = matmul(A, np.column_stack([np.broadcast_to(intercept, len(coef)), coef]).T)
    if len(coef) > 1:
        scores = add(Pair(*(s[:, 1:] for s in scores)), Pair(*(-s[:, :1] for s in scores)))
    penalty = problem.l1 * abs(coef).sum() + problem.l2 * (coef**2).sum() / 2
    return float(weight @ loss.values(loss.offsets(scores)) + penalty)


@np.errstate(all="ignore")
def optimum(problem):
    newton = Newton(problem)
    value, proved = newton.minimise()
    rounded = objective(problem, *newton.coefficients())
    free = newton.A[:, ~newton.penalised]
    # The proof's dual point is inside the conjugate's domain, which shows that a minimum exists.
    if not proved:
        harm = 0.0 if newton.classified else separating_direction_harm(free, newton.loss)
        if harm < np.inf:
            return Optimum(value, exists=False, sure=harm < ROUNDING_HARM, rounded=rounded)
    if free.shape[1] == len(free):  # every row is fitted exactly
        return Optimum(0.0, exists=True, sure=True, rounded=rounded)
    return Optimum(value, exists=True, sure=proved, rounded=rounded)


def separating_direction_harm(A, loss):
    """Seek a mix of these independent columns that lowers some row's loss for ever, raising none.

    Returns the most that it costs any row, which ought to be 0, or infinity if there is none.
    """
    if not A.size or not isinstance(loss, Softmax | Poisson):
        return np.inf
    if isinstance(loss, Poisson) and loss.counted.all():
        return np.inf
    if A.shape[1] == len(A):
        return 0.0
    # Neither scaling rows nor mixing columns changes the answer. Together they give the linear
    # program numbers of one size, for which its tolerances are meant.
    for _ in range(3):
        A = matmul(A, scipy.linalg.solve_triangular(triangle(A), np.eye(A.shape[1]))).high
        A /= np.maximum(np.linalg.norm(A, axis=1, keepdims=True), np.finfo(float).tiny)
    if isinstance(loss, Poisson):
        gains, limits = -A, 1.0 - loss.counted[:, 0]
    else:
        rows, rivals = np.nonzero(~loss.chosen)
        signs = loss.chosen[rows] - np.eye(loss.outputs + 1)[rivals]
        gains, limits = (signs[:, 1:, None] * A[rows, None, :]).reshape(len(rows), -1), 1.0
    # With each row's gain in [0, 1], the most that they gain together is 0 or at least 1.
    best = scipy.optimize.milp(
        -gains.sum(axis=0), bounds=(-np.inf, np.inf), constraints=(gains, 0, limits)
    )
    if not best.success or best.fun > -0.5:
        return np.inf
    gained = gains @ best.x
    return float(np.where(limits == 0, abs(gained), -gained).max())


def shares_of_copies(A):
    """Entry (j, k) is feature j's part of the weight of its first copy k. Equal parts are best."""
    shares, first = np.zeros((A.shape[1], A.shape[1])), {}
    shares[0, 0] = 1
    for j, column in enumerate(A.T[1:], start=1):
        sign = np.sign(column[abs(column).argmax()])
        k, first_sign = first.setdefault((sign * column + 0.0).tobytes(), (j, sign))
        shares[j, k] = sign * first_sign
    return shares / np.maximum(abs(shares).sum(axis=0), 1)


def triangle(A):
    """The R of a QR factorisation, with pivots that rounding erased put back at rounding's size."""
    R = np.linalg.qr(A, mode="r")
    least = np.finfo(float).eps * np.linalg.norm(R, axis=0) + np.finfo(float).tiny
    np.fill_diagonal(R, np.where(abs(R.diagonal()) < least, least, R.diagonal()))
    return R


def line_search(slope):
    """Nearly minimise a convex function of `t > 0` by its slope, which outlasts its values."""
    low, high, t, enough = 0.0, np.inf, 1.0, FLAT_ENOUGH * abs(slope(0.0))
    for _ in range(SEARCH_TRIALS):
        here = slope(t)
        # Past the minimum, convexity shows a fall if the slope halfway is the steeper one.
        if abs(here) <= enough and (here <= 0 or slope(t / 2) < -here):
            return t
        low, high = (t, high) if here < 0 else (low, t)
        t = 2 * t if high == np.inf else high / 4 if low == 0 else (low + high) / 2
        if t in (low, high):
            break
    return low


class Newton:
    """Primal-dual Newton steps on `V`, which has a row for each column of `A` and a column for each
    output. Penalised softmax has one more column: class 0's weights, from which the other classes'
    are measured, and which therefore only the penalty sees.
    """

    def __init__(self, problem):
        self.problem = problem
        A, self.loss, self.weight = weighted_rows(problem)
        penalty = bool(problem.l1 or problem.l2)
        shares = shares_of_copies(A)
        A = A * shares.any(axis=0)
        # The intercept takes up a column's median, where subtracting it is exact.
        median = np.sort(A, axis=0)[len(A) // 2] * problem.intercept
        median[0] = 0
        self.centre = np.where(exact_sum(A, -median).low.any(axis=0), 0, median)
        A = A - self.centre
        self.columns = np.flatnonzero(A.any(axis=0)) if penalty else independent_columns(A)
        self.A, self.penalised = A[:, self.columns], (self.columns > 0) & penalty
        self.shares = shares[:, self.columns]
        self.penalised_shares = self.shares[self.shares[:, self.penalised].any(axis=1)]

        outputs = self.loss.outputs
        self.classes = np.eye(outputs)  # turns a row of V into that feature's weights
        if outputs > 1:
            self.classes = np.column_stack([np.eye(outputs + 1)[:, 1:], np.ones(outputs + 1)])
        self.moving = np.ones((len(self.classes), len(self.columns)), dtype=bool)
        self.moving[outputs:] = self.penalised
        # P turns the unknowns into the penalised weights.
        self.P = np.kron(self.classes, self.penalised_shares)[:, self.moving.ravel()]
        self.V = Pair(*np.zeros((2, *self.moving.T.shape)))
        self.classified = False

    def weights(self, V):
        high, low = (self.classes @ part.T for part in V)
        return ((high + low) @ self.penalised_shares.T).ravel()

    def scores(self, V):
        high, low = matmul(self.A, V.high[:, : self.loss.outputs])
        return Pair(high, low + self.A @ V.low[:, : self.loss.outputs])

    def coefficients(self):
        W = self.V.high @ self.classes.T
        shift = matmul(self.centre[None, self.columns], W).high[0]
        return (self.shares[1:] @ W).T, self.shares[0] @ W - shift

    def loss_gradient(self, offsets):
        slopes, outputs = self.weight[:, None] * self.loss.slopes(offsets), self.loss.outputs
        high, low = matmul(self.A.T, slopes[:, -outputs:])
        if outputs > 1:  # a far row's slopes must cancel exactly, or the rest acts as a force
            excess = matmul(slopes, np.ones((outputs + 1, 1))).high
            low = low - self.A.T @ (excess * self.loss.chosen[:, 1:])
        return Pair(high, low)

    def step(self, offsets, penalty_slopes, penalty_curvature):
        """The Newton step, and the condition number of its factor."""
        outputs, count = self.loss.outputs, len(self.columns)
        roots = self.loss.roots(offsets) * np.sqrt(self.weight)[:, None, None]
        rows = (roots[..., None] * self.A[:, None, None, :]).reshape(-1, outputs * count)
        rows = np.pad(rows, [(0, 0), (0, self.P.shape[1] - outputs * count)])
        rows = np.vstack([rows, np.sqrt(penalty_curvature)[:, None] * self.P])
        gradient = self.P.T @ penalty_slopes
        for part in self.loss_gradient(offsets):
            gradient[: outputs * count] += part.T.ravel()
        scale = np.maximum(abs(rows).max(axis=0), np.finfo(float).tiny)
        R = triangle(rows / scale)
        step = np.zeros(self.moving.shape)
        solved = scipy.linalg.cho_solve((R, False), -gradient / scale, check_finite=False)
        step[self.moving] = solved / scale
        return step.T, 1 / np.float64(scipy.linalg.lapack.dtrcon(R)[0])

    def minimise(self):
        """The least value reached, and whether it is proved to be the minimum."""
        loss, weight, l1, l2 = self.loss, self.weight, self.problem.l1, self.problem.l2
        absolute, best, best_V = Absolute(len(self.P), np.inf), np.inf, self.V
        for _ in range(MAX_STEPS):
            offsets, w = loss.offsets(self.scores(self.V)), self.weights(self.V)
            value = float(weight @ loss.values(offsets) + l1 * abs(w).sum() + l2 * w @ w / 2)
            if value < best:
                best, best_V = value, self.V
            if not self.columns.size:
                return value, True
            self.classified = self.classifies_freely(offsets)
            if self.classified or not 0 < value < np.inf:
                break
            widest = value / max(len(w), 1)
            absolute.width = max(min(absolute.width, widest), widest * ACCURACY / 10)
            curvature = l2 + l1**2 * absolute.curvature(l1 * w)
            step, condition = self.step(offsets, l2 * w + l1 * absolute.slopes(l1 * w), curvature)
            direction = Pair(step, np.zeros_like(step))
            change, dw = loss.change(self.scores(direction)), self.weights(direction)
            gap = weight @ loss.gaps(offsets, change) + l2 * dw @ dw / 2
            if gap + absolute.gaps(l1 * w, l1 * dw).sum() <= ACCURACY * value:
                return value, bool(condition < WORST_CONDITION)

            def slope(t, offsets=offsets, change=change, w=w, dw=dw):
                rows = weight @ (loss.slopes(offsets + t * change) * change).sum(axis=1)
                moved = w + t * dw
                return rows + (l2 * moved + l1 * absolute.slopes(l1 * moved)) @ dw

            self.V = add(self.V, exact_product(step, line_search(slope)))
            loss.follow(offsets, change)
            absolute.follow(l1 * w, l1 * dw)
            if -slope(0.0) <= absolute.width * len(w):
                absolute.width /= NARROWING
        self.V = best_V
        return best, False

    def classifies_freely(self, offsets):
        """Whether unpenalised weights classify every row, so that the loss can fall to 0."""
        if self.penalised.any() or not isinstance(self.loss, Softmax):
            return False
        return (offsets[~self.loss.chosen] < 0).all()
